//! What each device last said, and how far that can be believed.

use crate::base::{Error, Name, Result, document::Document};
use crate::protocol::report::{Presence, Report};
use crate::protocol::{attendance::Lease, envelope, topics::Leaf};
use crate::release::keys::{Fingerprint, TrustedKeys};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const SMALLEST_SHARE: usize = 16;

/// What is known of one device.
#[derive(Default)]
pub struct Device {
    /// Always the broker's word, for as long as the device's lease lasts.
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
    /// The last of each device, and its end.
    leases: BTreeMap<Name, (Lease, Instant)>,
}

impl Census {
    pub fn new(fleet: Name, known: impl Iterator<Item = (Name, Option<Fingerprint>)>) -> Self {
        Self {
            fleet,
            leases: BTreeMap::new(),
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
        let presence = (payload.len() < 1024).then(|| Presence::parse(payload).ok()).flatten();
        let (now, earlier) = (Instant::now(), self.leases.remove(&id));
        let lease = presence.as_ref().and_then(|presence| presence.lease).map(|lease| {
            earlier.filter(|(same, _)| *same == lease).unwrap_or_else(|| (lease, now + time_left(lease)))
        });
        let online =
            presence.is_some_and(|presence| presence.online) && lease.is_none_or(|(_, end)| end > now);
        self.leases.extend(lease.map(|lease| (id.clone(), lease)));
        self.devices.entry(id).or_default().online = online;
    }

    /// A device that has not renewed its lease is gone, whether or not the broker sent its will.
    pub(super) fn end_leases(&mut self, now: Instant) {
        for (id, _) in self.leases.iter().filter(|(_, (_, end))| *end <= now) {
            self.devices.get_mut(id).into_iter().for_each(|device| device.online = false);
        }
    }

    /// Forgets what the broker no longer `holds`, since anything may have happened to such a device.
    pub(super) fn keep_only(&mut self, holds: impl Fn(&Name, Leaf) -> bool) {
        for (id, device) in &mut self.devices {
            device.online &= holds(id, Leaf::Online);
            if !holds(id, Leaf::State) {
                (device.report, device.unreadable) = (None, None);
            }
        }
    }
}

fn time_left(lease: Lease) -> Duration {
    let age = lease.from.map_or(0, |from| jiff::Timestamp::now().as_second().saturating_sub(from));
    Duration::from_secs(u64::from(lease.seconds).saturating_sub(age.try_into().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_without_a_date_runs_from_when_it_is_first_heard_and_only_a_renewal_extends_it() {
        let id = Name::default_name();
        let mut census = Census::new(id.clone(), std::iter::empty());
        let mut is_online_after = |seconds, number, wait| {
            let lease = Some(Lease { seconds, from: None, number });
            census.hear_presence(id.clone(), &Presence { online: true, instance: 1, lease }.to_compact());
            census.end_leases(Instant::now() + Duration::from_secs(wait));
            (census.is_online(&id), census.leases[&id].1)
        };
        let (is_online, end) = is_online_after(3600, 1, 0);
        assert!(is_online);
        assert_eq!(is_online_after(3600, 1, 3600), (false, end));
        assert!(matches!(is_online_after(3600, 2, 0), (true, later) if later > end));
    }
}
