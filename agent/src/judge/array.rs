//! An output's numbers, in the form that every task reads.

use crate::model::tensor::Tensor;
use crate::release::samples::Tensors;
use std::collections::BTreeMap;

/// One output, with its values decoded.
pub struct Array<'a> {
    pub name: &'a str,
    pub tensor: &'a Tensor,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    pub is_float: bool,
}

/// A sample's outputs by name.
pub type Arrays<'a> = BTreeMap<&'a str, Array<'a>>;

pub fn decode(tensors: &Tensors) -> Arrays<'_> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), Array::new(name, tensor))).collect()
}

impl<'a> Array<'a> {
    fn new(name: &'a str, tensor: &'a Tensor) -> Self {
        let shape = tensor.shape().iter().map(|size| *size as usize).collect();
        let values = tensor.values().map(|value| (value as f32).clamp(f32::MIN, f32::MAX)).collect();
        Self { name, tensor, shape, values, is_float: tensor.dtype().is_float() }
    }

    pub fn is_named(&self, words: &[&str]) -> bool {
        let name = self.name.to_lowercase();
        words.iter().any(|word| name.contains(word))
    }

    /// The shape without its ones, which exporters add and drop freely.
    pub fn squeezed(&self) -> Vec<usize> {
        self.shape.iter().copied().filter(|size| *size != 1).collect()
    }

    /// The length of the vectors along the last axis that is longer than one.
    pub fn width(&self) -> usize {
        self.squeezed().last().copied().unwrap_or(1)
    }

    /// Whether a picture-like output is laid out as NHWC.
    pub fn has_channels_last(&self) -> bool {
        match self.shape[..] {
            [_, .., height, width, last] => {
                (height == width && width != last) || 2 * last <= height.min(width)
            }
            _ => false,
        }
    }
}

pub fn are_whole(values: &[f32]) -> bool {
    values.iter().all(|value| value.fract() == 0.0)
}

/// From 0 to 1, but for rounding.
pub fn are_probabilities(values: &[f32]) -> bool {
    values.iter().all(|value| (-1e-3..=1.001).contains(value))
}

pub fn mean(values: impl IntoIterator<Item = f32>) -> f32 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0usize), |(sum, count), value| (sum + f64::from(value), count + 1));
    (sum / count.max(1) as f64) as f32
}

/// The root mean square.
pub fn rms(values: &[f32]) -> f32 {
    (dot(values, values) / values.len().max(1) as f64).sqrt() as f32
}

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

/// The value that `share` of the others lie below; zero if there are none.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> f32 {
    let mut values: Vec<_> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((last as f32 * share) as usize, f32::total_cmp).1
}

/// The place and size of the largest value; the first of equals, as in ONNX.
pub fn largest(values: impl IntoIterator<Item = f32>) -> (usize, f32) {
    let larger = |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
    values.into_iter().enumerate().reduce(larger).unwrap_or_default()
}

pub fn differences(a: &[f32], b: &[f32]) -> impl Iterator<Item = f32> {
    a.iter().zip(b).map(|(a, b)| (a - b).abs())
}

pub fn softmax(logits: &[f32]) -> Vec<f32> {
    let top = largest(logits.iter().copied()).1;
    let powers: Vec<_> = logits.iter().map(|logit| (logit - top).exp()).collect();
    let sum: f32 = powers.iter().sum();
    powers.into_iter().map(|power| power / sum).collect()
}

/// Four significant digits, for messages.
pub fn brief(value: f32) -> f32 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
