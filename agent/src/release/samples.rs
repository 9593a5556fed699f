//! Real inputs with the outputs that they must give.

use crate::base::{Bytes, FileRef, Result, text};
use crate::model::npy;
use crate::model::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub type Tensors = BTreeMap<String, Tensor>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    pub inputs: BTreeMap<String, StoredTensor>,
    pub outputs: BTreeMap<String, Expected>,
}

/// The file holds the bare elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredTensor {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub file: FileRef,
}

/// An element passes if it is within `atol + rtol * |expected|`.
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
            let about = format!("the sample's {:?}", text::excerpt(name));
            Tensor::check_size(tensor.dtype, &tensor.shape, tensor.file.size)
                .map_err(|error| error.about(&about))?;
            if tensor.file.size > npy::SIZE_LIMIT {
                fail!(TooLarge, "{about} takes more than {} as {}", Bytes(npy::SIZE_LIMIT), tensor.dtype);
            }
        }
        check_tolerances(self.outputs.values().flat_map(|output| [output.atol, output.rtol]))
    }

    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        self.inputs
            .values()
            .chain(self.outputs.values().map(|output| &output.tensor))
            .map(|tensor| tensor.file)
    }
}

pub(crate) fn check_tolerances(mut tolerances: impl Iterator<Item = f64>) -> Result<()> {
    if tolerances.any(|tolerance| !tolerance.is_finite() || tolerance < 0.0) {
        fail!(BadArguments, "a tolerance is a finite number of zero or more");
    }
    Ok(())
}
