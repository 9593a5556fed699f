//! Runs `worker/stoker_precision` in the operator's Python.

use crate::base::text;
use crate::pack::python::{self, Failure};
use crate::pack::samples::Inputs;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

macro_rules! embed {
    ($($file:literal),+ $(,)?) => { &[$(($file, include_str!(concat!("../../../worker/", $file)))),+] };
}

const FILES: &[(&str, &str)] = embed![
    "precision.py",
    "stoker_precision/__init__.py",
    "stoker_precision/attempt.py",
    "stoker_precision/calibration.py",
    "stoker_precision/folding.py",
    "stoker_precision/fp16.py",
    "stoker_precision/graphs.py",
    "stoker_precision/int8.py",
    "stoker_precision/masks.py",
    "stoker_precision/model.py",
    "stoker_precision/ranges.py",
    "stoker_precision/rules.py",
    "stoker_precision/running.py",
    "stoker_precision/search.py",
    "stoker_precision/weights.py",
];

/// One attempt at a lower precision.
#[derive(Clone, Serialize)]
pub struct Job {
    pub model: PathBuf,
    /// The efforts on one model share it, and so calibrate only once.
    pub folder: PathBuf,
    pub samples: Vec<Inputs>,
    /// Empty unless INT8 is wanted.
    pub calibration: Vec<Inputs>,
    pub fp16: bool,
    /// Patterns for the nodes that the user keeps in FP32.
    pub keep: Vec<String>,
    /// Whether the script keeps the nodes that it finds itself.
    pub automatic: bool,
    pub effort: u8,
}

/// Why a node stays in FP32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Asked,
    Overflow,
    Underflow,
    WholeNumbers,
    Sensitive,
    Normalisation,
}

/// A node that stays in FP32.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub node: String,
    pub reason: Reason,
}

/// What an attempt chose and wrote.
#[derive(Deserialize)]
pub struct Outcome {
    pub nodes: usize,
    pub kept: Vec<Kept>,
    /// The nodes that run in FP16.
    pub lowered: usize,
    /// The nodes that would overflow, and that the user's own choice leaves out.
    pub overruled: usize,
    /// Absent if nothing was measured.
    pub largest_activation: Option<f64>,
    /// The activations that no sample reached.
    pub unmeasured: usize,
    /// The attention masks whose constant was brought into FP16's range.
    pub masks: usize,
    /// Whether an attention mask that the model computed is a constant in the converted one.
    pub frozen_mask: bool,
    pub calibration_inputs: usize,
    pub quantised: usize,
    /// The layers that INT8 harms most, and that are not quantised.
    pub spared: Vec<String>,
    pub cache: Option<String>,
    /// The FP32 model, if it had to be changed for the layer constraints to work.
    pub untyped: Option<PathBuf>,
    pub typed: PathBuf,
    /// For each way of running the converted model, a file of outputs for each sample.
    pub simulated: Vec<Vec<PathBuf>>,
    /// Whether those outputs passed the release's test.
    #[serde(skip)]
    pub confirmed: bool,
}

impl Outcome {
    /// TensorRT 8.6 fused none of DETR's transformer in that form, and its FP16 engine was slower than FP32.
    pub fn may_lose_fusion(&self) -> bool {
        self.frozen_mask && self.calibration_inputs == 0
    }

    pub fn lowers_anything(&self) -> bool {
        if self.calibration_inputs > 0 { self.quantised > 0 } else { self.lowered > 0 }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Done(Box<Outcome>),
    Unmatched { pattern: String, similar: Vec<String> },
    NothingToQuantise,
}

pub fn run(python: &Path, job: &Job) -> Result<Outcome, Failure> {
    let about_model = |failure| match failure {
        Failure::Failed(error) => Failure::Failed(error!(InvalidModel, "{error}")),
        missing => missing,
    };
    let refusal = match python::run(python, FILES, job).map_err(about_model)? {
        Answer::Done(outcome) => return Ok(*outcome),
        Answer::Unmatched { pattern, similar } => error!(
            BadArguments,
            "--keep-fp32 {pattern:?} matches no node or operator; * stands for any text, and the nearest are {}",
            text::join(similar, ", ")
        ),
        Answer::NothingToQuantise => error!(
            PrecisionUnavailable,
            "there is nothing to quantise: no convolution or matrix product with constant weights is left, or \
             its input was zero throughout the calibration; use --precision fp16"
        ),
    };
    Err(refusal.into())
}
