//! Where a history has come to, so that only what is new gets added to it.

use super::entry::{Cause, Entry, Event, Wanted};
use crate::advance::Time;
use crate::base::{Code, Digest, Name};
use std::collections::{BTreeMap, VecDeque};

const EARLIER_KEPT: usize = 8;
const RECENT_KEPT: usize = 10;

/// One model on one runtime of a device, or with neither, the device itself.
#[derive(Default)]
pub(super) struct Slot {
    pub model: Option<Name>,
    pub runtime: Option<Name>,
    pub at: Time,
    pub live: Option<Digest>,
    /// What it would be a rollback to return to, latest last.
    pub earlier: Vec<Digest>,
    /// What it last went back from, until the failure that explains that.
    undone: Option<Digest>,
    pub fault: Option<(Code, Option<Digest>)>,
}

/// A release for some devices, and the order that first asked for that.
#[derive(Clone)]
pub(super) struct Request {
    pub wanted: Wanted,
    pub cause: Cause,
    /// Later ones have higher numbers, whatever the operators' clocks say.
    pub number: usize,
}

/// What was last ordered for one model, of the fleet or of one device.
#[derive(Default)]
pub(super) struct Plan {
    pub detail: String,
    pub generation: u32,
    pub requests: Vec<Request>,
    /// Those that were taken back, each with the cause of that.
    pub ended: Vec<Request>,
}

/// How often devices have failed with one model, and have gone back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub failures: u64,
    pub rollbacks: u64,
}

/// The sum of the entries so far.
#[derive(Default)]
pub(crate) struct State {
    pub(super) slots: BTreeMap<Name, Vec<Slot>>,
    /// By device and model.
    pub(super) plans: BTreeMap<(Option<Name>, Name), Plan>,
    orders: usize,
    pub totals: BTreeMap<Name, Totals>,
    /// The last orders, latest first.
    pub recent: VecDeque<Entry>,
}

impl State {
    /// Returns what of it is news. Two processes may see the same thing, and git may merge their lines.
    pub(super) fn take(&mut self, mut entry: Entry) -> Option<Entry> {
        match entry.event {
            Event::Ordered => self.take_order(&entry),
            Event::Live | Event::RolledBack | Event::Gone | Event::Failed | Event::Recovered => {
                let mut devices = std::mem::take(&mut entry.devices);
                devices.retain(|device| self.take_sighting(device, &entry));
                return (!devices.is_empty()).then_some(Entry { devices, ..entry });
            }
            Event::Forgotten => entry.devices.iter().for_each(|device| drop(self.slots.remove(device))),
            _ => {}
        }
        Some(entry)
    }

    fn take_order(&mut self, entry: &Entry) {
        self.recent.truncate(RECENT_KEPT - 1);
        self.recent.push_front(entry.clone());
        let Some(model) = &entry.model else { return };
        self.orders += 1;
        let (cause, number) = (entry.cause.clone().unwrap_or_default(), self.orders);
        let plan = self.plans.entry((entry.devices.first().cloned(), model.clone())).or_default();
        let request = |wanted: &Wanted| {
            let earlier = plan.requests.iter().find(|request| request.wanted == *wanted).cloned();
            earlier.unwrap_or_else(|| Request { wanted: wanted.clone(), cause: cause.clone(), number })
        };
        let requests = entry.wanted.iter().map(request).collect();
        let ended = std::mem::replace(&mut plan.requests, requests).into_iter();
        let ended = ended.filter(|request| !entry.wanted.contains(&request.wanted));
        plan.ended.extend(ended.map(|request| Request { cause: cause.clone(), ..request }));
        plan.ended.drain(..plan.ended.len().saturating_sub(EARLIER_KEPT));
        (plan.detail, plan.generation) = (entry.detail.clone(), entry.generation.unwrap_or(0));
    }

    fn take_sighting(&mut self, device: &Name, entry: &Entry) -> bool {
        let slots = self.slots.entry(device.clone()).or_default();
        let index = slots.iter().position(|it| (&it.model, &it.runtime) == (&entry.model, &entry.runtime));
        let index = index.unwrap_or_else(|| {
            slots.reserve_exact(1);
            slots.push(Slot {
                model: entry.model.clone(),
                runtime: entry.runtime.clone(),
                ..Slot::default()
            });
            slots.len() - 1
        });
        let (slot, fault) = (&mut slots[index], entry.code.map(|code| (code, entry.release)));
        let is_same = if entry.event.is_switch() { slot.live == entry.release } else { slot.fault == fault };
        if is_same || entry.at < slot.at {
            return false;
        }
        slot.at = entry.at;
        // An engine that an app refuses at once is never noted as live, though the device did go back from it.
        let was_refused = entry.code == Some(Code::NotConfirmed)
            && ![slot.live, slot.undone.take()].contains(&entry.release);
        if entry.event.is_switch() {
            let left = std::mem::replace(&mut slot.live, entry.release);
            slot.undone = left.filter(|_| entry.event == Event::RolledBack);
            match slot.earlier.iter().position(|release| Some(*release) == entry.release) {
                Some(position) => slot.earlier.truncate(position),
                None => slot.earlier.extend(left.filter(|_| entry.release.is_some())),
            }
            slot.earlier.drain(..slot.earlier.len().saturating_sub(EARLIER_KEPT));
        } else {
            slot.fault = fault;
        }
        if let Some(model) = &entry.model {
            let totals = self.totals.entry(model.clone()).or_default();
            totals.failures += u64::from(entry.event == Event::Failed);
            totals.rollbacks += u64::from(entry.event == Event::RolledBack || was_refused);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(events: &[(Event, u8)]) -> (u64, u64) {
        let (mut state, name) = (State::default(), Name::default_name());
        for (time, (event, release)) in (0..).zip(events) {
            let entry = Entry {
                model: Some(name.clone()),
                release: Some(Digest::of(&[*release])),
                code: (*event == Event::Failed).then_some(Code::NotConfirmed),
                devices: vec![name.clone()],
                ..Entry::new(Time(time), *event)
            };
            assert!(state.take(entry.clone()).is_some() && state.take(entry).is_none());
        }
        (state.totals[&name].failures, state.totals[&name].rollbacks)
    }

    #[test]
    fn a_refused_engine_is_one_rollback_whether_or_not_it_was_seen_live() {
        use Event::*;
        assert_eq!(totals(&[(Live, 1), (Failed, 2)]), (1, 1));
        assert_eq!(
            totals(&[(Live, 1), (Live, 2), (RolledBack, 1), (Failed, 2), (Recovered, 2), (Failed, 2)]),
            (2, 2)
        );
        assert_eq!(totals(&[(Live, 1), (Failed, 1)]), (1, 0));
    }
}
