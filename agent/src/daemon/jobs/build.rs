//! One build, from the stored ONNX to a stored engine.

use super::Job;
use crate::base::{AtPath, Code, Digest, FileRef, Result, durable::scratch, text};
use crate::builder;
use crate::builder::settings::{self, BuildSettings};
use crate::builder::work_folder::WorkFolder;
use crate::builder::{TIMING_CACHE, log};
use crate::model::plan::PlanFile;
use crate::records::engine::BuildRecord;
use crate::records::{Engine, PLAN};
use crate::release::{Variant, support};
use crate::runtime::{Class, fit::Fit};
use crate::store::blobs::Lease;
use crate::store::timings::{self, Timings};
use std::{fs::File, time::Instant};

impl Job {
    pub(super) fn build(&self, release: Digest, seed: Option<FileRef>) -> Result<Engine> {
        let (facts, variant) = (self.assignment.facts()?, self.assignment.variant()?);
        support::check_builder(variant, &facts.class, facts.builder)?;
        let reference = self.fp32_outputs(seed)?;
        let (plan, _lease, record) = self.build_plan(variant, seed)?;
        self.store.drop_contended_timings(&facts.class)?;
        self.add_engine(self.assignment.built_engine(release, plan, record)?, &reference.files)
    }

    pub(super) fn build_plan(
        &self,
        variant: &Variant,
        seed: Option<FileRef>,
    ) -> Result<(FileRef, Lease, BuildRecord)> {
        let facts = self.assignment.facts()?;
        let class = &facts.class;
        let also_excluded = self
            .config
            .runtimes
            .get(&self.assignment.slot.runtime)
            .map_or(&[][..], |runtime| &runtime.exclude_tactics);
        let settings = BuildSettings::new(variant, class, also_excluded, self.spare_memory);

        self.in_work_folder("build", self.config.limits.build_time, |work_folder| {
            self.lay_out(work_folder, variant)?;
            let timings = if settings.timing_cache { self.starting_timings(class, seed)? } else { None };
            timings.iter().try_for_each(|timings| work_folder.write(TIMING_CACHE, &timings.bytes))?;
            let (size_before, seed) = timings.map(|timings| (timings.bytes.len(), timings.seed)).unzip();
            let mut size_after = size_before;
            let started = Instant::now();
            let built = builder::choose(facts.builder, &facts.program).build(
                work_folder,
                class,
                &settings,
                &mut || {
                    let Ok(bytes) = text::read_bytes(&work_folder.path(TIMING_CACHE), timings::SIZE_LIMIT)
                    else {
                        return;
                    };
                    if size_after.replace(bytes.len()) != Some(bytes.len())
                        && let Err(error) = self.store.save_timings(
                            class,
                            self.control.is_contended(),
                            &Timings { bytes, seed: seed.flatten() },
                        )
                    {
                        tracing::warn!("{error}");
                    }
                },
            )?;
            let contended = self.control.is_contended();
            let has_fixed_inputs = variant.recipe.workspace_mib.is_some()
                && size_before.is_some()
                && size_after == size_before
                && !contended;
            // TensorRT times a few kinds of layer afresh in every build, and never caches them.
            let reproducible =
                if has_fixed_inputs { built.layers_timed.map(|count| count == 0) } else { Some(false) };
            let record = BuildRecord {
                builder: facts.builder,
                seconds: started.elapsed().as_millis() as f64 / 1000.0,
                workspace_mib: settings.workspace_mib,
                contended,
                reproducible: reproducible.filter(|_| settings.timing_cache),
                warnings: [built.warnings, log::warnings(&work_folder.log())].concat(),
            };
            let path = work_folder.path(PLAN);
            let header = PlanFile::open(&path)
                .map_err(|error| {
                    error.about("the builder passed, but left no whole plan").with_code(Code::SaveFailed)
                })?
                .header;
            if let Some(refusal) = Fit::of_header(&header, class).refusal() {
                fail!(RuntimeBroken, "the runtime changed during the build: {refusal}");
            }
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

    /// A supplement's cache replaces the device's own once, because it holds this model's timings.
    fn starting_timings(&self, class: &Class, seed: Option<FileRef>) -> Result<Option<Timings>> {
        if let Some(unfinished) = self.store.load_timings(class, true).filter(|_| self.may_disturb) {
            self.control.mark_contended();
            return Ok(Some(unfinished));
        }
        let own = self.store.load_timings(class, false);
        let Some(seed) = seed.filter(|seed| own.as_ref().is_none_or(|own| own.seed != Some(seed.sha256)))
        else {
            return Ok(own);
        };
        let seeded = Timings {
            bytes: text::read_bytes(&self.store.blobs.verify(&seed)?, timings::SIZE_LIMIT)?,
            seed: Some(seed.sha256),
        };
        self.store.save_timings(class, false, &seeded).map(|()| Some(seeded))
    }
}
