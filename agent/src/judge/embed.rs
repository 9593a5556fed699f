//! Vectors along the last axis, each by its direction and length.
//!
//! The cosine of a whole tensor would hide an overflow in a few of its tokens.

use super::array::{Array, brief, dot, largest, mean, quantile, rms};
use super::context::Context;
use super::limits::{TELLING_COUNT, part_of};
use crate::base::Result;
use crate::records::judgement::Figure;

pub const NAMES: [&str; 8] = ["emb", "hidden", "feat", "pool", "encod", "token", "latent", "descriptor"];
/// The share of vectors that need only meet the loose limits.
const LOOSE_VECTORS: f32 = 0.01;
/// Some transformers magnify rounding in a few tokens, and their errors then trail off smoothly. So the
/// furthest vector may be this many times as far as the furthest of those that are not loose.
const TAIL_REACH: f32 = 60.0;
/// No vector may be this far, whatever the others do: a cosine of about 0.7.
const LOST_DISTANCE: f32 = 0.8;

pub fn fits(array: &Array) -> bool {
    array.is_float && array.width() >= 2 && !array.values.is_empty()
}

/// Long vectors that are named so, or whose values are of one scale and of both signs.
pub fn is_likely(array: &Array) -> bool {
    let is_even = || {
        let negative = mean(array.values.iter().map(|value| f32::from(*value < 0.0)));
        let usual = quantile(array.values.iter().map(|value| value.abs()), 0.5);
        // Among a few vectors, only `tensors` would see that a tiny dimension is gone.
        let is_tiny = |first: usize| {
            array.values[first..].iter().step_by(array.width()).all(|value| value.abs() < 2e-3 * usual)
        };
        let hides_one = (2..TELLING_COUNT).contains(&(array.values.len() / array.width()))
            && (0..array.width()).any(is_tiny);
        (0.25..0.75).contains(&negative) && usual > 0.1 * rms(&array.values) && !hides_one
    };
    let is_flat = array.shape.len() <= 3 || array.shape[2..].iter().all(|size| *size == 1);
    fits(array)
        && is_flat
        && if array.is_named(&NAMES) { array.width() >= 16 } else { array.width() >= 64 && is_even() }
}

struct Likeness {
    cosine: f32,
    /// The found vector's length over the expected one's.
    length: f32,
}

impl Likeness {
    /// Vectors shorter than `negligible`, such as those of padding, have no direction.
    fn of(expected: &[f32], found: &[f32], negligible: f64) -> Self {
        let (wanted, given) = (dot(expected, expected).sqrt(), dot(found, found).sqrt());
        if wanted.max(given) <= negligible {
            return Self { cosine: 1.0, length: 1.0 };
        }
        let cosine = dot(expected, found) / (wanted * given).max(f64::MIN_POSITIVE);
        Self { cosine: cosine.min(1.0) as f32, length: (given / wanted.max(negligible)) as f32 }
    }

    fn is_within(&self, cosine: f32, length: f32) -> bool {
        self.cosine >= cosine && (self.length - 1.0).abs() <= length
    }

    /// The distance between the two, with the expected one as the unit.
    fn distance(&self) -> f32 {
        (1.0 + self.length * (self.length - 2.0 * self.cosine)).max(0.0).sqrt()
    }
}

pub fn judge(expected: &Array, found: &Array, context: &mut Context) -> Result<()> {
    let (limits, width) = (context.limits, expected.width());
    let negligible = (1e-5 * (width as f64).sqrt() * f64::from(rms(&expected.values).min(1.0))).max(1e-12);
    let vectors: Vec<_> = (expected.values.chunks(width).zip(found.values.chunks(width)))
        .map(|(expected, found)| Likeness::of(expected, found, negligible))
        .collect();
    let off = vectors.iter().filter(|vector| !vector.is_within(limits.cosine, limits.length)).count();
    let (index, furthest) = largest(vectors.iter().map(Likeness::distance));
    let tail = quantile(vectors.iter().map(Likeness::distance), 1.0 - LOOSE_VECTORS);
    let reach = (TAIL_REACH * tail).clamp(limits.loose_distance, LOST_DISTANCE);
    if off > part_of(vectors.len(), LOOSE_VECTORS) || furthest > reach {
        fail!(
            WrongOutputs,
            "{off} of {} vectors differ in direction or length; the worst, number {index}, has a cosine of \
             {:.4} and {} times its length",
            vectors.len(),
            vectors[index].cosine,
            brief(vectors[index].length)
        );
    }
    for vector in &vectors {
        context.figures.note(Figure::LeastCosine, vector.cosine);
        context.figures.note(Figure::LengthDifference, (vector.length - 1.0).abs());
    }
    if vectors.len() >= TELLING_COUNT { check_dimensions(expected, found, limits.relative) } else { Ok(()) }
}

/// A small dimension hardly turns a vector, but the layer that reads it may weigh it heavily.
fn check_dimensions(expected: &Array, found: &Array, relative: f32) -> Result<()> {
    let width = expected.width();
    let sizes = |value: &dyn Fn(usize) -> f32| -> Vec<f32> {
        let size = |first| rms(&(first..expected.values.len()).step_by(width).map(value).collect::<Vec<_>>());
        (0..width).map(size).collect()
    };
    let (wanted, given) = (sizes(&|index| expected.values[index]), sizes(&|index| found.values[index]));
    let errors = sizes(&|index| found.values[index] - expected.values[index]);
    let noise = quantile(errors.iter().copied(), 0.5);
    let negligible = 2e-4 * relative * rms(&wanted).min(1.0);
    for dimension in 0..width {
        let (wanted, error) = (wanted[dimension], errors[dimension]);
        let has_faded = given[dimension] < 0.25 * wanted;
        if error > negligible && (has_faded || error > (0.75 * wanted).max(8.0 * noise)) {
            fail!(
                WrongOutputs,
                "dimension {dimension} of the vectors is off by {} on average, and its values are about {}",
                brief(error),
                brief(wanted)
            );
        }
    }
    Ok(())
}
