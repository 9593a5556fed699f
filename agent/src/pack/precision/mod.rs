//! Makes FP16 and INT8 work for an FP32 model: chooses what stays in FP32, calibrates, and converts.

mod families;
mod report;
mod script;
mod variants;

use super::draft::Draft;
use super::python::Failure;
use super::samples::{self, SampleFlags};
use crate::base::{Code, Error, Result};
use crate::release::{Variant, samples::Sample};
use families::{Family, Takers};
use script::{Job, Outcome};
use std::path::{Path, PathBuf};

/// NVIDIA finds this many pictures enough for an ImageNet classifier.
const CALIBRATION_INPUTS: usize = 500;
/// Effort 0 goes by ranges alone. Each further one searches for more nodes to spare.
const LAST_EFFORT: u8 = 3;
const AUTOMATIC: &str = "auto";
const NOTHING: &str = "none";

/// How `--precision fp16` and `int8` are reached.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PrecisionFlags {
    /// Keep these nodes in FP32, in place of Stoker's choice: a name, in which * stands for any text, or an
    /// operator. Add `auto` to keep Stoker's choice as well; `none` keeps nothing
    #[arg(long, value_name = "PATTERN")]
    pub keep_fp32: Vec<String>,
    /// Calibrate INT8 on the pictures, .npy or .npz files in this folder
    #[arg(long, value_name = "DIR", conflicts_with = "calibration_cache")]
    pub calibrate: Option<PathBuf>,
}

impl PrecisionFlags {
    pub fn is_blank(&self) -> bool {
        self.keep_fp32.is_empty() && self.calibrate.is_none()
    }

    pub fn calibration_folder(&self) -> Option<&Path> {
        self.calibrate.as_deref()
    }

    /// Replaces each variant that asks an FP32 model for less precision by those that deliver it.
    pub fn refine(&self, samples: &SampleFlags, draft: &mut Draft) -> Result<()> {
        let written = draft.manifest.variants.clone();
        self.check_use(&written)?;
        let mut refined = Vec::new();
        for (index, variant) in written.iter().enumerate() {
            if self.applies_to(variant) {
                let takers = Takers::of(variant, &written[..index], draft.classes)?;
                refined.extend(Refinement { flags: self, samples, variant, takers }.variants(draft)?);
            } else {
                refined.push(variant.clone());
            }
        }
        draft.manifest.variants = refined;
        Ok(())
    }

    /// A model with types of its own, a calibration cache and layer precisions each say that the user has chosen.
    fn applies_to(&self, Variant { model, recipe, .. }: &Variant) -> bool {
        let is_chosen = model.is_typed() || !recipe.layer_precisions.is_empty();
        let precision = recipe.precision;
        !is_chosen && if precision.allows_int8() { self.calibrate.is_some() } else { precision.allows_fp16() }
    }

    fn check_use(&self, variants: &[Variant]) -> Result<()> {
        let mut refined = variants.iter().filter(|variant| self.applies_to(variant));
        if self.calibrate.is_some() && !refined.clone().any(|variant| variant.recipe.precision.allows_int8())
        {
            fail!(
                BadArguments,
                "--calibrate needs --precision int8 or int8+fp16, an FP32 model without quantise nodes, and no \
                 --layer-precision"
            );
        }
        if !self.keep_fp32.is_empty() && refined.next().is_none() {
            fail!(
                BadArguments,
                "--keep-fp32 needs an FP32 model with --precision fp16 or --calibrate; for any other, and for \
                 other precisions, use --layer-precision alone"
            );
        }
        if self.keeps_nothing() && self.keep_fp32.len() > 1 {
            fail!(BadArguments, "--keep-fp32 {NOTHING} cannot go with another --keep-fp32");
        }
        Ok(())
    }

    fn keeps_nothing(&self) -> bool {
        self.keep_fp32.iter().any(|pattern| pattern == NOTHING)
    }

    fn is_automatic(&self) -> bool {
        self.keep_fp32.is_empty() || self.keep_fp32.iter().any(|pattern| pattern == AUTOMATIC)
    }

    fn patterns(&self) -> Vec<String> {
        self.keep_fp32
            .iter()
            .filter(|pattern| ![AUTOMATIC, NOTHING].contains(&pattern.as_str()))
            .cloned()
            .collect()
    }
}

/// The work on one variant as the user wrote it.
struct Refinement<'a> {
    flags: &'a PrecisionFlags,
    samples: &'a SampleFlags,
    variant: &'a Variant,
    takers: Takers,
}

