//! Class scores, by the top classes and their scores. Classes that nearly tie may change places.

use super::array::{Array, Arrays, are_probabilities, brief, differences, largest, mean, rms, softmax};
use super::context::{Context, in_batch};
use super::limits::Limits;
use crate::base::Result;
use crate::records::judgement::Figure;

const NAMES: [&str; 6] = ["logit", "prob", "class", "score", "softmax", "cls"];
/// No trained classifier gives a larger logit.
const LOGIT_LIMIT: f32 = 100.0;
/// Nor does any list more of its top classes.
const TOP_LIMIT: usize = 1024;

/// An output of class numbers that goes with the scores.
pub enum Labels {
    /// The best classes of each row of scores.
    Best(String),
    /// The class of each score, as from a TopK.
    OfEachScore(String),
}

impl Labels {
    pub fn find(scores: &Array, outputs: &Arrays) -> Option<Self> {
        let rows = || scores.values.chunks(scores.width());
        outputs.values().filter(|labels| !labels.is_float && !labels.values.is_empty()).find_map(|labels| {
            let each = labels.values.len() / rows().len();
            let are_distinct = |row: &[f32]| (1..row.len()).all(|at| !row[..at].contains(&row[at]));
            if labels.shape == scores.shape
                && each <= TOP_LIMIT
                && labels.values.chunks(each).all(are_distinct)
                && rows().all(|row| row.is_sorted_by(|a, b| a >= b))
            {
                return Some(Self::OfEachScore(labels.name.into()));
            }
            let leads = |(row, labels): (&[f32], &[f32])| largest(row.iter().copied()).0 as f32 == labels[0];
            let is_best = each * rows().len() == labels.values.len()
                && rows().zip(labels.values.chunks(each)).all(leads);
            is_best.then(|| Self::Best(labels.name.into()))
        })
    }

    pub fn output(&self) -> &str {
        let (Self::Best(name) | Self::OfEachScore(name)) = self;
        name
    }
}

pub fn fits(array: &Array) -> bool {
    array.is_float && array.width() >= 2 && !array.values.is_empty()
}

/// Rows that add up to one, or that are named as scores, or in which one class stands out.
pub fn is_likely(array: &Array, outputs: &Arrays) -> bool {
    let is_flat = array.shape.iter().skip(2).all(|size| *size == 1) || array.squeezed().len() == 1;
    if !fits(array) || !is_flat || array.values.iter().any(|value| value.abs() > LOGIT_LIMIT) {
        return false;
    }
    let rows = || array.values.chunks(array.width());
    let adds_up = |row: &[f32]| are_probabilities(row) && (row.iter().sum::<f32>() - 1.0).abs() < 0.01;
    let is_imagenet = matches!(array.width(), 1000 | 1001);
    rows().all(adds_up)
        || (array.is_named(&NAMES) && !array.is_named(&["emb", "feat", "token"]))
        || Labels::find(array, outputs).is_some()
        || ((is_imagenet || rows().all(has_winner)) && !array.is_named(&super::embed::NAMES))
}

/// The largest value is further above the rest than chance would put it, and the smallest is not.
fn has_winner(row: &[f32]) -> bool {
    let middle = mean(row.iter().copied());
    let centred: Vec<_> = row.iter().map(|value| value - middle).collect();
    let by_chance = ((2.0 * (row.len() as f32).ln()).sqrt() + 0.6) * rms(&centred);
    centred.iter().any(|value| *value > by_chance) && centred.iter().all(|value| *value > -by_chance)
}

/// How far a probability may be off. Among many unlikely classes, it is held to the best of them.
fn probability_tolerance(row: &[f32], limits: &Limits) -> f32 {
    limits.score * (4.0 * largest(row.iter().copied()).1).clamp(0.001, 1.0)
}

/// One row of scores from the reference and from the engine.
struct Row<'a> {
    expected: &'a [f32],
    found: &'a [f32],
    tolerance: f32,
}

