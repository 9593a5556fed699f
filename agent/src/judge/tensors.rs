//! Any output, value by value, with a tolerance scaled to each channel.

use super::array::{Array, brief, quantile, rms};
use super::context::Context;
use super::limits::{TELLING_COUNT, part_of};
use crate::base::Result;
use crate::records::judgement::Figure;

/// How many tolerances the few outliers may be off.
const OUTLIER_REACH: f32 = 4.0;
/// How many tolerances a whole channel may be off, by root mean square.
const CHANNEL_REACH: f32 = 2.0;

/// The slices of an output along one axis.
struct Channels {
    axis: usize,
    stride: usize,
    /// For each, the size of value that its errors are measured against.
    scales: Vec<f32>,
}

#[derive(Clone, Default)]
struct Sums {
    values: f64,
    squares: f64,
    zeros: usize,
    negatives: usize,
}

impl Channels {
    /// The channels of `other` are first brought to one size. Otherwise a slice would seem small
    /// wherever its one large value happens to be near zero.
    fn along(axis: usize, array: &Array, other: Option<&Self>) -> Self {
        let whole = rms(&array.values);
        let weight = |index| {
            other.map_or(1.0, |other| whole / other.scales[other.holding(index)].max(f32::MIN_POSITIVE))
        };
        let (count, stride) = (array.shape[axis], array.shape[axis + 1..].iter().product::<usize>());
        let mut sums = vec![Sums::default(); count];
        for (index, value) in array.values.iter().enumerate() {
            let sums = &mut sums[index / stride % count];
            let weighted = f64::from(*value) * f64::from(weight(index));
            sums.values += weighted;
            sums.squares += weighted.powi(2);
            sums.zeros += usize::from(*value == 0.0);
            sums.negatives += usize::from(*value < 0.0);
        }
        let each = array.values.len() / count;
        let size = |sums: &Sums| (sums.squares / each as f64).sqrt() as f32;
        let (small, usual) = (quantile(sums.iter().map(size), 0.06), quantile(sums.iter().map(size), 0.5));
        // Where a channel's size says nothing of the sums behind it, its errors do not shrink with it.
        let floor = |sums: &Sums| {
            let is_tail = sums.negatives == 0 && sums.values / (each as f64) < 0.5 * f64::from(size(sums));
            // A few values are all this small by chance once in a million times.
            let is_tiny = size(sums) < usual * 1e-6f32.powf(1.0 / each as f32);
            let is_small_by_design =
                is_tiny && each > 1 && sums.zeros == 0 && (usual > 1.0 || sums.negatives > 0);
            if each < TELLING_COUNT && !is_small_by_design {
                whole.min(1.0).max(small)
            } else if 2 * sums.zeros > each {
                // Mostly cut off, as by a ReLU.
                0.2 * usual.max(whole).min(1.0)
            } else if is_tail {
                // A sigmoid near zero, which FP16 may compute in steps of 2^-12.
                0.005 * whole.min(1.0)
            } else {
                // FP16 loses digits below 2^-14.
                1e-4 * whole.min(1.0)
            }
        };
        Self { axis, stride, scales: sums.iter().map(|sums| size(sums).max(floor(sums))).collect() }
    }

    /// Nothing marks an axis as the channels', so each that may be is tried.
    fn of(array: &Array) -> Vec<Self> {
        let last = array.shape.len().saturating_sub(1);
        let mut axes = match array.shape.len() {
            0..=3 => (last.saturating_sub(1)..array.shape.len()).collect(),
            _ if !array.has_channels_last() => vec![1],
            _ if array.shape[last] <= 4 && array.shape[1] > 4 => vec![last],
            _ => vec![1, last],
        };
        axes.retain(|axis| array.shape[*axis] > 1);
        axes.sort_by_key(|axis| array.shape[*axis]);
        let first = axes.first().map(|axis| Self::along(*axis, array, None));
        let second = axes.get(1).map(|axis| Self::along(*axis, array, first.as_ref()));
        first.into_iter().chain(second).collect()
    }

    fn holding(&self, index: usize) -> usize {
        index / self.stride % self.scales.len()
    }

    fn check(&self, expected: &Array, found: &Array, relative: f32) -> Result<()> {
        let each = expected.values.len() / self.scales.len();
        let mut squares = vec![0.0; self.scales.len()];
        for (index, (expected, found)) in expected.values.iter().zip(&found.values).enumerate() {
            squares[self.holding(index)] += f64::from(found - expected).powi(2);
        }
        for (channel, (squares, scale)) in squares.iter().zip(&self.scales).enumerate() {
            let error = (squares / each as f64).sqrt() as f32;
            if each >= TELLING_COUNT && error > CHANNEL_REACH * relative * scale {
                fail!(
                    WrongOutputs,
                    "channel {channel} of axis {} is off by {} on average, and its values are about {}",
                    self.axis,
                    brief(error),
                    brief(*scale)
                );
            }
        }
        Ok(())
    }
}

pub fn judge(expected: &Array, found: &Array, context: &mut Context) -> Result<()> {
    if !expected.is_float {
        return check_equal(expected, found);
    }
    if expected.values.is_empty() {
        return Ok(());
    }
    let (limits, channels, whole) = (context.limits, Channels::of(expected), rms(&expected.values));
    let (mut outside, mut worst) = (0, (0.0, 0));
    for (index, (expected, found)) in expected.values.iter().zip(&found.values).enumerate() {
        let scales = channels.iter().map(|channels| channels.scales[channels.holding(index)]);
        let scale = scales.reduce(f32::min).unwrap_or(whole);
        let tolerances = (found - expected).abs() / (limits.relative * (scale + expected.abs())).max(1e-7);
        outside += usize::from(tolerances > 1.0);
        if tolerances > worst.0 {
            worst = (tolerances, index);
        }
    }
    let (count, (tolerances, index)) = (expected.values.len(), worst);
    if outside > part_of(count, limits.outliers) || tolerances > OUTLIER_REACH {
        fail!(
            WrongOutputs,
            "{outside} of {count} values are outside their channel's tolerance; the worst, at {:?}, is {} \
             instead of {}",
            position(&expected.shape, index),
            brief(found.values[index]),
            brief(expected.values[index])
        );
    }
    context.figures.note(Figure::ToleranceUsed, tolerances);
    channels.iter().try_for_each(|channels| channels.check(expected, found, limits.relative))
}

/// Class numbers and counts are right or wrong.
fn check_equal(expected: &Array, found: &Array) -> Result<()> {
    let pairs = expected.tensor.values().zip(found.tensor.values());
    let mut unequal = pairs.enumerate().filter(|(_, (expected, found))| expected != found);
    if let Some((index, (wanted, given))) = unequal.next() {
        fail!(
            WrongOutputs,
            "{} of {} whole numbers differ; the first, at {:?}, is {given} instead of {wanted}",
            unequal.count() + 1,
            expected.values.len(),
            position(&expected.shape, index)
        );
    }
    Ok(())
}

fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (place, size) in position.iter_mut().zip(shape).rev() {
        (*place, index) = (index % size, index / size);
    }
    position
}
