//! Detections, matched by class, overlap and score, in any order.

mod layout;
mod likeness;
mod matching;
mod rows;

pub use layout::{KNOWN, Layout};

use super::array::{Arrays, brief, mean};
use super::context::{Context, in_batch};
use crate::base::Result;
use layout::{Activation, CONFIDENT, Scores};
use matching::judge_image;
use rows::Row;

impl Layout {
    /// For each image, the share of its rows that are confident.
    fn confident_shares(&self, outputs: &Arrays) -> impl Iterator<Item = f32> {
        let share = |rows: Vec<Row>| mean(rows.iter().map(|row| f32::from(row.score >= CONFIDENT)));
        (0..self.images).filter_map(|image| self.rows(outputs, image).ok()).map(share)
    }

    pub fn holds_a_detection(&self, outputs: &Arrays) -> bool {
        self.confident_shares(outputs).any(|share| share > 0.0)
    }

    /// A trained detector finds nothing at most of its anchors.
    pub fn is_crowded(&self, outputs: &Arrays) -> bool {
        self.confident_shares(outputs).any(|share| share > 0.5)
    }

    /// One output holds all, with a row for each anchor, so its values can be compared in place too.
    pub fn has_anchors(&self) -> bool {
        !self.is_list() && self.outputs().len() == 1
    }

    /// A list that holds only what passed a threshold is as long as the picture makes it.
    pub fn may_vary_in_length(&self, expected: &Arrays) -> bool {
        let room = self.boxes.count_rows(expected, self.images);
        let is_unpadded = |rows: Vec<Row>| rows.len() == room && rows.iter().all(|row| row.score >= 0.04);
        let is_unbatched = expected[&*self.boxes.output].shape.len() == 2;
        self.is_list() && self.images == 1 && (is_unbatched || self.rows(expected, 0).is_ok_and(is_unpadded))
    }
}

pub fn judge(layout: &Layout, expected: &Arrays, found: &Arrays, context: &mut Context) -> Result<()> {
    for image in 0..layout.images {
        judge_image(layout, [expected, found], image, context).map_err(in_batch(image, layout.images))?;
    }
    // Softmax would hide that all logits have moved.
    if let Scores::PerClass { classes, activation: Activation::Softmax, .. } = &layout.scores {
        let logits = [expected, found].map(|outputs| &outputs[&*classes.output].values);
        let [wanted, given] = logits.map(|logits| mean(logits.iter().copied()));
        if (given - wanted).abs() > context.limits.score * mean(logits[0].iter().map(|logit| logit.abs())) {
            fail!(WrongOutputs, "the average logit is {} instead of {}", brief(given), brief(wanted));
        }
    }
    Ok(())
}
