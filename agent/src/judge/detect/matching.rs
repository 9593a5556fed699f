//! Pairs one image's detections from the reference with the engine's.

use super::layout::{CONFIDENT, Layout};
use super::likeness::{Fit, Gauge, Likeness};
use super::rows::Row;
use crate::base::Result;
use crate::judge::array::{Arrays, brief, largest, mean};
use crate::judge::context::Context;
use crate::judge::limits::{Limits, part_of};
use crate::records::judgement::Figure;

/// The overlaps at which models are set to suppress a weaker detection.
const NMS_OVERLAPS: std::ops::Range<f32> = 0.3..0.8;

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
        // Two classes tie where both scores round to one, where the model is unsure, or by rare chance.
        self.pair(Fit::OtherClass, count / 4, |row| row.score > 1.0 - 0.1 * limits.score && count >= 12);
        self.pair(Fit::OtherClass, usize::from(count >= 4), |row| row.score < 0.6);
        self.pair(Fit::OtherClass, count / 25, |_| true);
        let at_threshold = (threshold.min(CONFIDENT) + limits.score).max(threshold + 0.2 * limits.score);
        self.excuse(usize::MAX, |row, _| row.score <= at_threshold);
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

    /// Even where nothing is confident, a list's weaker rows show whether the engine works.
    fn check_weak_rows(&self) -> Result<()> {
        let rows = &self.sides[EXPECTED].rows;
        // The weakest come and go with the noise.
        let least = (1.5 * rows.iter().map(|row| row.score).fold(1.0, f32::min)).max(0.4 * self.limits.score);
        let is_weak = |place: &usize| (least..CONFIDENT).contains(&rows[*place].score);
        let weak: Vec<_> = (0..rows.len()).filter(is_weak).take(100).collect();
        let missing =
            weak.iter().filter(|place| self.nearest(EXPECTED, **place, Fit::Loose).is_none()).count();
        if missing > part_of(weak.len(), 0.2 + 1.5 * self.limits.loose_detections).max(2) {
            fail!(
                WrongOutputs,
                "{missing} of {} detections that score below {CONFIDENT} are missing",
                weak.len()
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

pub fn judge_image(
    layout: &Layout,
    outputs: [&Arrays; 2],
    image: usize,
    context: &mut Context,
) -> Result<()> {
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
    if is_list {
        matching.check_weak_rows()?
    } else {
        matching.check_background()?
    }
    // An app reads as many rows as the count says.
    if let Some(name) = layout.counted_in() {
        let unlisted =
            |side: usize| outputs[side][name].values[image] as usize - matching.sides[side].rows.len();
        if unlisted(FOUND) > 0 && unlisted(EXPECTED) == 0 {
            fail!(WrongOutputs, "output {name:?} counts {} more detections than there are", unlisted(FOUND));
        }
    }
    context.figures.note(Figure::Detections, count as f32);
    for likeness in &matching.matches {
        context.figures.note(Figure::ScoreDifference, likeness.score_difference);
        context.figures.note(Figure::LeastOverlap, likeness.overlap);
    }
    Ok(())
}
