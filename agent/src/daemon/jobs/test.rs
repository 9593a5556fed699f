//! Runs an engine in a child process, and judges what comes out.

use super::Job;
use crate::base::{Result, document::SIZE_LIMIT, durable::scratch, text};
use crate::builder::raw::RawTensor;
use crate::builder::settings::TestSettings;
use crate::builder::work_folder::WorkFolder;
use crate::builder::{LAYERS, log};
use crate::model::npy;
use crate::model::tensor::{DType, Tensor};
use crate::records::Engine;
use crate::records::PLAN;
use crate::records::engine::{Outcome, TestRecord};
use crate::release::samples::{Sample, StoredTensor, Tensors};
use crate::runtime::Class;
use crate::{builder, judge};

/// The type that the engine's input has: the parser narrows what TensorRT cannot hold.
fn bound_type(declared: DType, class: &Class) -> DType {
    match declared {
        DType::Float64 => DType::Float32,
        DType::Int64 if !class.is_at_least(9, 0) => DType::Int32,
        other => other,
    }
}

impl Job {
    pub(super) fn test(&self) -> Result<TestRecord> {
        let (engine, facts, manifest) =
            (self.assignment.engine()?, self.assignment.facts()?, self.assignment.manifest()?);
        if !facts.has_gpu() {
            return Ok(TestRecord::new(Outcome::Unverified, facts));
        }
        self.in_work_folder("test", self.config.limits.test_time, |work_folder| {
            let settings = self.lay_out_test(work_folder, engine, &manifest.samples, &facts.class)?;
            let trial =
                builder::choose(facts.builder, &facts.program).test(work_folder, &facts.class, &settings)?;
            if trial.outputs.len() < manifest.samples.len() {
                fail!(BuilderCrashed, "the test passed without running every sample");
            }
            let mut max_difference = None;
            for (number, (sample, outputs)) in (1..).zip(manifest.samples.iter().zip(&trial.outputs)) {
                let difference =
                    self.judge(sample, outputs).map_err(|error| error.about(format!("sample {number}")))?;
                max_difference = Some(difference.max(max_difference.unwrap_or(0.0)));
            }
            let latency_ms = judge::median(trial.latencies_ms);
            if let Some((latency, ceiling)) =
                latency_ms.zip(manifest.max_latency_ms).filter(|(latency, ceiling)| latency > ceiling)
            {
                fail!(TooSlow, "inference takes {latency:.2} ms, and the release allows {ceiling} ms");
            }
            Ok(TestRecord {
                samples: manifest.samples.len(),
                max_difference,
                latency_ms,
                layer_precisions: judge::layer_precisions(
                    &text::read_bytes(&work_folder.path(LAYERS), 4 * SIZE_LIMIT).unwrap_or_default(),
                ),
                interface: trial.interface,
                warnings: log::warnings(&work_folder.log()),
                ..TestRecord::new(
                    if manifest.samples.is_empty() { Outcome::Smoke } else { Outcome::Matched },
                    facts,
                )
            })
        })
    }

    fn tensor(&self, stored: &StoredTensor) -> Result<Tensor> {
        Tensor::new(
            stored.dtype,
            stored.shape.clone(),
            text::read_bytes(&self.store.blobs.verify(&stored.file)?, npy::SIZE_LIMIT)?,
        )
    }

    fn lay_out_test(
        &self,
        work_folder: &WorkFolder,
        engine: &Engine,
        samples: &[Sample],
        class: &Class,
    ) -> Result<TestSettings> {
        let (folder, source) = (self.store.engine_folder(engine), engine.source.as_ref());
        let mut settings = TestSettings::new(source.map(|source| &source.recipe), &engine.plugins);
        for name in settings.plugins.iter().map(String::as_str).chain([PLAN]) {
            scratch::link_or_copy(&folder.join(name), &work_folder.path(name))?;
        }
        for (number, sample) in samples.iter().enumerate() {
            let write = |(index, (name, stored)): (usize, (&String, &StoredTensor))| {
                // A variant may take FP16 where the samples are FP32.
                let declared =
                    source.and_then(|source| source.interface.input(name)?.dtype).unwrap_or(stored.dtype);
                let tensor = self.tensor(stored)?.into_dtype(bound_type(declared, class))?;
                Ok((
                    name.clone(),
                    RawTensor::write(work_folder.folder(), format!("input-{number}-{index}"), &tensor)?,
                ))
            };
            settings.samples.push(sample.inputs.iter().enumerate().map(write).collect::<Result<_>>()?);
        }
        Ok(settings)
    }

    /// Returns the largest difference from what was expected.
    fn judge(&self, sample: &Sample, outputs: &Tensors) -> Result<f64> {
        if let Some(missing) = sample.outputs.keys().find(|name| !outputs.contains_key(*name)) {
            fail!(WrongOutputs, "the engine has no output {missing:?}");
        }
        outputs.iter().try_fold(0.0, |largest: f64, (name, found)| {
            let difference = match sample.outputs.get(name) {
                Some(expected) => {
                    judge::compare(found, &self.tensor(&expected.tensor)?, expected.atol, expected.rtol)
                }
                None => judge::check_finite(found).map(|()| 0.0),
            };
            Ok(largest.max(difference.map_err(|error| error.about(format!("output {name:?}")))?))
        })
    }
}
