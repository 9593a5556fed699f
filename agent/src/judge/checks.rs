//! Which check each of a sample's outputs gets.

use super::array::{Array, Arrays, decode};
use super::context::Context;
use super::{classify, detect, elements, embed, segment, tensors};
use crate::base::{Result, text};
use crate::model::tensor::Tensor;
use crate::release::samples::{Task, Tensors, Tolerance};

/// One way of judging, with the outputs that it covers.
pub enum Check {
    Detections(Box<detect::Layout>),
    Classes(String, Option<classify::Labels>),
    Masks(String, segment::Layout),
    Vectors(String),
    Values(String),
    /// Every value, within a tolerance that the user gave.
    Within(String, Tolerance),
}

/// Covers every output once. Each gets the check that it plainly calls for. Where none calls for
/// that of `task`, those that can bear it get it.
pub fn choose(outputs: &Arrays, task: Option<Task>) -> Vec<Check> {
    let mut checks = Vec::new();
    if task != Some(Task::Tensors) {
        let layout = detect::Layout::find(outputs).filter(|it| it.is_likely || task == Some(Task::Detect));
        checks.extend(layout.map(|layout| Check::Detections(layout.into())));
        cover(&mut checks, outputs, |array| Check::likely(array, outputs));
    }
    if let Some(task) = task.filter(|task| !serve(&checks, *task)) {
        cover(&mut checks, outputs, |array| Check::fitting(task, array, outputs));
        // The outputs that can bear it were taken for something else.
        if !serve(&checks, task)
            && outputs.values().any(|array| Check::fitting(task, array, outputs).is_some())
        {
            checks.clear();
            cover(&mut checks, outputs, |array| Check::fitting(task, array, outputs));
        }
    }
    cover(&mut checks, outputs, |array| Some(Check::Values(array.name.into())));
    checks
}

/// Whether any of the checks does `task`. What Ultralytics calls segmenting is detecting with masks.
pub fn serve(checks: &[Check], task: Task) -> bool {
    let has_masks = |check: &Check| matches!(check, Check::Detections(layout) if layout.has_extras());
    checks.iter().any(|check| check.task() == task || (task == Task::Segment && has_masks(check)))
}

/// Adds a check for each output that has none yet, and that `pick` has one for.
fn cover(checks: &mut Vec<Check>, outputs: &Arrays, pick: impl Fn(&Array) -> Option<Check>) {
    // Scores go first, as they take their class numbers with them.
    let (floats, others): (Vec<_>, Vec<_>) = outputs.values().partition(|array| array.is_float);
    for array in floats.into_iter().chain(others) {
        if !checks.iter().any(|check| check.outputs().contains(&array.name)) {
            checks.extend(pick(array));
        }
    }
}

/// A tolerance that suits boxes in pixels is wider than any score.
fn hides_scores(name: &str, tolerance: &Tolerance, outputs: &Arrays) -> bool {
    let holds_them = |layout: detect::Layout| layout.is_likely && layout.scored_in() == name;
    tolerance.atol >= 1.0 && detect::Layout::find(outputs).is_some_and(holds_them)
}

impl Check {
    fn fitting(task: Task, array: &Array, outputs: &Arrays) -> Option<Self> {
        let name = array.name.to_owned();
        match task {
            Task::Classify if classify::fits(array) => {
                Some(Self::Classes(name, classify::Labels::find(array, outputs)))
            }
            Task::Segment => segment::Layout::of(array).map(|layout| Self::Masks(name, layout)),
            Task::Embed if embed::fits(array) => Some(Self::Vectors(name)),
            _ => None,
        }
    }

