//! Which models an upgrade of TensorRT would leave without an engine.

use super::verdict::{Check, ok, warning};
use crate::base::Version;
use crate::config::BuildPolicy;
use crate::decide::World;
use crate::model::plan::Flavour;
use crate::release::support;
use crate::runtime::Class;

pub fn stranded(world: &World, version: &Version) -> Vec<Check> {
    let check = |slot| {
        let view = world.view(&slot);
        let live = view.stored.live().filter(|live| !live.is_set())?;
        let here = view.facts().map_or(&live.class, |facts| &facts.class);
        let class = Class { flavour: Flavour::Standard, tensorrt: version.clone(), ..here.clone() };
        let title = &format!("{} on TensorRT {version}", slot.model);
        let Some(variant) =
            world.releases.get(&live.release).and_then(|manifest| manifest.variant_for(&class))
        else {
            return Some(warning(
                title,
                "stranded: its release has no ONNX to rebuild from",
                "install or roll out the ONNX first",
            ));
        };
        Some(
            if let Err(error) =
                support::check(variant, &class, view.facts().and_then(|facts| facts.dla_cores))
            {
                warning(
                    title,
                    format!("stranded ({}): {error}", error.code),
                    "publish a release with a --variant for that version first",
                )
            } else if !variant.files().all(|file| world.held.contains(&file.sha256)) {
                warning(
                    title,
                    "stranded while offline: its ONNX is not on the device",
                    "add the version to ahead_for_tensorrt under [fetch]",
                )
            } else if world.config.idle.build == BuildPolicy::Never {
                warning(
                    title,
                    "stranded until a plan comes, because build = \"never\"",
                    "publish a plan for the new class first",
                )
            } else if !variant.recipe.plugins.is_empty() {
                warning(
                    title,
                    "its plugins may have been linked against another TensorRT",
                    "try them on one board first",
                )
            } else {
                ok(title, "can be rebuilt offline")
            },
        )
    };
    world.slots().into_iter().filter_map(check).collect()
}
