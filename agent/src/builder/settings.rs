//! A recipe, translated for one TensorRT. What that version cannot honour is refused, never dropped.

use super::raw::RawTensor;
use crate::base::units::MIB;
use crate::model::plan::Flavour;
use crate::release::recipe::{Dla, Recipe, Tactic};
use crate::release::{NamedFile, Variant, shapes::Shapes};
use crate::runtime::{Class, is_strongly_typed};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const ONNX: &str = "model/stoker-model.onnx";
pub const CALIBRATION: &str = "calibration.cache";

/// What a builder is told. The Python worker reads it as its job.
#[derive(Clone, Debug, Serialize)]
pub struct BuildSettings {
    pub onnx: &'static str,
    pub strongly_typed: bool,
    pub fp16: bool,
    pub int8: bool,
    pub calibration: Option<&'static str>,
    pub shapes: Shapes,
    pub workspace_mib: u64,
    pub dla: Option<Dla>,
    pub plugins: Vec<String>,
    pub optimization_level: Option<u8>,
    pub exclude_tactics: BTreeSet<Tactic>,
    pub timing_cache: bool,
    pub layer_details: bool,
}

/// What a test is told. The Python worker reads it as its job.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TestSettings {
    pub samples: Vec<BTreeMap<String, RawTensor>>,
    pub plugins: Vec<String>,
    pub dla_core: Option<u32>,
    pub shapes: Shapes,
}

pub fn plugin_path(plugin: &NamedFile) -> String {
    format!("./plugins/{}", plugin.path)
}

/// TensorRT-RTX times no kernels, and 7 cannot save its timings.
pub fn has_timing_cache(class: &Class) -> bool {
    class.flavour == Flavour::Standard && class.tensorrt.at_least(8, 0)
}

/// Half of what is spare, in powers of two so that it seldom differs from build to build.
pub fn default_workspace_mib(spare_bytes: Option<u64>) -> u64 {
    1 << (spare_bytes.unwrap_or(2048 * MIB) / 2 / MIB).clamp(64, 4096).ilog2()
}

impl TestSettings {
    /// Without samples so far. A plan that came alone has no recipe.
    pub fn new(recipe: Option<&Recipe>, plugins: &[NamedFile]) -> Self {
        let recipe = recipe.cloned().unwrap_or_default();
        Self {
            samples: Vec::new(),
            plugins: plugins.iter().map(plugin_path).collect(),
            dla_core: recipe.dla.map(|dla| dla.core),
            shapes: recipe.shapes,
        }
    }
}

impl BuildSettings {
    pub fn new(variant: &Variant, class: &Class, also_excluded: &[Tactic], spare_bytes: Option<u64>) -> Self {
        let recipe = &variant.recipe;
        let strongly_typed = is_strongly_typed(class);
        let excluded = recipe.exclude_tactics.iter().chain(also_excluded).copied();
        Self {
            onnx: ONNX,
            strongly_typed,
            fp16: !strongly_typed && recipe.precision.allows_fp16(),
            // Quantise nodes are refused without the flag.
            int8: !strongly_typed && (recipe.precision.allows_int8() || variant.model.is_quantised()),
            calibration: recipe.calibration.map(|_| CALIBRATION),
            shapes: recipe.shapes.clone(),
            workspace_mib: recipe.workspace_mib.unwrap_or_else(|| default_workspace_mib(spare_bytes)),
            dla: recipe.dla,
            plugins: recipe.plugins.iter().map(plugin_path).collect(),
            optimization_level: recipe.optimization_level,
            // The strongly typed versions never use these libraries.
            exclude_tactics: excluded.filter(|_| !strongly_typed).collect(),
            timing_cache: has_timing_cache(class),
            layer_details: class.is_at_least(8, 2),
        }
    }
}
