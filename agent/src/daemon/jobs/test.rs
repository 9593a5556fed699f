//! Runs an engine in a child process, and judges what comes out.

use super::Job;
use crate::base::{Digest, FileRef, Result, document::SIZE_LIMIT, durable::scratch, text};
use crate::builder::raw::RawTensor;
use crate::builder::settings::{TestSettings, WARM_UP_MS, plugin_path};
use crate::builder::work_folder::WorkFolder;
use crate::builder::{self, LAYERS, TestRun, log};
use crate::device::{SystemFiles, memory, power};
use crate::judge::{self, Variety, release as judged};
use crate::model::npy;
use crate::model::tensor::{DType, Interface};
use crate::records::PLAN;
use crate::records::engine::{Outcome, TestRecord};
use crate::records::judgement::Against;
use crate::release::samples::{Reference, Sample, StoredTensor, Tensors};
use crate::release::{NamedFile, recipe::Recipe};
use crate::runtime::Class;
use std::collections::BTreeSet;

/// About how many bytes of samples one run of the child takes. Its outputs are all in memory at once.
const RUN_SIZE: u64 = 64 << 20;

/// How the names end of the side files that list a class on each line.
const LABEL_FILES: [&str; 3] = ["labels.txt", "classes.txt", ".names"];

/// The type that the engine's input has: the parser narrows what TensorRT cannot hold.
fn bound_type(declared: DType, class: &Class) -> DType {
    match declared {
        DType::Float64 => DType::Float32,
        DType::Int64 if !class.is_at_least(9, 0) => DType::Int32,
        other => other,
    }
}

/// By the model, or by the samples where a plan came alone.
fn uint8_outputs(source: Option<(&Recipe, &Interface)>, samples: &[Sample]) -> BTreeSet<String> {
    let types: Vec<_> = match source {
        Some((_, interface)) => interface.outputs.iter().map(|output| (&output.name, output.dtype)).collect(),
        None => {
            let expected = samples.iter().flat_map(|sample| &sample.outputs);
            expected.map(|(name, output)| (name, Some(output.tensor.dtype))).collect()
        }
    };
    types
        .into_iter()
        .filter(|(_, dtype)| *dtype == Some(DType::Uint8))
        .map(|(name, _)| name.clone())
        .collect()
}

impl Job {
    pub(super) fn test(&self) -> Result<TestRecord> {
        let (engine, facts, manifest) =
            (self.assignment.engine()?, self.assignment.facts()?, self.assignment.manifest()?);
        if !facts.has_gpu() {
            return Ok(TestRecord::new(Outcome::Unverified, facts));
        }
        let (samples, names) = (&manifest.samples, judged::sample_names(manifest));
        let precision = judged::precision_for(manifest, manifest.variant_for(&engine.class));
        let (mut judge, mut variety) = (judged::judge_for(manifest, precision), Variety::default());
        let labels = manifest
            .side_files
            .iter()
            .find(|side| LABEL_FILES.iter().any(|ending| side.path.ends_with(ending)));
        // They only make a message clearer.
        if let Some(Ok(lines)) =
            labels.map(|side| text::read(&self.store.engine_folder(engine).join(&side.path), SIZE_LIMIT))
        {
            judge.name_classes(&lines);
        }
        for (index, name) in names.iter().enumerate() {
            judge.study(&self.reference(index)?).map_err(|error| error.about(name))?;
        }
        judge.refuse_weak_task()?;
        self.in_work_folder("test", self.config.limits.test_time, |work_folder| {
            for name in engine.plugins.iter().map(plugin_path).chain([PLAN.into()]) {
                scratch::link_or_copy(
                    &self.store.engine_folder(engine).join(&name),
                    &work_folder.path(name),
                )?;
            }
            let source = engine.source.as_ref().map(|source| (&source.recipe, &source.interface));
            let mut take = |index: usize, found: Tensors| {
                if samples[index].has_inputs_alone() {
                    variety.see(Digest::of_json(&samples[index].inputs), &found);
                }
                judge.check(&self.reference(index)?, &found).map_err(|error| error.about(&names[index]))
            };
            let files = SystemFiles::new(&self.config.root);
            let (run, peak_memory) = memory::with_peak(&files, || {
                self.run_samples(work_folder, source, &engine.plugins, &mut take)
            });
            let (run, power_mode) = (run?, power::mode(&files));
            variety.check()?;
            let latency_ms = judge::median(run.latencies_ms);
            if let Some((latency, ceiling)) =
                latency_ms.zip(manifest.max_latency_ms).filter(|(latency, ceiling)| latency > ceiling)
            {
                let mode = power_mode.map(|mode| format!(" in the power mode {mode}")).unwrap_or_default();
                fail!(TooSlow, "inference takes {latency:.2} ms{mode}, and the release allows {ceiling} ms");
            }
            let against = Against::of(samples);
            Ok(TestRecord {
                samples: samples.len(),
                max_difference: judge.max_difference(),
                judgement: (!samples.is_empty()).then(|| judge.judgement(against)),
                latency_ms,
                power_mode,
                peak_memory,
                layer_precisions: judge::layer_precisions(
                    &text::read_bytes(&work_folder.path(LAYERS), 4 * SIZE_LIMIT).unwrap_or_default(),
                ),
                interface: run.interface,
                warnings: log::warnings(&work_folder.log()),
                ..TestRecord::new(
                    if against == Against::Nothing { Outcome::Smoke } else { Outcome::Matched },
                    facts,
                )
            })
        })
    }

