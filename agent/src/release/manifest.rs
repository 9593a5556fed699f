//! The signed, immutable description of one version of a model.

use super::features::{self, Feature};
use super::{Variant, samples::Sample};
use crate::base::{
    Bytes, FileRef, Name, RelativePath, Result,
    document::{Document, Fields},
};
use crate::model::plan::Header;
use crate::runtime::{Class, fit::Fit, is_strongly_typed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const FILE_SIZE_LIMIT: u64 = 64 << 30;
/// What Stoker itself puts in an engine's folder.
const RESERVED_NAMES: [&str; 4] = ["model.plan", "model.engine", "engine.json", "plugins"];

/// `release.json`, whose hash identifies the release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Name,
    pub version: Name,
    /// A device builds the first whose conditions it meets.
    pub variants: Vec<Variant>,
    /// Only for a release without ONNX. Other plans come as supplements.
    pub plans: Vec<Prebuilt>,
    pub side_files: Vec<NamedFile>,
    pub samples: Vec<Sample>,
    pub max_latency_ms: Option<f64>,
    /// Its inputs or outputs differ from the last version's on purpose.
    pub interface_change: bool,
    /// Packing lists `features_used` here. With any, the release is in format 2.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub needs: BTreeSet<Feature>,
    /// A set has these, and no model or file of its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<Name, Member>,
}

/// One release of a set. Its documents are files of the set, so the set's signature vouches for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub version: Name,
    /// Its `release.json`, whose hash identifies it.
    pub release: FileRef,
    pub supplements: Vec<FileRef>,
    /// All that those documents name.
    pub files: BTreeSet<FileRef>,
}

/// A file that needs its name as well as its content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedFile {
    pub path: RelativePath,
    pub file: FileRef,
}

/// A bare plan that was built elsewhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prebuilt {
    pub file: FileRef,
    /// Unknown for a plan that Stoker did not build, which is judged by its header.
    pub class: Option<Class>,
    pub header: Header,
    pub plugins: Vec<NamedFile>,
    /// From its Ultralytics prefix.
    pub metadata: Option<serde_json::Value>,
}

pub fn contents(named: &[NamedFile]) -> impl Iterator<Item = FileRef> {
    named.iter().map(|named| named.file)
}

pub fn check_file_size(size: u64) -> Result<()> {
    if size > FILE_SIZE_LIMIT {
        fail!(
            TooLarge,
            "a file of a release may have at most {}, not {}",
            Bytes(FILE_SIZE_LIMIT),
            Bytes(size)
        );
    }
    Ok(())
}

pub fn check_distinct<'a>(paths: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for path in paths {
        if !seen.insert(path) {
            fail!(BadArguments, "two files would be called {path:?}; rename one");
        }
    }
    Ok(())
}

impl Prebuilt {
    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        contents(&self.plugins).chain([self.file])
    }

    pub fn fit(&self, here: &Class) -> Fit {
        self.class.as_ref().map_or_else(|| Fit::of_header(&self.header, here), |its| Fit::of_class(its, here))
    }
}

impl Member {
    pub fn documents(&self) -> impl Iterator<Item = FileRef> {
        [self.release].into_iter().chain(self.supplements.iter().copied())
    }
}

impl Manifest {
    pub fn is_set(&self) -> bool {
        !self.members.is_empty()
    }

    fn check_set(&self) -> Result<()> {
        if !(self.variants.is_empty() && self.plans.is_empty() && self.common_files().next().is_none()) {
            fail!(BadDocument, "a set holds its members, and no model or file of its own");
        }
        if let Some(model) =
            self.members.keys().find(|model| **model == self.name || &***model == "engine.json")
        {
            fail!(BadArguments, "the set {} cannot have a member called {model}; rename one", self.name);
        }
        Ok(())
    }

    fn variants_for(&self, class: &Class) -> impl Iterator<Item = &Variant> {
        self.variants.iter().filter(|variant| variant.when.iter().all(|condition| condition.holds(class)))
    }

