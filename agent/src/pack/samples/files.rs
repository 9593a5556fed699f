//! Samples' tensors as files in the scratch folder, so that only one sample is in memory at a time.

use crate::base::{AtPath, FileRef, Result, durable::scratch, text};
use crate::model::npy;
use crate::model::tensor::{DType, Tensor, TensorSpec};
use crate::release::contents::Contents;
use crate::release::samples::{Scaling, StoredTensor, Tensors};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Tensors on disk, by name.
pub type StoredTensors = BTreeMap<String, StoredTensor>;

/// One sample's inputs, as `sample_files.load` reads them.
#[derive(Clone, Debug, Serialize)]
pub struct Inputs(BTreeMap<String, InputFile>);

#[derive(Clone, Debug, Serialize)]
struct InputFile {
    dtype: DType,
    shape: Vec<u64>,
    file: PathBuf,
    scaling: Option<Scaling>,
}

impl Inputs {
    pub fn of(inputs: &StoredTensors, contents: &Contents) -> Result<Self> {
        let on_disk = |(name, stored): (&String, &StoredTensor)| {
            let StoredTensor { dtype, shape, file, scaling } = stored.clone();
            Ok((name.clone(), InputFile { dtype, shape, file: path_of(&file, contents)?, scaling }))
        };
        inputs.iter().map(on_disk).collect::<Result<_>>().map(Self)
    }
}

fn path_of(file: &FileRef, contents: &Contents) -> Result<PathBuf> {
    Ok(contents.scratch()?.join("samples").join(file.sha256.to_string()))
}

pub fn store(tensor: &Tensor, contents: &mut Contents) -> Result<StoredTensor> {
    let path = path_of(&FileRef::of(tensor.bytes()), contents)?;
    scratch::write(&path, tensor.bytes())?;
    let file = contents.add_file(&path, 0)?;
    Ok(StoredTensor { dtype: tensor.dtype(), shape: tensor.shape().into(), file, scaling: None })
}

pub fn read(file: &FileRef, contents: &Contents) -> Result<Vec<u8>> {
    text::read_bytes(&path_of(file, contents)?, npy::SIZE_LIMIT)
}

/// Names a file's arrays. The one array of an `.npy` file goes to the one tensor in `specs`.
pub fn read_named(path: &Path, specs: &[TensorSpec]) -> Result<Tensors> {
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
