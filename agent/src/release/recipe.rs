//! How to build, in terms that mean the same on every TensorRT.

use super::{NamedFile, shapes::Shapes};
use crate::base::{FileRef, Result, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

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
}

/// The core of a Jetson's deep learning accelerator to build for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dla {
    pub core: u32,
    pub gpu_fallback: bool,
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
        let scale = line
            .rsplit_once(':')
            .and_then(|(name, bits)| Some((name, u32::from_str_radix(bits.trim(), 16).ok()?)));
        let Some((name, bits)) = scale else {
            fail!(CalibrationMissing, "line {}: {:?} is not `tensor: scale`", index + 1, text::excerpt(line));
        };
        scales += &format!("{}: {bits:x}\n", name.trim_end());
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
