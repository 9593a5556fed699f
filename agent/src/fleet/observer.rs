//! Listens to a fleet, keeps its census current, and puts questions to its devices.

mod asking;
mod lookup;
mod survey;

pub use lookup::TOPICS_AT_ONCE;

use super::census::Census;
use super::file::Contents;
use crate::base::{Error, Name, Result, document::Document};
use crate::config::Mqtt;
use crate::mqtt::link::LinkEvent;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::attendance::{Found, SPELLING_PROBE};
use crate::protocol::envelope;
use crate::protocol::question::Answer;
use crate::protocol::topics::{self, Leaf, Optional};
use crate::release::keys::Fingerprint;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use survey::Scope;

const MESSAGES_AT_ONCE: usize = 1024;

/// An operator's view of the broker.
pub struct Observer {
    pub link: OperatorLink,
    pub fleet: Name,
    pub census: Census,
    /// The last message on each `desired` topic that is subscribed to.
    pub desired: BTreeMap<String, Vec<u8>>,
    /// Why the census may be out of date. It lasts until all that was missed has been read again.
    pub outage: Option<Error>,
    /// The broker may have lost what it held.
    pub has_reconnected: bool,
    scope: Scope,
    link_fault: Option<Error>,
    /// The fleet file's devices, and those that the broker lists as found.
    named: Vec<Name>,
    found: BTreeSet<Name>,
    /// Those that were heard for the first time on one topic, and whose other may be unread.
    newcomers: BTreeSet<Name>,
    doubts_wildcard: bool,
    may_send: bool,
    surveyed_at: Instant,
    caught_up_at: Instant,
    /// The topics with a message since the last connect or refresh.
    heard: BTreeSet<String>,
    unconfirmed_subscriptions: usize,
    /// The nonces that are out, and the answers to them.
    questions: BTreeMap<Name, Option<Answer>>,
}

/// The devices of the fleet file, whether or not the broker has a report of them.
fn known(file: &Contents) -> impl Iterator<Item = (Name, Option<Fingerprint>)> {
    file.roster().map(|(id, device)| (id.clone(), device.fingerprint.clone()))
}

/// Those that have reported before go last, where `sweep` learns how this broker delivers.
fn named(file: &Contents) -> Vec<Name> {
    let mut devices: Vec<_> = file.devices.iter().collect();
    devices.sort_by_key(|(_, device)| !device.classes.is_empty());
    devices.into_iter().map(|(id, _)| id.clone()).collect()
}

fn watched_topics(fleet: &Name) -> Vec<String> {
    let wildcards = [Leaf::State, Leaf::Online, Leaf::Reply].map(|leaf| topics::of_all_devices(fleet, leaf));
    wildcards.into_iter().chain([topics::desired(fleet, None)]).collect()
}

impl Observer {
    /// Returns once it has what the broker retains.
    pub fn open(settings: &Mqtt, file: &Contents) -> Result<Self> {
        let mut observer = Self::of_fleet(settings, file)?;
        observer.survey_with_any_rights()?;
        Ok(observer)
    }

    /// With the reports that a wildcard brings, and no search for any others.
    pub(crate) fn open_at_once(settings: &Mqtt, file: &Contents) -> Result<Self> {
        let mut observer = Self::of_fleet(settings, file)?;
        observer.await_wildcards()?;
        Ok(observer)
    }

    fn of_fleet(settings: &Mqtt, file: &Contents) -> Result<Self> {
        let fleet = &settings.fleet;
        let optional = [Optional::RollCall, Optional::Found].map(|which| topics::optional(fleet, which));
        let topics = watched_topics(fleet).into_iter().chain(optional).collect();
        let observer =
            Self::subscribed(settings, Scope::Fleet, Census::new(fleet.clone(), known(file)), topics)?;
        Ok(Self { named: named(file), ..observer })
    }

    /// Brings the census in line with a fleet file in which devices were enrolled or forgotten.
    pub(crate) fn follow(&mut self, file: &Contents) -> Result<()> {
        let changed = self.census.set_known(known(file).collect());
        self.named = named(file);
        for id in &changed {
            self.heard.remove(&topics::of_device(&self.fleet, id, Leaf::State));
        }
        self.look_up_unheard(&changed)
    }

    pub fn of_device(settings: &Mqtt, device: &Name, fingerprint: Option<Fingerprint>) -> Result<Self> {
        let replies = topics::of_device(&settings.fleet, device, Leaf::Reply);
        let census = Census::new(settings.fleet.clone(), [(device.clone(), fingerprint)].into_iter());
        let mut observer = Self::subscribed(settings, Scope::Device(device.clone()), census, vec![replies])?;
        observer.survey()?;
        Ok(observer)
    }

