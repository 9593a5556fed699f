//! Checks desired state, and stores it.

use super::trust::Trust;
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{Code, Error, Result, durable, text};
use crate::protocol::desired::{Accepted, Desired};
use crate::protocol::envelope;
use crate::{config::Config, device::identity, records::HistoryEvent, store::Store};

/// Whom a document is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Addressee {
    Fleet,
    Device,
}

const ADDRESSEES: [Addressee; 2] = [Addressee::Fleet, Addressee::Device];
const FILES: [&str; 2] = ["desired/fleet.json", "desired/device.json"];

#[derive(Default)]
struct Held {
    accepted: Option<Accepted>,
    /// Why the stored one cannot be checked just now. It may well be in force, so its generation and wishes stay.
    doubt: Option<Error>,
    refused: Option<Error>,
    forked: Option<Error>,
    /// The newest message that the disk did not take, and its generation, to be tried again.
    unstored: Option<(u64, Vec<u8>)>,
    /// The last message, if a trust update that is still on its way could make it good.
    premature: Option<Vec<u8>>,
}

impl Held {
    fn unreadable(&self) -> Option<&Error> {
        self.doubt.as_ref().filter(|_| self.accepted.is_none())
    }
}

/// The fleet's document and this device's own, with the keys that vouch for them.
#[derive(Default)]
pub(super) struct DesiredState {
    trust: Trust,
    held: [Held; 2],
    /// Why a trust update has voided a document that nothing has replaced.
    voided: Option<Error>,
}

type History = Vec<(HistoryEvent, String)>;

fn addressed(config: &Config, to: Addressee, accepted: Accepted) -> Result<Accepted> {
    let device = (to == Addressee::Device).then(|| identity::device_id(config)).transpose()?;
    accepted.check_address(&config.mqtt.fleet, device.as_ref()).map(|()| accepted)
}

impl DesiredState {
    /// Returns why a stored document no longer counts, once it is known what takes its place.
    pub fn load(&mut self, config: &Config, store: &Store, trust: Trust) -> Option<Error> {
        let mut void = None;
        for (to, held) in ADDRESSEES.into_iter().zip(&mut self.held) {
            let path = store.path(FILES[to as usize]);
            let read = || {
                let signed = envelope::unseal(&text::read_bytes(&path, SIZE_LIMIT)?)?;
                // Its signature held when it was stored.
                let doubt = trust.doubt(&signed);
                let desired = if doubt.is_some() {
                    Desired::parse(signed.text.as_bytes())
                } else {
                    trust.open(&signed)
                };
                Result::<_>::Ok((
                    Some(addressed(config, to, Accepted { desired: desired?, id: signed.id() })?),
                    doubt,
                ))
            };
            (held.accepted, held.doubt, held.refused) = (None, None, None);
            match read() {
                Ok(stored) => (held.accepted, held.doubt) = stored,
                Err(error) if error.code == Code::FileMissing => {}
                Err(error)
                    if matches!(error.code, Code::BadSignature | Code::BadDocument | Code::TooLarge) =>
                {
                    void = Some(error)
                }
                Err(error) => {
                    let advice = format!(
                        "repair or delete {}, since no other desired state is taken until then",
                        path.display()
                    );
                    held.doubt = Some(Error::new(error.code, format!("{error}; {advice}")));
                }
            }
        }
        self.trust = trust;
        void.filter(|_| self.in_force().is_some())
    }

    fn doubts(&self) -> impl Iterator<Item = &Error> {
        self.held.iter().flat_map(|held| &held.doubt).chain(&self.trust.faults)
    }

