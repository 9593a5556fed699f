//! How to build, in terms that mean the same on every TensorRT.

use super::io_format::IoFormats;
use super::shapes::{self, Profile, Shapes};
use super::{NamedFile, features::Feature};
use crate::base::{FileRef, Result, text};
use crate::model::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// In `layer_precisions`, stands for the nodes that are not named.
pub const EVERY_OTHER_NODE: &str = "*";

keywords!(
    /// The reduced precisions that the builder may use. `Fp32` asks for none.
    #[derive(Default)] Precision {
        #[default] Fp32 = "fp32", Fp16 = "fp16", Int8 = "int8", Int8Fp16 = "int8+fp16",
    }
);
keywords!(
    /// A library from which TensorRT may take kernels.
    Tactic { Cublas = "cublas", CublasLt = "cublas_lt", Cudnn = "cudnn" }
);
keywords!(
    /// The one precision in which a node must be computed.
    LayerPrecision { Fp32 = "fp32", Fp16 = "fp16", Int8 = "int8" }
);

impl Precision {
    pub fn allows_fp16(self) -> bool {
        matches!(self, Self::Fp16 | Self::Int8Fp16)
    }

    pub fn allows_int8(self) -> bool {
        matches!(self, Self::Int8 | Self::Int8Fp16)
    }
}

/// All that steers a build, apart from the model and the device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub precision: Precision,
    pub shapes: Shapes,
    /// Sized from free memory if absent.
    pub workspace_mib: Option<u64>,
    pub dla: Option<Dla>,
    pub plugins: Vec<NamedFile>,
    pub calibration: Option<FileRef>,
    pub optimization_level: Option<u8>,
    pub exclude_tactics: BTreeSet<Tactic>,
    /// ONNX nodes that Stoker found to need FP32. A builder that cannot be told of them builds without, and the
    /// test decides. In a manifest, the variant's metadata carries them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub keep_fp32: BTreeSet<String>,
    /// What the operator asked for, by ONNX node. It is obeyed or refused, as is each field from here on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub layer_precisions: BTreeMap<String, LayerPrecision>,
    /// With `shapes`, the first optimisation profile.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shape_values: Shapes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_profiles: Vec<Profile>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub io: IoFormats,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_tf32: bool,
    /// Kernels for weights with 2:4 sparsity may be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sparsity: bool,
}

impl Recipe {
    /// What a device must understand to follow it.
    pub fn needs(&self) -> impl Iterator<Item = Feature> + use<> {
        let uses = [
            (Feature::LayerPrecisions, !self.layer_precisions.is_empty()),
            (Feature::ShapeValues, !self.shape_values.is_empty()),
            (Feature::Profiles, !self.further_profiles.is_empty()),
            (Feature::IoFormats, !self.io.is_empty()),
            (Feature::NoTf32, self.no_tf32),
            (Feature::Sparsity, self.sparsity),
        ];
        uses.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature))
    }

    /// In the engine's order. There is always one, which is empty for a model of fixed shapes.
    pub fn profiles(&self) -> Vec<Profile> {
        let first = Profile { shapes: self.shapes.clone(), values: self.shape_values.clone() };
        [first].into_iter().chain(self.further_profiles.iter().cloned()).collect()
    }

    /// The number of the first profile that takes these inputs.
    pub fn profile_for(&self, inputs: &BTreeMap<String, Tensor>) -> Option<usize> {
        let sizes = inputs.iter().map(|(name, tensor)| {
            let is_values = self.shape_values.contains_key(name);
            (name.clone(), if is_values { shapes::values_of(tensor) } else { tensor.shape().into() })
        });
        let sizes = sizes.collect();
        self.profiles().iter().position(|profile| profile.admits(&sizes))
    }

    /// What an app written for an engine of this recipe would trip over in one of `new`.
    pub fn io_changes(&self, new: &Self) -> Vec<String> {
        let names: BTreeSet<_> = self.io.keys().chain(new.io.keys()).collect();
        let format = |recipe: &Self, name| recipe.io.get(name).copied().unwrap_or_default();
        let changed = names.into_iter().filter(|name| format(self, *name) != format(new, *name));
        changed
            .map(|name| format!("{name} goes from {} to {}", format(self, name), format(new, name)))
            .collect()
    }
}

/// The core of a Jetson's deep learning accelerator to build for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dla {
    pub core: u32,
    pub gpu_fallback: bool,
}

/// A tensor's name, and the bits of its scale.
pub(crate) fn calibration_entry(line: &str) -> Option<(&str, u32)> {
    let (name, bits) = line.rsplit_once(':')?;
    Some((name.trim_end(), u32::from_str_radix(bits.trim(), 16).ok()?))
}

/// Checks an INT8 calibration cache, and returns it as TensorRT itself would have written it.
pub fn clean_calibration(cache: &str) -> Result<String> {
    let mut lines = cache.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty());
    let Some((_, title)) = lines.next().filter(|(_, title)| title.starts_with("TRT-")) else {
        fail!(
            CalibrationMissing,
            "not a calibration cache, whose first line is like TRT-8502-EntropyCalibration2"
        );
    };
    let mut scales = String::new();
    for (index, line) in lines {
        let Some((name, bits)) = calibration_entry(line) else {
            fail!(CalibrationMissing, "line {}: {:?} is not `tensor: scale`", index + 1, text::excerpt(line));
        };
        scales += &format!("{name}: {bits:x}\n");
    }
    if scales.is_empty() {
        fail!(CalibrationMissing, "the calibration cache holds no scales");
    }
    Ok(format!("{title}\n{scales}"))
}

#[cfg(test)]
mod tests {
    use super::clean_calibration;

    #[test]
    fn a_retyped_cache_equals_the_clean_one() {
        let clean = "TRT-8502-EntropyCalibration2\ninput:0: 3c008912\n";
        assert_eq!(
            clean_calibration("\n TRT-8502-EntropyCalibration2 \ninput:0 :3C008912\t\n\n").unwrap(),
            clean
        );
        for bad in ["", "images: 3c008912", "TRT-8502-EntropyCalibration2\n", "TRT-8502-X\nimages 0.5"] {
            assert!(clean_calibration(bad).is_err(), "{bad:?}");
        }
    }
}
