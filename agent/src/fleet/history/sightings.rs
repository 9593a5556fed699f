//! Finds what devices report that the history does not have yet, and which order led to it.

use super::entry::{Cause, Entry, Event};
use super::state::{Request, Slot, State};
use crate::advance::Time;
use crate::base::{Code, Digest, Error, Name, document::Document, text};
use crate::fleet::census::{Census, Device};
use crate::fleet::file::Contents;
use crate::protocol::report::Report;
use crate::protocol::status::{self, ModelStatus};
use std::collections::BTreeMap;

/// A broker can invent devices, and must not be able to fill the history with them.
const STRANGERS_LIMIT: usize = 20_000;

/// One device, beside what the history has of it.
struct Comparison<'a> {
    state: &'a State,
    file: &'a Contents,
    slots: &'a [Slot],
    at: Time,
    news: Vec<Entry>,
}

/// A failure that the device does not get over by itself. A technician's rollback is none.
fn lasting_fault(status: &ModelStatus) -> Option<&Error> {
    let has_given_up = matches!(status.state, status::State::Failed | status::State::Unloadable);
    let error = status.error.as_ref().filter(|error| has_given_up && error.code != Code::RolledBack);
    error.or(status.unconfirmed.as_ref())
}

impl Comparison<'_> {
    /// The order that asked this device for `release`, or a later one that took back what it had `left`.
    fn cause(
        &self,
        report: &Report,
        model: &Name,
        release: Option<Digest>,
        left: Option<Digest>,
    ) -> Option<Cause> {
        let candidate = report.as_candidate(model);
        let plans =
            [None, Some(report.device.clone())].map(|whose| self.state.plans.get(&(whose, model.clone())));
        let is_for = |request: &Request, release: Option<Digest>| {
            request.wanted.release == release
                && self.file.selects(&request.wanted.select, &candidate, release.as_ref())
        };
        let asked = plans.iter().flatten().flat_map(|plan| &plan.requests).rfind(|it| is_for(it, release))?;
        let mut ended = plans.iter().flatten().flat_map(|plan| &plan.ended);
        let undone = ended.rfind(|it| left.is_some() && it.number > asked.number && is_for(it, left));
        Some(undone.unwrap_or(asked).cause.clone())
    }

    fn note_fault(
        &mut self,
        slot: Option<&Slot>,
        fault: Option<&Error>,
        of: impl Fn(&Self) -> Entry,
        release: Option<Digest>,
    ) {
        if slot.and_then(|slot| slot.fault) == fault.map(|error| (error.code, release)) {
            return;
        }
        let entry = of(self);
        self.news.push(match fault {
            Some(error) => {
                Entry { code: Some(error.code), detail: text::excerpt(&error.message), release, ..entry }
            }
            None => Entry { event: Event::Recovered, version: None, cause: None, ..entry },
        });
    }

    fn compare_model(&mut self, report: &Report, status: &ModelStatus) {
        let is_its = |it: &&Slot| {
            it.model.as_ref() == Some(&status.name) && it.runtime.as_ref() == Some(&status.runtime)
        };
        let (slot, model, at) = (self.slots.iter().find(is_its), &status.name, self.at);
        let about = |event| Entry {
            model: Some(model.clone()),
            runtime: Some(status.runtime.clone()),
            ..Entry::new(at, event)
        };
        let left = slot.and_then(|slot| slot.live);
        if left != status.release {
            let event = match status.release {
                None => Event::Gone,
                Some(release) if slot.is_some_and(|slot| slot.earlier.contains(&release)) => {
                    Event::RolledBack
                }
                Some(_) => Event::Live,
            };
            self.news.push(Entry {
                version: status.version.clone(),
                release: status.release,
                local: status.pinned,
                cause: self.cause(report, model, status.release, left).filter(|_| !status.pinned),
                ..about(event)
            });
        }
        let failure = |this: &Self| Entry {
            version: status.wanted.clone(),
            cause: this.cause(report, model, status.wanted_release, None).filter(|_| !status.pinned),
            ..about(Event::Failed)
        };
        self.note_fault(slot, lasting_fault(status), failure, status.wanted_release);
    }

    fn compare(&mut self, device: &Device) {
        let refused =
            device.unreadable.as_ref().or(device.report.as_ref().and_then(|it| it.refused.as_ref()));
        let own = self.slots.iter().find(|slot| slot.model.is_none());
        self.note_fault(own, refused, |this| Entry::new(this.at, Event::Failed), None);
        let Some(report) = device.report.as_deref() else { return };
        for status in &report.models {
            // An engine counts as live once its apps have had their say, or if none is there to say anything.
            let is_settled = !(status.pending
                && matches!(status.state, status::State::Switching | status::State::Confirming));
            if is_settled
                && (device.fingerprint.is_some()
                    || self.state.plans.contains_key(&(None, status.name.clone())))
            {
                self.compare_model(report, status);
            }
        }
        for slot in self.slots.iter().filter(|slot| slot.live.is_some()) {
            let Some((model, runtime)) = slot.model.as_ref().zip(slot.runtime.as_ref()) else { continue };
            let is_listed = report.models.iter().any(|it| it.name == *model && it.runtime == *runtime);
            // A daemon that has just started lists no runtime yet.
            if !(is_listed || report.leaves_out(model) || report.runtimes.is_empty()) {
                let (model, runtime) = (slot.model.clone(), slot.runtime.clone());
                self.news.push(Entry { model, runtime, ..Entry::new(self.at, Event::Gone) });
            }
        }
    }
}

/// The devices on which the same has happened share an entry.
pub(super) fn news(
    state: &State,
    (census, file): (&Census, &Contents),
    last_seen: &BTreeMap<Name, Time>,
    now: Time,
) -> Vec<Entry> {
    let (mut entries, mut room) = (BTreeMap::new(), STRANGERS_LIMIT.saturating_sub(state.slots.len()));
    for (id, device) in census.devices.iter().filter(|(_, it)| it.report.is_some() || it.unreadable.is_some())
    {
        let slots = state.slots.get(id).map_or(&[][..], Vec::as_slice);
        if slots.is_empty() && !file.devices.contains_key(id) {
            let Some(left) = room.checked_sub(1) else { continue };
            room = left;
        }
        // Another operator's clock may be ahead, and an entry from before the last one would not count.
        let at = slots.iter().map(|slot| slot.at).fold(now, Time::max);
        let mut comparison = Comparison { state, file, slots, at, news: Vec::new() };
        comparison.compare(device);
        for entry in comparison.news {
            let entry = Entry {
                after: last_seen.get(id).copied(),
                unenrolled: device.fingerprint.is_none(),
                ..entry
            };
            entries.entry((entry.event, entry.to_compact())).or_insert(entry).devices.push(id.clone());
        }
    }
    entries.into_values().collect()
}
