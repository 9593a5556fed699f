//! An INT8 calibration cache that was made elsewhere: whether it is this model's, and what its scales are.

use crate::base::units::MIB;
use crate::base::{AtPath, Code, Result, text};
use crate::model::onnx::graph::Graph;
use crate::release::{Variant, contents::Contents, recipe};
use std::io::Read;
use std::path::Path;

/// As TensorRT itself would have written it.
pub(super) fn read(path: &Path) -> Result<String> {
    let cache =
        text::read_exactly(path, 64 * MIB).map_err(|error| error.with_code(Code::CalibrationMissing))?;
    recipe::clean_calibration(&text::decode(cache.as_bytes())).at(path)
}

fn scales(cache: &str) -> impl Iterator<Item = (&str, f32)> {
    cache
        .lines()
        .skip(1)
        .filter_map(recipe::calibration_entry)
        .map(|(name, bits)| (name, f32::from_bits(bits)))
}

/// The tensors between the layers of one node, and fused ones, have names that TensorRT makes up.
fn is_made_up(name: &str) -> bool {
    name.ends_with("_output") || ["(", "ONNXTRT_", " + "].iter().any(|mark| name.contains(mark))
}

/// TensorRT matches scales to tensors by name, and builds without a word whatever it finds.
pub(super) fn check_belongs(cache: &str, graph: &Graph) -> Result<()> {
    let tensors = graph.tensors();
    let (own, others): (Vec<_>, Vec<_>) =
        scales(cache).map(|(name, _)| name).partition(|name| tensors.contains(name));
    let foreign: Vec<_> = others.into_iter().filter(|name| !is_made_up(name)).collect();
    // A few may be foreign: a cache still fits a model whose head was cut off.
    if own.is_empty() || foreign.len() * 3 > own.len() {
        fail!(
            CalibrationMissing,
            "the calibration cache was made for another model: this one has {} of its {} tensors{}; calibrate this \
             model, as with --calibrate DIR",
            own.len(),
            own.len() + foreign.len(),
            foreign.first().map(|name| format!(", and lacks {:?}", text::excerpt(name))).unwrap_or_default()
        );
    }
    Ok(())
}

/// An app and the test both need the scale of an INT8 input or output, so the recipe states it.
pub(super) fn add_io_scales(variant: &mut Variant, contents: &Contents) -> Result<()> {
    let recipe = &mut variant.recipe;
    let Some(file) = recipe.calibration.filter(|_| !recipe.io.is_empty()) else { return Ok(()) };
    let mut cache = String::new();
    contents.get(&file)?.open()?.read_to_string(&mut cache)?;
    for (name, scale) in scales(&cache) {
        if let Some(format) = recipe.io.get_mut(name).filter(|format| format.is_int8()) {
            format.scale = Some(scale);
        }
    }
    Ok(())
}
