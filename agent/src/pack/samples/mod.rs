//! Turns `--sample` and its flags into a release's samples.

mod arrays;
mod files;
mod flags;
mod loader;
mod pictures;
mod preprocessing;
mod reference;
mod sources;

pub use files::Inputs;
pub use flags::SampleFlags;

use super::draft::Draft;
use crate::base::{Result, document};
use crate::judge::{Judge, release as judged};
use crate::records::judgement::Against;
use crate::release::Variant;
use crate::release::contents::Contents;
use crate::release::recipe::Precision;
use crate::release::samples::{Reference, Sample, check_tolerances};
use loader::Loader;
use std::path::{Path, PathBuf};

const FOLDER_LIMIT: u16 = 16;
/// How many of the files for calibration also serve as samples, where there are no others.
const CALIBRATION_SAMPLES: u16 = 4;

impl SampleFlags {
    fn load(&self, loader: &mut Loader, calibrate: Option<&Path>, is_install: bool) -> Result<()> {
        check_tolerances(self.atol.into_iter().chain(self.rtol))?;
        let limit = |usual| usize::from(self.max_samples.unwrap_or(usual));
        if !self.expect.is_empty() {
            if self.expect.len() != self.sample.len() {
                fail!(BadArguments, "give one --expect for each --sample, or none");
            }
            self.sample
                .iter()
                .zip(&self.expect)
                .try_for_each(|(path, expect)| loader.add_with_expected(path, expect))?;
        } else if let Some(folder) = calibrate.filter(|_| self.sample.is_empty()) {
            loader.add(&[folder], limit(CALIBRATION_SAMPLES))?;
        } else {
            loader.add(&self.sample, limit(FOLDER_LIMIT))?;
        }
        loader.add_references(is_install)
    }

    /// The samples alone. `onnx` is the main variant and its file, which `contents` holds.
    pub fn pack(
        &self,
        onnx: Option<(&Variant, &Path)>,
        loosest: Precision,
        contents: &mut Contents,
    ) -> Result<Vec<Sample>> {
        let mut loader = Loader::new(self, onnx.map(|(main, _)| main), loosest, contents);
        self.load(&mut loader, None, false)?;
        Ok(loader.samples.into_iter().map(|(_, sample)| sample).collect())
    }

    /// Gives the draft its samples, and says how they will be judged. Without `--sample`, a few of
    /// the files for calibration serve.
    pub fn add_to(&self, draft: &mut Draft, calibrate: Option<&Path>) -> Result<()> {
        let variants = &draft.manifest.variants;
        let mut loader =
            Loader::new(self, variants.last(), judged::loosest_precision(variants), draft.contents);
        self.load(&mut loader, calibrate, draft.classes.is_some())?;
        loader.notes.into_iter().for_each(|note| draft.notes.say(note));
        let (names, samples): (Vec<_>, Vec<_>) = loader.samples.into_iter().unzip();
        if let Some(task) = self.task.filter(|_| samples.iter().all(Sample::has_inputs_alone)) {
            fail!(
                InvalidSample,
                "--task {task} has nothing to judge by; give a --sample with expected outputs"
            );
        }
        if samples.is_empty() {
            return Ok(());
        }
        if let Some(main) = draft.manifest.variants.last_mut() {
            let list = String::from_utf8_lossy(&document::compact(&names)).into_owned();
            main.model.metadata.insert(judged::SAMPLE_NAMES.into(), list);
        }
        draft.manifest.samples = samples;
        check_input_types(draft)?;
        self.announce_task(draft)
    }

    fn announce_task(&self, draft: &mut Draft) -> Result<()> {
        let judge = study(draft, judged::loosest_precision(&draft.manifest.variants))?;
        judge.refuse_weak_task()?;
        let judgement = judge.judgement(Against::of(&draft.manifest.samples));
        let is_known = judgement.against == Against::Expected;
        if is_known && self.task.is_none() {
            draft.notes.say(match self.atol.or(self.rtol) {
                Some(_) => "Every value will be compared within the tolerance given.".into(),
                None => format!("Inferred the task {}; --task names another.", judgement.task),
            });
        }
        judgement.warnings.iter().for_each(|warning| draft.notes.say(format!("Warning: {warning}.")));
        draft.notes.record("task", &self.task.or(is_known.then_some(judgement.task)));
        draft.notes.record("warnings", &judgement.warnings);
        Ok(())
    }

    /// Up to `limit` of a folder's files, prepared as samples are and fitted to the main variant.
    pub fn calibration_inputs(&self, folder: &Path, limit: usize, draft: &mut Draft) -> Result<Vec<Inputs>> {
        let mut loader = Loader::new(self, draft.manifest.variants.last(), Precision::Int8, draft.contents);
        loader.add(&[folder], limit)?;
        loader.samples.into_iter().map(|(_, sample)| Inputs::of(&sample.inputs, draft.contents)).collect()
    }
}

/// A device converts the inputs to its own variant's types, which may hold less than the main one's.
fn check_input_types(draft: &Draft) -> Result<()> {
    let specs = || draft.manifest.variants.iter().flat_map(|variant| &variant.model.interface.inputs);
    for (sample, name) in draft.manifest.samples.iter().zip(judged::sample_names(&draft.manifest)) {
        for (spec, stored) in specs().filter_map(|spec| Some((spec, sample.inputs.get(&spec.name)?))) {
            if let Some(dtype) = spec.dtype.filter(|dtype| *dtype != stored.loaded_dtype()) {
                let converted = stored.load(&|file| files::read(file, draft.contents))?.into_dtype(dtype);
                converted.map_err(|error| error.about(format!("{name}: a variant's input {spec}")))?;
            }
        }
    }
    Ok(())
}

fn reference_of(draft: &Draft, sample: &Sample) -> Result<Reference> {
    judged::reference(&draft.manifest, sample, &|file| files::read(file, draft.contents))
}

fn study(draft: &Draft, precision: Precision) -> Result<Judge> {
    let mut judge = judged::judge_for(&draft.manifest, precision);
    for (sample, name) in draft.manifest.samples.iter().zip(judged::sample_names(&draft.manifest)) {
        judge.study(&reference_of(draft, sample)?).map_err(|error| error.about(name))?;
    }
    Ok(judge)
}

/// The inputs of the draft's samples, for a script.
pub fn inputs(draft: &Draft) -> Result<Vec<Inputs>> {
    draft.manifest.samples.iter().map(|sample| Inputs::of(&sample.inputs, draft.contents)).collect()
}

/// Judges an `.npz` file of outputs for each sample, as a device would at this precision.
pub fn judge_outputs(draft: &Draft, precision: Precision, found: &[PathBuf]) -> Result<()> {
    let mut judge = study(draft, precision)?;
    let samples = draft.manifest.samples.iter().zip(judged::sample_names(&draft.manifest));
    for ((sample, name), path) in samples.zip(found) {
        let verdict = judge.check(&reference_of(draft, sample)?, &files::read_named(path, &[])?);
        verdict.map_err(|error| error.about(name))?;
    }
    Ok(())
}
