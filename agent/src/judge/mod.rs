//! Decides whether what an engine did is right, as the model's task would.
//!
//! The task is inferred from the expected outputs alone. So the operator's machine and each device come
//! to the same one, and a release need not say anything that 0.1.0 could not read.

mod array;
mod checks;
mod classify;
mod context;
mod detect;
mod elements;
mod embed;
mod layers;
mod limits;
pub(crate) mod release;
mod segment;
mod tensors;
#[cfg(test)]
mod tests;
mod variety;

pub use elements::{check_finite, compare};
pub use layers::layer_precisions;
pub(crate) use variety::Variety;

use crate::base::{Result, text};
use crate::model::ultralytics;
use crate::records::judgement::{Against, Figures, Judgement};
use crate::release::recipe::Precision;
use crate::release::samples::{Reference, Task, Tensors};
use array::{Arrays, decode, differences};
use checks::Check;
use context::Context;
use limits::Limits;
use serde_json::Value;
use std::collections::BTreeMap;

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Judges one engine. It studies every sample's reference first, and then checks each answer, so that
/// it holds one sample at a time.
pub struct Judge {
    /// From `--task`.
    named: Option<Task>,
    /// From `--task` or the model's metadata.
    stated: Option<Task>,
    /// From the first sample that showed one.
    inferred: Option<Task>,
    /// For each check's outputs, why no sample so far could fail it; nothing once one could.
    weaknesses: BTreeMap<String, Option<(Task, String)>>,
    context: Context,
    max_difference: Option<f64>,
}

impl Judge {
    /// `metadata` is Ultralytics', and gives the task and the names of the classes.
    pub fn new(task: Option<Task>, precision: Precision, metadata: Option<&Value>) -> Self {
        let labels = metadata.and_then(ultralytics::labels).unwrap_or_default();
        let declared = match metadata.and_then(|metadata| metadata["task"].as_str()) {
            Some("detect" | "segment" | "pose" | "obb") => Some(Task::Detect),
            Some("classify") => Some(Task::Classify),
            _ => None,
        };
        Self {
            named: task,
            stated: task.or(declared),
            inferred: None,
            weaknesses: BTreeMap::new(),
            context: Context {
                limits: Limits::of(precision),
                labels: labels.into_iter().map(Into::into).collect(),
                figures: Figures::default(),
            },
            max_difference: None,
        }
    }

    /// Takes a name for each class from the lines of a file, unless the model's metadata gave them.
    pub fn name_classes(&mut self, lines: &str) {
        if self.context.labels.is_empty() {
            self.context.labels.extend(lines.lines().map(Into::into));
        }
    }

    /// A tolerance that the user gave replaces all that would be inferred, but not a named task.
    fn checks(&self, reference: &Reference, expected: &Arrays) -> Vec<Check> {
        let mut checks = checks::choose(expected, self.stated.or(self.inferred));
        if !reference.tolerances.is_empty() {
            checks.retain(|check| self.named.is_some() && check.task() != Task::Tensors);
            let within = reference.tolerances.iter().filter(|(name, _)| expected.contains_key(name.as_str()));
            checks.extend(within.map(|(name, tolerance)| Check::Within(name.clone(), *tolerance)));
        }
        checks
    }

    /// Learns the task from a sample's reference, and whether a broken engine could pass on it.
    pub fn study(&mut self, reference: &Reference) -> Result<()> {
        let expected = decode(&reference.outputs);
        let checks = self.checks(reference, &expected);
        let tasks: Vec<_> = checks.iter().map(Check::task).filter(|task| *task != Task::Tensors).collect();
        let is_unfit =
            |task: &Task| *task != Task::Tensors && !checks.is_empty() && !checks::serve(&checks, *task);
        if let Some(task) = self.named.filter(is_unfit) {
            return Err(unfit(task, &reference.outputs));
        }
        self.inferred =
            self.stated.filter(|task| tasks.contains(task)).or(self.inferred).or(tasks.first().copied());
        let mut trial = Context { labels: Vec::new(), figures: Figures::default(), ..self.context };
        for check in checks {
            let (subject, task) = (check.subject(), check.task());
            let key = if matches!(check, Check::Within(..)) { format!("{subject} within") } else { subject };
            if self.weaknesses.get(&key) != Some(&None) {
                self.weaknesses
                    .insert(key, check.weakness(&expected, &mut trial)?.map(|reason| (task, reason)));
            }
        }
        Ok(())
    }

