//! Turns a model file and flags into a manifest, refusing all that can be refused before a build.

pub mod draft;
pub mod flags;
mod reference;
pub mod samples;
pub(crate) mod trtexec_flags;

use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::units::MIB;
use crate::base::{AtPath, Bytes, Code, Digest, Name, RelativePath, Result, durable, text};
use crate::model;
use crate::model::plan::PlanFile;
use crate::model::{ModelFile, onnx};
use crate::release::contents::Contents;
use crate::release::recipe;
use crate::release::recipe::{Dla, Precision, Recipe};
use crate::release::shapes;
use crate::release::supplement::Export;
use crate::release::variant::{Condition, INFERRED_PREFIX};
use crate::release::{Manifest, NamedFile, Prebuilt, Variant};
use draft::{Draft, LocalClasses, Notes};
use flags::PackFlags;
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
        if path.join(Export::FILE).is_file() {
            plans.push(self.exported(path)?);
        } else {
            match model::read(path).map_err(|error| error.about(shown))? {
                ModelFile::Plan(plan) => {
                    plans.push(self.plan(path, &plan).map_err(|error| error.about(shown))?)
                }
                ModelFile::Onnx(model) => {
                    let precision = flags.precision.unwrap_or_default();
                    let main =
                        self.variant(path, model, siblings, precision).map_err(|error| error.about(shown))?;
                    for spec in &flags.variant {
                        variants.push(self.other_variant(spec, &main)?);
                    }
                    variants.push(main);
                }
            }
        }
        let precision_of = |variant: &Variant| match (variant.model.is_quantised(), variant.model.has_fp16())
        {
            (true, _) => Precision::Int8,
            (_, true) => variant.recipe.precision.max(Precision::Fp16),
            _ => variant.recipe.precision,
        };
        let loosest = variants.iter().map(precision_of).max().unwrap_or(Precision::Fp16);
        let manifest = Manifest {
            version: version.clone().unwrap_or_else(|| name.clone()),
            name,
            samples: flags.samples.pack(
                variants.last().map(|main| (main, path)),
                loosest,
                &mut self.contents,
            )?,
            variants,
            plans,
            side_files: self.contents.add_named(&flags.side_file)?,
            max_latency_ms: flags.max_latency,
            interface_change: flags.interface_change,
            needs: Default::default(),
        };
        let draft = Draft { manifest, contents: &mut self.contents, notes: Notes::default(), classes };
        let Draft { mut manifest, notes, .. } = draft;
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

    fn recipe(&mut self, precision: Precision, model: &onnx::Facts) -> Result<Recipe> {
        let flags = self.flags;
        let mut calibration = None;
        // With variants, the cache may be meant for only some of them.
        let wanted = flags.variant.is_empty() || (precision.allows_int8() && !model.is_quantised());
        if let Some(path) = flags.calibration_cache.as_ref().filter(|_| wanted) {
            let cache =
                text::read(path, 64 * MIB).map_err(|error| error.with_code(Code::CalibrationMissing))?;
            calibration = Some(self.contents.add_bytes(recipe::clean_calibration(&cache).at(path)?.into()));
        }
        let mut shapes = flags.shapes.parse()?;
        shapes::check(&shapes, &model.interface)?;
        // trtexec refuses even the right shape for a fixed input.
        shapes.retain(|name, _| model.interface.input(name).is_some_and(|input| input.is_open()));
        Ok(Recipe {
            precision,
            shapes,
            workspace_mib: flags.workspace,
            dla: flags.dla.map(|core| Dla { core, gpu_fallback: flags.gpu_fallback }),
            plugins: self.contents.add_named(&flags.plugin)?,
            calibration,
            optimization_level: flags.optimization_level,
            exclude_tactics: flags.exclude_tactics.iter().copied().collect(),
        })
    }

    fn variant(
        &mut self,
        path: &Path,
        mut model: onnx::Model,
        siblings: Siblings,
        precision: Precision,
    ) -> Result<Variant> {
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
        let recipe = self.recipe(precision, &model.facts)?;
        let variant = Variant {
            when: Vec::new(),
            onnx: self.contents.add_file(path, 0)?,
            external_data,
            model: model.facts,
            recipe,
        };
        variant.check().map(|()| variant)
    }

    /// `onnx=` comes last and takes the rest, so that a path may hold commas.
    fn other_variant(&mut self, spec: &str, main: &Variant) -> Result<Variant> {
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
        let variant = match file.map(|path| (path, model::read(path).at(path))) {
            None => Variant { recipe: self.recipe(precision, &main.model)?, ..main.clone() },
            Some((path, file)) => match file? {
                ModelFile::Onnx(model) => self.variant(path, model, &mut beside(path), precision).at(path)?,
                ModelFile::Plan(_) => fail!(
                    BadArguments,
                    "{} is a plan; add it with `stoker release supplement`",
                    path.display()
                ),
            },
        };
        Ok(Variant { when, ..variant })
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
