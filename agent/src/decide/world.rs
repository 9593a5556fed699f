//! All that deciding may look at, and one slot's view of it.

use super::{Step, Task};
use crate::base::{Digest, Error, Name};
use crate::config::Config;
use crate::records::engine::Outcome;
use crate::records::ledger::{Attempts, ModelEntry, SlotEntry, Wish};
use crate::records::{Engine, Ledger, Slot, StoredSlot, numbers::Measurement};
use crate::release::{Manifest, Supplement};
use crate::runtime::{Facts, probe::Probe};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

/// All that is known on this device.
#[derive(Clone, Default)]
pub struct World {
    pub config: Arc<Config>,
    pub ledger: Ledger,
    pub releases: BTreeMap<Digest, Manifest>,
    pub supplements: BTreeMap<Digest, Supplement>,
    pub stored_slots: BTreeMap<Slot, StoredSlot>,
    pub held: BTreeSet<Digest>,
    pub probes: BTreeMap<Name, Probe>,
    /// The engines whose hash was checked since this process started.
    pub audited: BTreeSet<(Slot, String)>,
}

/// The part of the `World` that concerns one slot.
pub struct View<'a> {
    pub world: &'a World,
    pub slot: &'a Slot,
    pub wish: Option<&'a Wish>,
    pub entry: &'a SlotEntry,
    pub stored: &'a StoredSlot,
    pub probe: Option<&'a Probe>,
}

impl World {
    pub fn slots(&self) -> BTreeSet<Slot> {
        let wished = self.ledger.models.iter().filter(|(_, entry)| entry.wish().is_some());
        wished.flat_map(|(model, _)| self.slots_for(model)).chain(self.stored_slots.keys().cloned()).collect()
    }

    /// One for each runtime that the config has for the model.
    pub(super) fn slots_for(&self, model: &Name) -> Vec<Slot> {
        let slot = |runtime: &Name| Slot { model: model.clone(), runtime: runtime.clone() };
        self.config.runtimes_for(model).map(slot).collect()
    }

    pub(crate) fn change_model(&mut self, model: &Name, change: impl FnOnce(&mut ModelEntry)) {
        self.ledger.models.entry(model.clone()).or_default().change(change);
    }

    pub fn view<'a>(&'a self, slot: &'a Slot) -> View<'a> {
        static NOTHING_YET: LazyLock<(SlotEntry, StoredSlot)> = LazyLock::new(Default::default);
        let model = self.ledger.models.get(&slot.model);
        View {
            world: self,
            slot,
            wish: model.and_then(|model| model.wish()),
            entry: model.and_then(|model| model.runtimes.get(&slot.runtime)).unwrap_or(&NOTHING_YET.0),
            stored: self.stored_slots.get(slot).unwrap_or(&NOTHING_YET.1),
            probe: self.probes.get(&slot.runtime),
        }
    }

    pub fn entry_mut(&mut self, slot: &Slot) -> &mut SlotEntry {
        let model = self.ledger.models.entry(slot.model.clone()).or_default();
        model.runtimes.entry(slot.runtime.clone()).or_default()
    }
}

impl<'a> View<'a> {
    pub fn facts(&self) -> Option<&'a Facts> {
        self.probe?.facts.as_ref().ok()
    }

    /// Absence never deletes: without a wish, what is live stays wanted.
    pub fn wanted(&self) -> Option<Digest> {
        self.wish.map_or(self.stored.live().map(|live| live.release), |wish| wish.release)
    }

    pub fn wish_for(&self, release: Digest) -> Option<&'a Wish> {
        self.wish.filter(|wish| wish.release == Some(release))
    }

    /// The apps' numbers, if they are about the live engine.
    pub(crate) fn measurement(&self) -> Option<&'a Measurement> {
        let (live, told) = (self.stored.live()?, self.entry.announced.as_ref()?);
        let is_taken = told.engine == live.id() && told.error.is_none() && !self.listeners().is_empty();
        self.entry.measurement.as_ref().filter(|known| is_taken && known.release == live.release)
    }

    pub fn is_audited(&self, engine: &Engine) -> bool {
        self.world.audited.contains(&(self.slot.clone(), engine.id()))
    }

    pub fn failure_of<'e>(&self, engine: &'e Engine) -> Option<&'e Error> {
        engine.failure_under(self.facts()?)
    }

    /// Those that failed their test here, of the release that is wanted and of the one that is live.
    pub fn failed_engines(&self) -> impl Iterator<Item = &'a Engine> {
        let releases = [self.wanted(), self.stored.live().map(|live| live.release)];
        (self.stored.engines.iter()).filter(move |engine| {
            releases.contains(&Some(engine.release)) && self.failure_of(engine).is_some()
        })
    }

    /// Why `engine` cannot be loaded here and now.
    pub fn obstacle(&self, engine: &Engine) -> Option<Error> {
        if engine.damaged {
            return Some(error!(HashMismatch, "its plan was damaged on disk"));
        }
        if engine.is_set() {
            return self.member_obstacle(engine);
        }
        engine.fit(self.facts()?).refusal()
    }

    /// Why the app cannot load what is live.
    pub fn outage(&self) -> Option<Error> {
        self.obstacle(self.stored.live()?)
    }

    /// The engines that were live before, latest first, without those that were rolled back.
    pub fn earlier_engines(&self) -> impl Iterator<Item = &'a Engine> + use<'a> {
        let (entry, stored) = (self.entry, self.stored);
        let earlier = entry
            .lineage
            .iter()
            .rev()
            .filter(move |id| stored.current.as_ref() != Some(id) && entry.rejection_of(id).is_none());
        earlier.filter_map(|id| stored.get(id))
    }

    /// What is live, unless someone has changed the link.
    pub(super) fn last_activated(&self) -> Option<&'a Engine> {
        self.stored.get(self.entry.lineage.last()?)
    }

    /// Whether its last test allows it to be live.
    pub(super) fn has_passed(&self, engine: &Engine) -> bool {
        engine.is_verified()
            || (self.world.config.verify.allow_unverified && engine.outcome() == Some(Outcome::Unverified))
    }

    /// Where a rollback would go.
    pub fn fallback(&self) -> Option<&'a Engine> {
        self.fallbacks().next()
    }

    /// Where one rollback after another would go.
    pub fn fallbacks(&self) -> impl Iterator<Item = &'a Engine> {
        // Where the runtime cannot be asked, only the live engine's class is known to have loaded.
        let loads = |engine: &Engine| {
            self.facts().is_some() || self.last_activated().is_some_and(|live| live.class == engine.class)
        };
        self.earlier_engines()
            .filter(move |engine| self.has_passed(engine) && loads(engine) && self.obstacle(engine).is_none())
    }

    /// New URLs start a download's count afresh, and a changed runtime any other.
    pub fn attempts_key(&self, task: &Task) -> String {
        let circumstances = match task.uses_network() {
            true => Digest::of_json(&(task, self.wish.map(|wish| &wish.sources))),
            false => Digest::of_json(&(task, self.probe.map(|probe| probe.stamp), self.facts())),
        };
        format!("{}-{}", task.kind(), circumstances.short())
    }

    pub fn attempts(&self, task: &Task) -> Option<&'a Attempts> {
        // Spares the hashing in the usual case.
        Some(&self.entry.attempts).filter(|all| !all.is_empty())?.get(&self.attempts_key(task))
    }

    pub(super) fn attempt(&self, task: Task) -> Step {
        match self.attempts(&task) {
            Some(Attempts { given_up: true, failure: Some(error), .. }) => Step::Failed(error.clone()),
            _ => Step::Do(task),
        }
    }
}
