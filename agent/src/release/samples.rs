//! Real inputs with the outputs that they must give.

use super::features::Feature;
use super::recipe::Precision;
use crate::base::{Bytes, FileRef, Result, text};
use crate::model::npy;
use crate::model::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Inputs or outputs by name.
pub type Tensors = BTreeMap<String, Tensor>;

keywords!(
    /// What a model's outputs are for, which decides how they are judged.
    Task { Detect = "detect", Classify = "classify", Segment = "segment", Embed = "embed", Tensors = "tensors" }
);

/// A value passes if it is within `atol + rtol * |expected|`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
}

impl Tolerance {
    /// What is not given follows from the precision. Releases rely on this rule: see `judge::release`.
    pub fn of(expected: &Tensor, precision: Precision, atol: Option<f64>, rtol: Option<f64>) -> Self {
        let rtol = rtol.unwrap_or(match precision {
            // Class numbers and counts are right or wrong.
            _ if !expected.dtype().is_float() => 0.0,
            Precision::Fp32 => 0.01,
            Precision::Fp16 => 0.05,
            Precision::Int8 | Precision::Int8Fp16 => 0.25,
        });
        let mean_square =
            expected.values().map(|value| value * value).sum::<f64>() / expected.values().len().max(1) as f64;
        Self { atol: atol.unwrap_or(rtol * mean_square.sqrt()), rtol }
    }
}

/// One sample's expected outputs, in memory.
#[derive(Default)]
pub struct Reference {
    pub outputs: Tensors,
    /// Only where the user gave one.
    pub tolerances: BTreeMap<String, Tolerance>,
}

/// One run of an engine: its inputs, and what it must give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    pub inputs: BTreeMap<String, StoredTensor>,
    pub outputs: BTreeMap<String, Expected>,
    /// Only where `--task` named it. Otherwise each device infers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    /// The device gets the expected outputs from an FP32 build of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fp32_reference: bool,
}

/// A tensor in a release. Its file holds the bare elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredTensor {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub file: FileRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaling: Option<Scaling>,
}

/// Turns a picture's stored bytes into the model's floats: `byte * scale + offset`, for each channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scaling {
    pub dtype: DType,
    /// Of the channels.
    pub axis: usize,
    pub scale: Vec<f64>,
    pub offset: Vec<f64>,
}

impl StoredTensor {
    pub(crate) fn loaded_dtype(&self) -> DType {
        self.scaling.as_ref().map_or(self.dtype, |scaling| scaling.dtype)
    }

    fn check(&self) -> Result<()> {
        Tensor::check_size(self.dtype, &self.shape, self.file.size)?;
        let dtype = self.loaded_dtype();
        let growth = self.scaling.as_ref().and(dtype.width()).unwrap_or(1) as u64;
        if self.file.size.saturating_mul(growth) > npy::SIZE_LIMIT {
            fail!(TooLarge, "it takes more than {} as {dtype}", Bytes(npy::SIZE_LIMIT));
        }
        let Some(Scaling { axis, scale, offset, .. }) = &self.scaling else { return Ok(()) };
        let fits = |numbers: &&Vec<f64>| self.shape.get(*axis) == Some(&(numbers.len() as u64));
        if self.dtype != DType::Uint8
            || !dtype.is_float()
            || self.file.size == 0
            || ![scale, offset].iter().all(fits)
        {
            fail!(
                InvalidSample,
                "its scaling must turn bytes into floats, with two numbers for each channel"
            );
        }
        Ok(())
    }

    /// `read` gives a file's bytes.
    pub(crate) fn load(&self, read: &dyn Fn(&FileRef) -> Result<Vec<u8>>) -> Result<Tensor> {
        self.check()?;
        let tensor = Tensor::new(self.dtype, self.shape.clone(), read(&self.file)?)?;
        let Some(Scaling { dtype, axis, scale, offset }) = &self.scaling else { return Ok(tensor) };
        let stride = self.shape[axis + 1..].iter().product::<u64>() as usize;
        let scaled = |(index, byte): (usize, &u8)| {
            let channel = index / stride % scale.len();
            f64::from(*byte) * scale[channel] + offset[channel]
        };
        Tensor::from_values(*dtype, self.shape.clone(), tensor.bytes().iter().enumerate().map(scaled))
    }
}

/// An output that a sample must give, with the tolerance that 0.1.0 tests it by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    pub tensor: StoredTensor,
    pub atol: f64,
    pub rtol: f64,
}

impl Sample {
    /// Refuses what no device could test with.
    pub fn check(&self) -> Result<()> {
        let expected = self.outputs.iter().map(|(name, output)| (name, &output.tensor));
        for (name, tensor) in self.inputs.iter().chain(expected) {
            tensor.check().map_err(|error| error.about(format!("the sample's {:?}", text::excerpt(name))))?;
        }
        check_tolerances(self.outputs.values().flat_map(|output| [output.atol, output.rtol]))
    }

    pub fn has_inputs_alone(&self) -> bool {
        self.outputs.is_empty() && !self.fp32_reference
    }

    /// What 0.1.0 could not read, or would get wrong.
    pub fn needs(&self) -> impl Iterator<Item = Feature> {
        let features = [
            (Feature::Task, self.task.is_some()),
            (Feature::InputsAlone, self.has_inputs_alone()),
            (Feature::CompactSamples, self.inputs.values().any(|input| input.scaling.is_some())),
            (Feature::Fp32Reference, self.fp32_reference),
        ];
        features.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature))
    }

    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        self.inputs
            .values()
            .chain(self.outputs.values().map(|output| &output.tensor))
            .map(|tensor| tensor.file)
    }
}

pub(crate) fn check_expected(name: &str, tensor: &Tensor) -> Result<()> {
    if !tensor.values().all(f64::is_finite) {
        fail!(InvalidSample, "the expected output {name:?} holds NaN or infinity, which no engine may give");
    }
    Ok(())
}

pub(crate) fn check_tolerances(mut tolerances: impl Iterator<Item = f64>) -> Result<()> {
    if tolerances.any(|tolerance| !tolerance.is_finite() || tolerance < 0.0) {
        fail!(BadArguments, "a tolerance is a finite number of zero or more");
    }
    Ok(())
}

old_paths!(release::samples);
