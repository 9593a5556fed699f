//! Expected outputs from onnxruntime, which runs in the operator's Python and never in the daemon.

use super::files::Inputs;
use crate::base::{Code, Error, Result, text};
use crate::model::onnx;
use crate::pack::python::{self, Failure};
use serde_json::json;
use std::path::{Path, PathBuf};

const SCRIPT: [(&str, &str); 1] = [("reference.py", include_str!("../../../worker/reference.py"))];

/// What came of asking onnxruntime.
pub enum Computed {
    /// An `.npz` file for each sample.
    Outputs(Vec<PathBuf>),
    /// It lacks one of the model's operators, as this says.
    Unrunnable(String),
    NotInstalled(Error),
}

/// An operator that only TensorRT has, which needs no Python to tell.
fn plugin_operator(model: &onnx::Facts) -> Option<&String> {
    model.operators.iter().find(|name| name.ends_with("_TRT") || name.to_lowercase().starts_with("trt::"))
}

pub fn compute(
    python: &Path,
    model: &onnx::Facts,
    path: &Path,
    samples: &[Inputs],
    folder: &Path,
) -> Result<Computed> {
    if let Some(operator) = plugin_operator(model) {
        return Ok(Computed::Unrunnable(format!("{} is a TensorRT plugin", text::excerpt(operator))));
    }
    let job = json!({
        "model": path.as_os_str().as_encoded_bytes(),
        "samples": samples,
        "folder": folder.to_string_lossy(),
    });
    let explain = |error: Error| error.about("the expected outputs need onnxruntime, or else --expect");
    match python::run::<Option<String>>(python, &SCRIPT, &job) {
        Ok(None) => {
            Ok(Computed::Outputs((0..samples.len()).map(|it| folder.join(format!("{it}.npz"))).collect()))
        }
        Ok(Some(cause)) => Ok(Computed::Unrunnable(text::excerpt(&cause))),
        // Scripts know this code from 0.1.0.
        Err(Failure::Missing(error)) => {
            Ok(Computed::NotInstalled(explain(error).with_code(Code::InvalidSample)))
        }
        Err(Failure::Failed(error)) => fail!(
            InvalidSample,
            "onnxruntime could not compute the expected outputs ({error}); give --expect, or test without them \
             with --reference none"
        ),
    }
}
