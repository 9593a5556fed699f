//! `ledger.json`: what is wished for, and how far the device has come with it.

use super::{engine::Engine, history::TaskKind, numbers::Measurement};
use crate::base::clock::{Moment, Uptime};
use crate::base::document::Document;
use crate::base::{Code, Digest, Error, Name, Span};
use crate::runtime::memory::Savings;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const FILE: &str = "ledger.json";
pub const UPTIME_SAVED_EVERY: Span = Span::minutes(5);
const LINEAGE_LIMIT: usize = 8;
const REJECTION_LIMIT: usize = 32;

/// What a device must remember that its engines' records do not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub uptime: Uptime,
    pub models: BTreeMap<Name, ModelEntry>,
    /// Each hold's name, and when it expires.
    pub holds: BTreeMap<Name, Moment>,
    /// Written before an app is stopped, so that it is started again after a crash.
    pub stopped_apps: BTreeMap<Name, Moment>,
}

impl Document for Ledger {
    const KIND: &'static str = "ledger";
}

/// What is wished for one model, and how far each runtime has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelEntry {
    pub fleet: Option<Wish>,
    /// The local override, which wins until `unpin`.
    pub local: Option<Wish>,
    /// While it is in a set, that decides in place of the fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<Membership>,
    /// The generations up to which the fleet's orders, and this device's own, have been carried out.
    pub obeyed: [u64; 2],
    pub runtimes: BTreeMap<Name, SlotEntry>,
}

/// The set that a model is in, and what that asks of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: Name,
    pub wish: Wish,
}

/// The release that a model should run, and where to get it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    /// `None` asks for the model's removal.
    pub release: Option<Digest>,
    pub version: Option<Name>,
    pub sources: Sources,
    pub supplements: Vec<Digest>,
    /// Stop before the switch.
    pub stage: bool,
    /// Offer the tested engine to the operator.
    pub share: bool,
}

/// Where a release's files can be had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    /// Each serves the release's folder.
    pub urls: Vec<String>,
    /// Path in the folder to its own URL, for presigned links.
    pub files: BTreeMap<String, String>,
    pub broker: bool,
}

impl Sources {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The past and the unfinished work of one model on one runtime.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotEntry {
    /// The engines that went live, oldest first.
    pub lineage: Vec<String>,
    /// The live engine, while a failure to confirm it would roll it back.
    pub on_trial: Option<String>,
    /// The apps that were down just before the switch to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub down_before: Vec<Name>,
    /// The engines of the lineage whose trial still waits for an app to start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untried: Vec<String>,
    pub announced: Option<Announcement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measurement: Option<Measurement>,
    pub rejected: Vec<Rejection>,
    pub attempts: BTreeMap<String, Attempts>,
    pub waiting_since: Option<Moment>,
    /// Only engines from this sequence number on will do.
    pub rebuild_from: Option<u64>,
    /// Someone asked not to wait for idle time or a window. Ends when the work is done.
    pub hurry: bool,
    /// A staged release that may now go live.
    pub released: Option<Digest>,
    /// A release on which the operator has stopped the work.
    pub cancelled: Option<Digest>,
    #[serde(default, skip_serializing_if = "StepDown::is_untouched")]
    pub step_down: StepDown,
    /// A release whose converted model did not build here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconverted: Option<Digest>,
}

/// How far the work in hand has stepped down for memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepDown {
    pub taken: Savings,
    /// Each of these broke the build in another way.
    pub ruled_out: Savings,
}

impl StepDown {
    pub(crate) fn is_untouched(&self) -> bool {
        self.taken.is_empty() && self.ruled_out.is_empty()
    }
}

/// What the apps were last told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub engine: String,
    pub apps: Vec<String>,
    pub confirmed: bool,
    pub error: Option<Error>,
    /// The apps that were down, and hear of it when they start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Name>,
    /// Those that have been seen to start, and are to hear of it now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub started: Vec<Name>,
}

/// An engine that was rolled back, and stays out until someone says to try again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub engine: String,
    pub release: Digest,
    pub error: Error,
}

/// How often one task has been tried, and how that went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u32,
    /// The most bytes downloaded or timings cached so far. Passing it starts the count afresh.
    pub progress: u64,
    pub not_before: Moment,
    pub failure: Option<Error>,
    pub given_up: bool,
}

