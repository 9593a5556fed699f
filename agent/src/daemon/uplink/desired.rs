//! Checks desired state, stores it, and acts on it.

use super::Agent;
use crate::base::document::SIZE_LIMIT;
use crate::base::{Code, Error, Result, durable, text};
use crate::device::identity;
use crate::protocol::desired::{Accepted, Desired};
use crate::protocol::envelope;
use crate::reconcile::orders;
use crate::release::keys::TrustedKeys;
use crate::{config::Config, store::Store};

const FILES: [&str; 2] = ["desired/fleet.json", "desired/device.json"];

pub fn stored_generation(config: &Config, store: &Store) -> Option<u64> {
    let signed = envelope::unseal(&text::read_bytes(&store.path(FILES[0]), SIZE_LIMIT).ok()?).ok()?;
    TrustedKeys::load(&config.trust.keys).ok()?.open(&signed).ok().map(|desired: Desired| desired.generation)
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
        let accepted = Accepted { desired: self.keys.open(&signed)?, id: signed.id() };
        let device = own.then(|| identity::device_id(&self.world.config)).transpose()?;
        accepted.check_address(&self.world.config.mqtt.fleet, device.as_ref()).map(|()| accepted)
    }

    fn if_newer(&self, own: bool, new: Accepted) -> Result<Option<Accepted>> {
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
        self.uplink.accepted[index] = Some(new);
        self.world.ledger.retry_downloads(|_| true);
        self.adopt_wishes();
        Ok(())
    }

    /// The stored documents are checked again, so that removing a key removes what it ordered.
    pub(in crate::daemon) fn load_desired_state(&mut self) {
        (self.uplink.accepted, self.uplink.refused) = Default::default();
        for own in [false, true] {
            let Ok(payload) = text::read_bytes(&self.store.path(FILES[usize::from(own)]), SIZE_LIMIT) else {
                continue;
            };
            match self.open_desired(own, &payload) {
                Ok(accepted) => self.uplink.accepted[usize::from(own)] = Some(accepted),
                Err(error) => {
                    tracing::warn!("the stored desired state no longer counts: {error}");
                    self.world
                        .ledger
                        .models
                        .values_mut()
                        .for_each(|model| model.change(|model| model.fleet = None));
                }
            }
        }
        self.adopt_wishes();
    }

    /// Called whenever the documents, the labels or a class may have changed.
    pub(in crate::daemon) fn adopt_wishes(&mut self) {
        self.stale = true;
        let Ok(device) = identity::device_id(&self.world.config) else { return };
        orders::follow_fleet(self, &self.uplink.accepted.clone(), &device);
    }
}
