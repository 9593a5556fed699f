//! One build, from the stored ONNX to a stored engine.

use super::Job;
use super::timings::{Seed, TimingCache};
use crate::base::{AtPath, Code, Digest, Error, FileRef, Result, durable::scratch, units::MIB};
use crate::builder::settings::{self, BuildSettings};
use crate::builder::work_folder::WorkFolder;
use crate::builder::{self, log};
use crate::decide::estimate::Estimate;
use crate::device::{SystemFiles, memory};
use crate::model::plan::PlanFile;
use crate::records::engine::BuildRecord;
use crate::records::{Engine, PLAN};
use crate::release::{Variant, support};
use crate::runtime::{fit::Fit, memory::BuildMemory};
use crate::store::blobs::Lease;
use std::{fs::File, time::Instant};

/// Timings from another device can name a kernel that fails here, and that can look like any fault of the builder.
fn may_come_from_timings(error: &Error) -> bool {
    error.code != Code::OutOfMemory && !error.code.is_disk_fault()
}

impl Job {
    pub(super) fn build(&self, release: Digest, seed: Option<FileRef>) -> Result<Engine> {
        let (facts, variant) = (self.assignment.facts()?, self.assignment.variant()?);
        support::check_builder(variant, &facts.class, facts.builder)?;
        let reference = self.fp32_outputs(seed)?;
        let (plan, _lease, record) = self.build_plan(variant, seed)?;
        self.store.drop_unfinished_timings(&facts.class);
        self.add_engine(self.assignment.built_engine(release, plan, record)?, &reference.files)
    }

    pub(super) fn build_plan(
        &self,
        variant: &Variant,
        offered: Option<FileRef>,
    ) -> Result<(FileRef, Lease, BuildRecord)> {
        let class = &self.assignment.facts()?.class;
        let seed = self.seed_for(class, offered.filter(|_| settings::has_timing_cache(class)));
        match (self.run_builder(variant, seed), seed) {
            (Err(error), Seed::OnTrial(file))
                if may_come_from_timings(&error) && self.control.check().is_ok() =>
            {
                tracing::warn!("building again without the shared timing cache, after: {error}");
                self.store.drop_unfinished_timings(class);
                self.run_builder(variant, Seed::Dropped(file.sha256))
            }
            (outcome, _) => outcome,
        }
    }

    fn run_builder(&self, variant: &Variant, seed: Seed) -> Result<(FileRef, Lease, BuildRecord)> {
        let facts = self.assignment.facts()?;
        let class = &facts.class;
        let also_excluded = self
            .config
            .runtimes
            .get(&self.assignment.slot.runtime)
            .map_or(&[][..], |runtime| &runtime.exclude_tactics);
        let settings =
            BuildSettings::new(variant, class, also_excluded, self.spare_memory).with(&self.savings);

        self.in_work_folder("build", self.config.limits.build_time, |work_folder| {
            self.lay_out(work_folder, variant)?;
            let lay_out_cache = || TimingCache::lay_out(self, work_folder, seed);
            let mut cache = settings.timing_cache.then(lay_out_cache).transpose()?;
            let started = Instant::now();
            let (built, peak) = memory::with_peak(&SystemFiles::new(&self.config.root), || {
                let checkpoint = &mut || cache.iter_mut().for_each(TimingCache::checkpoint);
                builder::choose(facts.builder, &facts.program).build(
                    work_folder,
                    class,
                    &settings,
                    checkpoint,
                )
            });
            let (built, seconds) = (built?, started.elapsed().as_millis() as f64 / 1000.0);
            let path = work_folder.path(PLAN);
            let header = PlanFile::open(&path)
                .map_err(|error| {
                    error.about("the builder passed, but left no whole plan").with_code(Code::SaveFailed)
                })?
                .header;
            if let Some(refusal) = Fit::of_header(&header, class).refusal() {
                fail!(RuntimeBroken, "the runtime changed during the build: {refusal}");
            }
            let contended = self.control.is_contended();
            // TensorRT times a few kinds of layer afresh in every build, and never caches them.
            let reproducible = cache.as_ref().and_then(|cache| {
                let is_fixed =
                    variant.recipe.workspace_mib.is_some() && cache.had_all_timings() && !contended;
                if is_fixed { built.layers_timed.map(|count| count == 0) } else { Some(false) }
            });
            let record = BuildRecord {
                builder: facts.builder,
                seconds,
                workspace_mib: settings.workspace_mib,
                contended,
                reproducible,
                shared_timings: cache.as_mut().and_then(|cache| cache.finish(&built)),
                memory: Some(BuildMemory {
                    peak,
                    weights: Estimate::new(class, variant).weights(),
                    workspace: settings.workspace_mib.saturating_mul(MIB),
                    savings: self.savings.clone(),
                }),
                warnings: [built.warnings, log::warnings(&work_folder.log())].concat(),
            };
            // A copy, since the builder's own file may belong to a container's user.
            let (plan, lease) = self.store.blobs.add(File::open(&path).at(&path)?, None)?;
            Ok((plan, lease, record))
        })
    }

    pub(super) fn lay_out(&self, work_folder: &WorkFolder, variant: &Variant) -> Result<()> {
        self.control.report("checking the model's files", 0, None);
        let recipe = &variant.recipe;
        let files = (variant.external_data.iter().map(|data| (data.file, format!("model/{}", data.path))))
            .chain(recipe.plugins.iter().map(|plugin| (plugin.file, settings::plugin_path(plugin))))
            .chain(recipe.calibration.map(|file| (file, settings::CALIBRATION.into())))
            .chain([(variant.onnx, settings::ONNX.into())]);
        for (file, name) in files {
            scratch::link_or_copy(&self.store.blobs.verify(&file)?, &work_folder.path(name))?;
        }
        self.control.report("starting the builder", 0, None);
        Ok(())
    }
}
