//! Detections, matched by class, overlap and score, in any order.

mod layout;
mod likeness;
mod rows;

pub use layout::{KNOWN, Layout};

use super::array::{Arrays, brief, largest, mean};
use super::context::{Context, in_batch};
use super::limits::{Limits, part_of};
use crate::base::Result;
use crate::records::judgement::Figure;
use layout::{Activation, CONFIDENT, Scores};
use likeness::{Fit, Gauge, Likeness};
use rows::Row;

/// The overlaps at which models are set to suppress a weaker detection.
const NMS_OVERLAPS: std::ops::Range<f32> = 0.3..0.8;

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

/// One image's rows from the reference or from the engine.
struct Side {
    rows: Vec<Row>,
    /// The places of the detections that have no match yet, best first.
    open: Vec<usize>,
    /// For each row of a list, whether it is matched. A detection is another's match only once.
    taken: Vec<bool>,
    detections: usize,
    /// The lowest score of a list that has no room for more.
    cut: Option<f32>,
}

impl Side {
    fn new(layout: &Layout, outputs: &Arrays, image: usize) -> Result<Self> {
        let rows = layout.rows(outputs, image)?;
        let open = layout.detections(&rows);
        let is_full = rows.len() >= 10 && rows.len() == layout.boxes.count_rows(outputs, layout.images);
        let cut = rows.iter().map(|row| row.score).reduce(f32::min).filter(|_| is_full);
        Ok(Self { taken: vec![false; rows.len()], detections: open.len(), rows, open, cut })
    }

    fn free(&self) -> impl Iterator<Item = (usize, &Row)> {
        self.rows.iter().enumerate().filter(|(place, _)| !self.taken[*place])
    }

    /// Whether non-maximum suppression on this side may just have dropped `row`: something as strong
    /// overlaps it, and by more than any two that were both kept.
    fn may_have_suppressed(&self, row: &Row, limits: &Limits) -> bool {
        let overlap =
            |a: &Row, b: &Row| if a.class == b.class { a.bounds.overlap(b.bounds, 0.0) } else { 0.0 };
        let stronger = self.rows.iter().filter(|other| other.score >= row.score - limits.score);
        let nearest = largest(stronger.map(|other| overlap(row, other))).1;
        let most = nearest + limits.score;
        let keeps_more = |(place, a): (usize, &Row)| self.rows[..place].iter().any(|b| overlap(a, b) > most);
        NMS_OVERLAPS.contains(&nearest) && !self.rows.iter().enumerate().any(keeps_more)
    }
}

const EXPECTED: usize = 0;
const FOUND: usize = 1;

/// The matching of one image's detections.
struct Matching {
    sides: [Side; 2],
    gauge: Gauge,
    limits: &'static Limits,
    is_list: bool,
    matches: Vec<Likeness>,
}

impl Matching {
    /// The row of the other side that is most like one of `side`, among those that fit as well as `fit`.
    fn nearest(&self, side: usize, place: usize, fit: Fit) -> Option<(usize, Likeness)> {
        let (row, others) = (&self.sides[side].rows[place], &self.sides[1 - side]);
        let compare = |(place, other): (usize, &Row)| {
            let (expected, found) = if side == EXPECTED { (row, other) } else { (other, row) };
            self.gauge.compare(expected, found).filter(|likeness| likeness.fit <= fit).map(|it| (place, it))
        };
        // Anchors keep their places, which saves searching thousands of them.
        let in_place =
            others.rows.get(place).filter(|_| !self.is_list).and_then(|other| compare((place, other)));
        in_place.or_else(|| {
            others.free().filter_map(compare).min_by(|a, b| a.1.distance().total_cmp(&b.1.distance()))
        })
    }

    /// Matches up to `budget` open detections that `is_eligible` admits, and returns how many it did.
    fn pair(&mut self, fit: Fit, budget: usize, is_eligible: impl Fn(&Row) -> bool) -> usize {
        let mut paired = [0, 0];
        // Anchors are matched from each side apart, and each side has the whole budget.
        let tally = |side| if self.is_list { EXPECTED } else { side };
        let tallies = [tally(EXPECTED), tally(FOUND)];
        for side in [EXPECTED, FOUND] {
            for place in self.sides[side].open.clone() {
                if paired[tallies[side]] >= budget || !is_eligible(&self.sides[side].rows[place]) {
                    continue;
                }
                let Some((other, likeness)) = self.nearest(side, place, fit) else { continue };
                self.close(side, place);
                if self.is_list {
                    self.close(1 - side, other);
                }
                self.matches.push(likeness);
                paired[tallies[side]] += 1;
            }
        }
        paired[EXPECTED].max(paired[FOUND])
    }

    fn close(&mut self, side: usize, place: usize) {
        self.sides[side].open.retain(|open| *open != place);
        self.sides[side].taken[place] = self.is_list;
    }

    /// Closes up to `budget` open detections, weakest first, that the other side has a reason to lack.
    fn excuse(&mut self, mut budget: usize, has_reason: impl Fn(&Row, &Side) -> bool) {
        for side in [EXPECTED, FOUND] {
            for place in self.sides[side].open.clone().into_iter().rev() {
                if budget > 0 && has_reason(&self.sides[side].rows[place], &self.sides[1 - side]) {
                    self.close(side, place);
                    budget -= 1;
                }
            }
        }
    }

