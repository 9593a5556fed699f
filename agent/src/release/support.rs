//! Whether a class of devices can honour a recipe.

use super::{io_format::Layout, recipe::Precision, variant::Variant};
use crate::base::{Result, Version, text};
use crate::model::tensor::DType;
use crate::runtime::{BuilderKind, Class, is_strongly_typed};

/// Operators whose absence from older parsers is certain, with the first version that has them.
const LATE_OPERATORS: [(&str, u32, u32); 2] = [("GridSample", 8, 5), ("LayerNormalization", 8, 6)];

/// The Jetson Nano, TX1 and TX2 are among these.
fn lacks_int8(capability: &Version) -> bool {
    !capability.at_least(6, 1) || capability.compare(&[6, 2]).is_eq()
}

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
        if !recipe.layer_precisions.is_empty() {
            fail!(
                OptionUnavailable,
                "{library} takes no layer precisions; add a variant whose model has those types"
            );
        }
        if let Some((name, _)) = recipe.io.iter().find(|(_, format)| format.io_type.is_some()) {
            fail!(
                OptionUnavailable,
                "{library} cannot change the type of {:?}; add a variant whose model has that type",
                text::excerpt(name)
            );
        }
    }
    let wants_int8_alone =
        (recipe.precision.allows_int8() || model.is_quantised()) && !recipe.precision.allows_fp16();
    if let Some(capability) = class.compute_capability().filter(|found| wants_int8_alone && lacks_int8(found))
    {
        fail!(
            PrecisionUnavailable,
            "a GPU of compute capability {capability} has no INT8; use --precision int8+fp16, or add --variant \
             'compute_capability={capability},precision=fp16'"
        );
    }
    if recipe.sparsity && !class.is_at_least(8, 0) {
        fail!(OptionUnavailable, "sparsity needs TensorRT 8.0, and this is {library}");
    }
    for layout in recipe.io.values().map(|format| format.layout) {
        let (major, minor) = layout.since();
        if !class.is_at_least(major, minor) {
            fail!(
                OptionUnavailable,
                "the layout {layout} needs TensorRT {major}.{minor}, and this is {library}"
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

/// The same for what TensorRT can do, but its trtexec cannot ask for or cannot test.
pub fn check_builder(variant: &Variant, class: &Class, builder: BuilderKind) -> Result<()> {
    let (recipe, interface) = (&variant.recipe, &variant.model.interface);
    let outputs = || interface.outputs.iter().filter_map(|output| recipe.io.get(&output.name));
    // TensorRT has had 64-bit inputs since 9, and trtexec went on writing a shape tensor's values as 32-bit.
    let has_wide_values = class.is_at_least(9, 0)
        && interface.inputs.iter().any(|input| {
            input.dtype == Some(DType::Int64)
                && recipe.shape_values.contains_key(&input.name)
                && recipe.io.get(&input.name).is_none_or(|format| format.io_type.is_none())
        });
    let limits = [
        (outputs().any(|format| format.layout != Layout::Chw), "an output's layout", 8, 0),
        (!recipe.layer_precisions.is_empty(), "layer precisions", 8, 4),
        (outputs().any(|format| format.is_int8()), "INT8 outputs", 8, 5),
        (!recipe.further_profiles.is_empty(), "several profiles", 10, 0),
        (has_wide_values, "a shape tensor of int64", 10, 12),
    ];
    for (is_used, option, major, minor) in limits {
        if is_used && builder == BuilderKind::Trtexec && !class.is_at_least(major, minor) {
            fail!(
                OptionUnavailable,
                "trtexec handles {option} from TensorRT {major}.{minor}, and this is {}; install TensorRT's \
                 Python bindings",
                class.library()
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tensor::TensorSpec;
    use crate::release::io_format::{IoFormat, IoType};
    use crate::release::recipe::{LayerPrecision, Recipe};
    use crate::testing::{class, variant};

    #[test]
    fn what_only_trtexec_lacks_is_refused_until_the_version_that_has_it() {
        let output = |io_type, layout| Recipe {
            io: [("y".into(), IoFormat { io_type, layout, scale: None })].into(),
            ..Recipe::default()
        };
        let precisions = [("a".into(), LayerPrecision::Fp32)].into();
        let values = [("size".into(), Default::default())].into();
        for (recipe, last_without, first_with) in [
            (output(None, Layout::Chw4), "7.2.3", "8.0.1"),
            (Recipe { layer_precisions: precisions, ..Recipe::default() }, "8.2.1", "8.4.1"),
            (output(Some(IoType::Int8), Layout::Chw), "8.4.1", "8.5.2"),
            (Recipe { further_profiles: vec![Default::default()], ..Recipe::default() }, "8.6.2", "10.0.1"),
            (Recipe { shape_values: values, ..Recipe::default() }, "10.11.0", "10.12.0"),
        ] {
            let mut variant = Variant { recipe, ..variant(1) };
            let tensor =
                |name: &str, dtype| TensorSpec { name: name.into(), dtype: Some(dtype), shape: None };
            variant.model.interface.inputs.push(tensor("size", DType::Int64));
            variant.model.interface.outputs.push(tensor("y", DType::Float32));
            let takes = |version, builder| check_builder(&variant, &class(version), builder).is_ok();
            assert!(!takes(last_without, BuilderKind::Trtexec), "{last_without}");
            assert!(takes(last_without, BuilderKind::Python) && takes(first_with, BuilderKind::Trtexec));
        }
    }
}
