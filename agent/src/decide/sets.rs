//! The steps of a set and of its members. A member goes as far as a tested engine. When all have one, the set
//! gathers them in an engine of its own, which is switched, confirmed and rolled back as any other is.

use super::{Plan, Step, Task, View};
use crate::base::{Digest, Name};
use crate::records::engine::{Engine, MemberEngine};
use crate::records::members::{Members, baseline_release};
use crate::runtime::Facts;

impl<'a> View<'a> {
    /// Brings a member's own link to where its set has it.
    pub(super) fn follow_set(&self) -> Option<Step> {
        let engine = self.stored.get(&self.followed()?.engine).filter(|engine| !engine.damaged)?.id();
        let lags = self.stored.current.as_ref() != Some(&engine) || self.link_is_astray();
        lags.then(|| self.attempt(Task::Follow { engine }))
    }

    /// A member goes back only with its set.
    pub(super) fn own_fallback(&self) -> Option<&'a Engine> {
        self.followed().is_none().then(|| self.fallback())?
    }

    /// A member never switches by itself, except to a new build of what it served before it joined.
    pub(super) fn leave_switch_to_set(&self, step: Step) -> Step {
        let Step::Do(Task::Switch { engine }) = &step else { return step };
        let is_rebuild = self
            .stored
            .live()
            .zip(self.stored.get(engine))
            .is_some_and(|(live, new)| live.release == new.release);
        let is_free = self.set_slot().is_none() || (is_rebuild && self.followed().is_none());
        if is_free { step } else { Step::AwaitSet }
    }

    /// The set's step while a member's own link lags behind.
    pub(super) fn await_followers(&self) -> Option<Step> {
        self.stored.live()?.members.keys().find_map(|model| {
            Some(match self.world.view(&self.member_slot(model)).follow_set()? {
                Step::Failed(error) => Step::Failed(error.about(model)),
                _ => Step::AwaitSet,
            })
        })
    }

    /// Once the live engine has been tended.
    pub(super) fn decide_for_set(&self, facts: &Facts) -> Step {
        let live = self.stored.live();
        // Nothing is left of a set that was withdrawn before it had served.
        if self.wish.is_none() && live.is_none_or(Engine::is_baseline) {
            return self.attempt(Task::Remove);
        }
        let Some(wanted) = self.wanted() else { return Step::Settled };
        let step = self.pursue_set(wanted, facts);
        // What serves today is kept fit while its successor is out of reach.
        let upkeep = live.filter(|live| live.release != wanted && step.task().is_none());
        match upkeep.map(|live| self.pursue_set(live.release, facts)) {
            Some(Step::Do(task)) => Step::Do(task),
            _ => step,
        }
    }

    fn pursue_set(&self, release: Digest, facts: &Facts) -> Step {
        let members = match self.gather(release, facts) {
            Ok(members) => members,
            Err(step) => return step,
        };
        let is_it =
            |engine: &&Engine| (engine.release, &engine.members) == (release, &members) && !engine.damaged;
        let place = |release, members| self.attempt(Task::Place { release, plan: Plan::Set(members) });
        let found = self.stored.engines.iter().find(is_it);
        if let Some(rejection) = found.and_then(|engine| self.entry.rejection_of(&engine.id())) {
            return Step::Failed(rejection.error.clone());
        }
        let baseline = self.live_members(members.keys());
        let needs_baseline = self.stored.live().is_none() && !baseline.is_empty();
        match found.map(|engine| (engine, engine.id())) {
            Some((_, id)) if self.stored.current.as_ref() == Some(&id) => Step::Settled,
            _ if self.is_staged(release) => Step::Staged,
            _ if needs_baseline && self.baseline_of(members.keys()).is_none() => {
                place(baseline_release(&baseline), baseline)
            }
            None => place(release, members),
            Some((set, engine)) if self.is_audited(set) => self.attempt(Task::Switch { engine }),
            Some((_, engine)) => self.attempt(Task::Audit { engine }),
        }
    }

    /// The engine that each member has ready, or else the set's step.
    fn gather(&self, release: Digest, facts: &Facts) -> Result<Members, Step> {
        let (set, wishes) = (&self.slot.model, self.wishes_in(release));
        if wishes.is_empty() && !self.world.releases.contains_key(&release) {
            return Err(self.attempt(Task::FetchRelease { release }));
        }
        if wishes.is_empty() || !self.stored.engines.iter().all(Engine::is_set) {
            let advice = "a set and a model cannot share a name, so remove the old one first";
            return Err(Step::Failed(error!(VersionConflict, "{set} is here already; {advice}")));
        }
        if self.stored.live().is_none_or(|live| live.release != release) {
            self.refusal_of(release).map_or(Ok(()), |error| Err(Step::Failed(error)))?;
        }
        let (mut members, mut wait) = (Members::new(), None);
        for (model, wish) in wishes {
            self.conflict_over(&model).map_or(Ok(()), |error| Err(Step::Failed(error)))?;
            let slot = self.member_slot(&model);
            match wish.release.map(|release| self.world.view(&slot).offer(release, facts)) {
                Some(Ok(engine)) => drop(members.insert(model, MemberEngine::of(engine))),
                Some(Err(Step::Failed(error))) => return Err(Step::Failed(error.about(model))),
                Some(Err(Step::Staged)) => wait = wait.or(Some(Step::Staged)),
                _ => wait = Some(Step::AwaitSet),
            }
        }
        wait.map_or(Ok(members), Err)
    }

    /// The engine of this member that could go live, or else its step. One that is live need not be the best.
    fn offer(&self, release: Digest, facts: &Facts) -> Result<&'a Engine, Step> {
        let step = self.pursue(release, facts);
        let is_sound = |live: &&Engine| {
            live.release == release
                && (self.entry.rebuild_from.is_none() || step.task().is_none())
                && self.obstacle(live).is_none()
                && live.test_under(facts).is_some_and(|test| test.error.is_none())
        };
        match &step {
            Step::Do(Task::Switch { engine }) => self.stored.get(engine),
            _ => self.stored.live().filter(is_sound),
        }
        .ok_or(step)
    }

    fn live_members<'n>(&self, models: impl Iterator<Item = &'n Name>) -> Members {
        let live = |model: &Name| self.world.stored_slots.get(&self.member_slot(model))?.live();
        models.filter_map(|model| Some((model.clone(), MemberEngine::of(live(model)?)))).collect()
    }

    /// The engine that holds what these members serve by themselves. A set's first switch goes back to it.
    pub(crate) fn baseline_of<'n>(&self, models: impl Iterator<Item = &'n Name>) -> Option<&'a Engine> {
        let members = self.live_members(models);
        self.stored
            .engines
            .iter()
            .find(|engine| engine.is_baseline() && engine.members == members && !engine.damaged)
    }
}
