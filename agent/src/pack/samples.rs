//! Turns `--sample` and its flags into a release's samples.

use crate::base::{AtPath, Result, text};
use crate::model::npy;
use crate::model::tensor::{Tensor, TensorSpec};
use crate::release::contents::Contents;
use crate::release::samples::{Expected, Sample, StoredTensor, Tensors, check_tolerances};
use crate::release::{Variant, recipe::Precision};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct SampleFlags {
    /// A real input to test with: .npy, or .npz with arrays named after inputs and outputs
    #[arg(long, value_name = "FILE")]
    pub sample: Vec<PathBuf>,
    /// The expected outputs of each --sample, in the same order [default: from onnxruntime]
    #[arg(long, value_name = "FILE")]
    pub expect: Vec<PathBuf>,
    /// Relative tolerance [default: 0.01 for fp32, 0.05 for fp16, 0.25 for int8]
    #[arg(long)]
    pub rtol: Option<f64>,
    /// Absolute tolerance [default: rtol times the root mean square of each output]
    #[arg(long)]
    pub atol: Option<f64>,
    /// A Python that has onnxruntime
    #[arg(long, value_name = "PYTHON", env = "STOKER_REFERENCE_PYTHON", default_value = "python3")]
    pub reference_python: PathBuf,
}

/// Names a file's arrays. The one array of an `.npy` file goes to the one tensor in `specs`.
fn read_named(path: &Path, specs: &[TensorSpec]) -> Result<Tensors> {
    let name = |(name, tensor): (Option<String>, Tensor)| match (name.filter(|name| name != "arr_0"), specs) {
        (Some(name), _) => Ok((name, tensor)),
        (None, [only]) => Ok((only.name.clone(), tensor)),
        _ => Err(error!(
            InvalidSample,
            "its array has no name; use an .npz file with an array for each tensor"
        )),
    };
    npy::read(path)?.into_iter().map(name).collect::<Result<_>>().at(path)
}

fn fit_inputs(mut arrays: Tensors, variant: &Variant) -> Result<(Tensors, Tensors)> {
    let mut inputs = Tensors::new();
    for spec in &variant.model.interface.inputs {
        let Some(tensor) = arrays.remove(&spec.name) else {
            fail!(
                InvalidSample,
                "it has no array for the input {spec}, only {}",
                text::join(arrays.keys(), ", ")
            );
        };
        let profile = variant.recipe.shapes.get(&spec.name);
        if !spec.admits(tensor.shape()) || profile.is_some_and(|range| !range.contains(tensor.shape())) {
            fail!(InvalidSample, "shape {:?} does not fit the input {spec} and its --shape", tensor.shape());
        }
        let dtype = spec.dtype.unwrap_or(tensor.dtype());
        inputs.insert(spec.name.clone(), tensor.into_dtype(dtype)?);
    }
    Ok((inputs, arrays))
}

fn check_outputs(outputs: &Tensors, specs: Option<&[TensorSpec]>) -> Result<()> {
    for (name, tensor) in outputs {
        if let Some(specs) =
            specs.filter(|specs| !specs.iter().any(|spec| spec.name == *name && spec.admits(tensor.shape())))
        {
            fail!(
                InvalidSample,
                "{name:?} {:?} is none of the outputs: {}",
                tensor.shape(),
                text::join(specs, "; ")
            );
        }
        if !tensor.values().all(f64::is_finite) {
            fail!(
                InvalidSample,
                "the expected output {name:?} holds NaN or infinity, which no engine may give"
            );
        }
    }
    Ok(())
}

impl SampleFlags {
    /// `onnx` is the main variant and its file; a release of plans alone has none.
    pub fn pack(
        &self,
        onnx: Option<(&Variant, &Path)>,
        loosest: Precision,
        contents: &mut Contents,
    ) -> Result<Vec<Sample>> {
        if !self.expect.is_empty() && self.expect.len() != self.sample.len() {
            fail!(BadArguments, "give one --expect for each --sample, or none");
        }
        check_tolerances(self.atol.into_iter().chain(self.rtol))?;
        let interface = onnx.map(|(variant, _)| &variant.model.interface);
        let output_specs = interface.map(|interface| &interface.outputs[..]);
        let mut samples = Vec::new();
        for (index, path) in self.sample.iter().enumerate() {
            let arrays = read_named(path, interface.map_or(&[], |interface| &interface.inputs))?;
            let (inputs, mut outputs) = match onnx {
                Some((variant, _)) => fit_inputs(arrays, variant).at(path)?,
                None => (arrays, Tensors::new()),
            };
            if let Some(expect) = self.expect.get(index) {
                outputs.extend(read_named(expect, output_specs.unwrap_or_default())?);
            }
            samples.push((inputs, outputs));
        }
        let lacking: Vec<_> = samples.iter_mut().filter(|(_, outputs)| outputs.is_empty()).collect();
        if !lacking.is_empty() {
            let (_, model) = onnx.ok_or_else(|| error!(InvalidSample, "a plan's samples need --expect"))?;
            super::reference::fill_in(&self.reference_python, model, lacking)?;
        }
        let store = |((inputs, outputs), path): ((Tensors, Tensors), &PathBuf)| {
            check_outputs(&outputs, output_specs).at(path)?;
            let mut stored = |tensor: &Tensor| StoredTensor {
                dtype: tensor.dtype(),
                shape: tensor.shape().into(),
                file: contents.add_bytes(tensor.bytes().into()),
            };
            Ok(Sample {
                inputs: inputs.into_iter().map(|(name, tensor)| (name, stored(&tensor))).collect(),
                outputs: outputs
                    .into_iter()
                    .map(|(name, tensor)| (name, self.expected(stored(&tensor), &tensor, loosest)))
                    .collect(),
            })
        };
        samples.into_iter().zip(&self.sample).map(store).collect()
    }

    fn expected(&self, stored: StoredTensor, tensor: &Tensor, precision: Precision) -> Expected {
        let rtol = self.rtol.unwrap_or(match precision {
            // Class numbers and counts are right or wrong.
            _ if !tensor.dtype().is_float() => 0.0,
            Precision::Fp32 => 0.01,
            Precision::Fp16 => 0.05,
            Precision::Int8 | Precision::Int8Fp16 => 0.25,
        });
        let mean_square =
            tensor.values().map(|value| value * value).sum::<f64>() / tensor.values().len().max(1) as f64;
        Expected { tensor: stored, atol: self.atol.unwrap_or(rtol * mean_square.sqrt()), rtol }
    }
}
