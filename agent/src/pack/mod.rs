//! Turns a model file and flags into a manifest, refusing all that can be refused before a build.

mod calibration;
pub mod draft;
pub mod flags;
mod io_formats;
mod layer_precisions;
mod model_faults;
pub mod precision;
mod profiles;
mod python;
mod recipe;
pub mod samples;
pub(crate) mod trtexec_flags;

use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{AtPath, Bytes, Code, Digest, Name, RelativePath, Result, durable};
use crate::model::{self, ModelFile, onnx, plan::PlanFile};
use crate::release::variant::{Condition, INFERRED_PREFIX};
use crate::release::{Manifest, NamedFile, Prebuilt, Variant, contents::Contents, supplement::Export};
use draft::{Draft, LocalClasses, Notes};
use flags::PackFlags;
use recipe::Target;
use std::path::{Path, PathBuf};

/// Finds a model's external data on this machine.
pub type Siblings<'a> = &'a mut dyn FnMut(&RelativePath) -> Result<PathBuf>;

/// Links may lead out of the folder only as far as the model's own does, as in Hugging Face's cache.
pub fn beside(model: &Path) -> impl FnMut(&RelativePath) -> Result<PathBuf> {
    move |location| {
        let path = durable::parent(model).join(location);
        let real = path.canonicalize().at(&path)?;
        let homes = [durable::parent(model).canonicalize()?, durable::parent(&model.canonicalize()?).into()];
        if !homes.iter().any(|home| real.starts_with(home)) {
            fail!(UnsafePath, "the external data {location} is a link that leaves the model's folder");
        }
        Ok(path)
    }
}

/// Makes a manifest, and gathers the files that it names in `contents`.
pub struct Packer<'a> {
    pub flags: &'a PackFlags,
    pub contents: Contents,
}

