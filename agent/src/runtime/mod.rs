//! A TensorRT that apps use: what it is, and which engines it can load.

pub mod class;
pub mod fit;
pub mod memory;
pub mod probe;

pub use class::{Class, ClassGpu};

use crate::base::Version;
use crate::model::plan::Flavour;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

keywords!(
    /// How a runtime's TensorRT is driven.
    BuilderKind { Python = "python", Trtexec = "trtexec" }
);

/// What a probe found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub builder: BuilderKind,
    pub program: PathBuf,
    pub class: Class,
    pub environment: Environment,
    pub dla_cores: Option<u32>,
    pub gpu_uuid: Option<String>,
}

impl Facts {
    pub fn has_gpu(&self) -> bool {
        self.class.gpu.is_some()
    }
}

/// The software around TensorRT. A change here does not stop a plan from loading, but may change
/// what it computes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub cuda: Option<Version>,
    pub cudnn: Option<Version>,
    pub cublas: Option<Version>,
    /// The newest CUDA that the driver supports.
    pub driver: Option<Version>,
    pub l4t: Option<Version>,
}

impl Environment {
    /// The changes since `then` that call for a new test and a new build. A newer driver is none.
    pub fn drift_since(&self, then: &Self) -> Vec<String> {
        let libraries = [
            ("CUDA", &then.cuda, &self.cuda),
            ("cuDNN", &then.cudnn, &self.cudnn),
            ("cuBLAS", &then.cublas, &self.cublas),
        ];
        let older_driver = (self.driver < then.driver).then_some(("the driver", &then.driver, &self.driver));
        (libraries.into_iter().chain(older_driver))
            .filter_map(|(name, then, now)| Some((name, then.as_ref()?, now.as_ref()?)))
            .filter(|(_, then, now)| then != now)
            .map(|(name, then, now)| format!("{name} changed from {then} to {now}"))
            .collect()
    }
}

/// Precision comes from the model's own types, and no builder flag changes it.
pub fn is_strongly_typed(class: &Class) -> bool {
    class.flavour == Flavour::Rtx || class.tensorrt.at_least(11, 0)
}
