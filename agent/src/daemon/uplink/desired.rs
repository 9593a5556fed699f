//! Checks desired state, stores it, and acts on it.

use super::Agent;
use crate::base::document::Document;
use crate::base::document::SIZE_LIMIT;
use crate::base::{Code, Error, Result, durable, text};
use crate::daemon::trust::Trust;
use crate::device::identity;
use crate::protocol::desired::{Accepted, Desired};
use crate::protocol::envelope;
use crate::reconcile::orders;
use crate::release::keys::Signed;
use crate::{config::Config, store::Store};

const FILES: [&str; 2] = ["desired/fleet.json", "desired/device.json"];

/// A stored document, as far as it can be known.
#[derive(Default)]
pub struct Stored {
    pub accepted: Option<Accepted>,
    /// Why it cannot be checked just now. It may well be in force, so its generation and its wishes stay.
    doubt: Option<Error>,
}

impl Stored {
    pub fn unreadable(&self) -> Option<Error> {
        self.doubt.clone().filter(|_| self.accepted.is_none())
    }
}

fn addressed(config: &Config, own: bool, signed: &Signed, desired: Desired) -> Result<Accepted> {
    let (accepted, device) =
        (Accepted { desired, id: signed.id() }, own.then(|| identity::device_id(config)).transpose()?);
    accepted.check_address(&config.mqtt.fleet, device.as_ref()).map(|()| accepted)
}

/// Fails if the document no longer counts.
pub fn read_stored(config: &Config, store: &Store, trust: &Trust, own: bool) -> Result<Stored> {
    let path = store.path(FILES[usize::from(own)]);
    let read = || {
        let signed = envelope::unseal(&text::read_bytes(&path, SIZE_LIMIT)?)?;
        // Its signature held when it was stored.
        let doubt = trust.doubt(&signed);
        let desired =
            if doubt.is_some() { Desired::parse(signed.text.as_bytes()) } else { trust.open(&signed) };
        Ok(Stored { accepted: Some(addressed(config, own, &signed, desired?)?), doubt })
    };
    read().or_else(|error: Error| match error.code {
        Code::FileMissing => Ok(Stored::default()),
        Code::BadSignature | Code::BadDocument | Code::TooLarge => Err(error),
        code => {
            let message = format!(
                "the stored desired state cannot be read, so no other is taken: {error}; repair or delete {}",
                path.display()
            );
            Ok(Stored { accepted: None, doubt: Some(Error::new(code, message)) })
        }
    })
}

impl Agent {
    pub(super) fn desired_arrived(&mut self, own: bool, payload: Vec<u8>) {
        let index = usize::from(own);
        // An empty message only clears the retained one, and absence never deletes.
        if payload.is_empty() {
            self.uplink.refused[index].take_if(|refusal| refusal.code == Code::TooLarge);
            return;
        }
        let refusal = match self.open_desired(own, &payload).and_then(|new| self.if_newer(own, new)) {
            Ok(None) => None,
            Ok(Some(new)) => {
                let generation = new.desired.generation;
                if self.uplink.unstored[index].as_ref().is_some_and(|(waiting, _)| *waiting >= generation) {
                    return;
                }
                let stored = self.accept(own, new, &payload);
                self.uplink.unstored[index] = stored.is_err().then_some((generation, payload));
                stored.err()
            }
            Err(refusal) => Some(refusal),
        };
        self.note_refusal(own, refusal);
    }

    /// The broker sends a message once, and a full disk must not lose it until the next connect.
    pub(in crate::daemon) fn store_what_was_not(&mut self) {
        for own in [false, true] {
            if let Some((_, payload)) = self.uplink.unstored[usize::from(own)].take() {
                self.desired_arrived(own, payload);
            }
        }
    }

    pub(super) fn note_refusal(&mut self, own: bool, refusal: Option<Error>) {
        let before = std::mem::replace(&mut self.uplink.refused[usize::from(own)], refusal.clone());
        if let (None, Some(error)) = (before, refusal) {
            self.record(None, None, "refused", format!("{}: {error}", error.code));
            self.stale = true;
        }
    }

    fn open_desired(&self, own: bool, payload: &[u8]) -> Result<Accepted> {
        let signed = envelope::unseal(payload)?;
        addressed(&self.world.config, own, &signed, self.trust.open(&signed)?)
    }

    fn if_newer(&self, own: bool, new: Accepted) -> Result<Option<Accepted>> {
        // Without the generation that is in force, a replay could not be told from news.
        self.uplink.unreadable(usize::from(own)).map_or(Ok(()), Err)?;
        Ok(new.supersedes(self.uplink.accepted[usize::from(own)].as_ref())?.then_some(new))
    }

    fn accept(&mut self, own: bool, new: Accepted, payload: &[u8]) -> Result<()> {
        let index = usize::from(own);
        durable::write(&self.store.path(FILES[index]), payload, durable::GROUP)?;
        let whose = if own { "this device" } else { "the fleet" };
        self.record(None, None, "desired", format!("generation {} for {whose}", new.desired.generation));
        self.uplink.forked[index] = self.uplink.accepted[index].as_ref().and_then(|held| new.fork_from(held));
        if let Some(fork) = self.uplink.forked[index].clone() {
            self.record(None, None, "fork", fork.message);
        }
        (self.uplink.accepted[index], self.uplink.doubts[index]) = (Some(new), None);
        self.world.ledger.retry_downloads(|_| true);
        self.adopt_wishes();
        Ok(())
    }

    /// The stored documents are checked again, so that removing a key removes what it ordered.
    pub(in crate::daemon) fn load_desired_state(&mut self) {
        let mut is_void = false;
        self.uplink.refused = Default::default();
        for own in [false, true] {
            let stored = read_stored(&self.world.config, &self.store, &self.trust, own);
            let stored = stored
                .inspect_err(|error| tracing::warn!("the stored desired state no longer counts: {error}"));
            is_void |= stored.is_err();
            let (index, Stored { accepted, doubt }) = (usize::from(own), stored.unwrap_or_default());
            (self.uplink.accepted[index], self.uplink.doubts[index]) = (accepted, doubt);
        }
        if is_void && self.uplink.doubts == [None, None] {
            self.world.ledger.models.values_mut().for_each(|model| model.change(|model| model.fleet = None));
        }
        self.adopt_wishes();
    }

    /// Takes up the keys and documents that can be read again. A new connection brings back what was refused.
    pub(in crate::daemon) fn read_again_what_was_not(&mut self) {
        if self.trust.faults.is_empty() && self.uplink.doubts == [None, None] {
            return;
        }
        let trust = Trust::load(&self.world.config);
        let doubts =
            [false, true].map(|own| read_stored(&self.world.config, &self.store, &trust, own).ok()?.doubt);
        if trust.faults != self.trust.faults || doubts != self.uplink.doubts {
            self.disconnect();
            self.trust = trust;
            self.world.ledger.retry_downloads(|_| true);
            self.load_desired_state();
        }
    }

    /// Called whenever the documents, the labels or a class may have changed.
    pub(in crate::daemon) fn adopt_wishes(&mut self) {
        self.stale = true;
        let Ok(device) = identity::device_id(&self.world.config) else { return };
        if self.uplink.doubts == [None, None] {
            orders::follow_fleet(self, &self.uplink.accepted.clone(), &device);
        }
    }
}
