//! What can be asked of outputs that have no reference: that they depend on the input.

use super::array::{Array, decode};
use crate::base::{Digest, Result};
use crate::release::samples::Tensors;
use std::collections::{BTreeMap, BTreeSet};

/// Watches the outputs of the samples that have inputs alone.
#[derive(Default)]
pub struct Variety {
    /// For each output, the one value that it has held so far; nothing once it has held two.
    constants: BTreeMap<String, Option<f32>>,
    inputs: BTreeSet<Digest>,
    answers: BTreeSet<Vec<Digest>>,
}

impl Variety {
    /// `inputs` tells one sample's inputs from another's.
    pub fn see(&mut self, inputs: Digest, found: &Tensors) {
        let outputs = decode(found);
        // A right engine may well find one class alone, or as many objects in every picture.
        let is_measure = |array: &&Array| array.is_float && !array.is_named(&["class", "label", "num"]);
        let mut watched: Vec<_> = outputs.values().filter(is_measure).collect();
        if watched.is_empty() {
            watched.extend(outputs.values());
        }
        for array in watched.iter().filter(|array| array.values.len() > 1) {
            let constant = self.constants.entry(array.name.into()).or_insert(Some(array.values[0]));
            constant.take_if(|constant| array.values.iter().any(|value| value != constant));
        }
        if watched.iter().any(|array| array.is_float) {
            self.inputs.insert(inputs);
            self.answers.insert(found.values().map(|tensor| Digest::of(tensor.bytes())).collect());
        }
    }

    pub fn check(&self) -> Result<()> {
        if let Some((name, value)) = self.constants.iter().find_map(|(name, value)| Some((name, (*value)?))) {
            fail!(
                WrongOutputs,
                "output {name:?} is constant: every value of every sample is {value}; if the samples hold \
                 nothing to find, give one that does"
            );
        }
        if self.inputs.len() > 1 && self.answers.len() == 1 {
            fail!(
                WrongOutputs,
                "the outputs are constant: {} different samples gave the same",
                self.inputs.len()
            );
        }
        Ok(())
    }
}