impl Row<'_> {
    fn check(&self, class_at: &dyn Fn(usize) -> String) -> Result<f32> {
        let (worst, difference) = largest(differences(self.expected, self.found));
        if difference <= self.tolerance {
            return Ok(difference);
        }
        let [(wanted, _), (given, _)] = [self.expected, self.found].map(|row| largest(row.iter().copied()));
        let change = if self.expected[wanted] - self.expected[given] > self.tolerance {
            format!("the top class is {} instead of {}; ", class_at(given), class_at(wanted))
        } else {
            String::new()
        };
        fail!(
            WrongOutputs,
            "{change}{} scores {} instead of {}",
            class_at(worst),
            brief(self.found[worst]),
            brief(self.expected[worst])
        )
    }

    /// Another class may take a place only where the reference scores the two alike.
    fn check_best(&self, expected: &[f32], found: &[f32], context: &Context) -> Result<()> {
        let score = |class: f32| self.expected.get(class as usize).filter(|_| class >= 0.0);
        let reach = 2.0 * largest(differences(self.expected, self.found)).1 + 0.05 * self.tolerance;
        for (place, (wanted, given)) in expected.iter().zip(found).enumerate() {
            let is_tie = score(*wanted).zip(score(*given)).is_some_and(|(a, b)| (a - b).abs() <= reach);
            if wanted != given && !is_tie {
                let [wanted, given] = [wanted, given].map(|class| context.class(*class as i64));
                fail!(WrongOutputs, "place {} goes to {given} instead of {wanted}", place + 1);
            }
        }
        Ok(())
    }

    /// Each class must be listed with its score, unless it was about to drop off the end.
    fn check_listed(&self, expected: &[f32], found: &[f32], context: &Context) -> Result<()> {
        let cut = self.found[self.found.len() - 1];
        for (place, (class, score)) in expected.iter().zip(self.expected).enumerate() {
            let listed = found.iter().position(|other| other == class).map(|place| self.found[place]);
            let instead = listed.or((place > 0).then_some(cut));
            if instead.is_none_or(|other| (other - score).abs() > self.tolerance) {
                let class = context.class(*class as i64);
                fail!(WrongOutputs, "{class} should be in place {} with {}", place + 1, brief(*score));
            }
        }
        Ok(())
    }
}

pub fn judge(
    scores: &str,
    labels: Option<&Labels>,
    expected: &Arrays,
    found: &Arrays,
    context: &mut Context,
) -> Result<()> {
    let (limits, width) = (context.limits, expected[scores].width());
    let are_logits = !are_probabilities(&expected[scores].values);
    let count = expected[scores].values.len() / width;
    let rows = expected[scores].values.chunks(width).zip(found[scores].values.chunks(width));
    for (index, (wanted, given)) in rows.enumerate() {
        let tolerance = if are_logits {
            limits.logit * rms(wanted).max(0.1)
        } else {
            probability_tolerance(wanted, limits)
        };
        let row = Row { expected: wanted, found: given, tolerance };
        let labels_in = |outputs: &Arrays| {
            let values = labels.map_or(&[][..], |labels| &outputs[labels.output()].values);
            values[index * values.len() / count..][..values.len() / count].to_vec()
        };
        let (wanted_labels, given_labels) = (labels_in(expected), labels_in(found));
        let class_at = |place: usize| match labels {
            Some(Labels::OfEachScore(_)) => context.class(wanted_labels[place] as i64),
            _ => context.class(place as i64),
        };
        let judge_row = || {
            let mut difference = row.check(&class_at)?;
            if are_logits {
                let (expected, found) = (&softmax(wanted), &softmax(given));
                difference = Row { expected, found, tolerance: limits.score }.check(&class_at)?;
            }
            match labels {
                Some(Labels::Best(_)) => row.check_best(&wanted_labels, &given_labels, context)?,
                Some(Labels::OfEachScore(_)) => row.check_listed(&wanted_labels, &given_labels, context)?,
                None => {}
            }
            Ok(difference)
        };
        let difference = judge_row().map_err(in_batch(index, count))?;
        context.figures.note(Figure::ScoreDifference, difference);
    }
    Ok(())
}
