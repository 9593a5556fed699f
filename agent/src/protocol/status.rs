//! What a device says about its models, to a command and to the fleet.

use crate::base::control::Progress;
use crate::base::{Digest, Error, Name, text};
use crate::records::{engine::Origin, numbers::Numbers};
use crate::runtime::memory::BuildMemory;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

keywords!(
    /// How far a model has come on one runtime.
    State {
    Waiting = "waiting", Fetching = "fetching", Building = "building", Paused = "paused", Testing = "testing",
    Staged = "staged", Switching = "switching", Confirming = "confirming", Installed = "installed", Serving = "serving",
    Retrying = "retrying", Failed = "failed", Unloadable = "unloadable", Removed = "removed", Retired = "retired";
    /// From a newer Stoker.
    Other
});

/// The whole device, as `stoker status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub daemon: bool,
    pub device_id: Option<Name>,
    pub broker: Option<Broker>,
    pub generation: Option<u64>,
    pub refused: Option<Error>,
    /// What is amiss, and is no one model's failure.
    pub warnings: Vec<Error>,
    /// Each hold, and the seconds that it has left.
    pub holds: BTreeMap<Name, u64>,
    pub models: Vec<ModelStatus>,
    /// Something will change soon, without anyone's help.
    pub busy: bool,
}

impl Status {
    /// One entry for each runtime that the model is on.
    pub(crate) fn of<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a ModelStatus> {
        self.models.iter().filter(move |entry| entry.name == *model)
    }
}

/// The state of the link to the broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    pub connected: bool,
    pub error: Option<Error>,
}

/// One model on one runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelStatus {
    pub name: Name,
    pub runtime: Name,
    pub class: Option<String>,
    pub state: State,
    pub reason: String,
    pub error: Option<Error>,
    /// From `version` to `unconfirmed`, these describe the live engine.
    pub version: Option<Name>,
    pub release: Option<Digest>,
    pub verified: Option<bool>,
    pub origin: Option<Origin>,
    pub sha256: Option<Digest>,
    pub build_seconds: Option<f64>,
    /// What its build took, if this device made it and could measure that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_memory: Option<BuildMemory>,
    pub latency_ms: Option<f64>,
    /// The Jetson's, while the latency was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_mode: Option<String>,
    /// How its outputs were judged, and how close they came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged: Option<String>,
    /// What its apps last measured with it, such as frames a second.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub numbers: Numbers,
    /// What they measured with the release before it, just before the switch.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub numbers_before: Numbers,
    /// Why the app did not confirm it, where there was no engine to go back to.
    pub unconfirmed: Option<Error>,
    pub wanted: Option<Name>,
    pub wanted_release: Option<Digest>,
    pub pinned: bool,
    /// The set that it switches with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<Name>,
    /// Of a set: the version of each member in its live engine.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<Name, Name>,
    pub notes: Vec<String>,
    pub progress: Option<Progress>,
    /// There is a next step, even if it has to wait.
    pub pending: bool,
    pub busy: bool,
}

impl ModelStatus {
    pub fn fault(&self) -> Option<&Error> {
        self.error.as_ref().or(self.unconfirmed.as_ref())
    }

    /// A report may have been sent during housekeeping, whose end is no news, so `pending` alone does not say.
    pub(crate) fn is_on_its_way(&self) -> bool {
        self.pending && !matches!(self.state, State::Installed | State::Serving)
    }

    /// As in "fps 29.7 (before: 30.1), people 41".
    pub(crate) fn describe_numbers(&self) -> String {
        let before =
            |name| self.numbers_before.get(name).map(|it| format!(" (before: {it})")).unwrap_or_default();
        text::join(self.numbers.iter().map(|(name, value)| format!("{name} {value}{}", before(name))), ", ")
    }

    /// Without what changes from second to second.
    pub fn lasting(&self) -> Self {
        Self { reason: String::new(), progress: None, pending: false, busy: false, ..self.clone() }
    }
}

/// The output of the last build or test on one runtime.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Log {
    pub runtime: Name,
    /// `build` or `test`.
    #[schemars(extend("enum" = ["build", "test"]))]
    pub kind: String,
    pub text: String,
}

impl Log {
    /// Control characters go too, since JSON makes six bytes of each.
    pub fn keep_tail(&mut self, bytes: usize) {
        let start = self.text.ceil_char_boundary(self.text.len().saturating_sub(bytes));
        self.text = self.text[start..].replace(|c: char| c.is_control() && c != '\n', " ");
    }
}

pub fn unknown_model(model: &Name) -> Error {
    error!(UnknownModel, "there is no model called {model} here; `stoker status` lists them")
}