    fn blob(&self, file: &FileRef) -> Result<Vec<u8>> {
        text::read_bytes(&self.store.blobs.verify(file)?, npy::SIZE_LIMIT)
    }

    fn reference(&self, index: usize) -> Result<Reference> {
        let manifest = self.assignment.manifest()?;
        if manifest.samples[index].fp32_reference {
            return self.fp32_reference(self.assignment.engine()?, index);
        }
        judged::reference(manifest, &manifest.samples[index], &|file| self.blob(file))
    }

    /// Runs the plan in `work_folder` on the release's samples, a few at a time, or else once on
    /// made-up data. `take` gets each sample's number and outputs. Returns the rest of the last run.
    pub(super) fn run_samples(
        &self,
        work_folder: &WorkFolder,
        source: Option<(&Recipe, &Interface)>,
        plugins: &[NamedFile],
        take: &mut dyn FnMut(usize, Tensors) -> Result<()>,
    ) -> Result<TestRun> {
        let (facts, samples) = (self.assignment.facts()?, &self.assignment.manifest()?.samples);
        let largest = samples.iter().map(|sample| sample.files().map(|file| file.size).sum()).max();
        let at_once = (RUN_SIZE / largest.unwrap_or(0u64).max(1)).max(1) as usize;
        let (mut run, uint8_outputs) = (TestRun::default(), uint8_outputs(source, samples));
        for first in (0..samples.len().max(1)).step_by(at_once) {
            let some = &samples[first..samples.len().min(first + at_once)];
            let settings = TestSettings {
                warm_up_ms: if first + at_once >= samples.len() { WARM_UP_MS } else { 0 },
                uint8_outputs: uint8_outputs.clone(),
                ..self.lay_out_inputs(work_folder, source, plugins, some, &facts.class)?
            };
            run =
                builder::choose(facts.builder, &facts.program).test(work_folder, &facts.class, &settings)?;
            if run.outputs.len() < some.len() {
                fail!(BuilderCrashed, "the test passed without running every sample");
            }
            (first..first + some.len())
                .zip(run.outputs.drain(..))
                .try_for_each(|(index, found)| take(index, found))?;
        }
        Ok(run)
    }

    fn lay_out_inputs(
        &self,
        work_folder: &WorkFolder,
        source: Option<(&Recipe, &Interface)>,
        plugins: &[NamedFile],
        samples: &[Sample],
        class: &Class,
    ) -> Result<TestSettings> {
        let mut settings = TestSettings::new(source.map(|(recipe, _)| recipe), plugins);
        for (number, sample) in samples.iter().enumerate() {
            let write = |(index, (name, stored)): (usize, (&String, &StoredTensor))| {
                let tensor = stored.load(&|file| self.blob(file))?;
                // A variant may take FP16 where the samples are FP32.
                let declared =
                    source.and_then(|(_, interface)| interface.input(name)?.dtype).unwrap_or(tensor.dtype());
                let tensor = tensor.into_dtype(bound_type(declared, class))?;
                Ok((
                    name.clone(),
                    RawTensor::write(work_folder.folder(), format!("input-{number}-{index}"), &tensor)?,
                ))
            };
            settings.samples.push(sample.inputs.iter().enumerate().map(write).collect::<Result<_>>()?);
        }
        Ok(settings)
    }
}
