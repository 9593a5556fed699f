//! What an operator asks of a rollout.

use super::hosting::Hosting;
use super::notifier::Recipients;
use crate::advance::requirement::Requirement;
use crate::advance::{Allowance, Group, Policy, parse_wave};
use crate::base::{Name, Result, Span};
use crate::protocol::selector::Selector;
use std::collections::BTreeSet;

/// Nobody reads the summary of a detached rollout, so it is not complete until most devices are done.
const DETACHED_MIN_DONE: Allowance = Allowance::Percent(51.0);

/// A rollout's devices, files and steps. The comments are the `--help` text.
#[derive(clap::Args)]
pub struct Options {
    #[arg(skip)]
    pub select: Selector,
    /// Widen a withdrawn, halted or unfinished rollout without the steps that it had
    #[arg(long)]
    pub force: bool,
    /// Publish even if the host lacks the release's files, or no device trusts its key
    #[arg(long)]
    pub skip_checks: bool,
    /// Devices stop before the switch, until a rollout without this flag
    #[arg(long)]
    pub stage: bool,
    #[command(flatten)]
    pub hosting: Hosting,
    /// Devices that build for their class [default: those enrolled with --builder]
    #[arg(long = "builder", value_name = "ID", value_delimiter = ',', help_heading = "Steps")]
    pub builders: Vec<Name>,
    /// Every device builds for itself
    #[arg(long, conflicts_with = "builders", help_heading = "Steps")]
    pub no_builders: bool,
    /// One enrolled device of each class goes first; if it fails, the release is withdrawn
    #[arg(long, help_heading = "Steps")]
    pub canaries: bool,
    /// As --canaries, with this device for its class
    #[arg(long = "canary", value_name = "ID", value_delimiter = ',', help_heading = "Steps")]
    pub named_canaries: Vec<Name>,
    /// Go on if this class has no canary online
    #[arg(long, value_name = "CLASS", help_heading = "Steps")]
    pub no_canary_for: Vec<String>,
    /// Shares of the fleet to reach in turn, such as 10,50; the rest follows
    #[arg(long, value_name = "PERCENT", value_delimiter = ',', value_parser = parse_wave, help_heading = "Steps")]
    pub waves: Vec<u8>,
    /// How long the canaries, and each wave, must stay well before the next
    #[arg(long, value_name = "TIME", default_value = "0s", help_heading = "Steps")]
    pub soak: Span,
    /// Halt once more devices than this have failed: a number, or a share of those reached
    #[arg(long, value_name = "N|N%", default_value = "5%", help_heading = "Steps")]
    pub max_failures: Allowance,
    /// How long each step may take
    #[arg(long, value_name = "TIME", default_value = "6h", help_heading = "Steps")]
    pub timeout: Span,
    /// Wait for the devices that are online, even with no canaries or waves
    #[arg(long, help_heading = "Steps")]
    pub wait: bool,
    /// Record the rollout and return; `fleet advance` or `fleet controller` moves it on
    #[arg(long, conflicts_with_all = ["serve", "notify"], help_heading = "Steps")]
    pub detach: bool,
    /// Wait for `fleet promote` after these steps, such as canaries,50 [default: after the first]
    #[arg(long, value_name = "STEPS", num_args = 0..=1, value_delimiter = ',', help_heading = "Steps")]
    pub approve: Option<Vec<Group>>,
    /// What the apps' numbers must come to, such as 'fps>=28' or 'detections>=0.8*before'; can be repeated
    #[arg(long, value_name = "BOUND", conflicts_with = "stage", help_heading = "Steps")]
    pub require: Vec<Requirement>,
    /// It is complete only once this many of its devices are done, late ones counted [default with --detach: 51%]
    #[arg(long, value_name = "N|N%", help_heading = "Steps")]
    pub min_done: Option<Allowance>,
    /// Devices that miss their wave do not switch until the rollout lets them in; --detach implies it
    #[arg(long, help_heading = "Steps")]
    pub hold_late: bool,
    #[command(flatten)]
    pub recipients: Recipients,
}

impl Options {
    pub(crate) fn has_canaries(&self) -> bool {
        self.canaries || !self.named_canaries.is_empty()
    }

    pub(super) fn has_waves(&self) -> bool {
        self.waves.iter().any(|percent| *percent < 100)
    }

    pub(super) fn is_watched(&self) -> bool {
        let has_gate = !self.require.is_empty() || self.min_done.is_some() || self.hold_late;
        self.has_canaries()
            || self.wait
            || self.detach
            || self.hosting.serve
            || !self.waves.is_empty()
            || has_gate
    }

    /// Refuses flags that would do nothing.
    pub(crate) fn check(&self) -> Result<()> {
        if self.soak.0 > 0 && !self.has_canaries() && self.waves.is_empty() && self.require.is_empty() {
            fail!(BadArguments, "--soak is the time between steps, so it needs --canaries or --waves");
        }
        let (steps, Some(approve)) = (self.steps(), &self.approve) else { return Ok(()) };
        if steps.is_empty() {
            fail!(BadArguments, "--approve holds a rollout between steps, so it needs --canaries or --waves");
        }
        match approve.iter().find(|step| !steps.contains(step)) {
            Some(step) => fail!(
                BadArguments,
                "--approve {step} names no step of this rollout that another follows; it has {}",
                crate::base::text::join(steps, ", ")
            ),
            None => Ok(()),
        }
    }

    fn early_waves(&self) -> Vec<u8> {
        Vec::from_iter(BTreeSet::from_iter(self.waves.iter().copied().filter(|percent| *percent < 100)))
    }

    /// All but the last wave.
    fn steps(&self) -> Vec<Group> {
        let waves = self.early_waves().into_iter().map(|percent| Group::Wave { percent });
        self.has_canaries().then_some(Group::Canaries).into_iter().chain(waves).collect()
    }

    /// A command that resumes a rollout keeps the `recorded` safeguards that it does not name, unless it is forced.
    pub(super) fn policy(&self, recorded: Option<&Policy>) -> Policy {
        let kept = recorded.filter(|_| !self.force);
        Policy {
            wait: self.is_watched() || kept.is_some_and(|kept| kept.wait),
            waves: self.early_waves(),
            soak: self.soak,
            timeout: self.timeout,
            max_failures: self.max_failures,
            min_done: (self.min_done.or(kept.and_then(|kept| kept.min_done)))
                .or(self.detach.then_some(DETACHED_MIN_DONE)),
            approve: match &self.approve {
                Some(steps) if steps.is_empty() => self.steps().into_iter().take(1).collect(),
                Some(steps) => steps.clone(),
                None => kept.map(|kept| kept.approve.clone()).unwrap_or_default(),
            },
            require: match kept {
                Some(kept) if self.require.is_empty() => kept.require.clone(),
                _ => self.require.clone(),
            },
            hold_late: self.hold_late || self.detach || kept.is_some_and(|kept| kept.hold_late),
            no_canary_for: self.no_canary_for.clone(),
        }
    }
}
