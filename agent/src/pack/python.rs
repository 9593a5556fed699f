//! Runs Stoker's scripts in the operator's Python, which has the heavy packages that no device needs.

use crate::base::durable::scratch;
use crate::base::{Error, document, process, text};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::path::Path;
use std::process::Stdio;

const LAUNCHER: &str = include_str!("../../worker/launcher.py");
const SAMPLE_FILES: &str = include_str!("../../worker/sample_files.py");
const RESULT_LIMIT: u64 = 256 << 20;

/// Why a script gave no result.
pub(crate) enum Failure {
    /// There is no such Python, or it lacks a package.
    Missing(Error),
    Failed(Error),
}

impl From<Failure> for Error {
    fn from((Failure::Missing(error) | Failure::Failed(error)): Failure) -> Self {
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What `launcher.py` leaves.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome<T> {
    Result(T),
    Missing(String),
    Failed(String),
}

/// Calls `main(job)` of the first of `files`, each a name and its source. The others, and
/// `sample_files.py`, lie beside it.
pub(crate) fn run<T: DeserializeOwned>(
    python: &Path,
    files: &[(&str, &str)],
    job: &impl Serialize,
) -> Result<T, Failure> {
    let folder = tempfile::tempdir().map_err(Error::from)?;
    let path = |name: &str| folder.path().join(name);
    for (name, source) in files.iter().chain(&[("launcher.py", LAUNCHER), ("sample_files.py", SAMPLE_FILES)])
    {
        scratch::write(&path(name), source.as_bytes())?;
    }
    scratch::write(&path("job.json"), &document::compact(job))?;
    let module = files.first().map_or("", |(name, _)| name.trim_end_matches(".py"));
    let shown = python.display();
    let mut command = process::command(python);
    let output = command.arg(path("launcher.py")).arg(module).stdin(Stdio::null()).output().map_err(|cause| {
        Failure::Missing(error!(
            PackageMissing,
            "cannot run {shown} ({cause}); name a Python with --reference-python, and give it what it needs \
             with `PYTHON -m pip install numpy onnx onnxruntime pillow`"
        ))
    })?;
    let outcome = text::read_bytes(&path("outcome.json"), RESULT_LIMIT).unwrap_or_default();
    match serde_json::from_slice(&outcome) {
        Ok(Outcome::Result(result)) => Ok(result),
        Ok(Outcome::Missing(packages)) => Err(Failure::Missing(error!(
            PackageMissing,
            "{shown} lacks {packages}; run `{shown} -m pip install {packages}`, or name another Python with \
             --reference-python"
        ))),
        Ok(Outcome::Failed(cause)) => Err(error!(InvalidSample, "{}", text::excerpt(&cause)).into()),
        Err(cause) => {
            let said = text::decode(&output.stderr).trim().lines().last().map(text::excerpt);
            let said = said.unwrap_or_else(|| cause.to_string());
            Err(error!(RuntimeBroken, "{shown} left no result ({}): {said}", output.status).into())
        }
    }
}
