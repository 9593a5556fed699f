//! Records devices' keys and labels in the fleet file, and drops a device that is gone.

pub(crate) mod replacement;
pub(crate) mod sheet;

use super::file::{Contents, FleetFile, Section};
use super::history::{self, Event};
use super::{observer::Observer, roster};
use crate::base::{Name, Result, text};
use crate::config::Config;
use crate::protocol::selector::{Candidate, Labels, Selector};
use crate::protocol::topics::{self, Leaf};
use crate::release::keys::Fingerprint;
use serde::Serialize;
use std::collections::BTreeMap;

const LABEL_LIMIT: usize = 128;

/// What is to be recorded of one device.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Entrant {
    pub device: Name,
    pub fingerprint: Fingerprint,
    /// `None` leaves it as it is.
    pub builder: Option<bool>,
    /// Beside those that it has.
    pub labels: Labels,
}

fn set_labels(file: &mut Contents, device: &Name, set: &Labels, remove: &[Name]) -> Result<()> {
    let is_plain =
        |value: &str| (1..=LABEL_LIMIT).contains(&value.len()) && !value.contains(char::is_control);
    if let Some((key, _)) = set.iter().find(|(_, value)| !is_plain(value)) {
        fail!(
            BadArguments,
            "the label {key} of {device} needs one line of text, of up to {LABEL_LIMIT} bytes"
        );
    }
    let labels = &mut file.section_mut(Some(device)).labels;
    labels.retain(|key, _| !set.keys().chain(remove).any(|other| other.eq_ignore_ascii_case(key)));
    labels.extend(set.clone());
    Ok(())
}

pub(crate) fn describe_labels(labels: &Labels) -> String {
    text::join(labels.iter().map(|(key, value)| format!("{key}={value}")), ", ")
}

/// Returns those that it has changed, each with a detail for the history.
fn enter(file: &mut Contents, entrants: &[Entrant]) -> Result<Vec<(Name, String)>> {
    let enrolled =
        file.devices.iter().filter_map(|(id, it)| Some((it.fingerprint.as_ref()?.to_string(), id.clone())));
    let (mut owners, mut changed) = (BTreeMap::from_iter(enrolled), Vec::new());
    for Entrant { device, fingerprint, builder, labels } in entrants {
        if let Some(other) = owners.insert(fingerprint.to_string(), device.clone()).filter(|id| id != device)
        {
            fail!(DuplicateId, "{other} already has the fingerprint that is given for {device}");
        }
        let section = file.section_mut(Some(device));
        let before = section.clone();
        (section.fingerprint, section.builder) =
            (Some(fingerprint.clone()), builder.unwrap_or(before.builder));
        set_labels(file, device, labels, &[])?;
        let after = file.section_mut(Some(device));
        if *after != before {
            changed.push((device.clone(), if after.builder { "as a builder" } else { "" }.into()));
        }
    }
    Ok(changed)
}

fn wrong_fingerprint(device: &Name) -> crate::base::Error {
    error!(
        BadKey,
        "the last report of {device} has a key with another fingerprint; read it again with `stoker identity`, \
         and if it is right, something else reports under this id"
    )
}

/// Enrolling needs no broker, so that it can be done at the factory.
fn if_reachable(config: &Config, observe: impl FnOnce() -> Result<Observer>) -> Option<Observer> {
    config.mqtt.url.as_ref()?;
    observe().inspect_err(|error| tracing::warn!("{error}")).ok()
}

/// With a broker, a wrong fingerprint is caught. Returns whether there was a report to check it against.
pub(crate) fn enroll(config: &Config, entrant: &Entrant) -> Result<bool> {
    let device = &entrant.device;
    let observer = if_reachable(config, || Observer::of_device(&config.mqtt, device, None));
    let report = observer.as_ref().and_then(|observer| observer.census.report_of(device));
    if report.is_some_and(|report| Fingerprint::of(&report.key) != entrant.fingerprint) {
        return Err(wrong_fingerprint(device));
    }
    let mut file = FleetFile::read_to_change(config)?;
    let changed = enter(&mut file.contents, std::slice::from_ref(entrant))?;
    if let Some(classes) = report.and_then(roster::classes_of) {
        file.contents.section_mut(Some(device)).classes = classes;
    }
    file.save()?;
    history::note(&file, Event::Enrolled, changed);
    Ok(report.is_some())
}

/// What came of enrolling many devices.
#[derive(Serialize)]
pub(crate) struct Intake {
    pub changed: usize,
    /// How many had a report that their fingerprint could be checked against.
    pub checked: usize,
}

