//! A release while it is being made, as the steps of packing pass it on.

use crate::base::Result;
use crate::release::{Manifest, contents::Contents};
use crate::runtime::Class;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// Finds the classes of this device's runtimes, which may take a probe.
pub type LocalClasses<'a> = &'a dyn Fn() -> Result<Vec<Class>>;

/// A manifest that is not final yet, with the bytes behind it.
pub struct Draft<'a> {
    /// The main variant comes last. A plan has none.
    pub manifest: Manifest,
    pub contents: &'a mut Contents,
    pub notes: Notes,
    /// Only for `install`, whose release no other device will see.
    pub classes: Option<LocalClasses<'a>>,
}

/// What packing inferred or chose, for the command to print.
#[derive(Debug, Default)]
pub struct Notes {
    pub sentences: Vec<String>,
    fields: Map<String, Value>,
}

impl Notes {
    /// For people. The JSON lists these as `notes`.
    pub fn say(&mut self, sentence: impl Into<String>) {
        self.sentences.push(sentence.into());
    }

    /// For scripts: a key of the command's JSON.
    pub fn record(&mut self, key: &str, value: &impl Serialize) {
        self.fields.insert(key.into(), json!(value));
    }

    /// The command's own keys stay as they are, and its own notes come first.
    pub fn add_to(&self, answer: &mut Value) {
        let Some(answer) = answer.as_object_mut() else { return };
        if let Some(notes) = answer.entry("notes").or_insert(json!([])).as_array_mut() {
            notes.extend(self.sentences.iter().map(|sentence| json!(sentence)));
        }
        for (key, value) in &self.fields {
            answer.entry(key).or_insert_with(|| value.clone());
        }
    }
}
