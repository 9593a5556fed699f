//! What a rollout tells whoever runs it: events while it runs, and an outcome at the end.

use crate::base::{Digest, Error, Name, Span};
use crate::fleet::failure::Failure;
use crate::protocol::desired::Rule;
use serde::Serialize;

/// The devices that are being watched.
#[derive(Clone, Copy)]
pub enum Group {
    Canaries,
    Wave { percent: u8 },
}

/// What a rollout is doing. One that lasts is told again and again.
pub enum Event<'a> {
    BrokerAway(&'a Error),
    Building { builders: Vec<&'a Name> },
    FetchingPlan { builder: &'a Name },
    SignedPlan { builder: &'a Name, class: &'a str },
    NoBuilder { class: &'a str, cause: &'a Error },
    Counted { group: Group, devices: usize, done: usize, failed: usize, offline: usize },
    Soaking { group: Group, time: Span },
}

/// Who built for one class.
#[derive(Serialize)]
pub struct Build {
    pub class: String,
    /// `None` if the class builds for itself.
    pub builder: Option<Name>,
    pub error: Option<Error>,
}

keywords!(
    /// How a rollout ended.
    Ending {
        Published = "published", Complete = "complete", Halted = "halted", Withdrawn = "withdrawn",
        Unfinished = "unfinished",
    }
);

/// What a rollout did; the JSON of `fleet rollout`.
#[derive(Serialize)]
pub struct Outcome {
    pub name: Name,
    pub version: Name,
    pub release: Digest,
    pub device: Option<Name>,
    pub generation: u32,
    pub outcome: Ending,
    /// The devices have stopped before the switch.
    pub staged: bool,
    pub builds: Vec<Build>,
    pub canaries: Vec<Name>,
    pub done: Vec<Name>,
    pub unfinished: Vec<Name>,
    pub offline: Vec<Name>,
    /// Left alone, for a pin or a local override.
    pub pinned: Vec<Name>,
    /// Their Stoker lacks a feature of the release, so they keep what they have.
    pub too_old: Vec<Name>,
    pub failures: Vec<Failure>,
    pub cleared_rules: Vec<Rule>,
    pub warnings: Vec<Error>,
    #[serde(skip)]
    pub error: Option<Error>,
}
