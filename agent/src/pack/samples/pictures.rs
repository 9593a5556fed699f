//! Has the operator's Python decode and resize pictures. Their pixels stay bytes until a device runs them.

use super::files::{self, StoredTensors};
use super::preprocessing::Preprocessing;
use super::sources::Source;
use crate::base::{AtPath, Result, text};
use crate::model::npy;
use crate::model::tensor::{DType, Tensor};
use crate::pack::python;
use crate::release::contents::Contents;
use crate::release::samples::StoredTensor;
use serde_json::json;
use std::path::Path;

const SCRIPT: [(&str, &str); 1] = [("pictures.py", include_str!("../../../worker/pictures.py"))];

/// Each batch's name and inputs. The last batch is filled up with its own pictures again.
pub fn load(
    python: &Path,
    sources: &[&Source],
    preprocessing: &Preprocessing,
    contents: &mut Contents,
) -> Result<Vec<(String, StoredTensors)>> {
    let size = preprocessing.shape.iter().fold(1u64, |size, dimension| size.saturating_mul(*dimension));
    if size > npy::SIZE_LIMIT {
        fail!(TooLarge, "a batch of pictures of shape {:?} is too large for a sample", preprocessing.shape);
    }
    let folder = tempfile::tempdir_in(contents.scratch()?)?;
    // As bytes, since a file's name need not be UTF-8.
    let paths: Vec<_> = sources.iter().map(|source| source.path.as_os_str().as_encoded_bytes()).collect();
    let job =
        json!({"paths": paths, "folder": folder.path().to_string_lossy(), "preprocessing": preprocessing});
    if let Some((index, cause)) = python::run::<Option<(usize, String)>>(python, &SCRIPT, &job)? {
        let problem =
            error!(InvalidSample, "not a readable picture ({}); replace or remove it", text::excerpt(&cause));
        return Err(sources
            .get(index)
            .map_or(problem.clone(), |source| problem.about(source.path.display())));
    }
    let store = |(number, batch): (usize, &[&Source])| {
        let mut pixels = Vec::new();
        for index in (0..batch.len()).cycle().take(preprocessing.batch) {
            let path = folder.path().join((number * preprocessing.batch + index).to_string());
            pixels.extend(std::fs::read(&path).at(&path)?);
        }
        let stored =
            files::store(&Tensor::new(DType::Uint8, preprocessing.shape.clone(), pixels)?, contents)?;
        let input = StoredTensor { scaling: preprocessing.scaling.clone(), ..stored };
        let name = text::join(batch.iter().map(|source| &source.name), ", ");
        Ok((name, [(preprocessing.input.clone(), input)].into()))
    };
    sources.chunks(preprocessing.batch).enumerate().map(store).collect()
}
