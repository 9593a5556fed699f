//! Runtimes that can share an engine.

use crate::base::{Version, text::or_unknown};
use crate::model::plan::Flavour;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// All that an engine depends on, apart from its model and recipe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Class {
    pub gpu: Option<ClassGpu>,
    pub arch: String,
    pub flavour: Flavour,
    pub tensorrt: Version,
}

/// A class's GPU. What could not be read is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClassGpu {
    /// A Jetson's module, or a discrete GPU's name.
    pub model: Option<String>,
    pub ram_gib: Option<u64>,
    pub sm_count: Option<u32>,
    pub compute_capability: Option<Version>,
}

impl Class {
    pub fn compute_capability(&self) -> Option<&Version> {
        self.gpu.as_ref()?.compute_capability.as_ref()
    }

    /// Two classes with gaps may differ in just what is missing, so they share nothing.
    pub fn is_complete(&self) -> bool {
        let whole = |gpu: &ClassGpu| {
            gpu.model.is_some()
                && gpu.ram_gib.is_some()
                && gpu.sm_count.is_some()
                && gpu.compute_capability.is_some()
        };
        self.tensorrt.0.len() == 4 && self.gpu.as_ref().is_none_or(whole)
    }

    /// TensorRT-RTX numbers its versions anew, and has every feature that this is asked about.
    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        self.flavour == Flavour::Rtx || self.tensorrt.at_least(major, minor)
    }

    pub fn library(&self) -> String {
        format!("{} {}", self.flavour.title(), self.tensorrt)
    }

    /// Such as `p3767-0003-8g-8sm-cc8.7-aarch64-trt10.3.0.30`; safe as a file name.
    pub fn name(&self) -> String {
        let known = |value: Option<String>| value.unwrap_or_else(|| "x".into());
        let gpu = self.gpu.as_ref().map_or("nogpu".into(), |gpu| {
            format!(
                "{}-{}g-{}sm-cc{}",
                or_unknown(gpu.model.as_ref()),
                known(gpu.ram_gib.map(|gib| gib.to_string())),
                known(gpu.sm_count.map(|count| count.to_string())),
                known(gpu.compute_capability.as_ref().map(Version::to_string)),
            )
        });
        let library = if self.flavour == Flavour::Rtx { "rtx" } else { "trt" };
        format!("{gpu}-{}-{library}{}", self.arch, self.tensorrt)
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-")
    }
}
