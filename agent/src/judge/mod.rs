//! Decides whether what an engine did is right.

use crate::base::{Result, text};
use crate::model::tensor::Tensor;
use serde_json::Value;
use std::collections::BTreeMap;

pub fn check_finite(found: &Tensor) -> Result<()> {
    let count = found.values().len();
    let broken = found.values().filter(|value| !value.is_finite()).count();
    if broken > 0 {
        fail!(
            WrongOutputs,
            "{broken} of {count} values are NaN or infinite; in FP16, values above 65504 overflow"
        );
    }
    Ok(())
}

/// Returns the largest difference, if every element is finite and within `atol + rtol * |expected|`.
pub fn compare(found: &Tensor, expected: &Tensor, atol: f64, rtol: f64) -> Result<f64> {
    // Older versions have no scalars, and pad shapes with ones.
    let squeezed =
        |tensor: &Tensor| tensor.shape().iter().copied().filter(|size| *size != 1).collect::<Vec<_>>();
    if squeezed(found) != squeezed(expected) {
        fail!(WrongOutputs, "its shape is {:?}, not {:?}", found.shape(), expected.shape());
    }
    let count = found.values().len();
    check_finite(found)?;
    let pairs = || found.values().zip(expected.values());
    let excess = |(found, expected): (f64, f64)| (found - expected).abs() - (atol + rtol * expected.abs());
    let outside = || pairs().enumerate().filter(|(_, pair)| excess(*pair) > 0.0);
    if let Some((index, (found, expected))) = outside().max_by(|a, b| excess(a.1).total_cmp(&excess(b.1))) {
        fail!(
            WrongOutputs,
            "{} of {count} values are outside atol {atol:.3e} and rtol {rtol}; \
             the worst, at {index}, is {} instead of {}",
            outside().count(),
            found as f32,
            expected as f32
        );
    }
    Ok(pairs().map(|(found, expected)| (found - expected).abs()).fold(0.0, f64::max))
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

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
    let report: Value = serde_json::from_str(&text::decode(inspector_json)).unwrap_or_default();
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
    use crate::model::tensor::DType;

    fn check(found: &[f64], expected: &[f64]) -> Result<f64> {
        let tensor = |values: &[f64]| {
            Tensor::from_values(DType::Float32, vec![values.len() as u64], values.iter().copied()).unwrap()
        };
        compare(&tensor(found), &tensor(expected), 0.25, 0.125)
    }

    #[test]
    fn the_tolerance_grows_with_the_expected_value() {
        assert_eq!(check(&[0.25, 9.25], &[0.0, 8.0]), Ok(1.25));
        assert!(check(&[0.5, 8.0], &[0.0, 8.0]).unwrap_err().message.contains("1 of 2 values"));
    }

    #[test]
    fn nan_infinity_and_other_shapes_never_pass() {
        for found in [&[f64::NAN, 1.0][..], &[1.0, f64::INFINITY], &[1.0]] {
            assert!(check(found, &[1.0, 1.0]).is_err(), "{found:?}");
        }
    }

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
}
