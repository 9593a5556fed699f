//! A rollout's place in the fleet file. It is all that resuming needs.

use crate::base::Name;
use crate::fleet::failure::Failure;
use crate::protocol::desired::{Rule, Target};
use crate::protocol::selector::Selector;
use serde::{Deserialize, Serialize};

keywords!(
    /// How far a rollout has come.
    Step { Build = "build", Canaries = "canaries", Waves = "waves", Halted = "halted", Withdrawn = "withdrawn" }
);

impl Step {
    /// `percent` is the wave's.
    pub(crate) fn describe(self, percent: Option<u8>) -> String {
        match self {
            Self::Build => "on the builders".into(),
            Self::Canaries => "on the canaries".into(),
            Self::Waves => format!("wave {}%", percent.unwrap_or(0)),
            Self::Halted => format!("halted at {}%", percent.unwrap_or(0)),
            Self::Withdrawn => "withdrawn".into(),
        }
    }
}

/// A rollout that is under way, or was stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub step: Step,
    #[serde(default, skip_serializing_if = "Selector::is_everyone")]
    pub select: Selector,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builders: Vec<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub canaries: Vec<Name>,
    /// The wave that is out, and the rank that it reaches.
    pub percent: Option<u8>,
    pub up_to_rank: Option<u32>,
    /// After a halt, the devices that keep the release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reached: Vec<Name>,
    /// Why it stopped. The devices themselves have gone back, and no longer say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    pub target: Target,
}

fn for_devices(ids: &[Name], target: Target) -> Option<Rule> {
    (!ids.is_empty()).then(|| Rule { select: Selector::of_ids(ids.iter().cloned()), target })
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
        }
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.step, Step::Halted | Step::Withdrawn)
    }

    /// Format 1 has no place for a rollout's flags. So before the first wave, a wave that reaches nobody says
    /// that more steps were asked for: canaries or waves, and after the canaries, waves.
    pub(crate) fn plan_steps(&mut self, has_more: bool) {
        if self.percent.is_none() {
            self.up_to_rank = has_more.then_some(0);
        }
    }

    pub(crate) fn has_planned_steps(&self) -> bool {
        self.percent.is_none() && self.up_to_rank.is_some()
    }

    /// The rules for the devices that are meant to run the release by now.
    pub fn live_rules(&self) -> Vec<Rule> {
        let wave = self.up_to_rank.filter(|_| !self.has_planned_steps()).map(|rank| Rule {
            select: Selector { up_to_rank: Some(rank), ..self.select.clone() },
            target: self.target.clone(),
        });
        let named = for_devices(&[&self.canaries[..], &self.reached].concat(), self.target.clone());
        named.into_iter().chain(wave).filter(|_| self.step != Step::Withdrawn).collect()
    }

    /// A builder does not switch before its turn, and holds on to its engine until then.
    pub fn rules(&self) -> Vec<Rule> {
        let staged = Target { stage: true, share: self.step == Step::Build, ..self.target.clone() };
        for_devices(&self.builders, staged)
            .filter(|_| !self.is_stopped())
            .into_iter()
            .chain(self.live_rules())
            .collect()
    }
}
