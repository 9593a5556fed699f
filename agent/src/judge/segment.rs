//! Masks, class by class, so that borders may move a little but a small class cannot vanish.

use super::array::{Array, are_probabilities, are_whole, brief, largest, mean, quantile, rms};
use super::context::{Context, in_batch};
use super::limits::part_of;
use crate::base::Result;
use crate::records::judgement::Figure;
use std::collections::BTreeMap;

const NAMES: [&str; 3] = ["seg", "mask", "logit"];
const LEAST_SIDE: usize = 4;
/// The share of a class that may change, however much of it is border.
const THIN_CLASS: f32 = 0.6;

/// How an output holds its masks.
#[derive(Clone, Copy)]
pub struct Layout {
    height: usize,
    width: usize,
    pixel: Pixel,
}

#[derive(Clone, Copy, PartialEq)]
enum Pixel {
    Class,
    /// One score, which means "present" above this value.
    Above(f32),
    Scores {
        classes: usize,
        last: bool,
    },
}

impl Layout {
    pub fn of(array: &Array) -> Option<Self> {
        array.values.first()?;
        let are_classes = !array.is_float || are_whole(&array.values);
        let (height, width, pixel) = match (&array.shape[..], &array.squeezed()[..]) {
            (&[_, height, width, classes @ (2..)], _) if array.has_channels_last() && array.shape[1] > 1 => {
                (height, width, Pixel::Scores { classes, last: true })
            }
            (&[_, classes @ (2..), height, width @ (2..)], _) => {
                (height, width, Pixel::Scores { classes, last: false })
            }
            (_, &[.., height, width]) if are_classes => (height, width, Pixel::Class),
            (_, &[.., height, width]) => {
                (height, width, Pixel::Above(if are_probabilities(&array.values) { 0.5 } else { 0.0 }))
            }
            _ => return None,
        };
        // Whole numbers in several planes are masks of their own, and not scores.
        let pixel = match pixel {
            Pixel::Scores { last: false, .. } if !array.is_float => Pixel::Class,
            other => other,
        };
        (height.min(width) >= LEAST_SIDE).then_some(Self { height, width, pixel })
    }

    /// Classes that form regions, scores that add up to one, or anything named as a mask.
    pub fn is_likely(&self, array: &Array) -> bool {
        let is_named = array.is_named(&NAMES) && !array.is_named(&["proto"]);
        let first = &array.values[..self.values_per_mask()];
        match self.pixel {
            _ if self.height.min(self.width) < 2 * LEAST_SIDE => false,
            Pixel::Class => {
                let is_blank_float = array.is_float && first.iter().all(|value| *value == first[0]);
                is_named || (self.evenness(first) > 0.4 && !is_blank_float)
            }
            Pixel::Above(_) => is_named && (array.shape.len() == 4 || !array.is_named(&["logit"])),
            Pixel::Scores { .. } => {
                let adds_up = |pixel| (self.scores(first, pixel).sum::<f32>() - 1.0).abs() < 0.01;
                let lead = |pixel| largest(self.scores(first, pixel)).1 - mean(self.scores(first, pixel));
                let are_logits = || {
                    first.iter().any(|score| *score < 0.0)
                        && (0.85..0.999).contains(&self.evenness(first))
                        && quantile((0..self.pixels()).map(lead), 0.25) > 0.5 * rms(first)
                };
                is_named || (are_probabilities(first) && (0..self.pixels()).all(adds_up)) || are_logits()
            }
        }
    }

    /// The share of pixels whose class is that of the next, across or down, whichever is less.
    fn evenness(&self, values: &[f32]) -> f32 {
        let mask = self.mask(values);
        let repeats = |step| mean(mask.iter().zip(&mask[step..]).map(|(a, b)| f32::from(a == b)));
        repeats(1).min(repeats(self.width))
    }

    pub fn shows_two_classes(&self, array: &Array) -> bool {
        array.values.chunks(self.values_per_mask()).any(|values| {
            let mask = self.mask(values);
            mask.iter().any(|class| *class != mask[0])
        })
    }

    fn pixels(&self) -> usize {
        self.height * self.width
    }

    fn planes(&self) -> usize {
        if let Pixel::Scores { classes, .. } = self.pixel { classes } else { 1 }
    }

    fn values_per_mask(&self) -> usize {
        self.pixels() * self.planes()
    }

    fn score(&self, values: &[f32], pixel: usize, plane: usize) -> f32 {
        match self.pixel {
            Pixel::Scores { classes, last: true } => values[pixel * classes + plane],
            _ => values[plane * self.pixels() + pixel],
        }
    }

    fn scores(&self, values: &[f32], pixel: usize) -> impl Iterator<Item = f32> {
        (0..self.planes()).map(move |plane| self.score(values, pixel, plane))
    }