    fn likely(array: &Array, outputs: &Arrays) -> Option<Self> {
        let task = if classify::is_likely(array, outputs) {
            Task::Classify
        } else if segment::Layout::of(array).is_some_and(|layout| layout.is_likely(array)) {
            Task::Segment
        } else if embed::is_likely(array) {
            Task::Embed
        } else {
            return None;
        };
        Self::fitting(task, array, outputs)
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Detections(_) => Task::Detect,
            Self::Classes(..) => Task::Classify,
            Self::Masks(..) => Task::Segment,
            Self::Vectors(_) => Task::Embed,
            Self::Values(_) | Self::Within(..) => Task::Tensors,
        }
    }

    pub fn outputs(&self) -> Vec<&str> {
        match self {
            Self::Detections(layout) => layout.outputs(),
            Self::Classes(name, Some(labels)) => vec![name, labels.output()],
            Self::Classes(name, None)
            | Self::Masks(name, _)
            | Self::Vectors(name)
            | Self::Values(name)
            | Self::Within(name, _) => vec![name],
        }
    }

    /// What messages call the outputs.
    pub fn subject(&self) -> String {
        format!(
            "output {}",
            text::join(self.outputs().iter().map(|name| format!("{:?}", text::excerpt(name))), ", ")
        )
    }

    /// `found` has every output that `expected` has.
    pub fn run(&self, expected: &Arrays, found: &Arrays, context: &mut Context) -> Result<()> {
        for name in self.outputs() {
            let (wanted, given) = (&expected[name], &found[name]);
            let is_other_length = |layout: &detect::Layout| {
                let differing =
                    wanted.shape.iter().zip(&given.shape).enumerate().filter(|(_, (a, b))| a != b);
                let rows_axis = usize::from(expected[&*layout.boxes.output].shape.len() > 2);
                layout.may_vary_in_length(expected)
                    && wanted.shape.len() == given.shape.len()
                    && differing.map(|(axis, _)| axis).eq([rows_axis])
                    && layout.counted_in() != Some(name)
            };
            if !matches!(self, Self::Detections(layout) if is_other_length(layout)) {
                elements::check_shape(given.tensor, wanted.tensor)
                    .map_err(|error| error.about(format!("output {name:?}")))?;
            }
        }
        let pair = |name: &String| (&expected[&**name], &found[&**name]);
        let verdict = match self {
            // There is one set of detections, so its message needs no output's name.
            Self::Detections(layout) => return detect::judge(layout, expected, found, context),
            Self::Classes(name, labels) => classify::judge(name, labels.as_ref(), expected, found, context),
            Self::Masks(name, layout) => segment::judge(layout, pair(name).0, pair(name).1, context),
            Self::Vectors(name) => embed::judge(pair(name).0, pair(name).1, context),
            Self::Values(name) => tensors::judge(pair(name).0, pair(name).1, context),
            Self::Within(name, Tolerance { atol, rtol }) => {
                elements::compare(pair(name).1.tensor, pair(name).0.tensor, *atol, *rtol).map(drop)
            }
        };
        verdict.map_err(|error| error.about(self.subject()))
    }

    /// Why a broken engine could pass on this sample, if it could. `trial` takes figures of no use.
    pub fn weakness(&self, expected: &Arrays, trial: &mut Context) -> Result<Option<String>> {
        let subject = self.subject();
        Ok(match self {
            Self::Detections(layout) if !layout.holds_a_detection(expected) => {
                Some("no sample holds a detection, so an engine that finds nothing could pass".into())
            }
            Self::Masks(name, layout) if !layout.shows_two_classes(&expected[&**name]) => Some(format!(
                "{subject} has one class in every sample, so an engine that sees nothing could pass"
            )),
            Self::Within(name, tolerance) if hides_scores(name, tolerance, expected) => Some(format!(
                "{subject} holds a detector's scores, and an atol of {:.2} lets any pass",
                tolerance.atol
            )),
            _ => {
                let zeroed = |name: &str| {
                    let like = expected[name].tensor;
                    Ok((
                        name.into(),
                        Tensor::new(like.dtype(), like.shape().into(), vec![0; like.bytes().len()])?,
                    ))
                };
                let zeros: Tensors = self.outputs().into_iter().map(zeroed).collect::<Result<_>>()?;
                let passes = self.run(expected, &decode(&zeros), trial).is_ok();
                passes.then(|| format!("{subject} would pass if it were all zeros"))
            }
        })
    }
}
