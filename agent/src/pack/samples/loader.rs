//! Turns files into samples, one at a time.

use super::arrays::{self, Split};
use super::files::{self, Inputs, StoredTensors};
use super::flags::{ReferenceSource, SampleFlags};
use super::pictures;
use super::reference::{self, Computed};
use super::sources::{self, Source};
use crate::base::{AtPath, Result};
use crate::model::tensor::TensorSpec;
use crate::release::Variant;
use crate::release::contents::Contents;
use crate::release::recipe::Precision;
use crate::release::samples::{Expected, Sample, Tensors, Tolerance};
use std::collections::BTreeMap;
use std::path::Path;

/// Gathers the samples for one model.
pub struct Loader<'a> {
    flags: &'a SampleFlags,
    /// None for a plan.
    main: Option<&'a Variant>,
    /// What 0.1.0's tolerances follow.
    loosest: Precision,
    contents: &'a mut Contents,
    /// Each with its name.
    pub samples: Vec<(String, Sample)>,
    pub notes: Vec<String>,
}

impl<'a> Loader<'a> {
    pub fn new(
        flags: &'a SampleFlags,
        main: Option<&'a Variant>,
        loosest: Precision,
        contents: &'a mut Contents,
    ) -> Self {
        Self { flags, main, loosest, contents, samples: Vec::new(), notes: Vec::new() }
    }