    fn mask(&self, values: &[f32]) -> Vec<i32> {
        let class = |pixel: usize| match self.pixel {
            Pixel::Class => values[pixel].round() as i32,
            Pixel::Above(threshold) => i32::from(values[pixel] > threshold),
            Pixel::Scores { .. } => largest(self.scores(values, pixel)).0 as i32,
        };
        (0..self.pixels()).map(class).collect()
    }

    /// By how much the reference prefers its own class to `other`; unknown for class numbers.
    fn lead(&self, values: &[f32], pixel: usize, other: i32) -> Option<f32> {
        match self.pixel {
            Pixel::Class => None,
            Pixel::Above(threshold) => Some((values[pixel] - threshold).abs()),
            Pixel::Scores { .. } => {
                Some(largest(self.scores(values, pixel)).1 - self.score(values, pixel, other as usize))
            }
        }
    }

    fn is_border(&self, mask: &[i32], pixel: usize) -> bool {
        let (y, x) = (pixel / self.width, pixel % self.width);
        let columns = x.saturating_sub(1)..(x + 2).min(self.width);
        (y.saturating_sub(1)..(y + 2).min(self.height))
            .any(|y| mask[y * self.width..][columns.clone()].iter().any(|class| *class != mask[pixel]))
    }
}

/// What became of one class's pixels.
#[derive(Default)]
struct Class {
    area: usize,
    lost: usize,
    gained: usize,
    /// Those of either kind that were not on a border.
    inner: usize,
}

pub fn judge(layout: &Layout, expected: &Array, found: &Array, context: &mut Context) -> Result<()> {
    let size = layout.values_per_mask();
    let count = expected.values.len() / size;
    for (index, (expected, found)) in expected.values.chunks(size).zip(found.values.chunks(size)).enumerate()
    {
        judge_mask(layout, expected, found, context)
            .and_then(|()| check_scores(layout, expected, found, context))
            .map_err(in_batch(index, count))?;
    }
    Ok(())
}

fn judge_mask(layout: &Layout, expected: &[f32], found: &[f32], context: &mut Context) -> Result<()> {
    let (limits, pixels) = (context.limits, layout.pixels());
    let (wanted, given) = (layout.mask(expected), layout.mask(found));
    let tie = 0.2 * limits.relative * rms(expected);
    let mut classes = BTreeMap::<i32, Class>::new();
    let (mut borders, mut changed) = (0, 0);
    for (pixel, (was, is)) in wanted.iter().zip(&given).enumerate() {
        let is_border = layout.is_border(&wanted, pixel);
        borders += usize::from(is_border);
        classes.entry(*was).or_default().area += 1;
        if was != is && layout.lead(expected, pixel, *is).is_none_or(|lead| lead > tie) {
            changed += 1;
            let loser = classes.entry(*was).or_default();
            (loser.lost, loser.inner) = (loser.lost + 1, loser.inner + usize::from(!is_border));
            let winner = classes.entry(*is).or_default();
            (winner.gained, winner.inner) = (winner.gained + 1, winner.inner + usize::from(!is_border));
        }
    }
    // A speck is as large as the mask is: three pixels at 256 × 256, twelve at 512 × 512.
    let speck = limits.speck * (pixels >> 16).max(1);
    for (number, Class { area, lost, gained, inner }) in &classes {
        let most = part_of(*area, THIN_CLASS).max(speck);
        if *lost > most
            || *gained > most.max(*area)
            || *inner > part_of(*area, 10.0 * limits.inner_pixels) + speck
        {
            let class = context.class(i64::from(*number));
            fail!(WrongOutputs, "{class} lost {lost} of its {area} pixels, and gained {gained}");
        }
    }
    let on_borders = part_of(borders, limits.border_pixels).min(part_of(pixels, 8.0 * limits.inner_pixels));
    if changed > on_borders.max(part_of(pixels, limits.inner_pixels)).max(speck) {
        fail!(WrongOutputs, "{changed} of {pixels} pixels have another class");
    }
    let differing = mean(wanted.iter().zip(&given).map(|(was, is)| f32::from(was != is)));
    context.figures.note(Figure::ChangedPixels, differing);
    Ok(())
}

/// An app may read the scores too, and a class that wins no pixel shows only in them.
fn check_scores(layout: &Layout, expected: &[f32], found: &[f32], context: &Context) -> Result<()> {
    if layout.pixel == Pixel::Class {
        return Ok(());
    }
    let floor = 0.05 * rms(expected).min(1.0);
    for plane in 0..layout.planes() {
        let scores = |values| (0..layout.pixels()).map(move |pixel| layout.score(values, pixel, plane));
        let size = mean(scores(expected).map(f32::abs));
        let error = mean(scores(expected).zip(scores(found)).map(|(a, b)| (a - b).abs()));
        if error > context.limits.logit * (size + floor) {
            let class = context.class(plane as i64);
            fail!(
                WrongOutputs,
                "the scores of {class} are off by {} on average, from {}",
                brief(error),
                brief(size)
            );
        }
    }
    Ok(())
}