    pub fn task(&self) -> Task {
        self.inferred.unwrap_or(Task::Tensors)
    }

    fn weak_checks(&self) -> impl Iterator<Item = &(Task, String)> {
        self.weaknesses.values().flatten()
    }

    /// Whoever names a task wants it checked, so a check of it that could not fail is refused.
    pub fn refuse_weak_task(&self) -> Result<()> {
        match self.named.zip(self.weak_checks().find(|(task, _)| *task == self.task())) {
            Some((task, (_, reason))) => fail!(
                InvalidSample,
                "{reason}; give a sample in which the model finds something, or leave out --task {task}"
            ),
            None => Ok(()),
        }
    }

    /// Fails with `wrong_outputs`. Outputs that the reference lacks need only be finite.
    pub fn check(&mut self, reference: &Reference, found: &Tensors) -> Result<()> {
        if let Some(missing) = reference.outputs.keys().find(|name| !found.contains_key(*name)) {
            fail!(WrongOutputs, "the engine has no output {missing:?}");
        }
        for (name, tensor) in found {
            check_finite(tensor).map_err(|error| error.about(format!("output {name:?}")))?;
        }
        let (mut expected, found) = (decode(&reference.outputs), decode(found));
        // A plan declares no types, and class numbers that were saved as floats are class numbers still.
        for array in expected.values_mut() {
            array.is_float &= found[array.name].is_float || !array::are_whole(&array.values);
        }
        for check in self.checks(reference, &expected) {
            check.run(&expected, &found, &mut self.context)?;
            if let Check::Detections(layout) = &check
                && self.is_in_doubt(&check, layout, &expected)
            {
                Check::Values(layout.boxes.output.clone()).run(&expected, &found, &mut self.context)?;
            }
        }
        for (name, array) in &expected {
            let largest = differences(&array.values, &found[name].values).fold(0.0, f32::max);
            self.max_difference =
                Some(f64::from(largest.min(f32::MAX)).max(self.max_difference.unwrap_or(0.0)));
        }
        Ok(())
    }

    /// An output that has only a detector's shape, with nothing in it or something everywhere, may
    /// be no detector's. Its values are then compared too.
    fn is_in_doubt(&self, check: &Check, layout: &detect::Layout, expected: &Arrays) -> bool {
        let is_blank = self.weaknesses.get(&check.subject()).is_some_and(Option::is_some);
        self.stated.is_none() && layout.has_anchors() && (is_blank || layout.is_crowded(expected))
    }

    /// The largest difference of any one value. Rows that changed places count too.
    pub fn max_difference(&self) -> Option<f64> {
        self.max_difference
    }

    pub fn judgement(&self, against: Against) -> Judgement {
        let alone = (against == Against::Nothing).then(|| {
            "the samples have no expected outputs, so they are checked only for NaN and constant outputs"
                .into()
        });
        Judgement {
            task: self.task(),
            against,
            figures: self.context.figures.clone(),
            warnings: self.weak_checks().map(|(_, reason)| reason.clone()).take(8).chain(alone).collect(),
        }
    }
}

fn unfit(task: Task, outputs: &Tensors) -> crate::base::Error {
    let known = match task {
        Task::Detect => detect::KNOWN,
        Task::Classify => "a score for each class along the last axis",
        Task::Segment => "class numbers as [B, H, W], or scores as [B, C, H, W] or [B, H, W, C]",
        Task::Embed | Task::Tensors => "vectors of floats along the last axis",
    };
    let shapes = outputs.iter().map(|(name, tensor)| format!("{name} {:?}", tensor.shape()));
    error!(
        InvalidSample,
        "--task {task} reads {known}, and finds none in {}; leave it out, or use --task tensors",
        text::excerpt(&text::join(shapes, ", "))
    )
}
