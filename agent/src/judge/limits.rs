//! How far a right engine may be from the reference. `docs/samples.md` gives the margin of each.

use crate::release::recipe::Precision;

/// With fewer values, a channel may be small by chance.
pub const TELLING_COUNT: usize = 8;

/// The thresholds of every task, for one precision.
pub struct Limits {
    /// Of a value, as a share of its own size plus its channel's.
    pub relative: f32,
    /// The share of a tensor's values that may be somewhat further off.
    pub outliers: f32,
    /// Of a score from 0 to 1.
    pub score: f32,
    /// Of a logit or a mask coefficient, as a share of their root mean square.
    pub logit: f32,
    /// The least intersection over union of a box and its match.
    pub overlap: f32,
    /// The same, for the few detections that may match loosely.
    pub loose_overlap: f32,
    /// The share of detections that may match loosely.
    pub loose_detections: f32,
    /// How far rounding alone moves a box's edge, as a share of the frame.
    pub edge: f32,
    /// The share of a mask's border pixels that may change class.
    pub border_pixels: f32,
    /// The share of a mask's or a class's pixels that may change class anywhere.
    pub inner_pixels: f32,
    /// The pixels of a class that may come and go in a small mask.
    pub speck: usize,
    /// The least cosine of a vector and its reference.
    pub cosine: f32,
    /// Of a vector's length, as a share of it.
    pub length: f32,
    /// How far the few vectors that miss both may be from their references, as a share of their length.
    pub loose_distance: f32,
}

const FP16: Limits = Limits {
    relative: 0.05,
    outliers: 0.002,
    score: 0.05,
    logit: 0.15,
    overlap: 0.9,
    loose_overlap: 0.6,
    loose_detections: 0.0,
    edge: 0.002,
    border_pixels: 0.3,
    inner_pixels: 0.005,
    speck: 3,
    cosine: 0.997,
    length: 0.03,
    loose_distance: 0.2,
};

/// Little stricter than FP16: since Ampere, an FP32 engine multiplies in TF32, which is as coarse.
const FP32: Limits = Limits { relative: 0.01, score: 0.03, logit: 0.04, ..FP16 };

const INT8: Limits = Limits {
    relative: 0.25,
    outliers: 0.01,
    score: 0.2,
    logit: 0.6,
    overlap: 0.75,
    loose_overlap: 0.5,
    loose_detections: 0.2,
    edge: 0.005,
    border_pixels: 0.6,
    inner_pixels: 0.02,
    speck: 6,
    cosine: 0.95,
    length: 0.12,
    loose_distance: 0.5,
};

impl Limits {
    pub fn of(precision: Precision) -> &'static Self {
        match precision {
            Precision::Fp32 => &FP32,
            Precision::Fp16 => &FP16,
            Precision::Int8 | Precision::Int8Fp16 => &INT8,
        }
    }
}

/// How many of `count` things make up `share` of them, rounded down.
pub fn part_of(count: usize, share: f32) -> usize {
    (count as f32 * share) as usize
}
