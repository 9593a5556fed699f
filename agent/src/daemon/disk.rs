//! Looks after the state folder while the agent runs: writes again what a full or read-only disk
//! refused, and has live engines checked again.

use super::Agent;
use crate::base::{Result, Span, clock};
use crate::reconcile::outcomes::reload_slot;
use crate::records::Slot;
use crate::store::engines::PlanStamp;
use crate::store::inventory::Inventory;
use std::collections::{BTreeMap, BTreeSet};

pub(super) const LINKS_EVERY: Span = Span::seconds(2);
const LOOK_EVERY: Span = Span::seconds(30);
/// Flash can rot without a trace in a file's size or time.
const AUDIT_EVERY: Span = Span::minutes(7 * 24 * 60);

pub(super) struct Watch {
    links_read_at: u64,
    looked_at: Option<u64>,
    audited_at: u64,
    plans: BTreeMap<(Slot, String), Option<PlanStamp>>,
    unwritten: BTreeSet<&'static str>,
}

impl Watch {
    pub fn new() -> Self {
        Self {
            links_read_at: 0,
            looked_at: None,
            audited_at: clock::since_boot(),
            plans: BTreeMap::new(),
            unwritten: BTreeSet::new(),
        }
    }

    /// Logs when `what` begins to fail and when it works again, and nothing in between.
    pub fn note(&mut self, what: &'static str, written: &Result<()>) {
        match written {
            Err(error) if self.unwritten.insert(what) => {
                tracing::error!("{what} fails for now: {error}")
            }
            Ok(()) if self.unwritten.remove(what) => tracing::info!("{what} works again"),
            _ => {}
        }
    }
}

impl Agent {
    pub(super) fn tend_disk(&mut self) {
        let now = clock::since_boot();
        if now >= self.disk.links_read_at + LINKS_EVERY.0 {
            self.read_links();
        }
        if self.disk.looked_at.is_some_and(|then| now < then + LOOK_EVERY.0) {
            return;
        }
        self.disk.looked_at = Some(now);
        // An audit would cancel the job of its model.
        if now >= self.disk.audited_at + AUDIT_EVERY.0 && self.running.is_empty() {
            self.disk.audited_at = now;
            self.world.audited.clear();
            self.stale = true;
        }
        self.doubt_changed_plans();
        self.store_what_was_not();
        if self.unreadable_engines.is_some() && self.store.check_readable().is_ok() {
            self.unreadable_engines = None;
            for slot in self.store.slots() {
                let _ = reload_slot(self, &slot);
            }
        }
        self.read_again_what_was_not();
        if self.role == super::Role::Daemon {
            let _ = self.connect();
        }
        if !Inventory::of(&self.store).exists() {
            self.inventory_changed();
        }
        self.persist();
    }

    /// Notices the links that someone has changed.
    pub(super) fn read_links(&mut self) {
        self.disk.links_read_at = clock::since_boot();
        let is_changed = |agent: &Self, slot: &Slot| {
            let target = match agent.store.live_folder(slot).read_link() {
                // A link that cannot be read has not been deleted.
                Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => return false,
                target => target.ok(),
            };
            target.as_ref().map(|target| target.as_os_str())
                != agent.world.view(slot).stored.current.as_ref().map(AsRef::as_ref)
        };
        for slot in self.world.stored_slots.keys().cloned().collect::<Vec<_>>() {
            // What is still different then is only spelt otherwise, as an absolute path that no container can follow.
            if is_changed(self, &slot)
                && reload_slot(self, &slot).is_ok()
                && is_changed(self, &slot)
                && let Some(live) = self.world.view(&slot).stored.live()
            {
                let written = self.store.activate(live);
                self.disk.note("writing a link", &written);
            }
        }
    }

    fn doubt_changed_plans(&mut self) {
        let (before, mut changed) = (std::mem::take(&mut self.disk.plans), Vec::new());
        for (slot, stored) in &self.world.stored_slots {
            let Some(live) = stored.live().filter(|live| !live.damaged) else { continue };
            let (key, stamp) = ((slot.clone(), live.id()), self.store.plan_stamp(slot));
            if stamp.is_none()
                || before.get(&key).map_or_else(|| self.store.looks_touched(live), |before| *before != stamp)
            {
                self.world.audited.remove(&key);
                changed.push(slot.clone());
            }
            self.disk.plans.insert(key, stamp);
        }
        // The link or the whole folder may be gone.
        for slot in changed {
            let _ = reload_slot(self, &slot);
        }
    }
}
