//! Turns the flags into the recipe for one model.

use super::{calibration, flags::PackFlags, layer_precisions};
use crate::base::{AtPath, Code, Result};
use crate::model::onnx::Facts;
use crate::model::onnx::graph::{Graph, shape_tensor_length};
use crate::release::recipe::{Dla, Precision, Recipe};
use crate::release::{contents::Contents, variant::Condition};
use std::path::Path;

/// The model that a recipe is for, and what `--variant` says about it.
pub(super) struct Target<'a> {
    pub path: &'a Path,
    pub when: Vec<Condition>,
    pub precision: Precision,
}

/// Reads the graph only where something depends on it. One that is too large for that is left to the builder.
fn graph(flags: &PackFlags, path: &Path, model: &Facts) -> Result<Option<Graph>> {
    let is_needed = !flags.layer_precision.is_empty();
    let may_set_a_shape = model.interface.inputs.iter().any(|input| shape_tensor_length(input).is_some());
    if !(is_needed || may_set_a_shape || flags.calibration_cache.is_some()) {
        return Ok(None);
    }
    match Graph::read(path) {
        Err(error) if error.code == Code::TooLarge && !is_needed => Ok(None),
        graph => graph.map(Some),
    }
}

pub(super) fn make(
    flags: &PackFlags,
    target: &Target,
    model: &Facts,
    contents: &mut Contents,
) -> Result<Recipe> {
    let (interface, graph) = (&model.interface, graph(flags, target.path, model)?);
    let mut recipe = Recipe {
        precision: target.precision,
        workspace_mib: flags.workspace,
        dla: flags.dla.map(|core| Dla { core, gpu_fallback: flags.gpu_fallback }),
        plugins: contents.add_named(&flags.plugin)?,
        optimization_level: flags.optimization_level,
        exclude_tactics: flags.exclude_tactics.iter().copied().collect(),
        io: flags.io.resolve(interface)?,
        no_tf32: flags.no_tf32,
        sparsity: flags.sparsity == Some(true),
        ..Recipe::default()
    };
    // With variants, the cache may be meant for only some of them.
    let takes_a_cache = flags.variant.is_empty() || (target.precision.allows_int8() && !model.is_quantised());
    if let Some(path) = flags.calibration_cache.as_ref().filter(|_| takes_a_cache) {
        let cache = calibration::read(path)?;
        graph.iter().try_for_each(|graph| calibration::check_belongs(&cache, graph)).at(path)?;
        recipe.calibration = Some(contents.add_bytes(cache.into()));
    }
    let shape_tensors = graph.as_ref().map(|graph| graph.shape_tensors(interface)).unwrap_or_default();
    let mut profiles = flags.profiles.resolve(&flags.shapes, interface, &shape_tensors)?.into_iter();
    let first = profiles.next().unwrap_or_default();
    (recipe.shapes, recipe.shape_values, recipe.further_profiles) =
        (first.shapes, first.values, profiles.collect());
    // A model for strongly typed TensorRT states each node's precision itself.
    if let Some(graph) = graph.filter(|_| !target.when.iter().any(Condition::means_strongly_typed)) {
        recipe.layer_precisions =
            layer_precisions::resolve(&flags.layer_precision, &graph.float_nodes(interface))?;
    }
    Ok(recipe)
}
