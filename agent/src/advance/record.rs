//! A rollout's place in the fleet file. It is all that moving the rollout on needs.

use super::failure::Failure;
use super::policy::{Group, Policy};
use super::time::Time;
use crate::base::{Error, Name};
use crate::protocol::desired::{Rule, Target};
use crate::protocol::selector::{Selector, rank};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The bytes that one list of ids may take of a desired state's 128 KiB.
const IDS_LIMIT: usize = 48 << 10;

keywords!(
    /// How far a rollout has come.
    Step {
        Build = "build", Canaries = "canaries", Waves = "waves",
        /// It is complete, and still answers for the devices that were away.
        Late = "late",
        Halted = "halted", Withdrawn = "withdrawn",
    }
);

impl Step {
    /// `percent` is the wave's.
    pub(crate) fn describe(self, percent: Option<u8>) -> String {
        match self {
            Self::Build => "on the builders".into(),
            Self::Canaries => "on the canaries".into(),
            Self::Waves => format!("wave {}%", percent.unwrap_or(0)),
            Self::Late => "complete but for late devices".into(),
            Self::Halted => format!("halted at {}%", percent.unwrap_or(0)),
            Self::Withdrawn => "withdrawn".into(),
        }
    }
}

keywords!(
    /// How far the current step has come.
    #[derive(Default)]
    Phase {
        /// Its devices are still to be worked out.
        #[default]
        Opening = "opening",
        Working = "working", Soaking = "soaking", Approval = "approval",
        /// An operator has approved it, or cut its soak short.
        Promoted = "promoted",
        /// An operator has said not to wait for its devices.
        Forced = "forced",
        /// Only the last wave rests here, while late devices are away.
        Passed = "passed",
    }
);

/// A rollout that is under way, or was stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub step: Step,
    #[serde(default, skip_serializing_if = "Selector::is_everyone")]
    pub select: Selector,
    /// Those that have been told to build.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builders: Vec<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub canaries: Vec<Name>,
    /// The wave that is out, and the rank that it reaches.
    pub percent: Option<u8>,
    pub up_to_rank: Option<u32>,
    /// The devices that are in whatever their rank. After a halt, they are those that keep the release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reached: Vec<Name>,
    /// Why it stopped. The devices themselves have gone back, and no longer say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    pub target: Target,
    /// 0.1.0 recorded neither of these, so its rollouts move only once they are given their flags.
    pub policy: Option<Policy>,
    #[serde(default, skip_serializing_if = "Progress::is_blank")]
    pub progress: Progress,
}

/// What the steps have to remember.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Progress {
    /// The release's folder, from the fleet file's own.
    pub folder: PathBuf,
    /// The first that asks for the release; a report from before it says nothing.
    pub generation: u32,
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The phase has outlasted the timeout, and that has been told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// The devices that were away when their wave went out, and have not been let in since.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub late: BTreeSet<Name>,
    /// Those whose numbers still count once it is complete: they have come back since, or had failed by then.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub returned: BTreeSet<Name>,
    /// By class, the builds that are still to be made.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queues: BTreeMap<String, Queue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    /// The rules of `fleet rollback` for some of the devices, which outrank the rollout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rolled_back: Vec<Rule>,
}

impl Progress {
    fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Time) {
        (self.phase, self.since, self.overdue) = (phase, now, false);
    }
}

/// The builders that are left for one class. The first is at work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    pub builders: Vec<Name>,
    pub offline_since: Option<Time>,
}

/// Who built for one class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    pub class: String,
    /// `None` if the class builds for itself.
    pub builder: Option<Name>,
    pub error: Option<Error>,
}

/// As many of them as one rule can name.
pub(super) fn fitting<'a>(ids: impl IntoIterator<Item = &'a Name>) -> Vec<Name> {
    let mut bytes = 0;
    let fits = |id: &&Name| {
        bytes += id.len() + r#""","#.len();
        bytes <= IDS_LIMIT
    };
    ids.into_iter().take_while(fits).cloned().collect()
}

