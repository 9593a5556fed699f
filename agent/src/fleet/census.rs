//! What each device last said, and how far that can be believed.

use crate::base::{Error, Name, Result, document::Document};
use crate::protocol::envelope;
use crate::protocol::report::{Presence, Report};
use crate::release::keys::{Fingerprint, TrustedKeys};
use std::collections::BTreeMap;

const SMALLEST_SHARE: usize = 16;

/// What is known of one device.
#[derive(Default)]
pub struct Device {
    /// Always the broker's word.
    pub online: bool,
    pub fingerprint: Option<Fingerprint>,
    /// For an enrolled device, only ever one that its enrolled key signed.
    pub report: Option<Box<Report>>,
    /// Why its last message was not taken as a report.
    pub unreadable: Option<Error>,
}

impl Device {
    pub fn verified_report(&self) -> Option<&Report> {
        self.report.as_deref().filter(|_| self.fingerprint.is_some())
    }
}

/// Every device that has reported, or that the fleet file names.
pub struct Census {
    fleet: Name,
    pub devices: BTreeMap<Name, Device>,
}

impl Census {
    pub fn new(fleet: Name, known: impl Iterator<Item = (Name, Option<Fingerprint>)>) -> Self {
        Self {
            fleet,
            devices: known
                .map(|(id, fingerprint)| (id, Device { fingerprint, ..Device::default() }))
                .collect(),
        }
    }

    /// Takes the devices that the fleet file has now. Returns those whose report must be read afresh.
    pub(super) fn set_known(&mut self, known: BTreeMap<Name, Option<Fingerprint>>) -> Vec<Name> {
        self.devices.retain(|id, device| {
            device.fingerprint.take_if(|_| !known.contains_key(id));
            known.contains_key(id) || device.online || device.report.is_some() || device.unreadable.is_some()
        });
        let mut changed = Vec::new();
        for (id, fingerprint) in known {
            if self.devices.get(&id).is_none_or(|device| device.fingerprint != fingerprint) {
                let device = Device { online: self.is_online(&id), fingerprint, ..Device::default() };
                self.devices.insert(id.clone(), device);
                changed.push(id);
            }
        }
        changed
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.devices.values().filter_map(|device| device.report.as_deref())
    }

    pub fn report_of(&self, id: &Name) -> Option<&Report> {
        self.devices.get(id)?.report.as_deref()
    }

    pub fn is_online(&self, id: &Name) -> bool {
        self.devices.get(id).is_some_and(|device| device.online)
    }

    pub fn is_enrolled(&self, id: &Name) -> bool {
        self.devices.get(id).is_some_and(|device| device.fingerprint.is_some())
    }

    /// Reads a document that came on a topic of `id`. The key is in the document, so it is parsed first.
    pub fn open<T: Document>(
        &self,
        id: &Name,
        payload: &[u8],
        report_in: impl Fn(&T) -> &Report,
    ) -> Result<T> {
        let signed = envelope::unseal(payload)?;
        let document = T::parse(signed.text.as_bytes())?;
        let report = report_in(&document);
        if report.fleet != self.fleet || report.device != *id {
            fail!(BadSignature, "it is about another fleet or device");
        }
        if let Some(enrolled) = self.devices.get(id).and_then(|device| device.fingerprint.as_ref()) {
            if Fingerprint::of(&report.key) != *enrolled {
                fail!(
                    BadSignature,
                    "its key is not the enrolled one; the device was reflashed, shares its id, or is impersonated"
                );
            }
            TrustedKeys::one(&report.key)?.verify(&signed, T::KIND)?;
        }
        Ok(document)
    }

    /// In order. Reading and checking them is most of the work in a large fleet, so every core takes a share.
    pub fn hear_reports(&mut self, messages: Vec<(Name, Vec<u8>)>) {
        if messages.is_empty() {
            return;
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let open_all = |share: &[(Name, Vec<u8>)]| -> Vec<_> {
            share
                .iter()
                .map(|(id, payload)| {
                    let open = || self.open(id, payload, |report: &Report| report).map(Box::new);
                    (id.clone(), (!payload.is_empty()).then(open))
                })
                .collect()
        };
        let opened: Vec<_> = std::thread::scope(|scope| {
            let shares = messages.chunks(messages.len().div_ceil(cores).max(SMALLEST_SHARE));
            let threads: Vec<_> = shares.map(|share| scope.spawn(|| open_all(share))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()).collect()
        });
        for (id, opened) in opened {
            let device = self.devices.entry(id).or_default();
            match opened {
                Some(Ok(report)) => (device.report, device.unreadable) = (Some(report), None),
                Some(Err(error)) => device.unreadable = Some(error.about("its report was refused")),
                // `fleet forget` has cleared it.
                None => (device.report, device.unreadable) = (None, None),
            }
        }
    }

    pub fn hear_presence(&mut self, id: Name, payload: &[u8]) {
        let online = payload.len() < 1024 && Presence::parse(payload).is_ok_and(|presence| presence.online);
        self.devices.entry(id).or_default().online = online;
    }
}