    fn subscribed(settings: &Mqtt, scope: Scope, census: Census, topics: Vec<String>) -> Result<Self> {
        Ok(Self {
            link: OperatorLink::open(settings, topics)?,
            census,
            fleet: settings.fleet.clone(),
            desired: BTreeMap::new(),
            outage: None,
            has_reconnected: false,
            scope,
            link_fault: None,
            named: Vec::new(),
            found: BTreeSet::new(),
            newcomers: BTreeSet::new(),
            doubts_wildcard: false,
            may_send: true,
            surveyed_at: Instant::now(),
            caught_up_at: Instant::now(),
            heard: BTreeSet::new(),
            unconfirmed_subscriptions: 0,
            questions: BTreeMap::new(),
        })
    }

    pub fn holds_desired_state(&self) -> bool {
        self.desired
            .get(&topics::desired(&self.fleet, None))
            .is_some_and(|it| !envelope::holds_trust_alone(it))
    }

    /// Listens until `is_done`, for `time` and any survey that a reconnect calls for. Returns whether it is done.
    pub fn listen_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let started = Instant::now();
        let is_behind = |observer: &Self| observer.outage.is_some() && observer.link_fault.is_none();
        loop {
            let left = time.saturating_sub(started.elapsed());
            if !self.take_until(left, |observer| is_done(observer) || is_behind(observer)) {
                return false;
            } else if is_done(self) {
                return true;
            }
            match self.survey() {
                Ok(()) => (self.outage, self.has_reconnected) = (None, true),
                Err(_) if started.elapsed() > time => return is_done(self),
                Err(_) => {}
            }
        }
    }

    fn await_recovery(&mut self, time: Duration) -> bool {
        self.listen_until(time, |observer| observer.outage.is_none())
    }

    fn take_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let started = Instant::now();
        while !is_done(self) {
            let Some(left) = time.checked_sub(started.elapsed()) else { return false };
            self.take_some(left);
        }
        true
    }

    /// What an observer that stays calls in its loop. Afterwards the census is current, or `outage` says why not.
    pub fn listen(&mut self, time: Duration) {
        self.listen_until(time, |_| false);
        if self.outage.is_none() {
            self.outage = self.keep_current().err();
        }
        self.census.end_leases(Instant::now());
    }

    /// Takes the messages that are waiting, up to the next change of the link.
    fn take_some(&mut self, patience: Duration) {
        let (mut event, mut reports) = (self.link.inbox.recv_timeout(patience).ok(), Vec::new());
        let mut room = MESSAGES_AT_ONCE;
        while let Some(LinkEvent::Message { topic, payload }) = event {
            reports.extend(self.take_message(topic, payload));
            room -= 1;
            event = (room > 0).then(|| self.link.inbox.try_recv().ok()).flatten();
        }
        self.census.hear_reports(reports);
        match event {
            Some(LinkEvent::Subscribed) => {
                self.unconfirmed_subscriptions = self.unconfirmed_subscriptions.saturating_sub(1)
            }
            Some(LinkEvent::Up) => self.link_fault = None,
            Some(LinkEvent::Down(error)) => self.lose_link(error),
            Some(LinkEvent::Restarting) => {
                self.lose_link(error!(Unreachable, "the broker ended the connection"))
            }
            _ => {}
        }
    }

    fn lose_link(&mut self, error: Error) {
        (self.outage, self.link_fault) = (Some(error.clone()), Some(error));
        self.unconfirmed_subscriptions = 0;
        self.desired.clear();
        self.heard.clear();
    }

    /// Returns a report unread.
    fn take_message(&mut self, topic: String, payload: Vec<u8>) -> Option<(Name, Vec<u8>)> {
        let mut report = None;
        let split = topics::split(&topic);
        if let Some((id, Leaf::State | Leaf::Online)) = &split
            && !self.heard.contains(&topic)
        {
            self.newcomers.insert(id.clone());
        }
        match split {
            _ if payload == SPELLING_PROBE => return None,
            Some((id, Leaf::State)) => report = Some((id, payload)),
            Some((id, Leaf::Online)) => self.census.hear_presence(id, &payload),
            _ if payload.is_empty() => {
                self.desired.remove(&topic);
                return None;
            }
            Some((id, Leaf::Reply)) => {
                match self.census.open(&id, &payload, |answer: &Answer| &answer.report) {
                    Ok(answer) => {
                        drop(self.questions.get_mut(&answer.nonce).map(|slot| slot.replace(answer)))
                    }
                    Err(error) => tracing::debug!("an answer from {id} was refused: {error}"),
                }
            }
            Some((_, Leaf::Desired)) => drop(self.desired.insert(topic.clone(), payload)),
            None if topic == topics::desired(&self.fleet, None) => {
                drop(self.desired.insert(topic.clone(), payload))
            }
            None if topics::as_optional(&topic) == Some(Optional::Found)
                && payload.len() <= envelope::SIZE_LIMIT =>
            {
                self.found = Found::parse(&payload).unwrap_or_default().devices
            }
            _ => return None,
        }
        self.heard.insert(topic);
        report
    }
}
