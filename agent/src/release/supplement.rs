//! A plan or timing cache for one release and one class, signed apart so that it can come later.

use super::Prebuilt;
use crate::base::{Digest, FileRef, Name, Result, document::Document};
use crate::runtime::Class;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What one class gets on top of a release, so that it need not build, or builds faster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supplement {
    pub release: Digest,
    pub class: Class,
    pub plan: Option<Prebuilt>,
    pub timing_cache: Option<FileRef>,
}

impl Supplement {
    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        self.plan.iter().flat_map(Prebuilt::files).chain(self.timing_cache)
    }
}

impl Document for Supplement {
    const KIND: &'static str = "supplement";

    fn check(&self) -> Result<()> {
        self.files().try_for_each(|file| super::manifest::check_file_size(file.size))?;
        if self.plan.as_ref().is_some_and(|plan| plan.class.as_ref() != Some(&self.class)) {
            fail!(BadDocument, "the supplement's plan is for another class than the supplement");
        }
        if !self.class.is_complete() {
            fail!(
                GpuMismatch,
                "the class {} is not known in full, so no device could take this",
                self.class.name()
            );
        }
        Ok(())
    }
}

/// `export.json`: what `stoker export` says about the files beside it. Nobody has signed it yet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub name: Name,
    pub version: Name,
    /// Ties the plan to its model and recipe, whichever release those are published in.
    pub key: Option<Digest>,
    pub verified: bool,
    pub plan: Prebuilt,
    pub timing_cache: Option<FileRef>,
}

impl Export {
    pub const FILE: &'static str = "export.json";
    pub const PLAN: &'static str = "model.plan";
    pub const TIMING_CACHE: &'static str = "timing.cache";

    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        self.plan.files().chain(self.timing_cache)
    }
}

impl Document for Export {
    const KIND: &'static str = "export";
}
