//! Records a device's key in the fleet file, and drops a device that is gone.

use super::file::{FleetFile, Section};
use super::observer::Observer;
use crate::base::{Name, Result};
use crate::config::Config;
use crate::protocol::topics;
use crate::protocol::topics::Leaf;
use crate::release::keys::Fingerprint;

/// Needs no broker, so that it can be done at the factory. With one, a wrong fingerprint is caught.
/// Returns whether there was a report to check it against.
pub fn enroll(config: &Config, device: &Name, fingerprint: &Fingerprint, builder: bool) -> Result<bool> {
    let observed = config.mqtt.url.as_ref().map(|_| Observer::of_device(&config.mqtt, device, None));
    let observer = observed.and_then(|observed| observed.inspect_err(|error| tracing::warn!("{error}")).ok());
    let report = observer.as_ref().and_then(|observer| observer.census.report_of(device));
    if report.is_some_and(|report| Fingerprint::of(&report.key) != *fingerprint) {
        fail!(
            BadKey,
            "the last report of {device} has a key with another fingerprint; read it again with `stoker identity`, \
             and if it is right, something else reports under this id"
        );
    }
    let mut file = FleetFile::read_to_change(config)?;
    let mut others = file.contents.devices.iter().filter(|(id, _)| *id != device);
    if let Some((other, _)) = others.find(|(_, other)| other.fingerprint.as_ref() == Some(fingerprint)) {
        fail!(DuplicateId, "{other} is enrolled with this fingerprint already");
    }
    let section = file.contents.section_mut(Some(device));
    (section.fingerprint, section.builder) = (Some(fingerprint.clone()), builder);
    if let Some(report) = report {
        section.classes =
            report.runtimes.iter().filter_map(|runtime| Some(runtime.class.as_ref()?.name())).collect();
    }
    file.save()?;
    Ok(report.is_some())
}

pub fn forget(config: &Config, device: &Name) -> Result<()> {
    let observer = Observer::of_device(&config.mqtt, device, None)?;
    let mut file = FleetFile::read_to_change(config)?;
    let section = file.contents.devices.remove(device);
    let seen = observer.census.devices.get(device);
    if section.is_none() && seen.is_none_or(|seen| seen.report.is_none() && seen.unreadable.is_none()) {
        fail!(UnknownDevice, "neither the fleet file nor the broker knows {device}");
    }
    // Should the device return, only a higher generation can end its pins.
    if let Some(Section { generation: generation @ 1.., published, parent, signer, .. }) = section {
        *file.contents.section_mut(Some(device)) =
            Section { generation, published, parent, signer, ..Section::default() };
    }
    file.save()?;
    for leaf in [Leaf::State, Leaf::Online] {
        observer.link.publisher.retain(&topics::of_device(&config.mqtt.fleet, device, leaf), Vec::new());
    }
    Ok(())
}
