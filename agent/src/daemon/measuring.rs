//! Asks the apps for their numbers again after a switch: often at first, and ever more seldom.

use super::event::{self, Event, Events};
use super::state::DeviceState;
use crate::apps::announce::Announcer;
use crate::base::clock::Moment;
use crate::base::{Span, control::Control};
use crate::decide::View;
use crate::reconcile::Host;
use crate::records::{Engine, Slot, numbers::Numbers};
use std::collections::BTreeMap;

const SHORTEST_PAUSE: Span = Span::seconds(2);

/// A quarter of the time since the switch. The numbers are fresh at the end of a soak of any length, and a
/// release costs some 60 reports in its first month, and 3 in its second.
fn pause_at(age: u64) -> u64 {
    (age / 4).max(SHORTEST_PAUSE.0)
}

/// When each slot's apps are asked next.
pub(super) struct Measuring {
    events: Events,
    /// With the time of the confirmation that it follows from.
    due: BTreeMap<Slot, (Moment, Moment)>,
    is_asking: bool,
}

/// The live engine and when it was confirmed, if its apps give numbers and are running.
fn measured<'a>(view: &View<'a>) -> Option<(&'a Engine, Moment)> {
    let (live, since) = (view.stored.live()?, view.measurement()?.since);
    let is_stopped = view.apps().iter().any(|(app, _)| view.world.ledger.stopped_apps.contains_key(*app));
    (!is_stopped).then_some((live, since))
}

impl Measuring {
    pub fn new(events: Events) -> Self {
        Self { events, due: BTreeMap::new(), is_asking: false }
    }

    pub fn ask_if_due(&mut self, state: &DeviceState) {
        let (world, now) = (state.world(), state.world().ledger.uptime.now());
        self.due.retain(|slot, _| world.stored_slots.contains_key(slot));
        for slot in world.stored_slots.keys() {
            let Some((engine, since)) = measured(&world.view(slot)) else { continue };
            let next = (since, now + pause_at(now.saturating_sub(since)));
            let due = self.due.entry(slot.clone()).or_insert(next);
            if due.0 != since {
                *due = next;
            } else if due.1 <= now && !self.is_asking {
                (*due, self.is_asking) = (next, true);
                self.ask(state, slot.clone(), engine.clone());
            }
        }
    }

    fn ask(&self, state: &DeviceState, slot: Slot, engine: Engine) {
        let (config, folder) = (state.config().clone(), state.store().engine_folder(&engine));
        let names = state.world().view(&slot).audience().apps;
        event::spawn(&self.events, move || {
            let apps: Vec<_> = config.apps.iter().filter(|(name, _)| names.contains(name)).collect();
            let control = Control::default();
            let announcer = Announcer::of(&engine, folder, config.limits.hook_time, &control);
            let numbers = announcer.measure_patiently(&apps);
            Event::Measured(slot, engine.id(), numbers)
        });
    }

    pub fn heard(&mut self, state: &mut DeviceState, slot: &Slot, engine: &str, numbers: Option<Numbers>) {
        self.is_asking = false;
        let view = state.world().view(slot);
        let is_news = measured(&view).is_some_and(|(live, _)| live.id() == engine)
            && view.measurement().map(|known| &known.latest) != numbers.as_ref();
        if is_news {
            let known = &mut state.world_mut().entry_mut(slot).measurement;
            *known = known.take().zip(numbers).map(|(mut known, numbers)| {
                known.latest = numbers;
                known
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_costs_few_reports() {
        let ages = std::iter::successors(Some(0), |age| Some(age + pause_at(*age)));
        let within = |days: u64| ages.clone().take_while(|age| *age < days * 86_400_000).count();
        assert_eq!((within(31), within(62) - within(31)), (62, 3));
    }
}
