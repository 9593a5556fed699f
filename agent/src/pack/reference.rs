//! Expected outputs from onnxruntime, which runs in the operator's Python and never on a device.

use crate::base::durable::scratch;
use crate::base::{Result, document, text};
use crate::builder::raw::RawTensor;
use crate::model::npy;
use crate::release::samples::Tensors;
use std::{collections::BTreeMap, path::Path, process::Command};

const SCRIPT: &str = include_str!("../../worker/reference.py");

/// Each sample is its inputs, and the outputs to fill in.
pub fn fill_in(python: &Path, model: &Path, samples: Vec<&mut (Tensors, Tensors)>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    for (number, (inputs, _)) in samples.iter().map(|sample| &**sample).enumerate() {
        let mut listing = BTreeMap::new();
        for (index, (name, tensor)) in inputs.iter().enumerate() {
            listing.insert(name, RawTensor::write(folder, format!("input-{number}-{index}"), tensor)?);
        }
        scratch::write(&folder.join(format!("{number}.json")), &document::compact(&listing))?;
    }
    let script = folder.join("reference.py");
    scratch::write(&script, SCRIPT.as_bytes())?;
    let problem = match Command::new(python).arg(script).arg(model).arg(folder).output() {
        Ok(output) if output.status.success() => None,
        Ok(output) => {
            Some(text::excerpt(text::decode(&output.stderr).trim().lines().last().unwrap_or_default()))
        }
        Err(cause) => Some(cause.to_string()),
    };
    if let Some(problem) = problem {
        fail!(
            InvalidSample,
            "{} could not compute the expected outputs with onnxruntime ({problem}); install it, use \
             --reference-python, or give --expect",
            python.display()
        );
    }
    for (number, (_, outputs)) in samples.into_iter().enumerate() {
        let arrays = npy::read(&folder.join(format!("{number}.npz")))?;
        outputs.extend(arrays.into_iter().filter_map(|(name, tensor)| Some((name?, tensor))));
    }
    Ok(())
}
