//! What precision an engine's layers got.

use crate::base::text;
use serde_json::Value;
use std::collections::BTreeMap;

/// Counts layers by the precision that they really got. The engine inspector has no such field, so
/// it is read from each layer's first input; layers that only convert are left out.
pub fn layer_precisions(inspector_json: &[u8]) -> BTreeMap<String, u64> {
    let kinds = [
        ("bf16", "bf16"),
        ("bfloat", "bf16"),
        ("fp16", "fp16"),
        ("half", "fp16"),
        ("int8", "int8"),
        ("fp8", "fp8"),
        ("fp32", "fp32"),
        ("float", "fp32"),
    ];
    // TensorRT 8.6 puts bare control characters between the names of fused nodes, which JSON forbids.
    let json = text::decode(inspector_json).replace(char::is_control, " ");
    let report: Value = serde_json::from_str(&json).unwrap_or_default();
    let mut counts = BTreeMap::new();
    for layer in report["Layers"].as_array().into_iter().flatten() {
        let input = &layer["Inputs"][0];
        let format = input["Format/Datatype"].as_str().or(input["Datatype"].as_str());
        if let Some(format) =
            format.filter(|_| layer["LayerType"] != "Reformat" && layer["LayerType"] != "NoOp")
        {
            let kind = kinds
                .iter()
                .find(|(word, _)| format.to_lowercase().contains(word))
                .map_or("other", |kind| kind.1);
            *counts.entry(kind.into()).or_default() += 1;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fallback_from_int8_shows_in_the_counts() {
        let layer =
            |kind, format| serde_json::json!({"LayerType": kind, "Inputs": [{"Format/Datatype": format}]});
        let layers = [
            layer("Reformat", "Row major linear FP32"),
            layer("Conv", "Four wide channel vectorized row major Int8 format"),
            layer("Gemm", "Half"),
        ];
        let counts = layer_precisions(serde_json::json!({"Layers": layers}).to_string().as_bytes());
        assert_eq!(counts, BTreeMap::from([("int8".into(), 1), ("fp16".into(), 1)]));
    }

    #[test]
    fn the_separators_between_fused_nodes_hide_no_layer() {
        let layer = "{\"Inputs\": [{\"Datatype\": \"Half\"}], \"Metadata\": \"[Conv]\x1e[Relu]\x1f[Add]\"}";
        let counts = layer_precisions(format!("{{\"Layers\": [{layer}]}}").as_bytes());
        assert_eq!(counts, BTreeMap::from([("fp16".into(), 1)]));
    }
}