fn for_devices(ids: Vec<Name>, within: &Selector, target: Target) -> Option<Rule> {
    (!ids.is_empty()).then(|| Rule { select: Selector { ids, ..within.clone() }, target })
}

impl Record {
    pub fn new(select: Selector, target: Target) -> Self {
        Self {
            step: Step::Build,
            select,
            builders: Vec::new(),
            canaries: Vec::new(),
            percent: None,
            up_to_rank: None,
            reached: Vec::new(),
            failures: Vec::new(),
            target,
            policy: None,
            progress: Progress::default(),
        }
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.step, Step::Halted | Step::Withdrawn)
    }

    /// Whether `fleet advance` has anything to watch.
    pub fn is_moving(&self) -> bool {
        !self.is_stopped() && self.policy.is_some()
    }

    /// Whether it takes the rule's release to the rule's devices.
    pub(crate) fn is_for(&self, Rule { select, target }: &Rule) -> bool {
        (&self.select, self.target.release, self.target.stage) == (select, target.release, target.stage)
    }

    pub(crate) fn holds_late(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.hold_late)
    }

    /// The devices that are being watched, or were when it stopped.
    pub fn group(&self) -> Option<Group> {
        let has_canaries = self.step != Step::Build && !self.canaries.is_empty();
        self.percent.map(|percent| Group::Wave { percent }).or(has_canaries.then_some(Group::Canaries))
    }

    /// When the soak that is running ends.
    pub fn soak_ends(&self) -> Option<Time> {
        let soak = self.policy.as_ref()?.soak_of(self.group()?);
        (self.progress.phase == Phase::Soaking && !self.is_stopped()).then(|| self.progress.since + soak)
    }

    pub fn awaits_approval(&self) -> bool {
        self.progress.phase == Phase::Approval && !self.is_stopped()
    }

    /// Where it stands, in a few words.
    pub(crate) fn describe(&self) -> String {
        let phase = match self.progress.phase {
            _ if self.is_stopped() => "",
            _ if self.progress.paused => ", paused",
            Phase::Approval => ", awaiting approval",
            _ if self.progress.overdue => ", overdue",
            Phase::Soaking => ", soaking",
            _ => "",
        };
        self.step.describe(self.percent) + phase
    }

    pub(super) fn rank_of(&self, id: &Name) -> u32 {
        self.target.release.map_or(u32::MAX, |release| rank(&release, id))
    }

    /// The devices that are in by name.
    pub(super) fn named(&self) -> impl Iterator<Item = &Name> {
        self.canaries.iter().filter(|_| self.step != Step::Build).chain(&self.reached)
    }

    /// The rules for the devices that are meant to run the release by now.
    pub fn live_rules(&self) -> Vec<Rule> {
        let wave = self.up_to_rank.map(|rank| Rule {
            select: Selector { up_to_rank: Some(rank), ..self.select.clone() },
            target: self.target.clone(),
        });
        let named = for_devices(self.named().cloned().collect(), &Selector::default(), self.target.clone());
        named.into_iter().chain(wave).filter(|_| self.step != Step::Withdrawn).collect()
    }

    /// Builders and late devices get the engine ready, and do not switch before their turn.
    pub fn rules(&self) -> Vec<Rule> {
        let staged = |share| Target { stage: true, share, ..self.target.clone() };
        let builders =
            for_devices(self.builders.clone(), &Selector::default(), staged(self.step == Step::Build));
        let holds_late = match self.step {
            Step::Withdrawn => false,
            Step::Halted => true,
            _ => self.holds_late(),
        };
        let late = for_devices(fitting(&self.progress.late), &self.select, staged(false));
        (builders.filter(|_| !self.is_stopped()).into_iter())
            .chain(self.live_rules())
            .chain(late.filter(|_| holds_late))
            .chain(self.progress.rolled_back.iter().cloned())
            .collect()
    }
}