impl Refinement<'_> {
    fn variants(&self, draft: &mut Draft) -> Result<Vec<Variant>> {
        let is_int8 = self.variant.recipe.precision.allows_int8();
        let has_samples = !draft.manifest.samples.is_empty();
        // TensorRT 7 to 10 choose FP16 layers by themselves, and on a DLA no layer can be kept in FP32.
        let repairs = has_samples && !self.flags.keeps_nothing() && self.variant.recipe.dla.is_none();
        let constrains = is_int8 || repairs || !self.flags.patterns().is_empty();
        if self.takers.is_empty() || !(constrains || self.takers.include(Family::StronglyTyped)) {
            return Ok(vec![self.variant.clone()]);
        }
        let outcome = match self.convert(draft) {
            Ok(outcome) => outcome,
            Err(error) if is_int8 || !self.flags.patterns().is_empty() => return Err(error),
            Err(error) => return self.unrefined(error, constrains, draft),
        };
        report::write(&outcome, self.variant, constrains, &mut draft.notes);
        variants::make(self.variant, &outcome, &self.takers, constrains, draft.contents)
    }

    /// Plain FP16 needs no Python, so the release is still made for the runtimes that can build it.
    fn unrefined(&self, cause: Error, would_repair: bool, draft: &mut Draft) -> Result<Vec<Variant>> {
        if let Some(library) = self.takers.only_strongly_typed() {
            fail!(PrecisionUnavailable, "{library} needs the model converted to FP16, which failed: {cause}");
        }
        let effects = [
            (would_repair, "FP16 is not checked for overflow before the build"),
            (
                self.takers.include(Family::StronglyTyped),
                "TensorRT 11 and TensorRT-RTX cannot build this release",
            ),
        ];
        let effects: Vec<_> = effects.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect();
        draft
            .notes
            .say(format!("{}, because the model could not be analysed: {cause}", effects.join(", and ")));
        Ok(vec![self.variant.clone()])
    }

    fn job(&self, draft: &mut Draft) -> Result<Job> {
        let precision = self.variant.recipe.precision;
        let calibration = match self.flags.calibration_folder().filter(|_| precision.allows_int8()) {
            Some(folder) => self.samples.calibration_inputs(folder, CALIBRATION_INPUTS, draft)?,
            None => Vec::new(),
        };
        Ok(Job {
            model: draft.contents.model_path(self.variant)?,
            folder: tempfile::tempdir_in(draft.contents.scratch()?)?.keep(),
            samples: samples::inputs(draft)?,
            calibration,
            fp16: precision.allows_fp16(),
            keep: self.flags.patterns(),
            automatic: self.flags.is_automatic(),
            effort: 0,
        })
    }

    /// Spares more nodes until the simulated answers pass as a device would judge them.
    fn convert(&self, draft: &mut Draft) -> Result<Outcome> {
        let (mut job, python) = (self.job(draft)?, &self.samples.reference_python);
        let is_int8 = !job.calibration.is_empty();
        let mut first = match script::run(python, &job) {
            Err(Failure::Failed(cause))
                if cause.code != Code::BadArguments && !job.samples.is_empty() && !is_int8 =>
            {
                job.samples.clear();
                let unmeasured = script::run(python, &job)?;
                draft.notes.say(format!("The activations could not be measured: {cause}"));
                unmeasured
            }
            other => other?,
        };
        let Some(fault) = self.fault(&mut first, draft)? else { return Ok(first) };
        for effort in (1..=LAST_EFFORT).filter(|_| job.automatic) {
            tracing::info!("looking for the nodes that lose the answer: {fault}");
            let mut outcome = script::run(python, &Job { effort, ..job.clone() })?;
            if self.fault(&mut outcome, draft)?.is_none() && outcome.lowers_anything() {
                return Ok(outcome);
            }
        }
        if is_int8 {
            fail!(
                WrongOutputs,
                "simulated on the CPU, INT8 loses the answer: {fault}; calibrate on pictures like the samples, \
                 or use --precision fp16"
            );
        }
        draft
            .notes
            .say(format!("Simulated on the CPU, FP16 fails the test, so devices may refuse it: {fault}"));
        Ok(first)
    }

    /// What a device would find wrong with the simulated answers. An outcome that passes is marked so.
    fn fault(&self, outcome: &mut Outcome, draft: &Draft) -> Result<Option<Error>> {
        let given = &draft.manifest.samples;
        // The outputs of an FP32 build are not known yet. Unconfirmed, the model stays in FP32, as that build needs it.
        let lacks_answers =
            given.iter().all(Sample::has_inputs_alone) || given.iter().any(|sample| sample.fp32_reference);
        if outcome.simulated.is_empty() || lacks_answers {
            return Ok(None);
        }
        let judge =
            |files: &Vec<PathBuf>| samples::judge_outputs(draft, self.variant.recipe.precision, files);
        match outcome.simulated.iter().try_for_each(judge) {
            Err(error) if error.code == Code::WrongOutputs => return Ok(Some(error)),
            verdict => verdict?,
        }
        outcome.confirmed = true;
        Ok(None)
    }
}
