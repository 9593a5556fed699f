//! The metadata that Ultralytics keeps in an ONNX file, and expects in front of a plan.

use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// The exporter writes each value with Python's `str`; the prefix holds the same values as JSON.
pub fn from_onnx(metadata: &BTreeMap<String, String>) -> Option<Value> {
    let is_text =
        |key: &str| ["description", "author", "date", "version", "license", "docs", "task"].contains(&key);
    let typed = metadata.iter().filter(|(key, _)| !key.starts_with("stoker.")).map(|(key, text)| {
        let value = super::python_literal::parse(text).filter(|_| !is_text(key));
        (key.clone(), value.unwrap_or_else(|| text.as_str().into()))
    });
    metadata.contains_key("names").then(|| typed.collect::<Map<_, _>>().into())
}

/// A little-endian length, then the JSON.
pub fn prefix(metadata: &Value) -> Vec<u8> {
    let json = metadata.to_string();
    [&(json.len() as u32).to_le_bytes(), json.as_bytes()].concat()
}

/// The class names in the order of their numbers.
pub fn labels(metadata: &Value) -> Option<Vec<&str>> {
    match &metadata["names"] {
        Value::Array(names) => names.iter().map(Value::as_str).collect(),
        Value::Object(names) => {
            (0..names.len()).map(|index| names.get(&index.to_string())?.as_str()).collect()
        }
        _ => None,
    }
}
