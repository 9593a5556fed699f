//! Finds out which apps are down just before a switch, and looks out for them afterwards. These looks are no jobs,
//! so they keep nothing else waiting.

use crate::apps::announce::Announcer;
use crate::base::{Name, Span, clock, control::Control};
use crate::daemon::state::DeviceState;
use crate::reconcile::{Host, outcomes};
use crate::records::Slot;
use std::collections::BTreeMap;
use std::thread::JoinHandle;
use std::time::Duration;

const SHORTEST_PAUSE: Span = Span::seconds(1);
const LONGEST_PAUSE: Span = Span::seconds(5);
const RUNNING_LOOK_MS: u64 = 10;

/// It ends with the apps that are down.
type RollCall = JoinHandle<Vec<Name>>;

enum Look {
    Running { call: RollCall, is_first: bool },
    DueAt(u64),
}

#[derive(Default)]
pub(super) struct AwaitedApps {
    before_switch: BTreeMap<Slot, RollCall>,
    /// By slot and live engine, with the time of the first look.
    looks: BTreeMap<(Slot, String), (Look, u64)>,
}

fn call_roll(state: &DeviceState, slot: &Slot, names: Vec<Name>) -> Option<RollCall> {
    let view = state.world().view(slot);
    // Before a set's first switch, its apps serve what its baseline holds.
    let engine =
        view.stored.live().or_else(|| view.stored.engines.iter().rfind(|it| it.is_baseline()))?.clone();
    let (folder, config) = (state.store().engine_folder(&engine), state.config().clone());
    Some(std::thread::spawn(move || {
        let apps: Vec<_> = config.apps.iter().filter(|(name, _)| names.contains(name)).collect();
        Announcer::of(&engine, folder, config.limits.hook_time, &Control::default()).call_roll(&apps)
    }))
}

impl AwaitedApps {
    /// Whether an app has not been looked for at all yet, which `sync` waits for.
    pub fn is_busy(&self) -> bool {
        self.looks.values().any(|(look, _)| matches!(look, Look::Running { is_first: true, .. }))
    }

    pub fn next_look_in(&self) -> Option<Duration> {
        let wait = |(look, _): &(Look, u64)| match look {
            Look::Running { .. } => RUNNING_LOOK_MS,
            Look::DueAt(due) => due.saturating_sub(clock::since_boot()),
        };
        let calls = self.before_switch.values().map(|_| RUNNING_LOOK_MS);
        self.looks.values().map(wait).chain(calls).min().map(Duration::from_millis)
    }

    /// The apps that are down, once that is known. After the switch, one that has died of it would look the same.
    pub fn down_before_switch(&mut self, state: &DeviceState, slot: &Slot) -> Option<Vec<Name>> {
        let call = self.before_switch.remove(slot).or_else(|| {
            let apps = state.world().view(slot).apps().into_iter().filter(|(_, app)| app.may_be_down());
            let names: Vec<_> = apps.map(|(name, _)| name.clone()).collect();
            (!names.is_empty()).then(|| call_roll(state, slot, names))?
        });
        match call {
            Some(call) if !call.is_finished() => self.before_switch.insert(slot.clone(), call).and(None),
            call => Some(call.and_then(|call| call.join().ok()).unwrap_or_default()),
        }
    }

    /// A roll call counts only if the switch follows at once.
    pub fn forget_roll_calls_but(&mut self, is_about_to_switch: impl Fn(&Slot) -> bool) {
        self.before_switch.retain(|slot, _| is_about_to_switch(slot));
    }

    pub fn look<'s>(&mut self, state: &mut DeviceState, slots: impl Iterator<Item = &'s Slot>) {
        let (mut before, now) = (std::mem::take(&mut self.looks), clock::since_boot());
        for slot in slots {
            let view = state.world().view(slot);
            if view.entry.announced.as_ref().is_none_or(|told| told.awaited.is_empty()) {
                continue;
            }
            let awaited = view.awaited_apps().to_vec();
            let Some(engine) = view.stored.current.clone().filter(|_| !awaited.is_empty()) else { continue };
            let key = (slot.clone(), engine);
            let (look, since) = before.remove(&key).map_or((None, now), |(look, since)| (Some(look), since));
            let start = |is_first| {
                call_roll(state, slot, awaited.clone()).map(|call| Look::Running { call, is_first })
            };
            let look = match look {
                None => start(true),
                Some(Look::DueAt(due)) if due <= now => start(false),
                Some(Look::Running { call, .. }) if call.is_finished() => {
                    outcomes::apps_looked_for(state, slot, &call.join().unwrap_or(awaited));
                    Some(Look::DueAt(now + ((now - since) / 10).clamp(SHORTEST_PAUSE.0, LONGEST_PAUSE.0)))
                }
                unchanged => unchanged,
            };
            self.looks.extend(look.map(|look| (key, (look, since))));
        }
    }
}
