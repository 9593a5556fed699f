//! `engine.json`, which lies beside each plan and says all that is known about it.

use super::judgement::Judgement;
use crate::base::document::Document;
use crate::base::{Digest, Error, FileRef, Name};
use crate::model::tensor::Interface;
use crate::release::NamedFile;
use crate::release::recipe::Recipe;
use crate::runtime::{BuilderKind, Class, Environment, Facts};
use crate::runtime::{fit::Fit, memory::BuildMemory};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

keywords!(
    /// Whether this device built an engine, or was given it.
    Origin {
        Built = "built", Prebuilt = "prebuilt";
        /// From a newer Stoker.
        Other
    }
);
keywords!(
    /// How a test ended. A smoke test ran the engine, with nothing to compare its outputs with.
    Outcome { Matched = "matched", Smoke = "smoke", Unverified = "unverified", Failed = "failed" }
);
keywords!(
    /// What became of another device's timing cache. One that is dropped had failed a build.
    SharedTimings {
        Used = "used", Rejected = "rejected", Dropped = "dropped";
        /// From a newer Stoker.
        Other
    }
);

/// One plan on this device, for one model and runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    pub model: Name,
    pub version: Name,
    pub runtime: Name,
    pub release: Digest,
    pub sha256: Digest,
    pub size: u64,
    pub origin: Origin,
    pub class: Class,
    /// Where it was built, or for a prebuilt plan, where it arrived.
    pub environment: Environment,
    /// Rises with each engine of this model and runtime.
    pub sequence: u64,
    pub created_at: String,
    pub source: Option<Source>,
    pub plugins: Vec<NamedFile>,
    /// For an Ultralytics prefix.
    pub metadata: Option<serde_json::Value>,
    pub build: Option<BuildRecord>,
    pub test: Option<TestRecord>,
    /// The plan no longer has its hash.
    pub damaged: bool,
    /// Only a set has any. It has no plan, and its `sha256` is that of this list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<Name, MemberEngine>,
}

/// The engine that a set has of one member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberEngine {
    /// Its id in the member's own slot.
    pub engine: String,
    pub version: Name,
    pub release: Digest,
    pub sha256: Digest,
}

/// The model and recipe that an engine is built from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredSource", into = "StoredSource")]
pub struct Source {
    pub key: Digest,
    pub onnx: Digest,
    pub recipe: Recipe,
    pub interface: Interface,
}

/// 0.1.0 refuses an unknown field in a recipe, but not beside it. So what Stoker inferred lies there.
#[derive(Serialize, Deserialize)]
struct StoredSource {
    key: Digest,
    onnx: Digest,
    recipe: Recipe,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    keep_fp32: BTreeSet<String>,
    interface: Interface,
}

impl From<Source> for StoredSource {
    fn from(Source { key, onnx, mut recipe, interface }: Source) -> Self {
        Self { key, onnx, keep_fp32: std::mem::take(&mut recipe.keep_fp32), recipe, interface }
    }
}

impl From<StoredSource> for Source {
    fn from(StoredSource { key, onnx, recipe, keep_fp32, interface }: StoredSource) -> Self {
        Self { key, onnx, recipe: Recipe { keep_fp32, ..recipe }, interface }
    }
}

/// How a build on this device went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildRecord {
    pub builder: BuilderKind,
    pub seconds: f64,
    pub workspace_mib: u64,
    /// The app used the GPU meanwhile, so the kernels were chosen on disturbed timings.
    pub contended: bool,
    /// A fixed workspace, and every timing from the cache. Unknown where there is no such cache,
    /// or the builder does not say what it timed.
    pub reproducible: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_timings: Option<SharedTimings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<BuildMemory>,
    pub warnings: Vec<String>,
}

/// An engine's last test, and the runtime that it holds for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestRecord {
    pub outcome: Outcome,
    pub error: Option<Error>,
    pub at: String,
    pub class: Class,
    pub environment: Environment,
    pub samples: usize,
    pub max_difference: Option<f64>,
    /// Only of an engine that passed on samples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
    pub latency_ms: Option<f64>,
    /// The Jetson's, while the latency was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_mode: Option<String>,
    /// In bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory: Option<u64>,
    pub layer_precisions: BTreeMap<String, u64>,
    pub interface: Option<Interface>,
    pub warnings: Vec<String>,
}

impl TestRecord {
    pub fn new(outcome: Outcome, facts: &Facts) -> Self {
        Self {
            outcome,
            error: None,
            at: crate::base::clock::timestamp(),
            class: facts.class.clone(),
            environment: facts.environment.clone(),
            samples: 0,
            max_difference: None,
            judgement: None,
            latency_ms: None,
            power_mode: None,
            peak_memory: None,
            layer_precisions: BTreeMap::new(),
            interface: None,
            warnings: Vec::new(),
        }
    }
}

impl Document for Engine {
    const KIND: &'static str = "engine";
    const FORMAT: u64 = 2;

    /// Format 1 is format 2 without members, and with a recipe that needs no feature.
    fn oldest_format(&self) -> u64 {
        let needs_feature = self.source.iter().any(|source| source.recipe.needs().next().is_some());
        if needs_feature || !self.members.is_empty() { 2 } else { 1 }
    }
}

impl Engine {
    /// Names its folder. The release is part of it, because samples and side files belong to that.
    pub fn id(&self) -> String {
        format!(
            "{}-{}",
            self.version,
            Digest::of(format!("{}{}", self.release, self.sha256).as_bytes()).short()
        )
    }

    pub fn plan(&self) -> FileRef {
        FileRef { sha256: self.sha256, size: self.size }
    }

    pub fn key(&self) -> Option<Digest> {
        self.source.as_ref().map(|source| source.key)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.test.as_ref().map(|test| test.outcome)
    }

    /// It really ran on a GPU, and passed.
    pub fn is_verified(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Matched | Outcome::Smoke))
    }

    pub fn is_contended(&self) -> bool {
        self.build.as_ref().is_some_and(|build| build.contended)
    }

    pub fn fit(&self, facts: &Facts) -> Fit {
        Fit::of_class(&self.class, &facts.class)
    }

    /// The changes beside its class that call for building it again.
    pub(crate) fn drift(&self, facts: &Facts) -> Vec<String> {
        let mut changes = facts.environment.drift_since(&self.environment);
        let uses_dla = self.source.as_ref().is_some_and(|source| source.recipe.dla.is_some());
        let l4t = self.environment.l4t.as_ref().zip(facts.environment.l4t.as_ref());
        if let Some((then, now)) = l4t.filter(|(then, now)| uses_dla && then != now) {
            changes.push(format!("L4T, which has the DLA's compiler, changed from {then} to {now}"));
        }
        changes
    }

    /// Nothing has changed that calls for building it again.
    pub fn is_tuned_for(&self, facts: &Facts) -> bool {
        self.class == facts.class && self.drift(facts).is_empty()
    }

    /// Its last test, if that still says something about this runtime.
    pub fn test_under(&self, facts: &Facts) -> Option<&TestRecord> {
        self.test.as_ref().filter(|test| {
            test.class == facts.class
                && test.environment.l4t == facts.environment.l4t
                && facts.environment.drift_since(&test.environment).is_empty()
        })
    }

    pub fn failure_under(&self, facts: &Facts) -> Option<&Error> {
        self.test_under(facts)?.error.as_ref()
    }
}