    /// Whether a key or a document could not be read, and reading it again would come out otherwise.
    pub fn has_recovered(&self, config: &Config, store: &Store) -> bool {
        let mut fresh = Self::default();
        self.doubts().next().is_some() && {
            fresh.load(config, store, Trust::load(config));
            !fresh.doubts().eq(self.doubts())
        }
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// `None` while that is in doubt.
    pub fn in_force(&self) -> Option<[Option<Accepted>; 2]> {
        self.held
            .iter()
            .all(|held| held.doubt.is_none())
            .then(|| self.held.each_ref().map(|held| held.accepted.clone()))
    }

    pub fn accepted(&self, to: Addressee) -> Option<&Accepted> {
        self.held[to as usize].accepted.as_ref()
    }

    pub fn generation(&self, to: Addressee) -> Option<u64> {
        Some(self.accepted(to)?.desired.generation)
    }

    pub fn refusal(&self) -> Option<Error> {
        self.held.iter().find_map(|held| held.refused.clone())
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Error> {
        (self.trust.faults.iter().chain(&self.trust.refused))
            .chain(self.held.iter().flat_map(|held| held.forked.iter().chain(held.unreadable())))
    }

    pub fn receive(&mut self, config: &Config, store: &Store, to: Addressee, payload: Vec<u8>) -> History {
        // An empty message only clears the retained one, and absence never deletes.
        if payload.is_empty() {
            self.held[to as usize].refused.take_if(|refusal| refusal.code == Code::TooLarge);
            return History::new();
        }
        match to {
            Addressee::Fleet if self.trust.takes_updates() => self.receive_with_trust(config, store, payload),
            _ => self.receive_document(config, store, to, payload),
        }
    }

    fn receive_document(
        &mut self,
        config: &Config,
        store: &Store,
        to: Addressee,
        payload: Vec<u8>,
    ) -> History {
        if envelope::holds_trust_alone(&payload) {
            return History::new();
        }
        let kept = (to == Addressee::Device && self.trust.takes_updates()).then(|| payload.clone());
        let accepted = self.accept(config, store, to, payload);
        self.held[to as usize].premature = kept.filter(|_| accepted.is_err());
        accepted.unwrap_or_else(|refusal| self.refuse(to, refusal))
    }

    /// The trust updates in the fleet's message come first, since its document may be signed by a key that they bring.
    fn receive_with_trust(&mut self, config: &Config, store: &Store, payload: Vec<u8>) -> History {
        let was_refused = self.trust.refused.is_some();
        let taken = self.trust.follow(&envelope::trust_in(&payload));
        let refusal = self.trust.refused.as_ref().filter(|_| !was_refused);
        let mut history = History::from_iter(
            refusal.map(|error| (HistoryEvent::Refused, format!("{}: {error}", error.code))),
        );
        let Some(number) = taken else {
            return [history, self.receive_document(config, store, Addressee::Fleet, payload)].concat();
        };
        history.push((HistoryEvent::Trust, format!("trust update {number}")));
        let is_saved = self.trust.save(config);
        let (trust, was_held) =
            (std::mem::take(&mut self.trust), self.held.each_ref().map(|held| held.accepted.is_some()));
        let void = self.load(config, store, trust);
        for (to, newest) in [(Addressee::Device, None), (Addressee::Fleet, Some(payload))] {
            let held = &mut self.held[to as usize];
            let waiting = [held.unstored.take().map(|(_, payload)| payload), held.premature.take(), newest];
            for payload in waiting.into_iter().flatten() {
                history.extend(self.receive_document(config, store, to, payload));
            }
            let held = &self.held[to as usize];
            if was_held[to as usize] && held.accepted.is_none() && held.doubt.is_none() {
                self.voided = void.clone();
                // Or each start would void it again, and with it the counts of attempts.
                if is_saved && let Err(error) = durable::remove(&store.path(FILES[to as usize])) {
                    tracing::warn!("{error}");
                }
            }
        }
        history
    }

    pub fn take_voided(&mut self) -> Option<Error> {
        self.voided.take()
    }

    fn accept(&mut self, config: &Config, store: &Store, to: Addressee, payload: Vec<u8>) -> Result<History> {
        let (signed, held) = (envelope::unseal(&payload)?, &mut self.held[to as usize]);
        let new = addressed(config, to, Accepted { desired: self.trust.open(&signed)?, id: signed.id() })?;
        // Without the generation that is in force, a replay could not be told from news.
        held.unreadable().cloned().map_or(Ok(()), Err)?;
        let (generation, is_newer) = (new.desired.generation, new.supersedes(held.accepted.as_ref())?);
        let floor = self.trust.min_generation();
        if is_newer && to == Addressee::Fleet && generation < floor {
            fail!(
                StaleGeneration,
                "generation {generation} is older than the last trust update, at generation {floor}"
            );
        }
        held.refused.take_if(|_| !is_newer);
        if !is_newer || held.unstored.as_ref().is_some_and(|(waiting, _)| *waiting >= generation) {
            return Ok(History::new());
        }
        durable::write(&store.path(FILES[to as usize]), &payload, durable::GROUP)
            .inspect_err(|_| held.unstored = Some((generation, payload)))?;
        let forked = held.accepted.as_ref().and_then(|old| new.fork_from(old));
        *held = Held { accepted: Some(new), forked: forked.clone(), ..Held::default() };
        let whose = if to == Addressee::Device { "this device" } else { "the fleet" };
        let news = (HistoryEvent::Desired, format!("generation {generation} for {whose}"));
        Ok([news].into_iter().chain(forked.map(|fork| (HistoryEvent::Fork, fork.message))).collect())
    }

    /// Only the first of a run of refusals goes into the history.
    pub fn refuse(&mut self, to: Addressee, refusal: Error) -> History {
        let news = (HistoryEvent::Refused, format!("{}: {refusal}", refusal.code));
        Vec::from_iter(self.held[to as usize].refused.replace(refusal).is_none().then_some(news))
    }

    /// The broker sends a message once, and a full disk must not lose it until the next connect.
    pub fn store_what_was_not(&mut self, config: &Config, store: &Store) -> History {
        self.trust.save(config);
        let retry = |to| {
            let (_, payload) = self.held[to as usize].unstored.take()?;
            Some(self.receive(config, store, to, payload))
        };
        ADDRESSEES.into_iter().filter_map(retry).flatten().collect()
    }
}
