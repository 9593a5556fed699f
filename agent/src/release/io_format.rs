//! The type and the memory layout in which an engine takes an input or gives an output.

use crate::base::{Result, text};
use crate::model::tensor::{DType, TensorSpec};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

/// By the name of the input or output. One that is not listed is as the model declares it.
pub type IoFormats = BTreeMap<String, IoFormat>;

keywords!(
    /// A type that the builder can give to an input or output in place of the model's own.
    IoType { Fp32 = "fp32", Fp16 = "fp16", Int8 = "int8", Int32 = "int32" }
);
keywords!(
    /// The order of a tensor's elements in memory, by trtexec's names. A number is how many channels lie together.
    #[derive(Default)]
    Layout {
        #[default] Chw = "chw", Chw2 = "chw2", Chw4 = "chw4", Chw16 = "chw16", Chw32 = "chw32", Hwc = "hwc",
        Hwc8 = "hwc8", Dhwc = "dhwc", Dhwc8 = "dhwc8", Cdhw32 = "cdhw32",
    }
);

impl IoType {
    pub fn dtype(self) -> DType {
        match self {
            Self::Fp32 => DType::Float32,
            Self::Fp16 => DType::Float16,
            Self::Int8 => DType::Int8,
            Self::Int32 => DType::Int32,
        }
    }
}

impl Layout {
    /// The channels are padded to a multiple of this.
    pub(crate) fn lanes(self) -> usize {
        match self {
            Self::Chw | Self::Hwc | Self::Dhwc => 1,
            Self::Chw2 => 2,
            Self::Chw4 => 4,
            Self::Hwc8 | Self::Dhwc8 => 8,
            Self::Chw16 => 16,
            Self::Chw32 | Self::Cdhw32 => 32,
        }
    }

    pub(crate) fn has_channels_last(self) -> bool {
        matches!(self, Self::Hwc | Self::Hwc8 | Self::Dhwc | Self::Dhwc8)
    }

    /// The channels are this far from the end of a shape. `Chw` is any shape as it is, and needs none.
    pub(crate) fn least_rank(self) -> usize {
        match self {
            Self::Chw => 0,
            Self::Dhwc | Self::Dhwc8 | Self::Cdhw32 => 4,
            _ => 3,
        }
    }

    /// The first TensorRT in which both builders have it.
    pub(crate) fn since(self) -> (u32, u32) {
        match self {
            Self::Hwc | Self::Dhwc8 => (8, 0),
            Self::Cdhw32 => (8, 4),
            Self::Dhwc => (8, 6),
            _ => (7, 0),
        }
    }
}

/// How one input or output of the engine differs from the model's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IoFormat {
    #[serde(rename = "type")]
    pub io_type: Option<IoType>,
    pub layout: Layout,
    /// What one step of INT8 stands for, from the calibration cache.
    pub scale: Option<f32>,
}

impl IoFormat {
    /// Refuses what the tensor cannot become.
    pub(crate) fn check(&self, tensor: &TensorSpec) -> Result<()> {
        let name = text::excerpt(&tensor.name);
        let may_become = |wanted| match wanted {
            IoType::Int32 => tensor.dtype == Some(DType::Int64),
            _ => tensor.dtype.is_some_and(DType::is_float),
        };
        if let Some(wanted) = self.io_type.filter(|wanted| !may_become(*wanted)) {
            fail!(
                BadArguments,
                "{tensor} cannot become {wanted}; name the tensors that should, as in NAME={wanted}"
            );
        }
        if tensor.shape.as_ref().is_some_and(|shape| shape.len() < self.layout.least_rank()) {
            fail!(BadArguments, "{tensor} has too few dimensions for the layout {}", self.layout);
        }
        if self.scale.is_some_and(|scale| !(scale.is_normal() && scale > 0.0 && self.is_int8())) {
            fail!(
                CalibrationMissing,
                "the scale of {name} is not a positive number for INT8; calibrate again"
            );
        }
        Ok(())
    }

    pub(crate) fn is_int8(&self) -> bool {
        self.io_type == Some(IoType::Int8)
    }
}

impl fmt::Display for IoFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.io_type.iter().try_for_each(|io_type| write!(f, "{io_type}:"))?;
        write!(f, "{}", self.layout)?;
        self.scale.iter().try_for_each(|scale| write!(f, " with a scale of {scale}"))
    }
}
