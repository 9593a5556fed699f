//! Tensors as bare files in a job's folder.

use crate::base::{RelativePath, Result, durable::scratch, text};
use crate::model::npy::SIZE_LIMIT;
use crate::model::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// A tensor whose elements are in a file of the job's folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawTensor {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub file: RelativePath,
}

impl RawTensor {
    pub fn write(folder: &Path, name: String, tensor: &Tensor) -> Result<Self> {
        scratch::write(&folder.join(&name), tensor.bytes())?;
        Ok(Self { dtype: tensor.dtype(), shape: tensor.shape().into(), file: name.parse()? })
    }

    pub fn read(self, folder: &Path) -> Result<Tensor> {
        Tensor::new(self.dtype, self.shape, text::read_bytes(&folder.join(self.file), SIZE_LIMIT)?)
    }
}
