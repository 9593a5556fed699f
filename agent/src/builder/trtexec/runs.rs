//! The runs of trtexec that make up one test, each with one profile and one set of inputs.

use crate::base::Result;
use crate::builder::{raw::RawTensor, settings::TestSettings};
use crate::release::shapes::{self, Profile};
use std::{collections::BTreeMap, path::Path};

/// One start of trtexec.
#[derive(Default)]
pub struct Run {
    pub profile: usize,
    /// Without one, trtexec makes up the inputs.
    pub sample: Option<usize>,
    /// The shape of each open input, and the values of each shape tensor.
    pub sizes: BTreeMap<String, Vec<u64>>,
    /// The last run of a test warms up, and gives the latency.
    pub is_timed: bool,
}

fn of_sample(
    profiles: &[Profile],
    number: usize,
    inputs: &BTreeMap<String, RawTensor>,
    folder: &Path,
) -> Result<Run> {
    let mut run = Run { sample: Some(number), ..Run::default() };
    let Some(first) = profiles.first() else { return Ok(run) };
    for (name, input) in inputs {
        if first.values.contains_key(name) {
            run.sizes.insert(name.clone(), shapes::values_of(&input.clone().read(folder)?));
        } else if first.shapes.contains_key(name) {
            run.sizes.insert(name.clone(), input.shape.clone());
        }
    }
    let fitting = profiles.iter().position(|profile| profile.admits(&run.sizes));
    run.profile = fitting
        .ok_or_else(|| error!(InvalidSample, "sample {} fits no profile of the engine", number + 1))?;
    Ok(run)
}

/// A profile that no sample reaches must at least run. Latency is measured on what runs last.
pub fn plan(settings: &TestSettings, folder: &Path) -> Result<Vec<Run>> {
    let samples = settings.samples.iter().enumerate();
    let mut runs = samples
        .map(|(number, inputs)| of_sample(&settings.profiles, number, inputs, folder))
        .collect::<Result<Vec<_>>>()?;
    for (number, profile) in settings.profiles.iter().enumerate() {
        if runs.iter().all(|run| run.profile != number) {
            let sizes = profile.ranges().map(|(name, range)| (name.clone(), range.opt.clone())).collect();
            runs.insert(0, Run { profile: number, sizes, ..Run::default() });
        }
    }
    let last = Run { is_timed: true, ..runs.pop().unwrap_or_default() };
    runs.push(last);
    Ok(runs)
}
