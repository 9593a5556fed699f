//! A recipe, translated for one TensorRT. What that version cannot honour is refused, never dropped.

use super::{io_format, raw::RawTensor};
use crate::base::{Result, durable::scratch, units::MIB};
use crate::model::{plan::Flavour, tensor::Interface};
use crate::release::io_format::IoFormats;
use crate::release::recipe::{Dla, LayerPrecision, Recipe, Tactic};
use crate::release::{NamedFile, Variant, shapes::Profile};
use crate::runtime::memory::{self, Saving, Savings};
use crate::runtime::{Class, is_strongly_typed};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub const ONNX: &str = "model/stoker-model.onnx";
pub const CALIBRATION: &str = "calibration.cache";
/// TensorRT's default is 3. At 1, it times only the few kernels that it expects to be fastest.
const LOW_OPTIMIZATION_LEVEL: u8 = 1;
/// An idle Jetson runs its GPU and memory at their lowest clocks, and raises them in steps under load.
pub(crate) const WARM_UP_MS: u64 = 1000;

/// What a builder is told. The Python worker reads it as its job.
#[derive(Clone, Debug, Serialize)]
pub struct BuildSettings {
    pub onnx: &'static str,
    pub strongly_typed: bool,
    pub fp16: bool,
    pub int8: bool,
    pub calibration: Option<&'static str>,
    /// Empty for a model of fixed shapes.
    pub profiles: Vec<Profile>,
    pub io: IoFormats,
    /// trtexec takes formats by their place in this.
    #[serde(skip)]
    pub interface: Interface,
    /// What was asked for, and what was inferred.
    pub layer_precisions: BTreeMap<String, LayerPrecision>,
    /// Nobody asked for any of them, so they must not stop a build.
    #[serde(skip)]
    pub precisions_are_inferred: bool,
    pub no_tf32: bool,
    pub sparsity: bool,
    pub workspace_mib: u64,
    pub dla: Option<Dla>,
    pub plugins: Vec<String>,
    pub optimization_level: Option<u8>,
    pub exclude_tactics: BTreeSet<Tactic>,
    pub timing_cache: bool,
    /// The class is known in full, so it proves that a cache suits this GPU, whichever one made it.
    pub trusts_class: bool,
    pub layer_details: bool,
}

/// What a test is told. The Python worker reads it as its job.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TestSettings {
    pub samples: Vec<BTreeMap<String, RawTensor>>,
    pub plugins: Vec<String>,
    pub dla_core: Option<u32>,
    pub profiles: Vec<Profile>,
    /// How long to run before timing.
    pub warm_up_ms: u64,
    #[serde(skip)]
    pub io: IoFormats,
    #[serde(skip)]
    pub uint8_outputs: BTreeSet<String>,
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

fn profiles(recipe: &Recipe) -> Vec<Profile> {
    recipe.profiles().into_iter().filter(|profile| *profile != Profile::default()).collect()
}

impl TestSettings {
    /// Without samples so far. A plan that came alone has no recipe.
    pub fn new(recipe: Option<&Recipe>, plugins: &[NamedFile]) -> Self {
        let recipe = recipe.cloned().unwrap_or_default();
        Self {
            samples: Vec::new(),
            plugins: plugins.iter().map(plugin_path).collect(),
            dla_core: recipe.dla.map(|dla| dla.core),
            profiles: profiles(&recipe),
            io: recipe.io,
            ..Self::default()
        }
    }

    /// The same test, with its samples in the types and layouts that the engine takes.
    pub(super) fn in_engine_formats(&self, folder: &Path) -> Result<Self> {
        let mut settings = self.clone();
        for (name, input) in settings.samples.iter_mut().flatten() {
            let Some(format) = self.io.get(name) else { continue };
            let (dtype, bytes) = io_format::encode(format, input.clone().read(folder)?)?;
            (input.dtype, input.file) = (dtype, format!("{}-formatted", input.file).parse()?);
            scratch::write(&folder.join(&input.file), &bytes)?;
        }
        Ok(settings)
    }
}

impl BuildSettings {
    pub fn new(variant: &Variant, class: &Class, also_excluded: &[Tactic], spare_bytes: Option<u64>) -> Self {
        let recipe = &variant.recipe;
        let strongly_typed = is_strongly_typed(class);
        let excluded = recipe.exclude_tactics.iter().chain(also_excluded).copied();
        let kept = recipe.keep_fp32.iter().map(|node| (node.clone(), LayerPrecision::Fp32));
        Self {
            onnx: ONNX,
            strongly_typed,
            fp16: !strongly_typed && recipe.precision.allows_fp16(),
            // Quantise nodes are refused without the flag.
            int8: !strongly_typed && (recipe.precision.allows_int8() || variant.model.is_quantised()),
            calibration: recipe.calibration.map(|_| CALIBRATION),
            profiles: profiles(recipe),
            io: recipe.io.clone(),
            interface: variant.model.interface.clone(),
            layer_precisions: kept
                .chain(recipe.layer_precisions.clone())
                .filter(|_| !strongly_typed)
                .collect(),
            precisions_are_inferred: recipe.layer_precisions.is_empty(),
            no_tf32: recipe.no_tf32,
            sparsity: recipe.sparsity,
            workspace_mib: recipe.workspace_mib.unwrap_or_else(|| default_workspace_mib(spare_bytes)),
            dla: recipe.dla,
            plugins: recipe.plugins.iter().map(plugin_path).collect(),
            optimization_level: recipe.optimization_level,
            // The strongly typed versions never use these libraries.
            exclude_tactics: excluded.filter(|_| !strongly_typed).collect(),
            timing_cache: has_timing_cache(class),
            trusts_class: class.is_complete(),
            layer_details: class.is_at_least(8, 2),
        }
    }

    /// `savings` are among those that the recipe leaves open.
    pub(crate) fn with(mut self, savings: &Savings) -> Self {
        for saving in savings {
            match saving {
                Saving::Workspace => self.workspace_mib = memory::smaller_workspace_mib(self.workspace_mib),
                Saving::Tactics => self.exclude_tactics.extend(Tactic::KNOWN),
                Saving::OptimizationLevel => self.optimization_level = Some(LOW_OPTIMIZATION_LEVEL),
                Saving::Apps | Saving::Other(_) => {}
            }
        }
        self
    }
}

old_paths!(builder::settings);
