//! Fits the arrays of a NumPy file to a model's inputs and outputs, and splits a batch that is too large.

use crate::base::{Result, text};
use crate::model::tensor::{Tensor, TensorSpec};
use crate::release::Variant;
use crate::release::samples::{Tensors, check_expected};
use crate::release::shapes::values_of;
use std::collections::BTreeMap;
use std::ops::Range;

/// The largest batch that is tried, and the most parts.
const BATCH_LIMIT: u64 = 4096;

type Sizes = BTreeMap<String, Vec<u64>>;

/// Whether the engine takes inputs of these sizes: each one's shape, or a shape tensor's values.
fn admits(variant: &Variant, sizes: &Sizes) -> bool {
    let is_declared = |spec: &TensorSpec| {
        variant.recipe.shape_values.contains_key(&spec.name)
            || sizes.get(&spec.name).is_none_or(|it| spec.admits(it))
    };
    variant.model.interface.inputs.iter().all(is_declared)
        && variant.recipe.profiles().iter().any(|profile| profile.admits(sizes))
}

/// Takes the inputs out of `arrays`, in the model's types.
pub fn take_inputs(arrays: &mut Tensors, variant: &Variant) -> Result<Tensors> {
    let take = |spec: &TensorSpec| {
        let Some(tensor) = arrays.remove(&spec.name) else {
            fail!(
                InvalidSample,
                "it has no array for the input {spec}, only {}",
                text::join(arrays.keys(), ", ")
            );
        };
        let dtype = spec.dtype.unwrap_or(tensor.dtype());
        Ok((
            spec.name.clone(),
            tensor.into_dtype(dtype).map_err(|error| error.about(format!("input {spec}")))?,
        ))
    };
    variant.model.interface.inputs.iter().map(take).collect()
}

/// A batch that the engine cannot take at once, and the parts that it can.
pub struct Split {
    total: u64,
    pub parts: Vec<Range<u64>>,
    /// Those that are the same for each part, such as the values of a shape.
    shared: Vec<String>,
}

impl Split {
    /// Nothing if the inputs fit as they are.
    pub fn of(inputs: &Tensors, variant: &Variant) -> Result<Option<Self>> {
        let is_values = |name: &String| variant.recipe.shape_values.contains_key(name);
        let sizes_of = |(name, tensor): (&String, &Tensor)| {
            (name.clone(), if is_values(name) { values_of(tensor) } else { tensor.shape().into() })
        };
        let sizes: Sizes = inputs.iter().map(sizes_of).collect();
        let specs = &variant.model.interface.inputs;
        let is_unfit =
            |spec: &&TensorSpec| !admits(variant, &[(spec.name.clone(), sizes[&spec.name].clone())].into());
        let Some(first) = specs.iter().find(is_unfit).or(specs.first()).filter(|_| !admits(variant, &sizes))
        else {
            return Ok(None);
        };
        let total = sizes[&first.name].first().copied().unwrap_or(0);
        let has_batch = |spec: &&TensorSpec| {
            let fixed = spec.shape.as_ref().and_then(|shape| shape.first()?.fixed());
            !is_values(&spec.name) && sizes[&spec.name].first() == Some(&total) && fixed != Some(total)
        };
        let (batched, shared): (Vec<_>, Vec<_>) = specs.iter().partition(has_batch);
        let all_take = |batch: &u64| {
            let mut sizes = sizes.clone();
            sizes.extend(
                batched
                    .iter()
                    .map(|spec| (spec.name.clone(), [&[*batch], &inputs[&spec.name].shape()[1..]].concat())),
            );
            admits(variant, &sizes)
        };
        // An empty array may state any number of rows.
        let Some(most) =
            (1..total.min(inputs[&first.name].bytes().len() as u64).min(BATCH_LIMIT)).rev().find(all_take)
        else {
            let (what, flag) =
                if is_values(&first.name) { ("value", "--shape-values") } else { ("shape", "--shape") };
            fail!(
                InvalidSample,
                "{what} {:?} does not fit the input {first} and its {flag}",
                sizes[&first.name]
            );
        };
        if total > most * BATCH_LIMIT {
            fail!(TooLarge, "its batch of {total} would make over {BATCH_LIMIT} samples; save a part of it");
        }
        // A last part that is too small starts earlier, and repeats some of the one before.
        let part = |start: u64| {
            let size = ((total - start).min(most)..most).find(all_take).unwrap_or(most);
            let start = start.min(total - size);
            start..start + size
        };
        let parts = (0..total).step_by(most as usize).map(part).collect();
        Ok(Some(Self { total, parts, shared: shared.iter().map(|spec| spec.name.clone()).collect() }))
    }

    pub fn cut(&self, tensors: &Tensors, part: &Range<u64>) -> Result<Tensors> {
        let cut = |(name, tensor): (&String, &Tensor)| match tensor.shape().first() {
            _ if self.shared.contains(name) => Ok((name.clone(), tensor.clone())),
            Some(size) if *size == self.total => Ok((name.clone(), tensor.rows(part.clone())?)),
            _ => Err(error!(
                InvalidSample,
                "its batch of {} is too large for the engine, and {name:?} {:?} cannot be split with it; save \
                 smaller batches, or leave the outputs to onnxruntime",
                self.total,
                tensor.shape()
            )),
        };
        tensors.iter().map(cut).collect()
    }
}

/// In the model's kind of number, which decides whether a value may be a little off.
pub fn fit_output(name: &str, tensor: Tensor, specs: Option<&[TensorSpec]>) -> Result<Tensor> {
    check_expected(name, &tensor)?;
    let Some(specs) = specs else { return Ok(tensor) };
    let Some(spec) = specs.iter().find(|spec| spec.name == name && spec.admits(tensor.shape())) else {
        fail!(
            InvalidSample,
            "{name:?} {:?} is none of the outputs: {}",
            tensor.shape(),
            text::join(specs, "; ")
        );
    };
    tensor.into_kind_of(spec.dtype).map_err(|error| error.about(format!("output {spec}")))
}
