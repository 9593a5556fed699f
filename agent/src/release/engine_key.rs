//! The hash under which a device looks an engine up.
//!
//! Stored engines and exports hold it, so an upgrade must never change it. Its text is therefore written here,
//! field by field, and follows no type's serialisation. A later field counts only where it is used.

use super::io_format::IoFormat;
use super::manifest::NamedFile;
use super::recipe::Recipe;
use super::shapes::{Profile, ShapeRange, Shapes};
use crate::base::{Digest, FileRef, text};
use crate::runtime::{Class, ClassGpu};
use serde_json::json;

/// A JSON object with its fields in the order given.
fn object<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    format!(
        "{{{}}}",
        text::join(fields.into_iter().map(|(name, value)| format!("{}:{value}", json!(name))), ",")
    )
}

/// A number, a word, or a list of those.
fn plain(value: impl serde::Serialize) -> String {
    json!(value).to_string()
}

fn optional<T>(value: Option<T>, write: impl FnOnce(T) -> String) -> String {
    value.map_or("null".into(), write)
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", text::join(items, ","))
}

fn file(FileRef { sha256, size }: FileRef) -> String {
    object([("sha256", plain(sha256)), ("size", plain(size))])
}

fn files(named: &[NamedFile]) -> String {
    list(named.iter().map(|named| object([("path", plain(&named.path)), ("file", file(named.file))])))
}

fn ranges(shapes: &Shapes) -> String {
    object(shapes.iter().map(|(name, ShapeRange { min, opt, max })| {
        (&**name, object([("min", plain(min)), ("opt", plain(opt)), ("max", plain(max))]))
    }))
}

fn recipe(recipe: &Recipe) -> String {
    // Without `..`, so that a new field cannot be forgotten here.
    let Recipe {
        precision,
        shapes,
        workspace_mib,
        dla,
        plugins,
        calibration,
        optimization_level,
        exclude_tactics,
        keep_fp32,
        layer_precisions,
        shape_values,
        further_profiles,
        io,
        no_tf32,
        sparsity,
    } = recipe;
    let always = [
        ("precision", plain(precision)),
        ("shapes", ranges(shapes)),
        ("workspace_mib", plain(workspace_mib)),
        (
            "dla",
            optional(*dla, |dla| {
                object([("core", plain(dla.core)), ("gpu_fallback", plain(dla.gpu_fallback))])
            }),
        ),
        ("plugins", files(plugins)),
        ("calibration", optional(*calibration, file)),
        ("optimization_level", plain(optimization_level)),
        ("exclude_tactics", plain(exclude_tactics)),
    ];
    let profile = |Profile { shapes, values }: &Profile| {
        object([("shapes", ranges(shapes)), ("values", ranges(values))])
    };
    let format = |IoFormat { io_type, layout, scale }: &IoFormat| {
        object([
            ("type", plain(io_type)),
            ("layout", plain(layout)),
            ("scale", plain(scale.map(f32::to_bits))),
        ])
    };
    let later = [
        ("keep_fp32", plain(keep_fp32)),
        ("layer_precisions", object(layer_precisions.iter().map(|(node, wanted)| (&**node, plain(wanted))))),
        ("shape_values", ranges(shape_values)),
        ("further_profiles", list(further_profiles.iter().map(profile))),
        ("io", object(io.iter().map(|(name, its)| (&**name, format(its))))),
        ("no_tf32", plain(no_tf32)),
        ("sparsity", plain(sparsity)),
    ];
    let used = later.into_iter().filter(|(_, value)| !matches!(&**value, "[]" | "{}" | "false"));
    object(always.into_iter().chain(used))
}

fn class(Class { gpu, arch, flavour, tensorrt }: &Class) -> String {
    let gpu = optional(gpu.as_ref(), |ClassGpu { model, ram_gib, sm_count, compute_capability }| {
        object([
            ("model", plain(model)),
            ("ram_gib", plain(ram_gib)),
            ("sm_count", plain(sm_count)),
            ("compute_capability", plain(compute_capability)),
        ])
    });
    object([("gpu", gpu), ("arch", plain(arch)), ("flavour", plain(flavour)), ("tensorrt", plain(tensorrt))])
}

pub(super) fn of(onnx: FileRef, external_data: &[NamedFile], built_as: &Recipe, built_for: &Class) -> Digest {
    Digest::of(list([file(onnx), files(external_data), recipe(built_as), class(built_for)]).as_bytes())
}