impl Packer<'_> {
    /// As `pack_for`, for any device and without the notes.
    pub fn pack(
        &mut self,
        path: &Path,
        shown: &str,
        siblings: Siblings,
        name: Name,
        version: Option<Name>,
    ) -> Result<Manifest> {
        self.pack_for(None, path, shown, siblings, name, version).map(|(manifest, _)| manifest)
    }

    /// `shown` is what errors call the file. Without a version, one is made from the content.
    pub fn pack_for(
        &mut self,
        classes: Option<LocalClasses>,
        path: &Path,
        shown: &str,
        siblings: Siblings,
        name: Name,
        version: Option<Name>,
    ) -> Result<(Manifest, Notes)> {
        let flags = self.flags;
        let (mut variants, mut plans) = (Vec::new(), Vec::new());
        if path.is_dir() && path.join(Export::FILE).try_exists().at(path)? {
            plans.push(self.exported(path)?);
        } else {
            match model::read(path).map_err(|error| error.about(shown))? {
                ModelFile::Plan(plan) => {
                    plans.push(self.plan(path, &plan).map_err(|error| error.about(shown))?)
                }
                ModelFile::Onnx(model) => {
                    let precision = flags.chosen_precision().unwrap_or_default();
                    let target = Target { path, when: Vec::new(), precision };
                    let main = self.variant(target, model, siblings).map_err(|error| error.about(shown))?;
                    for spec in &flags.variant {
                        variants.push(self.other_variant(spec, &main, path)?);
                    }
                    variants.push(main);
                }
            }
        }
        let manifest = Manifest {
            version: version.clone().unwrap_or_else(|| name.clone()),
            name,
            samples: Vec::new(),
            variants,
            plans,
            side_files: self.contents.add_named(&flags.side_file)?,
            max_latency_ms: flags.max_latency,
            interface_change: flags.interface_change,
            needs: Default::default(),
            members: Default::default(),
        };
        let mut draft = Draft { manifest, contents: &mut self.contents, notes: Notes::default(), classes };
        flags.samples.add_to(&mut draft, flags.conversion.calibration_folder())?;
        flags.conversion.refine(&flags.samples, &mut draft)?;
        let Draft { mut manifest, notes, .. } = draft;
        for variant in &mut manifest.variants {
            calibration::add_io_scales(variant, &self.contents)?;
        }
        manifest.needs.extend(manifest.features_used());
        if version.is_none() {
            manifest.version = Digest::of_json(&manifest).short().parse()?;
        }
        let text = manifest.to_pretty();
        if text.len() as u64 > SIZE_LIMIT {
            fail!(
                TooLarge,
                "the model's metadata, interface and samples take more than {} to describe",
                Bytes(SIZE_LIMIT)
            );
        }
        manifest.check()?;
        // A plan's metadata may nest so deep that no device could read the manifest around it.
        Manifest::parse(text.as_bytes()).map(|_| (manifest, notes))
    }

    fn variant(&mut self, target: Target, mut model: onnx::Model, siblings: Siblings) -> Result<Variant> {
        let path = target.path;
        model_faults::check(&model.facts, !self.flags.plugin.is_empty())?;
        if path.metadata().at(path)?.len() > onnx::FILE_SIZE_LIMIT {
            fail!(
                TooLarge,
                "no ONNX parser reads a file of 2 GiB or more; save its weights as external data"
            );
        }
        let mut external_data = Vec::new();
        for (location, least_size) in &model.external_data {
            let location: RelativePath = location.parse()?;
            let data = siblings(&location).map_err(|error| match error.code {
                Code::FileMissing => {
                    error!(ExternalDataMissing, "its weights are in {location}, which is not beside it")
                }
                _ => error,
            })?;
            model::refuse_stand_in(&data).map_err(|error| error.about(&location))?;
            let file = self.contents.add_file(&data, 0)?;
            if file.size < *least_size {
                fail!(
                    ExternalDataMissing,
                    "{location} is cut short: it has {} of {least_size} bytes",
                    file.size
                );
            }
            // `w.bin` and `./w.bin` are one file.
            let named = NamedFile { path: location, file };
            if !external_data.contains(&named) {
                external_data.push(named);
            }
        }
        // What Stoker inferred travels under these keys, so a model may not bring its own.
        model.facts.metadata.retain(|key, _| !key.starts_with(INFERRED_PREFIX));
        let recipe = recipe::make(self.flags, &target, &model.facts, &mut self.contents)?;
        let mut variant = Variant {
            when: target.when,
            onnx: self.contents.add_file(path, 0)?,
            external_data,
            model: model.facts,
            recipe,
        };
        calibration::add_io_scales(&mut variant, &self.contents)?;
        // Its scales are still to come, and the whole manifest is checked then.
        if variant.recipe.precision.allows_int8() && self.flags.conversion.calibration_folder().is_some() {
            return Ok(variant);
        }
        variant.check().map(|()| variant)
    }

    /// `onnx=` comes last and takes the rest, so that a path may hold commas.
    fn other_variant(&mut self, spec: &str, main: &Variant, main_path: &Path) -> Result<Variant> {
        let (settings, file) = spec
            .split_once("onnx=")
            .map_or((spec, None), |(before, file)| (before, Some(Path::new(file.trim()))));
        let (mut when, mut precision) = (Vec::<Condition>::new(), main.recipe.precision);
        for setting in settings.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            match setting.strip_prefix("precision=") {
                Some(value) => precision = value.parse()?,
                None => when.push(setting.parse()?),
            }
        }
        if when.is_empty() {
            fail!(BadArguments, "--variant {spec:?} needs a condition first, such as tensorrt<8.4");
        }
        let target = Target { path: file.unwrap_or(main_path), when, precision };
        let Some(path) = file else {
            let recipe = recipe::make(self.flags, &target, &main.model, &mut self.contents)?;
            return Ok(Variant { when: target.when, recipe, ..main.clone() });
        };
        match model::read(path).at(path)? {
            ModelFile::Onnx(model) => self.variant(target, model, &mut beside(path)).at(path),
            ModelFile::Plan(_) => {
                fail!(BadArguments, "{} is a plan; add it with `stoker release supplement`", path.display())
            }
        }
    }

    fn plan(&mut self, path: &Path, plan: &PlanFile) -> Result<Prebuilt> {
        plan.check_whole()?;
        let flags = self.flags;
        if flags.steers_a_build() {
            fail!(BadArguments, "this is a finished plan, so flags that steer a build cannot apply to it");
        }
        Ok(Prebuilt {
            file: self.contents.add_file(path, plan.offset)?,
            class: None,
            header: plan.header.clone(),
            plugins: self.contents.add_named(&flags.plugin)?,
            metadata: plan.metadata.clone(),
        })
    }

    fn exported(&mut self, folder: &Path) -> Result<Prebuilt> {
        let export = Export::load(&folder.join(Export::FILE))?.plan;
        let path = folder.join(Export::PLAN);
        if self.plan(&path, &PlanFile::open(&path).at(&path)?)?.file != export.file {
            fail!(HashMismatch, "{} was changed after it was exported", path.display());
        }
        for plugin in &export.plugins {
            self.contents.add_file(&folder.join("plugins").join(&plugin.path), 0)?;
        }
        Ok(export)
    }
}
