//! Whether a class of devices can honour a recipe.

use super::{recipe::Precision, variant::Variant};
use crate::base::Result;
use crate::runtime::{Class, is_strongly_typed};

/// Operators whose absence from older parsers is certain, with the first version that has them.
const LATE_OPERATORS: [(&str, u32, u32); 2] = [("GridSample", 8, 5), ("LayerNormalization", 8, 6)];

/// Needs only the manifest, so it can refuse before anything is downloaded.
pub fn check(variant: &Variant, class: &Class, dla_cores: Option<u32>) -> Result<()> {
    let (recipe, model, library) = (&variant.recipe, &variant.model, class.library());
    if is_strongly_typed(class) {
        if recipe.precision.allows_int8() && !model.is_quantised() {
            fail!(
                PrecisionUnavailable,
                "{library} takes no calibration cache; add a variant with quantise nodes"
            );
        }
        if recipe.precision.allows_fp16() && !model.has_fp16() {
            fail!(
                PrecisionUnavailable,
                "{library} takes precision from the model's own types, and this model has no FP16; add a \
                 variant that was exported in FP16"
            );
        }
    }
    if let Some(dla) = recipe.dla {
        if let Some(cores) = dla_cores.or(class.gpu.is_none().then_some(0)).filter(|cores| dla.core >= *cores)
        {
            fail!(
                OptionUnavailable,
                "the recipe asks for DLA core {}, and {library} sees {cores} here",
                dla.core
            );
        }
        if recipe.precision == Precision::Fp32
            && !model.is_quantised()
            && !(is_strongly_typed(class) && model.has_fp16())
        {
            fail!(PrecisionUnavailable, "a DLA cannot run FP32; use --precision fp16 or int8");
        }
    }
    if recipe.optimization_level.is_some() && !class.is_at_least(8, 6) {
        fail!(OptionUnavailable, "an optimisation level needs TensorRT 8.6, and this is {library}");
    }
    if !recipe.exclude_tactics.is_empty() && !class.is_at_least(8, 0) {
        fail!(OptionUnavailable, "excluding tactics needs TensorRT 8.0, and this is {library}");
    }
    for (operator, major, minor) in LATE_OPERATORS {
        if model.operators.contains(operator) && !class.is_at_least(major, minor) && recipe.plugins.is_empty()
        {
            fail!(
                UnsupportedOperator,
                "{operator} needs TensorRT {major}.{minor}, and this is {library}; add a variant with an older opset"
            );
        }
    }
    Ok(())
}
