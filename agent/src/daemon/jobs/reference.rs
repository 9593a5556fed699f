//! Expected outputs from an FP32 build, for a device that has no onnxruntime.
//!
//! It is part of the build job, so it waits for idle time and memory, and gives way to the app, as any
//! build does. The outputs stay in the engine's folder, for whenever that engine is tested.

use super::Job;
use crate::base::{FileRef, Result, durable::scratch};
use crate::judge::{self, release as judged};
use crate::model::npy;
use crate::model::tensor::DType;
use crate::records::{Engine, PLAN};
use crate::release::recipe::{Precision, Recipe};
use crate::release::samples::{Reference, Tensors};
use crate::release::{NamedFile, Variant};
use crate::store::blobs::Lease;

/// Files for an engine's folder, and what keeps them in the store until they are there.
#[derive(Default)]
pub(super) struct Fp32Outputs {
    pub files: Vec<NamedFile>,
    _leases: Vec<Lease>,
}

fn file_name(sample: usize) -> String {
    format!("fp32-reference/{sample}.npz")
}

fn in_fp32(variant: &Variant) -> Result<Variant> {
    if variant.model.is_typed() {
        fail!(
            InvalidSample,
            "this runtime's model is not in FP32, so no build of it can be the reference; use --reference \
             onnxruntime, or give expected outputs"
        );
    }
    let recipe = Recipe {
        precision: Precision::Fp32,
        calibration: None,
        dla: None,
        keep_fp32: Default::default(),
        layer_precisions: Default::default(),
        io: Default::default(),
        sparsity: false,
        ..variant.recipe.clone()
    };
    Ok(Variant { recipe, ..variant.clone() })
}

impl Job {
    /// Nothing unless the release asks for it, and there is a GPU to run it on.
    pub(super) fn fp32_outputs(&self, seed: Option<FileRef>) -> Result<Fp32Outputs> {
        let (manifest, mut kept) = (self.assignment.manifest()?, Fp32Outputs::default());
        if !manifest.samples.iter().any(|sample| sample.fp32_reference) || !self.assignment.facts()?.has_gpu()
        {
            return Ok(kept);
        }
        let (variant, names) = (in_fp32(self.assignment.variant()?)?, judged::sample_names(manifest));
        let mut keep = |index: usize, found: Tensors| {
            let mut outputs = Tensors::new();
            for (name, tensor) in found {
                judge::check_finite(&tensor)
                    .map_err(|error| error.about(format!("{}: {name:?}", names[index])))?;
                // trtexec gives every number as a float.
                let declared = variant.model.interface.output(&name).and_then(|spec| spec.dtype);
                let dtype = declared.filter(|dtype| !dtype.is_float()).unwrap_or(DType::Float32);
                outputs.insert(name, tensor.into_dtype(dtype)?);
            }
            let (file, lease) = self.store.blobs.add(&npy::archive_of(&outputs)?[..], None)?;
            kept.files.push(NamedFile { path: file_name(index).parse()?, file });
            kept._leases.push(lease);
            Ok(())
        };
        let mut build_and_run = || {
            let (plan, _lease, _) = self.build_plan(&variant, seed)?;
            self.control.report("running the FP32 build for reference", 0, None);
            self.in_work_folder("test", self.config.limits.test_time, |work_folder| {
                self.lay_out(work_folder, &variant)?;
                scratch::link_or_copy(&self.store.blobs.path(&plan.sha256), &work_folder.path(PLAN))?;
                let source = Some((&variant.recipe, &variant.model.interface));
                self.run_samples(work_folder, source, &variant.recipe.plugins, &mut keep)
            })
        };
        build_and_run().map_err(|error| error.about("the FP32 build for reference"))?;
        Ok(kept)
    }

    pub(super) fn fp32_reference(&self, engine: &Engine, sample: usize) -> Result<Reference> {
        let arrays = npy::read(&self.store.engine_folder(engine).join(file_name(sample)))
            .map_err(|error| error.about("its FP32 reference is unreadable; run `stoker rebuild`"))?;
        let outputs = arrays.into_iter().filter_map(|(name, tensor)| Some((name?, tensor))).collect();
        Ok(Reference { outputs, ..Reference::default() })
    }
}
