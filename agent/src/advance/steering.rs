//! What an operator's word does to a rollout's record.

use super::record::{Phase, Record, Step};
use super::time::Time;
use crate::base::{Name, Result};

impl Record {
    fn refuse_unless_moving(&self) -> Result<()> {
        if self.is_stopped() {
            fail!(Halted, "it is {}", self.describe());
        }
        self.refuse_without_policy()
    }

    pub(crate) fn refuse_without_policy(&self) -> Result<()> {
        if self.policy.is_none() {
            fail!(
                BadArguments,
                "Stoker 0.1.0 began it and did not record its flags; repeat its `stoker fleet rollout` command"
            );
        }
        Ok(())
    }

    pub fn pause(&mut self) -> Result<()> {
        self.refuse_unless_moving()?;
        self.progress.paused = true;
        Ok(())
    }

    /// Goes on after a pause, a halt or a withdrawal. The timeout starts again, and a soak does not.
    pub fn resume(&mut self, now: Time) {
        match self.step {
            Step::Halted => self.step = Step::Waves,
            Step::Withdrawn => {
                (self.step, self.percent, self.up_to_rank) = (Step::Build, None, None);
                self.reached.clear();
                self.progress.returned.clear();
            }
            _ if matches!(self.progress.phase, Phase::Soaking | Phase::Approval) => {
                (self.progress.paused, self.progress.overdue) = (false, false);
                return;
            }
            _ => {
                self.progress.paused = false;
                return self.progress.enter(self.progress.phase, now);
            }
        }
        self.failures.clear();
        self.progress.late.clear();
        self.progress.paused = false;
        self.progress.enter(Phase::Opening, now);
    }

    /// For the same `fleet rollout` again. The devices that are offline by now are no longer waited for.
    pub fn repeat(&mut self, canaries: Vec<Name>, now: Time) {
        let was_paused = self.progress.paused && !self.is_stopped();
        self.resume(now);
        let has_new_canaries = self.percent.is_none() && self.canaries != canaries;
        if has_new_canaries {
            self.step = if canaries.is_empty() { Step::Build } else { self.step };
            self.canaries = canaries;
        }
        if has_new_canaries || matches!(self.progress.phase, Phase::Working | Phase::Passed) {
            self.progress.enter(Phase::Opening, now);
        }
        self.progress.paused = was_paused;
    }

    /// Gives the approval, or ends the soak. With `force`, the step's devices are not waited for either.
    pub fn promote(&mut self, force: bool, now: Time) -> Result<()> {
        self.refuse_unless_moving()?;
        match self.progress.phase {
            _ if self.progress.paused => fail!(Busy, "it is paused; run `stoker fleet resume` first"),
            _ if self.step == Step::Build => fail!(Busy, "it has not reached its canaries or its first wave"),
            Phase::Forced => {}
            _ if force => self.progress.enter(Phase::Forced, now),
            Phase::Promoted => {}
            Phase::Soaking | Phase::Approval => self.progress.enter(Phase::Promoted, now),
            Phase::Opening | Phase::Working | Phase::Passed => {
                fail!(Busy, "it is waiting for devices ({}); --force goes on without them", self.describe())
            }
        }
        Ok(())
    }
}
