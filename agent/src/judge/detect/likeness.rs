//! Whether a row of the engine's and a row of the reference's are the same detection.

use super::rows::Row;
use crate::judge::array::{brief, differences, largest, mean, rms};
use crate::judge::{context::Context, limits::Limits};

/// How well two rows agree, best first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Fit {
    Close,
    /// As when another anchor of the same object survives a near-tie.
    Loose,
    /// Alike but for the class, as when two classes of a listed detection nearly tie.
    OtherClass,
    Wrong,
}

/// The differences between two rows.
pub struct Likeness {
    pub fit: Fit,
    pub overlap: f32,
    pub score_difference: f32,
    /// The place of the extra value that is furthest outside its tolerance.
    wrong_extra: Option<usize>,
}

/// The scales of one image's reference, which differences are measured in.
pub struct Gauge {
    limits: &'static Limits,
    is_list: bool,
    /// How far rounding moves a coordinate.
    slack: f32,
    /// For each extra value, whether it is a place in the picture, as a keypoint's is.
    is_coordinate: Vec<bool>,
}

impl Gauge {
    pub fn new(expected: &[Row], is_list: bool, limits: &'static Limits) -> Self {
        let frame = largest(expected.iter().flat_map(|row| row.bounds.0)).1;
        let is_coordinate = |place: usize| {
            let values = || expected.iter().map(|row| row.extras[place]);
            values().any(|value| value > 16.0) && mean(values()) >= 0.9 * mean(values().map(f32::abs))
        };
        let is_coordinate =
            (0..expected.first().map_or(0, |row| row.extras.len())).map(is_coordinate).collect();
        Self { limits, is_list, slack: limits.edge * frame.max(0.0), is_coordinate }
    }

    /// Nothing if the two lie too far apart to be of one object.
    pub fn compare(&self, expected: &Row, found: &Row) -> Option<Likeness> {
        let limits = self.limits;
        let overlap = expected.bounds.overlap(found.bounds, self.slack);
        if overlap < 0.1 {
            return None;
        }
        let score_difference =
            differences(&expected.scores, &found.scores).fold((expected.score - found.score).abs(), f32::max);
        let wrong_extra = self.wrong_extra(expected, found, 1.0);
        let is_close = overlap >= limits.overlap && score_difference <= limits.score;
        // Another anchor has a box and extras of its own; the same anchor must keep its extras.
        let is_other_anchor = self.is_list && overlap < 1.0;
        let is_loose = overlap >= limits.loose_overlap
            && score_difference <= limits.score * if self.is_list { 1.5 } else { 2.0 }
            && (is_other_anchor || self.wrong_extra(expected, found, 2.0).is_none());
        let fit = match (!self.is_list || expected.class == found.class, is_close && wrong_extra.is_none()) {
            (true, true) => Fit::Close,
            (true, false) if is_loose => Fit::Loose,
            (false, true) => Fit::OtherClass,
            _ => Fit::Wrong,
        };
        Some(Likeness { fit, overlap, score_difference, wrong_extra })
    }

    fn wrong_extra(&self, expected: &Row, found: &Row, reach: f32) -> Option<usize> {
        let kinds = || expected.extras.iter().zip(&self.is_coordinate);
        let others: Vec<_> =
            kinds().filter(|(_, is_coordinate)| !**is_coordinate).map(|pair| *pair.0).collect();
        let of_place = self.slack + self.limits.score * expected.bounds.side();
        let of_other = self.limits.logit * rms(&others).max(0.2);
        let tolerances = kinds().zip(&found.extras).map(|((expected, is_coordinate), found)| {
            (found - expected).abs() / if *is_coordinate { of_place } else { of_other }
        });
        let (place, tolerances) = largest(tolerances);
        (tolerances > reach).then_some(place)
    }
}

impl Likeness {
    /// The smaller, the likelier that both rows are the same one.
    pub fn distance(&self) -> f32 {
        1.0 - self.overlap + self.score_difference
    }

    /// What the engine gives in place of `expected`.
    pub fn describe(&self, expected: &Row, found: &Row, context: &Context) -> String {
        let nearest = format!("the nearest is {} {:.2}", context.class(found.class), found.score);
        match self.wrong_extra {
            _ if self.overlap < context.limits.overlap => {
                format!("{nearest}, with an overlap of {:.2}", self.overlap)
            }
            Some(place) if self.score_difference <= context.limits.score => format!(
                "its mask coefficient or keypoint value {place} is {} instead of {}",
                brief(found.extras[place]),
                brief(expected.extras[place])
            ),
            _ => nearest,
        }
    }
}
