//! The `config.pbtxt` for a release that brings none.

use super::Tensors;
use crate::base::text;
use crate::model::tensor::{DType, Dimension, TensorSpec};
use crate::records::Engine;

pub(crate) const HEADING: &str =
    "# Stoker wrote this file from the model. To change it, make it writable, or give the release its own.\n";

fn type_name(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::Bool => "BOOL",
        DType::Uint8 => "UINT8",
        DType::Int8 => "INT8",
        DType::Int32 => "INT32",
        DType::Int64 => "INT64",
        DType::Float16 => "FP16",
        DType::Bfloat16 => "BF16",
        DType::Float32 => "FP32",
        _ => return None,
    })
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.as_bytes().escape_ascii())
}

/// What is left out, Triton completes from the plan.
fn entry(role: &str, spec: &TensorSpec, sizes: Option<&[Option<u64>]>, more: &str) -> String {
    let mut fields = format!("name: {}", quoted(&spec.name));
    fields.extend(spec.dtype.and_then(type_name).map(|name| format!(" data_type: TYPE_{name}")));
    let size = |size: &Option<u64>| size.map_or("-1".into(), |size| size.to_string());
    fields.extend(sizes.map(|sizes| match sizes {
        // Triton takes no empty list of sizes.
        [] => " dims: [1] reshape { shape: [] }".into(),
        _ => format!(" dims: [{}]", text::join(sizes.iter().map(size), ", ")),
    }));
    format!("{role} {{ {fields}{more} }}\n")
}

/// It names no version, so it stays the same from one release to the next unless the model's interface changes.
pub(crate) fn triton_config(engine: &Engine, has_labels: bool) -> String {
    let mut config = format!("{HEADING}backend: \"tensorrt\"\n");
    let Some(tensors) = Tensors::of(engine) else { return config };
    let inputs: Vec<_> = tensors.input_sizes().collect();
    let sizes_of = |output: &TensorSpec| -> Option<Vec<_>> {
        output.shape.as_ref().map(|shape| shape.iter().map(Dimension::fixed).collect())
    };
    let outputs: Vec<_> = tensors.interface.outputs.iter().map(sizes_of).collect();
    let begins_open =
        |sizes: &Option<Vec<_>>| sizes.as_ref().is_some_and(|sizes| sizes.first() == Some(&None));
    let shape_tensors = engine.source.as_ref().map(|source| &source.recipe.shape_values);
    // Triton may send any batch from one up.
    let batch = tensors.batch().filter(|(least, _)| {
        *least <= 1
            && inputs.iter().chain(&outputs).all(begins_open)
            && shape_tensors.is_none_or(|names| names.is_empty())
    });
    config += &format!("max_batch_size: {}\n", batch.map_or(0, |(_, most)| most));
    let skipped = usize::from(batch.is_some());
    for (input, sizes) in tensors.interface.inputs.iter().zip(&inputs) {
        let is_shape = shape_tensors.is_some_and(|names| names.contains_key(&input.name));
        let sizes = sizes.as_ref().map(|sizes| &sizes[skipped..]);
        config += &entry("input", input, sizes, if is_shape { " is_shape_tensor: true" } else { "" });
    }
    let labels = if has_labels && outputs.len() == 1 { " label_filename: \"labels.txt\"" } else { "" };
    for (output, sizes) in tensors.interface.outputs.iter().zip(&outputs) {
        // Triton refuses -1 for a size that TensorRT has worked out.
        let is_sure = |sizes: &&[Option<u64>]| tensors.is_exact || !sizes.contains(&None);
        config +=
            &entry("output", output, sizes.as_ref().map(|sizes| &sizes[skipped..]).filter(is_sure), labels);
    }
    config
}