    pub fn variant_for(&self, class: &Class) -> Option<&Variant> {
        self.variants_for(class).next()
    }

    /// The FP32 model that the class's variant was converted from, where its TensorRT can lower that by itself.
    pub(crate) fn unconverted_for(&self, class: &Class) -> Option<&Variant> {
        let mut variants = self.variants_for(class);
        let (first, next) = (variants.next()?, variants.next()?);
        let is_its_source =
            first.given_files() == next.given_files() && first.recipe.precision == next.recipe.precision;
        (is_its_source && first.model.is_typed() && !next.model.is_typed() && !is_strongly_typed(class))
            .then_some(next)
    }

    /// `unconverted` says that the converted model has failed to build.
    pub(crate) fn variant_to_build(&self, class: &Class, unconverted: bool) -> Option<&Variant> {
        self.unconverted_for(class).filter(|_| unconverted).or_else(|| self.variant_for(class))
    }

    /// What `needs` must list, going by the content.
    pub fn features_used(&self) -> BTreeSet<Feature> {
        let of_recipes = self.variants.iter().flat_map(|variant| variant.recipe.needs());
        of_recipes
            .chain(self.samples.iter().flat_map(Sample::needs))
            .chain(self.is_set().then_some(Feature::Set))
            .collect()
    }

    /// What every device needs, whichever engine it takes.
    pub fn common_files(&self) -> impl Iterator<Item = FileRef> {
        contents(&self.side_files).chain(self.samples.iter().flat_map(Sample::files))
    }

    pub fn files(&self) -> BTreeSet<FileRef> {
        let variants = self.variants.iter().flat_map(Variant::files);
        let members = self.members.values().flat_map(|member| member.documents().chain(member.files.clone()));
        self.common_files()
            .chain(variants)
            .chain(self.plans.iter().flat_map(Prebuilt::files))
            .chain(members)
            .collect()
    }

    /// The model itself, without the recipe or anything that goes with it.
    pub fn model_files(&self) -> BTreeSet<FileRef> {
        let variants = self.variants.iter().flat_map(Variant::given_files);
        let members = self.members.values().map(|member| member.release);
        variants.chain(self.plans.iter().map(|plan| plan.file)).chain(members).collect()
    }
}

impl Document for Manifest {
    const KIND: &'static str = "release";
    const FORMAT: u64 = 2;

    fn oldest_format(&self) -> u64 {
        if self.needs.is_empty() { 1 } else { 2 }
    }

    /// Format 1 is format 2 without `needs`. Those are read first, since they explain any unknown field.
    fn upgrade(_: u64, fields: &mut Fields) -> Result<()> {
        let needs = fields.get("needs").and_then(|needs| BTreeSet::deserialize(needs).ok());
        features::check_known(&needs.unwrap_or_default())
    }

    fn check(&self) -> Result<()> {
        if self.is_set() {
            self.check_set()?;
        } else if self.variants.is_empty() && self.plans.is_empty() {
            fail!(BadDocument, "the release holds neither an ONNX model nor a plan");
        }
        // Format 1 could hold a sample without outputs, and such a release stays valid.
        let must_be_listed = |feature: &&Feature| **feature != Feature::InputsAlone;
        if let Some(unlisted) = self.features_used().difference(&self.needs).find(must_be_listed) {
            fail!(BadDocument, "the release uses {unlisted}, and does not list it under `needs`");
        }
        self.files().iter().try_for_each(|file| check_file_size(file.size))?;
        self.samples.iter().try_for_each(Sample::check)?;
        let top =
            |side: &NamedFile| side.path.split('/').next().is_some_and(|top| RESERVED_NAMES.contains(&top));
        if let Some(side) = self.side_files.iter().find(|side| top(side)) {
            fail!(UnsafePath, "a side file cannot be called {}, which Stoker writes itself", side.path);
        }
        check_distinct(self.side_files.iter().map(|side| &*side.path))?;
        self.variants.iter().try_for_each(Variant::check)
    }
}
