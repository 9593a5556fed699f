//! Whether what a command has asked for has come about, going by the agent's status.

use super::load;
use crate::base::{Error, Name, Result, text};
use crate::protocol::status::{ModelStatus, State, Status};
use crate::records::{Engine, Slot};
use crate::store::Store;

/// What a command that waits has asked for.
pub(crate) enum Goal {
    Live,
    /// Live, or staged.
    Ready,
    /// As `Ready`, and built since each slot's next engine had this sequence number.
    Rebuilt(Store, Vec<(Slot, u64)>),
}

impl Goal {
    /// To be called before the order is given.
    pub fn rebuilt(store: Store, model: &Name) -> Result<Self> {
        // A set stays the same if its members' new plans do.
        let slots = (load::stored_slots(&store)?.into_iter())
            .filter(|(slot, stored)| slot.model == *model && !stored.engines.iter().any(Engine::is_set));
        Ok(Self::Rebuilt(store, slots.map(|(slot, stored)| (slot, stored.next_sequence())).collect()))
    }

    fn is_reached(&self, asked: &ModelStatus, entry: &ModelStatus) -> bool {
        let is_live = entry.release == asked.wanted_release;
        let is_staged = entry.state == State::Staged && entry.wanted_release == asked.wanted_release;
        let Self::Rebuilt(store, before) = self else {
            return is_live || (is_staged && matches!(self, Self::Ready));
        };
        let sequence = |slot| Some(store.load_slot(slot).ok()?.live()?.sequence);
        is_staged
            || (is_live
                && before
                    .iter()
                    .all(|(slot, next)| slot.runtime != entry.runtime || sequence(slot) >= Some(*next)))
    }
}

/// An order that the agent has taken.
pub(crate) struct Ordered<'a> {
    pub model: &'a Name,
    /// The model's status just after it.
    asked: Vec<ModelStatus>,
    goal: Goal,
}

impl<'a> Ordered<'a> {
    pub fn new(model: &'a Name, status: &Status, goal: Goal) -> Self {
        Self {
            model,
            asked: status.of(model).filter(|entry| entry.state != State::Retired).cloned().collect(),
            goal,
        }
    }

    /// What is no longer wanted.
    fn overruled(&self, status: &Status) -> Option<&ModelStatus> {
        self.asked
            .iter()
            .find(|asked| status.of(self.model).all(|entry| entry.wanted_release != asked.wanted_release))
    }

    /// The link has stopped changing, and the apps have been reloaded.
    pub fn has_switched(&self, status: &Status) -> bool {
        !status
            .of(self.model)
            .any(|entry| entry.busy && matches!(entry.state, State::Switching | State::Confirming))
    }

    /// The model has come as far as it can. If it was overruled, what has gone live may yet be rolled back.
    pub fn has_ended(&self, status: &Status) -> bool {
        let has_ended = |entry: &ModelStatus| !entry.pending || (entry.error.is_some() && !entry.busy);
        self.overruled(status)
            .map_or_else(|| status.of(self.model).all(has_ended), |_| self.has_switched(status))
    }

    fn superseded(&self, asked: &ModelStatus) -> Error {
        let (name, version) = (self.model, text::or_unknown(asked.wanted.as_ref()));
        let what = if matches!(self.goal, Goal::Rebuilt(..)) { "rebuilt" } else { "live" };
        error!(
            Superseded,
            "another order came before version {version} of {name} was {what}; see `stoker history {name}`"
        )
    }

    /// Once it has ended.
    pub fn failure(&self, status: &Status) -> Option<Error> {
        let stuck = |entry: &ModelStatus| {
            (entry.state == State::Waiting).then(|| error!(OptionUnavailable, "{}", entry.reason))
        };
        let own = status.of(self.model).find_map(|entry| entry.error.clone().or_else(|| stuck(entry)));
        let is_missed = |asked: &&ModelStatus| {
            !status
                .of(self.model)
                .any(|entry| entry.runtime == asked.runtime && self.goal.is_reached(asked, entry))
        };
        own.filter(|_| self.overruled(status).is_none()).or(self
            .asked
            .iter()
            .find(is_missed)
            .map(|asked| self.superseded(asked)))
    }

    /// Once it has switched. What else ails the model is no failure of the rollback.
    pub fn rollback_failure(&self, status: &Status) -> Option<Error> {
        let missed = self
            .overruled(status)
            .filter(|asked| status.of(self.model).all(|entry| entry.release != asked.wanted_release));
        let fault = |entry: &ModelStatus| {
            if entry.version == entry.wanted { entry.unconfirmed.clone() } else { entry.error.clone() }
        };
        missed.map(|asked| self.superseded(asked)).or_else(|| status.of(self.model).find_map(fault))
    }
}
