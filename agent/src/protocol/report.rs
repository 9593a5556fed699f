//! What a device says about itself.

use super::selector::{Candidate, Labels};
use super::status::{ModelStatus, State};
use crate::base::document::Document;
use crate::base::{Digest, Error, Name};
use crate::release::Role;
use crate::release::features::Feature;
use crate::runtime::{Class, memory::Capacity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Retained on `…/state`, signed with the device's own key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub fleet: Name,
    pub device: Name,
    /// The device's public key.
    pub key: String,
    pub stoker: String,
    pub board: Option<String>,
    pub jetpack: Option<String>,
    pub labels: Labels,
    /// The ids of the keys that it trusts to sign releases or to move rollouts.
    pub trusts: Vec<String>,
    /// Absent where each of those keys can do both and nothing else is allowed from afar, as on 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<TrustReport>,
    pub policy: Policy,
    pub runtimes: Vec<Runtime>,
    /// Only from a device that builds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Capacity>,
    pub generation: Option<u64>,
    /// The hash of the fleet's document with that generation.
    pub desired: Option<Digest>,
    pub device_generation: Option<u64>,
    /// Why the last desired state was not taken.
    pub refused: Option<Error>,
    /// A fork, or another device with this id.
    pub warnings: Vec<Error>,
    pub models: Vec<ModelStatus>,
    /// How many of its models did not fit the message. `why` answers for each.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub models_left_out: usize,
    /// Absent from 0.1.0, which reads format 1 of everything and has no features.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads: Option<Reads>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// The ids of a device's keys by role, without the builders', and what its config allows from afar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrustReport {
    pub release: Vec<String>,
    pub rollout: Vec<String>,
    pub root: Vec<String>,
    /// The number of its trust update: zero before the first, and null if it takes none.
    pub update: Option<u64>,
    pub allow_clear_override: bool,
}

impl TrustReport {
    /// Whether it says more than the list of keys does.
    pub(crate) fn is_news(&self) -> bool {
        let is_plain = self.release == self.rollout && self.update.is_none();
        !is_plain || self.allow_clear_override
    }
}

/// A key's id, and the role that it needs for what it has signed. `None` is either of an operator's.
pub(crate) type Signer = (String, Option<Role>);

/// What a device can be sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reads {
    /// The newest format of each kind of document.
    pub formats: BTreeMap<String, u64>,
    pub features: BTreeSet<Feature>,
}

/// The settings that decide what a release will come to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub builds: bool,
    pub keeps_source: bool,
    pub allows_unverified: bool,
}

/// One TensorRT on the device, and the models that it takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Runtime {
    pub name: Name,
    /// Also `None`, with no error, for a class that only a newer Stoker can read.
    #[serde(default, deserialize_with = "if_readable")]
    #[schemars(!default)]
    pub class: Option<Class>,
    pub dla_cores: Option<u32>,
    /// `None` is every model.
    pub models: Option<Vec<Name>>,
    pub error: Option<Error>,
}

fn if_readable<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Class>, D::Error> {
    serde_json::Value::deserialize(from).map(|class| serde_json::from_value(class).ok())
}

impl Document for Report {
    const KIND: &'static str = "report";
}

impl Report {
    /// Whether its Stoker is newer than 0.1.0.
    pub(crate) fn knows_roles(&self) -> bool {
        self.reads.is_some()
    }

    /// Why it would refuse what this key has signed.
    pub(crate) fn refuses(&self, (key, role): &Signer) -> Option<String> {
        let has_role = match role {
            Some(Role::Release) => self.takes_code_from(key),
            Some(Role::Rollout) => self.obeys(key),
            _ => true,
        };
        match role {
            _ if !self.trusts.contains(key) => Some(format!("the key {key}")),
            Some(role) if !has_role => Some(format!("the key {key} as a {role} key")),
            _ => None,
        }
    }

    /// Whether it takes releases that the key with this id has signed.
    pub(crate) fn takes_code_from(&self, key: &str) -> bool {
        self.trust.as_ref().map_or(&self.trusts, |trust| &trust.release).iter().any(|id| id == key)
    }

    /// Whether it takes desired state and questions that the key with this id has signed.
    pub(crate) fn obeys(&self, key: &str) -> bool {
        self.trust.as_ref().map_or(&self.trusts, |trust| &trust.rollout).iter().any(|id| id == key)
    }

    pub fn runtimes_for<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a Runtime> {
        self.runtimes.iter().filter(|runtime| runtime.models.as_ref().is_none_or(|only| only.contains(model)))
    }

    pub fn classes_for<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a Class> {
        self.runtimes_for(model).filter_map(|runtime| runtime.class.as_ref())
    }

    /// For a class that cannot be read here, the name that the device gives it.
    pub(crate) fn class_name(&self, runtime: &Runtime) -> Option<String> {
        let own_name =
            || self.models.iter().filter(|it| it.runtime == runtime.name).find_map(|it| it.class.clone());
        let unreadable = || runtime.error.is_none().then(|| own_name().unwrap_or("unknown".into()));
        runtime.class.as_ref().map(Class::name).or_else(unreadable)
    }

    /// The device may have the model, but had no room to say so.
    pub(crate) fn leaves_out(&self, model: &Name) -> bool {
        self.models_left_out > 0 && !self.models.iter().any(|status| status.name == *model)
    }

    /// The model's status on each runtime that still takes it.
    pub(crate) fn slots_of<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a ModelStatus> {
        self.models.iter().filter(move |status| status.name == *model && status.state != State::Retired)
    }

    /// Whether a change on the device itself outranks what the fleet wants for the model.
    pub(crate) fn overrides(&self, model: &Name) -> bool {
        self.models.iter().any(|status| status.name == *model && status.pinned)
    }

    /// Whether the model changes only together with a set there.
    pub(crate) fn has_in_a_set(&self, model: &Name) -> bool {
        self.models.iter().any(|status| status.name == *model && status.set.is_some())
    }

    pub fn as_candidate(&self, model: &Name) -> Candidate<'_> {
        Candidate {
            id: &self.device,
            labels: &self.labels,
            classes: self.runtimes_for(model).filter_map(|runtime| self.class_name(runtime)).collect(),
        }
    }

    /// Without what changes from second to second.
    pub fn lasting(&self) -> Self {
        let memory = self.memory.map(Capacity::lasting);
        Self { models: self.models.iter().map(ModelStatus::lasting).collect(), memory, ..self.clone() }
    }
}

/// Retained on `…/online`. The broker itself sends the last will, so this cannot be signed afresh.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Presence {
    pub online: bool,
    /// Random for each process, which shows when two share an id.
    pub instance: u32,
    /// Absent from a last will, and from 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<super::attendance::Lease>,
}

impl Document for Presence {
    const KIND: &'static str = "presence";
}