    fn output_specs(&self) -> Option<&'a [TensorSpec]> {
        self.main.map(|main| &main.model.interface.outputs[..])
    }

    /// Takes at most `limit` files from each folder.
    pub fn add(&mut self, paths: &[impl AsRef<Path>], limit: usize) -> Result<()> {
        let mut all = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let selection = sources::select(path, limit)?;
            if selection.available > limit {
                let (shown, available) = (path.display(), selection.available);
                self.notes.push(format!(
                    "The samples are {limit} of the {available} files in {shown}; see --max-samples."
                ));
            }
            all.extend(selection.sources);
        }
        // Pictures share batches, and one start of Python.
        let (pictures, arrays): (Vec<_>, Vec<_>) = all.iter().partition(|source| source.is_picture);
        arrays.into_iter().try_for_each(|source| self.add_arrays(source, Tensors::new()))?;
        if pictures.is_empty() { Ok(()) } else { self.add_pictures(&pictures, &Tensors::new()) }
    }

    pub fn add_with_expected(&mut self, path: &Path, expect: &Path) -> Result<()> {
        if path.is_dir() {
            fail!(BadArguments, "--expect goes with one file, and {} is a folder", path.display());
        }
        let sources = sources::select(path, 1)?.sources;
        let outputs = files::read_named(expect, self.output_specs().unwrap_or_default())?;
        match &sources[..] {
            [arrays] if !arrays.is_picture => self.add_arrays(arrays, outputs),
            _ => self.add_pictures(&Vec::from_iter(&sources), &outputs).at(path),
        }
    }

    fn add_pictures(&mut self, sources: &[&Source], outputs: &Tensors) -> Result<()> {
        let Some(main) = self.main else {
            fail!(
                InvalidSample,
                "a plan does not say what input it takes, so its samples must be .npz files"
            );
        };
        let preprocessing = self.flags.pictures.resolve(main)?;
        let note = format!("Pictures are prepared by {preprocessing}.");
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
        for (name, inputs) in
            pictures::load(&self.flags.reference_python, sources, &preprocessing, self.contents)?
        {
            self.push(name, inputs, outputs.clone())?;
        }
        Ok(())
    }

    fn add_arrays(&mut self, source: &Source, expected: Tensors) -> Result<()> {
        let specs = self.main.map_or(&[][..], |main| &main.model.interface.inputs);
        let arrays = files::read_named(&source.path, specs)?;
        self.add_batch(&source.name, arrays, expected).at(&source.path)
    }

    fn add_batch(&mut self, name: &str, mut arrays: Tensors, expected: Tensors) -> Result<()> {
        let inputs = match self.main {
            Some(main) => arrays::take_inputs(&mut arrays, main)?,
            None => std::mem::take(&mut arrays),
        };
        let outputs: Tensors = arrays.into_iter().chain(expected).collect();
        let Some(split) = self.main.map(|main| Split::of(&inputs, main)).transpose()?.flatten() else {
            let inputs = self.store(&inputs)?;
            return self.push(name.into(), inputs, outputs);
        };
        for part in &split.parts {
            let inputs = self.store(&split.cut(&inputs, part)?)?;
            self.push(format!("{name}[{}:{}]", part.start, part.end), inputs, split.cut(&outputs, part)?)?;
        }
        Ok(())
    }

    fn store(&mut self, tensors: &Tensors) -> Result<StoredTensors> {
        tensors
            .iter()
            .map(|(name, tensor)| Ok((name.clone(), files::store(tensor, self.contents)?)))
            .collect()
    }

    fn push(&mut self, name: String, inputs: StoredTensors, outputs: Tensors) -> Result<()> {
        let outputs = self.expect(outputs)?;
        self.samples.push((name, Sample { inputs, outputs, task: self.flags.task, fp32_reference: false }));
        Ok(())
    }

    fn expect(&mut self, outputs: Tensors) -> Result<BTreeMap<String, Expected>> {
        let SampleFlags { atol, rtol, .. } = *self.flags;
        let mut expected = BTreeMap::new();
        for (name, tensor) in outputs {
            let tensor = arrays::fit_output(&name, tensor, self.output_specs())?;
            let mut tolerance = Tolerance::of(&tensor, self.loosest, atol, rtol);
            // A device knows the user's tolerance by its not being the default, if only in the last bit.
            if atol.or(rtol).is_some() && tolerance == Tolerance::of(&tensor, self.loosest, None, None) {
                tolerance.atol = tolerance.atol.next_up();
            }
            let Tolerance { atol, rtol } = tolerance;
            expected.insert(name, Expected { tensor: files::store(&tensor, self.contents)?, atol, rtol });
        }
        Ok(expected)
    }

    /// Finds expected outputs for the samples that brought none. `is_install` allows a build on this device.
    pub fn add_references(&mut self, is_install: bool) -> Result<()> {
        let lacking: Vec<_> =
            (0..self.samples.len()).filter(|at| self.samples[*at].1.outputs.is_empty()).collect();
        let source = self.flags.reference;
        if lacking.is_empty() || source == Some(ReferenceSource::Nothing) {
            return Ok(());
        }
        let Some(main) = self.main else {
            fail!(InvalidSample, "a plan's samples need --expect, or else --reference none");
        };
        let can_build = is_install
            && self.loosest != Precision::Fp32
            && !main.model.is_typed()
            && self.flags.atol.or(self.flags.rtol).is_none();
        if source != Some(ReferenceSource::Fp32Build) {
            let inputs = lacking.iter().map(|at| Inputs::of(&self.samples[*at].1.inputs, self.contents));
            let (inputs, model) = (inputs.collect::<Result<Vec<_>>>()?, self.contents.model_path(main)?);
            let folder = tempfile::tempdir_in(self.contents.scratch()?)?;
            match reference::compute(
                &self.flags.reference_python,
                &main.model,
                &model,
                &inputs,
                folder.path(),
            )? {
                Computed::Outputs(paths) => {
                    return lacking.into_iter().zip(paths).try_for_each(|(at, path)| self.fill_in(at, &path));
                }
                Computed::Unrunnable(cause) if source.is_none() => {
                    self.notes.push(format!("onnxruntime cannot run the model: {cause}."));
                    return Ok(());
                }
                Computed::Unrunnable(cause) => {
                    fail!(InvalidSample, "onnxruntime cannot run the model: {cause}")
                }
                Computed::NotInstalled(_) if can_build && source.is_none() => {}
                Computed::NotInstalled(error) => return Err(error),
            }
        } else if !can_build {
            fail!(
                BadArguments,
                "--reference fp32 is for `install` of an FP32 model with --precision fp16 or int8, and takes no \
                 --rtol or --atol"
            );
        }
        self.notes
            .push("The expected outputs will come from an FP32 build of the model, on this device.".into());
        lacking.into_iter().for_each(|at| self.samples[at].1.fp32_reference = true);
        Ok(())
    }

    fn fill_in(&mut self, at: usize, path: &Path) -> Result<()> {
        let outputs = files::read_named(path, &[]).and_then(|outputs| self.expect(outputs));
        self.samples[at].1.outputs = outputs.map_err(|error| error.about(&self.samples[at].0))?;
        Ok(())
    }
}
