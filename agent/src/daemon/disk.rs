//! Looks after the state folder while the agent runs: notices changed links, writes again what a full or
//! read-only disk refused, and has live engines checked again.

use super::desired::DesiredState;
use super::state::{Concern, DeviceState};
use crate::base::{Span, clock};
use crate::reconcile::{Host, outcomes::reload_slot};
use crate::records::Slot;
use crate::store::{engines::PlanStamp, inventory::Inventory};
use std::{collections::BTreeMap, io::ErrorKind, time::Duration};

const LOOK_EVERY: Span = Span::seconds(30);
/// Flash can rot without a trace in a file's size or time.
const AUDIT_EVERY: Span = Span::minutes(7 * 24 * 60);

/// When each kind of look is next due, and what the live plans were like at the last one.
#[derive(Default)]
pub(super) struct DiskWatch {
    links_due: u64,
    look_due: u64,
    audited_at: Option<u64>,
    plans: BTreeMap<(Slot, String), Option<PlanStamp>>,
}

/// A link that cannot be read has not been deleted.
fn link_has_changed(state: &DeviceState, slot: &Slot) -> bool {
    let known = state.world().view(slot).stored.current.as_deref();
    match state.store().live_folder(slot).read_link() {
        Ok(target) => Some(&*target.to_string_lossy()) != known,
        Err(cause) => cause.kind() == ErrorKind::NotFound && known.is_some(),
    }
}

impl DiskWatch {
    /// How often the links are read.
    pub const PACE: Duration = Duration::from_secs(2);

    /// Returns whether it was time for the thorough look. An audit would cancel a job, so it waits until none runs.
    pub fn look(&mut self, state: &mut DeviceState, may_audit: bool) -> bool {
        let now = clock::since_boot();
        if now >= self.links_due {
            self.read_links(state);
        }
        if now < self.look_due {
            return false;
        }
        self.look_due = now + LOOK_EVERY.0;
        if now >= *self.audited_at.get_or_insert(now) + AUDIT_EVERY.0 && may_audit {
            self.audited_at = Some(now);
            state.world_mut().audited.clear();
        }
        self.doubt_changed_plans(state);
        state.change_desired(DesiredState::store_what_was_not);
        if state.fault(&Concern::Engines).is_some() && state.store().check_readable().is_ok() {
            state.note(Concern::Engines, None);
            state.store().slots().iter().for_each(|slot| drop(reload_slot(state, slot)));
        }
        if !Inventory::of(state.store()).exists() {
            state.inventory_changed();
        }
        state.persist();
        true
    }

    pub fn read_links(&mut self, state: &mut DeviceState) {
        self.links_due = clock::since_boot() + Self::PACE.as_millis() as u64;
        let changed = state.world().stored_slots.keys().filter(|slot| link_has_changed(state, slot));
        for slot in changed.cloned().collect::<Vec<_>>() {
            // What still differs then is only spelt otherwise, as by an absolute path that no container can follow.
            let is_misspelt = reload_slot(state, &slot).is_ok() && link_has_changed(state, &slot);
            if let Some(live) = state.world().view(&slot).stored.live().filter(|_| is_misspelt) {
                state.note(Concern::Link, state.store().activate(live).err().as_ref());
            }
        }
    }

    fn doubt_changed_plans(&mut self, state: &mut DeviceState) {
        let (before, mut changed) = (std::mem::take(&mut self.plans), Vec::new());
        for (slot, stored) in &state.world().stored_slots {
            let Some(live) = stored.live().filter(|live| !live.damaged) else { continue };
            let (key, stamp) = ((slot.clone(), live.id()), state.store().plan_stamp(slot));
            let is_new = || {
                before.get(&key).map_or_else(|| state.store().looks_touched(live), |before| *before != stamp)
            };
            let has_changed =
                if live.is_set() { state.store().has_stray_plan(live) } else { stamp.is_none() || is_new() };
            if has_changed {
                changed.push(key.clone());
            }
            self.plans.insert(key, stamp);
        }
        for key in changed {
            state.world_mut().audited.remove(&key);
            // The whole folder may be gone.
            let _ = reload_slot(state, &key.0);
        }
    }
}