    /// A list shows only what the model's own threshold, TopK or NMS let through, and a near-tie in
    /// any of them changes it.
    fn settle_list(&mut self) {
        let (limits, count) = (self.limits, self.sides[EXPECTED].detections);
        let near = 0.4 * limits.score;
        let lowest = self.sides.iter().flat_map(|side| &side.rows).map(|row| row.score).fold(0.7, f32::min);
        // Thresholds are set in steps of 0.05, and nothing that is listed lies below one.
        let threshold = ((lowest + 1e-4) * 20.0).floor() / 20.0;
        let few = part_of(count, limits.loose_detections.max(0.1)).max(1);
        let loose = self.pair(Fit::Loose, few, |_| true);
        // Two classes tie where the model is unsure, or else by rare chance.
        self.pair(Fit::OtherClass, count / 15, |_| true);
        self.pair(Fit::OtherClass, usize::from(count >= 4), |row| row.score < 0.6);
        self.excuse(usize::MAX, |row, _| row.score <= (CONFIDENT + limits.score).max(threshold + near));
        self.excuse(self.sides[EXPECTED].rows.len() / 3, |row, other| {
            other.cut.is_some_and(|cut| row.score <= cut + near)
        });
        self.excuse(few - loose, |row, other| other.may_have_suppressed(row, limits));
    }

    fn verdict(&self, context: &Context) -> Result<()> {
        let [expected, found] = &self.sides;
        let name = |row: &Row| format!("{} {:.2}", context.class(row.class), row.score);
        if let Some(&place) = expected.open.first() {
            let row = &expected.rows[place];
            let nearest = self
                .nearest(EXPECTED, place, Fit::Wrong)
                .filter(|(other, _)| found.rows[*other].score > 0.01);
            let instead =
                nearest.map(|(other, it)| format!("; {}", it.describe(row, &found.rows[other], context)));
            fail!(
                WrongOutputs,
                "{} of {} detections are missing, such as {}{}",
                expected.open.len(),
                expected.detections,
                name(row),
                instead.unwrap_or_default()
            );
        }
        if let Some(&place) = found.open.first() {
            let (count, example) = (found.open.len(), name(&found.rows[place]));
            fail!(WrongOutputs, "{count} of {} detections are spurious, such as {example}", found.detections);
        }
        let drift = mean(self.matches.iter().map(|likeness| likeness.score_difference));
        if expected.detections >= 4 && drift > 0.5 * self.limits.score {
            fail!(
                WrongOutputs,
                "the scores of {} detections are off by {drift:.2} on average",
                expected.detections
            );
        }
        Ok(())
    }

    /// Even a picture with nothing in it shows whether boxes and scores are of the right size.
    fn check_background(&self) -> Result<()> {
        let average =
            |of: &dyn Fn(&Row) -> f32| self.sides.each_ref().map(|side| mean(side.rows.iter().map(of)));
        let [wanted, given] = average(&|row| row.score);
        if (given - wanted).abs() > 0.5 * self.limits.score {
            fail!(WrongOutputs, "the average score is {} instead of {}", brief(given), brief(wanted));
        }
        let frame = average(&|row| largest(row.bounds.0.map(f32::abs)).1)[EXPECTED];
        for edge in 0..4 {
            let [wanted, given] = average(&|row| row.bounds.0[edge]);
            if (given - wanted).abs() > self.limits.score * frame {
                fail!(WrongOutputs, "the boxes are {} off on average", brief((given - wanted).abs()));
            }
        }
        Ok(())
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
        if (given - wanted).abs()
            > context.limits.score * mean(logits[EXPECTED].iter().map(|logit| logit.abs()))
        {
            fail!(WrongOutputs, "the average logit is {} instead of {}", brief(given), brief(wanted));
        }
    }
    Ok(())
}

fn judge_image(layout: &Layout, outputs: [&Arrays; 2], image: usize, context: &mut Context) -> Result<()> {
    let sides = [Side::new(layout, outputs[EXPECTED], image)?, Side::new(layout, outputs[FOUND], image)?];
    let (limits, is_list, count) = (context.limits, layout.is_list(), sides[EXPECTED].detections);
    let gauge = Gauge::new(&sides[EXPECTED].rows, is_list, limits);
    let mut matching = Matching { sides, gauge, limits, is_list, matches: Vec::new() };
    matching.pair(Fit::Close, usize::MAX, |_| true);
    if is_list {
        matching.settle_list();
    } else {
        matching.pair(Fit::Loose, (count as f32 * limits.loose_detections).ceil() as usize, |_| true);
    }
    matching.verdict(context)?;
    if !is_list {
        matching.check_background()?;
    }
    context.figures.note(Figure::Detections, count as f32);
    for likeness in &matching.matches {
        context.figures.note(Figure::ScoreDifference, likeness.score_difference);
        context.figures.note(Figure::LeastOverlap, likeness.overlap);
    }
    Ok(())
}
