//! What it means when a `current` link is not where the ledger has it.

use super::{View, World};
use crate::records::ledger::Wish;
use crate::records::{Engine, Slot, TaskKind};

impl World {
    /// Brings a ledger that was just read into line with the links that Stoker itself has switched.
    pub fn follow_links(&mut self) {
        for (slot, stored) in self.stored_slots.clone() {
            let view = self.view(&slot);
            // A full disk may have kept the reason for a rollback out of the ledger.
            let is_in_doubt =
                |engine: &Engine| engine.damaged || !view.has_passed(engine) || view.entry.on_trial.is_some();
            let went_back = view.has_served() && view.last_activated().is_none_or(is_in_doubt);
            let entry = self.entry_mut(&slot);
            let is_guess = entry.lineage.is_empty();
            if is_guess {
                // Without a record, the order of building is the best guess at the order of serving.
                entry.lineage = stored.engines.iter().map(|engine| engine.id()).collect();
            }
            if is_guess || went_back || entry.has_begun(TaskKind::Switch) {
                entry.follow_link(stored.current.as_ref());
            }
        }
    }

    /// A link that someone pointed at a sound engine is a local override. Returns the slots of those.
    /// Deciding puts any other link back.
    pub fn adopt_links(&mut self) -> Vec<Slot> {
        let mut adopted = Vec::new();
        for slot in self.stored_slots.keys().cloned().collect::<Vec<_>>() {
            let view = self.view(&slot);
            // A member's own link follows its set, whoever has changed it.
            let is_moved = |_: &_| view.link_is_astray() && view.followed().is_none();
            let Some(live) = view.stored.live().filter(is_moved).cloned() else { continue };
            if view.has_served()
                && (view.entry.has_begun(TaskKind::Switch) || view.entry.has_begun(TaskKind::Rollback))
            {
                self.entry_mut(&slot).follow_link(Some(&live.id()));
            } else if view.has_passed(&live) && view.obstacle(&live).is_none() {
                let has_apps = !view.apps().is_empty();
                if view.wish_for(live.release).is_none() {
                    self.change_model(&slot.model, |model| model.local = Some(Wish::of(&live)));
                }
                let entry = self.entry_mut(&slot);
                entry.forgive();
                entry.append_to_lineage(live.id());
                (entry.on_trial, entry.down_before) = (has_apps.then(|| live.id()), Vec::new());
                adopted.push(slot);
            }
        }
        adopted
    }
}

impl<'a> View<'a> {
    /// The link is gone, or leads elsewhere than to the engine that went live last.
    pub(crate) fn link_is_astray(&self) -> bool {
        self.entry.lineage.last() != self.stored.current.as_ref()
    }

    /// The link leads to an engine that Stoker has made live at some time.
    fn has_served(&self) -> bool {
        self.stored.current.as_ref().is_some_and(|current| self.entry.lineage.contains(current))
    }
}