/// Enrolls all of them, or none. A list may be an old one, so it never replaces a key.
pub(crate) fn enroll_all(config: &Config, entrants: &[Entrant], is_dry_run: bool) -> Result<Intake> {
    let admit = |file: &mut Contents| {
        let has_another_key = |it: &&Entrant| {
            file.devices
                .get(&it.device)
                .and_then(|old| old.fingerprint.as_ref())
                .is_some_and(|old| *old != it.fingerprint)
        };
        if let Some(Entrant { device, .. }) = entrants.iter().find(has_another_key) {
            fail!(
                BadKey,
                "{device} is enrolled with another fingerprint; if it was reflashed, use `stoker fleet replace`"
            );
        }
        enter(file, entrants)
    };
    let mut planned = FleetFile::read(config)?.contents;
    let changed = admit(&mut planned)?.len();
    let observer = if_reachable(config, || Observer::open(&config.mqtt, &planned));
    let census = observer.as_ref().map(|observer| &observer.census);
    let reporters = census.iter().flat_map(|census| census.reports());
    let reporters = BTreeMap::from_iter(
        reporters.map(|report| (Fingerprint::of(&report.key).to_string(), &report.device)),
    );
    let mut checked = 0;
    for Entrant { device, fingerprint, .. } in entrants {
        let seen = census.and_then(|census| census.devices.get(device));
        match reporters.get(&fingerprint.to_string()) {
            _ if seen.is_some_and(|seen| seen.report.is_some()) => checked += 1,
            Some(other) => fail!(BadKey, "the fingerprint that is given for {device} is that of {other}"),
            None if seen.is_some_and(|seen| seen.unreadable.is_some()) => {
                return Err(wrong_fingerprint(device));
            }
            None => {}
        }
    }
    if !is_dry_run {
        let mut file = FleetFile::read_to_change(config)?;
        let changed = admit(&mut file.contents)?;
        census.iter().for_each(|census| file.contents.remember(census));
        file.save()?;
        history::note(&file, Event::Enrolled, changed);
    }
    Ok(Intake { changed, checked })
}

/// The selected devices that have reported and are not enrolled. This is the broker's word, so none is a builder.
pub(crate) fn reported(config: &Config, select: &Selector) -> Result<Vec<Entrant>> {
    let file = FleetFile::read(config)?.contents;
    let census = Observer::open(&config.mqtt, &file)?.census;
    let newcomers = census.reports().filter(|report| {
        let classes = report.runtimes.iter().filter_map(|runtime| report.class_name(runtime)).collect();
        let candidate = Candidate { id: &report.device, labels: &report.labels, classes };
        !census.is_enrolled(&report.device) && file.selects(select, &candidate, None)
    });
    let entrants = newcomers.map(|report| Entrant {
        device: report.device.clone(),
        fingerprint: Fingerprint::of(&report.key),
        builder: Some(false),
        labels: Labels::new(),
    });
    Ok(entrants.collect())
}

/// Returns each device's labels as they are now.
pub(crate) fn label(
    config: &Config,
    devices: &[Name],
    set: &Labels,
    remove: &[Name],
) -> Result<BTreeMap<Name, Labels>> {
    let known = FleetFile::read(config)?.contents;
    let strangers =
        Vec::from_iter(devices.iter().filter(|id| !known.roster().any(|(known, _)| known == *id)));
    let observer = (!strangers.is_empty())
        .then(|| if_reachable(config, || Observer::open(&config.mqtt, &known)))
        .flatten();
    let has_reported = |id: &Name| observer.as_ref().is_some_and(|it| it.census.report_of(id).is_some());
    let unknown = text::join(strangers.into_iter().filter(|id| !has_reported(id)), ", ");
    if !unknown.is_empty() {
        fail!(UnknownDevice, "neither the fleet file nor the broker knows {unknown}");
    }
    let mut file = FleetFile::read_to_change(config)?;
    devices.iter().try_for_each(|device| set_labels(&mut file.contents, device, set, remove))?;
    file.save()?;
    let labels = |id: &Name| (id.clone(), file.contents.section_mut(Some(id)).labels.clone());
    let labelled = BTreeMap::from_iter(devices.iter().map(labels));
    let detail =
        |labels: &Labels| if labels.is_empty() { "with nothing".into() } else { describe_labels(labels) };
    history::note(&file, Event::Labelled, labelled.iter().map(|(id, labels)| (id.clone(), detail(labels))));
    Ok(labelled)
}

/// Returns what the file had of it.
fn strike_off(file: &mut Contents, device: &Name) -> Option<Section> {
    let section = file.devices.remove(device)?;
    // Should the device return, only a higher generation can end its pins.
    if let Section { generation: generation @ 1.., published, parent, signer, .. } = section.clone() {
        *file.section_mut(Some(device)) =
            Section { generation, published, parent, signer, ..Section::default() };
    }
    Some(section)
}

fn clear_reports(observer: &Observer, device: &Name) {
    for leaf in [Leaf::State, Leaf::Online] {
        observer.link.publisher.retain(&topics::of_device(&observer.fleet, device, leaf), Vec::new());
    }
}

pub(crate) fn forget(config: &Config, device: &Name) -> Result<()> {
    let observer = Observer::of_device(&config.mqtt, device, None)?;
    let mut file = FleetFile::read_to_change(config)?;
    let seen = observer.census.devices.get(device);
    if strike_off(&mut file.contents, device).is_none()
        && seen.is_none_or(|seen| seen.report.is_none() && seen.unreadable.is_none())
    {
        fail!(UnknownDevice, "neither the fleet file nor the broker knows {device}");
    }
    file.save()?;
    history::note(&file, Event::Forgotten, [(device.clone(), String::new())]);
    clear_reports(&observer, device);
    Ok(())
}
