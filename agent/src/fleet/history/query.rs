//! Answers questions from the history.

use super::entry::{Entry, Event};
use super::files::{Log, Notes};
use super::state::State;
use crate::advance::Time;
use crate::base::{Error, Name, Result};
use std::collections::BTreeMap;
use std::path::Path;

/// Entries, oldest first.
pub(crate) struct Excerpt {
    pub entries: Vec<Entry>,
    pub warnings: Vec<Error>,
}

/// What one runtime of a device ran of a model at some time.
pub(crate) struct Running<'a> {
    pub device: &'a Name,
    pub since: &'a Entry,
    /// The next switch.
    pub until: Option<&'a Entry>,
    /// Nobody looked between that time and the next switch, which may have been made already.
    pub is_uncertain: bool,
}

impl Excerpt {
    /// What concerns the device and the model, where they are given. What befalls a device concerns its models.
    pub fn read(fleet_file: &Path, device: Option<&Name>, model: Option<&Name>) -> Result<Self> {
        let (mut log, mut entries) = (Log::beside(fleet_file), Vec::new());
        let mut keep = |mut entry: Entry| {
            let is_of_device = device.is_none_or(|id| entry.devices.contains(id));
            let ends_models = matches!(entry.event, Event::Replaced | Event::Forgotten);
            if is_of_device && (model.is_none() || entry.model.as_ref() == model || ends_models) {
                entry.devices = device.map_or(entry.devices, |id| vec![id.clone()]);
                entries.push(entry);
            }
        };
        log.read_on(device.map_or("", |id| id), &mut keep)?;
        Notes::read(fleet_file)?.unfiled.into_iter().for_each(keep);
        entries.sort_by_key(|entry| entry.at);
        entries.dedup();
        let mut state = State::default();
        let (count, path) = (log.unreadable, log.path.display());
        let skipped = error!(
            BadDocument,
            "{count} line(s) of {path} are damaged or from a newer Stoker, and are left out"
        );
        Ok(Self {
            entries: entries.into_iter().filter_map(|entry| state.take(entry)).collect(),
            warnings: Vec::from_iter((count > 0).then_some(skipped)),
        })
    }

    pub fn running_at(&self, time: Time) -> Vec<Running<'_>> {
        let mut devices = BTreeMap::<_, BTreeMap<_, Running>>::new();
        for (entry, device) in
            self.entries.iter().flat_map(|entry| entry.devices.iter().map(move |id| (entry, id)))
        {
            let (slots, slot) = (devices.entry(device).or_default(), (&entry.model, &entry.runtime));
            match entry.event {
                Event::Forgotten if entry.at <= time => slots.clear(),
                event if !event.is_switch() => {}
                _ if entry.at <= time => {
                    slots.insert(slot, Running { device, since: entry, until: None, is_uncertain: false });
                }
                _ => {
                    if let Some(running) = slots.get_mut(&slot).filter(|running| running.until.is_none()) {
                        running.until = Some(entry);
                        running.is_uncertain = entry.after.unwrap_or(running.since.at) < time;
                    }
                }
            }
        }
        devices
            .into_values()
            .flat_map(BTreeMap::into_values)
            .filter(|it| it.since.release.is_some())
            .collect()
    }
}
