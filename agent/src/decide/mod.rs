//! What to do next, as pure functions of what is known. Nothing here touches files, the network or
//! a clock, so a restart, a replayed message and normal work all take the same path.
//!
//! `View::decide` picks a slot's next step, `gate` says whether it may start now, and `retry` how often.

mod adopt;
mod audience;
pub(crate) mod estimate;
pub mod gate;
mod links;
mod membership;
mod memory;
mod pursue;
pub mod readings;
pub mod retry;
pub mod schedule;
mod sets;
mod task;
#[cfg(test)]
mod tests;
mod world;

pub use audience::Audience;
pub use task::{Plan, Step, Task};
pub use world::{View, World};

use crate::records::Engine;
use crate::runtime::Facts;

impl View<'_> {
    pub fn decide(&self) -> Step {
        if self.wish.is_some_and(|wish| wish.release.is_none()) {
            return if self.world.stored_slots.contains_key(self.slot) {
                self.attempt(Task::Remove)
            } else {
                Step::Settled
            };
        }
        if !self.world.config.runtimes_for(&self.slot.model).any(|runtime| *runtime == self.slot.runtime) {
            return Step::Retired;
        }
        let Some(probe) = self.probe else { return Step::Probing };
        if let Some(step) = self.follow_set() {
            return step;
        }
        if let Some(fallback) = self.own_fallback().filter(|_| self.link_is_astray()) {
            return self.attempt(Task::Revert { engine: fallback.id() });
        }
        let live = self.stored.live();
        if let Some(step) = live.and_then(|live| self.tend(live)) {
            return step;
        }
        let facts = match &probe.facts {
            Ok(facts) => facts,
            Err(error) => return Step::Failed(error.clone()),
        };
        if self.is_set() {
            return self.decide_for_set(facts);
        }
        let Some(wanted) = self.wanted() else { return Step::Settled };
        // A test may have failed only because the plan was damaged, which a new build mends.
        let suspects = self.failed_engines().filter(|engine| !engine.damaged && !self.is_audited(engine));
        let mut audits = suspects.map(|engine| self.attempt(Task::Audit { engine: engine.id() }));
        if let Some(audit) = audits.find(|step| step.task().is_some()) {
            return audit;
        }
        let step = match (self.pursue(wanted, facts), live) {
            // Nothing will replace it, and its test needs a download or has been given up.
            (Step::Settled, Some(live)) if live.test_under(facts).is_none() => self.test(live),
            (step, _) => self.leave_switch_to_set(step),
        };
        let Some(live) = live.filter(|live| live.release != wanted) else { return step };

        // What serves today is kept fit while its successor is out of reach. In an outage, anything
        // that needs the network is out of reach.
        let outage = self.outage().is_some();
        if step.task().is_some_and(|task| !(outage && task.uses_network())) {
            return step;
        }
        match self.leave_switch_to_set(self.pursue(live.release, facts)) {
            Step::Do(task) if !task.uses_network() => Step::Do(task),
            _ => step,
        }
    }

    /// What the live engine needs before anything new is begun.
    fn tend(&self, live: &Engine) -> Option<Step> {
        let is_bad = live.damaged
            || self.entry.rejection_of(&live.id()).is_some()
            || self.failure_of(live).is_some()
            || self.member_fault(live).is_some();
        if let Some(fallback) = self.own_fallback().filter(|_| is_bad) {
            return Some(self.attempt(Task::Revert { engine: fallback.id() }));
        }
        // An app may open the members by their own paths.
        if let Some(step) = self.await_followers() {
            return Some(step);
        }
        let told = self.announcement().is_some_and(|told| told.started.is_empty());
        let can_serve = self.outage().is_none();
        let retest = |facts: &&Facts| can_serve && !live.is_set() && live.test_under(facts).is_none();
        let needs = [
            (!told && can_serve && !self.listeners().is_empty())
                .then(|| self.attempt(Task::Announce { engine: live.id() })),
            (!live.damaged && !self.is_audited(live))
                .then(|| self.attempt(Task::Audit { engine: live.id() })),
            self.facts().filter(retest).map(|_| self.test(live)),
        ];
        needs.into_iter().flatten().find(|step| step.task().is_some_and(|task| !task.uses_network()))
    }
}

old_paths!(decide);
