//! An ONNX model of one `EPContext` node, from which ONNX Runtime's TensorRT provider takes the plan as it is.
//!
//! The plan lies inside the model, because the provider looks for a separate file in the app's working folder
//! unless the app sets an option, and Frigate sets none.

use super::{Wrapped, tensors};
use crate::base::text;
use crate::model::tensor::{DType, Dimension, TensorSpec};
use crate::records::{Engine, PLAN};

pub(super) const NAME: &str = "model.ctx.onnx";
const DOMAIN: &str = "com.microsoft";
/// Protobuf reads no message of 2 GiB.
const EMBEDDED_LIMIT: u64 = 2000 << 20;

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

/// The start of a field whose last `rest` bytes are still to come.
fn begun(field: u64, bytes: &[u8], rest: u64) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.len() as u64 + rest), bytes].concat()
}

fn nested(field: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    begun(field, bytes.as_ref(), 0)
}

/// A `ValueInfoProto`.
fn value(spec: &TensorSpec) -> Option<Vec<u8>> {
    let code = (1..64).find(|code| spec.dtype.is_some() && DType::from_onnx(*code) == spec.dtype)?;
    let dimension = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => nested(1, number(1, *size)),
        Dimension::Named(name) => nested(1, nested(2, name)),
        Dimension::Open => nested(1, []),
    };
    let shape =
        spec.shape.as_ref().map(|shape| nested(2, shape.iter().flat_map(dimension).collect::<Vec<_>>()));
    let tensor = [number(1, code), shape.unwrap_or_default()].concat();
    Some([nested(1, &spec.name), nested(2, nested(1, tensor))].concat())
}

/// An `AttributeProto` of text, whose last `rest` bytes are still to come.
fn text_attribute(name: &str, text: &str, rest: u64) -> Vec<u8> {
    begun(5, &[nested(1, name), number(20, 3), begun(4, text.as_bytes(), rest)].concat(), rest)
}

/// Each message has the one that holds the plan as its last field, so all but the plan is a prefix.
pub(super) fn wrapped(engine: &Engine) -> Option<Wrapped> {
    // The provider converts INT64 itself where TensorRT has narrowed it, so the app keeps the model's types.
    let declared = engine.source.as_ref().map(|source| tensors::declared(&source.interface, &source.recipe));
    let interface = declared.or_else(|| tensors::tested(engine).cloned())?;
    let holds_plan = engine.size < EMBEDDED_LIMIT;
    let (context, rest) = if holds_plan { ("", engine.size) } else { (PLAN, 0) };

    let mut node = [nested(3, "stoker"), nested(4, "EPContext"), nested(7, DOMAIN)].concat();
    let mut graph = nested(2, engine.model.as_bytes());
    for (specs, in_node, in_graph) in [(&interface.inputs, 1, 11), (&interface.outputs, 2, 12)] {
        for spec in specs {
            node.extend(nested(in_node, &spec.name));
            graph.extend(nested(in_graph, value(spec)?));
        }
    }
    node.extend(nested(5, [nested(1, "embed_mode"), number(20, 2), number(3, holds_plan.into())].concat()));
    if let Some(capability) = engine.class.compute_capability() {
        node.extend(text_attribute("hardware_architecture", &text::join(&capability.0, ""), 0));
    }
    node.extend(text_attribute("ep_cache_context", context, rest));
    graph.extend(begun(1, &node, rest));

    let opset = |domain: &str, version| nested(8, [nested(1, domain), number(2, version)].concat());
    let model = [number(1, 8), nested(2, "stoker"), opset("", 17), opset(DOMAIN, 1), begun(7, &graph, rest)];
    Some(Wrapped { names: vec![NAME], prefix: model.concat(), holds_plan })
}
