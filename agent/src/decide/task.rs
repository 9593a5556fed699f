//! The steps that deciding can come to.

use crate::base::{Digest, Error, FileRef, Name};
use crate::records::{TaskKind, members::Members};
use crate::release::Prebuilt;
use serde::Serialize;

/// What comes next for one slot.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Do(Task),
    Probing,
    /// Only the operator can move this on.
    AwaitPlan(String),
    /// A set waits for its members, or a member for its set.
    AwaitSet,
    Staged,
    Failed(Error),
    Settled,
    /// Its runtime has left the config. The engines stay.
    Retired,
}

impl Step {
    pub fn task(&self) -> Option<&Task> {
        if let Self::Do(task) = self { Some(task) } else { None }
    }
}

/// A task stays equal to itself while it runs, and is cancelled once another is decided.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Task {
    FetchRelease {
        release: Digest,
    },
    FetchSupplement {
        release: Digest,
        id: Digest,
    },
    /// `spare` files are not needed until the runtime changes.
    Fetch {
        release: Digest,
        files: Vec<FileRef>,
        spare: bool,
    },
    Build {
        release: Digest,
        seed: Option<FileRef>,
    },
    /// Lays out a plan that exists already.
    Place {
        release: Digest,
        plan: Plan,
    },
    Audit {
        engine: String,
    },
    Test {
        engine: String,
    },
    Switch {
        engine: String,
    },
    Revert {
        engine: String,
    },
    /// Brings a member's own link to where its set has it.
    Follow {
        engine: String,
    },
    /// Reloads the apps, and waits for them to confirm.
    Announce {
        engine: String,
    },
    Remove,
}

/// A plan that needs no build.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Plan {
    Prebuilt(Box<Prebuilt>),
    /// One with the same key, from any model or runtime of this device.
    Twin {
        model: Name,
        runtime: Name,
        engine: String,
    },
    /// The engines of a set's members.
    Set(Members),
}

impl Task {
    pub fn release(&self) -> Option<Digest> {
        match self {
            Self::FetchRelease { release }
            | Self::FetchSupplement { release, .. }
            | Self::Fetch { release, .. }
            | Self::Build { release, .. }
            | Self::Place { release, .. } => Some(*release),
            _ => None,
        }
    }

    pub fn uses_network(&self) -> bool {
        self.kind() == TaskKind::Fetch
    }

    pub fn uses_gpu(&self) -> bool {
        matches!(self, Self::Build { .. } | Self::Test { .. })
    }

    pub fn kind(&self) -> TaskKind {
        match self {
            Self::FetchRelease { .. } | Self::FetchSupplement { .. } | Self::Fetch { .. } => TaskKind::Fetch,
            Self::Build { .. } => TaskKind::Build,
            Self::Place { .. } => TaskKind::Place,
            Self::Audit { .. } => TaskKind::Audit,
            Self::Test { .. } => TaskKind::Test,
            Self::Switch { .. } | Self::Follow { .. } => TaskKind::Switch,
            Self::Revert { .. } => TaskKind::Rollback,
            Self::Announce { .. } => TaskKind::Confirm,
            Self::Remove => TaskKind::Remove,
        }
    }
}