impl Ledger {
    /// The network may be back: downloads that failed with one of these codes go on at once.
    pub fn retry_downloads(&mut self, after: impl Fn(Code) -> bool) {
        for slot in self.models.values_mut().flat_map(|model| model.runtimes.values_mut()) {
            slot.attempts.retain(|key, tried| {
                TaskKind::of_attempts(key) != Some(TaskKind::Fetch)
                    || tried.failure.as_ref().is_none_or(|error| !after(error.code))
            });
        }
    }

    /// Drops expired holds, and notes the uptime now and then while some wait depends on it. With
    /// nothing waiting, nothing changes, and so nothing is written.
    pub fn keep_time(&mut self) {
        let now = self.uptime.now();
        self.holds.retain(|_, until| *until > now);
        let waits = |slot: &SlotEntry| {
            slot.waiting_since.is_some()
                || slot.attempts.values().any(|tried| !tried.given_up && tried.not_before > now)
        };
        let is_waiting = !self.holds.is_empty()
            || self.models.values().flat_map(|model| model.runtimes.values()).any(waits);
        if is_waiting && self.uptime.unsaved() > UPTIME_SAVED_EVERY {
            self.uptime.mark();
        }
    }
}

impl Wish {
    /// For the release of an engine that is here already.
    pub(crate) fn of(engine: &Engine) -> Self {
        Self { release: Some(engine.release), version: Some(engine.version.clone()), ..Self::default() }
    }
}

impl ModelEntry {
    pub fn wish(&self) -> Option<&Wish> {
        self.local.as_ref().or(self.set.as_ref().map(|set| &set.wish)).or(self.fleet.as_ref())
    }

    /// Applies a change of wish. Another release starts every count and deadline afresh.
    pub fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.wish().map(|wish| wish.release);
        change(self);
        if self.wish().map(|wish| wish.release) != before {
            self.runtimes.values_mut().for_each(|slot| {
                slot.attempts.clear();
                slot.cancelled = None;
                slot.finish();
            });
        }
    }
}

impl SlotEntry {
    /// Ends what was asked for the work in hand.
    pub fn finish(&mut self) {
        self.attempts.retain(|_, attempts| attempts.given_up);
        self.waiting_since = None;
        self.rebuild_from = None;
        self.released = None;
        self.hurry = false;
        self.step_down = StepDown::default();
    }

    /// An attempt at such a task has been counted, and has not succeeded.
    pub(crate) fn has_begun(&self, kind: TaskKind) -> bool {
        self.attempts.keys().any(|key| TaskKind::of_attempts(key) == Some(kind))
    }

    /// Someone said to try again.
    pub fn forgive(&mut self) {
        self.attempts.clear();
        self.rejected.clear();
        self.step_down = StepDown::default();
        self.cancelled = None;
        self.rebuild_from = None;
        self.announced.take_if(|told| told.error.is_some());
    }

    pub fn rejection_of(&self, engine: &str) -> Option<&Rejection> {
        self.rejected.iter().find(|rejection| rejection.engine == engine)
    }

    pub(crate) fn reject_engine(&mut self, engine: &Engine, error: Error) {
        self.reject(Rejection { engine: engine.id(), release: engine.release, error });
    }

    pub fn reject(&mut self, rejection: Rejection) {
        self.rejected.push(rejection);
        self.rejected.drain(..self.rejected.len().saturating_sub(REJECTION_LIMIT));
    }

    pub fn append_to_lineage(&mut self, engine: String) {
        self.lineage.push(engine);
        self.lineage.drain(..self.lineage.len().saturating_sub(LINEAGE_LIMIT));
    }

    /// The link is the truth: the ledger is written before a switch and after a rollback, and
    /// power can fail between the two.
    pub fn follow_link(&mut self, current: Option<&String>) {
        match self.lineage.iter().rposition(|engine| Some(engine) == current) {
            Some(position) => self.lineage.truncate(position + 1),
            None => self.lineage = Vec::from_iter(current.cloned()),
        }
        self.on_trial.take_if(|engine| Some(&*engine) != current);
        self.untried.retain(|engine| self.lineage.contains(engine));
    }
}
