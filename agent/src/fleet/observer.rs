//! Listens to a fleet, keeps its census current, and puts questions to its devices.

use super::census::Census;
use super::file::Contents;
use crate::base::{Error, Name, Result};
use crate::config::Mqtt;
use crate::mqtt::link::{FILTERS_PER_SUBSCRIBE, LinkEvent};
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::envelope;
use crate::protocol::question::{Answer, Ask, Question};
use crate::protocol::topics;
use crate::protocol::topics::Leaf;
use crate::release::keys::{Fingerprint, SigningKey};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// MQTT has no sign for the end of the retained messages, so a silence this long stands for one.
const END_OF_RETAINED: Duration = Duration::from_millis(400);
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);
/// AWS IoT allows a connection 50 subscriptions.
pub const TOPICS_AT_ONCE: usize = 40;
const MESSAGES_AT_ONCE: usize = 1024;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Observer {
    pub link: OperatorLink,
    pub fleet: Name,
    pub census: Census,
    /// The last message on each `desired` topic that is subscribed to.
    pub desired: BTreeMap<String, Vec<u8>>,
    pub outage: Option<Error>,
    /// The broker may have lost what it held.
    pub has_reconnected: bool,
    heard: BTreeSet<String>,
    unconfirmed_subscriptions: usize,
    /// The nonces that are out, and the answers to them.
    questions: BTreeMap<Name, Option<Answer>>,
}

impl Observer {
    /// Returns once it has what the broker retains.
    pub fn open(settings: &Mqtt, file: &Contents) -> Result<Self> {
        let fleet = settings.fleet.clone();
        let wildcards =
            [Leaf::State, Leaf::Online, Leaf::Reply].map(|leaf| topics::of_all_devices(&fleet, leaf));
        let known = file
            .devices
            .iter()
            .filter(|(_, device)| device.fingerprint.is_some() || !device.models.is_empty());
        let census =
            Census::new(fleet.clone(), known.map(|(id, device)| (id.clone(), device.fingerprint.clone())));
        let mut observer = Self::subscribed(
            settings,
            census,
            wildcards.into_iter().chain([topics::desired(&fleet, None)]).collect(),
        )?;
        // Subscribing again changes nothing, but on a slow link its answer queues behind the retained messages.
        observer.subscribe(&[topics::of_all_devices(&fleet, Leaf::Reply)]);
        observer.await_retained(|_| false)?;
        observer.look_up_missing(file)?;
        Ok(observer)
    }

    pub fn of_device(settings: &Mqtt, device: &Name, fingerprint: Option<Fingerprint>) -> Result<Self> {
        let topic = |leaf| topics::of_device(&settings.fleet, device, leaf);
        let census = Census::new(settings.fleet.clone(), [(device.clone(), fingerprint)].into_iter());
        let mut observer = Self::subscribed(settings, census, vec![topic(Leaf::Reply)])?;
        observer.look_up(&[Leaf::State, Leaf::Online].map(topic))?;
        Ok(observer)
    }

    fn subscribed(settings: &Mqtt, census: Census, topics: Vec<String>) -> Result<Self> {
        Ok(Self {
            link: OperatorLink::open(settings, topics)?,
            census,
            fleet: settings.fleet.clone(),
            desired: BTreeMap::new(),
            outage: None,
            has_reconnected: false,
            heard: BTreeSet::new(),
            unconfirmed_subscriptions: 0,
            questions: BTreeMap::new(),
        })
    }

    pub fn holds_desired_state(&self) -> bool {
        self.desired.contains_key(&topics::desired(&self.fleet, None))
    }

    /// On AWS IoT, a wildcard gets no retained messages.
    fn look_up_missing(&mut self, file: &Contents) -> Result<()> {
        let own_topics =
            |id| [Leaf::State, Leaf::Online].map(|leaf| topics::of_device(&self.fleet, id, leaf));
        let missing: Vec<_> =
            file.devices.keys().flat_map(own_topics).filter(|topic| !self.heard.contains(topic)).collect();
        for batch in missing.chunks(TOPICS_AT_ONCE) {
            self.look_up(batch)?;
            batch.iter().for_each(|topic| self.link.publisher.unsubscribe(topic));
        }
        Ok(())
    }

    /// Subscribes, and waits for what is retained.
    pub fn look_up(&mut self, topics: &[String]) -> Result<()> {
        for topic in topics {
            self.heard.remove(topic);
        }
        self.subscribe(topics);
        self.await_retained(|observer| topics.iter().all(|topic| observer.heard.contains(topic)))
    }

    fn subscribe(&mut self, topics: &[String]) {
        for group in topics.chunks(FILTERS_PER_SUBSCRIBE) {
            self.unconfirmed_subscriptions += usize::from(self.link.publisher.subscribe(group));
        }
    }

    /// Only a new topic puts the end off, so a fleet that keeps talking cannot.
    fn await_retained(&mut self, has_all: impl Fn(&Self) -> bool) -> Result<()> {
        let mut last_news = Instant::now();
        loop {
            if let Some(error) = &self.outage {
                return Err(error.clone());
            }
            let before = (self.heard.len(), self.unconfirmed_subscriptions);
            let is_confirmed = self.unconfirmed_subscriptions == 0;
            let patience = if is_confirmed { END_OF_RETAINED } else { SLOWEST_ANSWER };
            match patience.checked_sub(last_news.elapsed()) {
                _ if is_confirmed && has_all(self) => return Ok(()),
                Some(left) => self.take_some(left),
                None if is_confirmed => return Ok(()),
                None => fail!(Unreachable, "the broker did not confirm a subscription"),
            };
            if before != (self.heard.len(), self.unconfirmed_subscriptions) {
                last_news = Instant::now();
            }
        }
    }

    /// Listens until `is_done`, for at most `time`. Returns whether it is done.
    pub fn listen_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let started = Instant::now();
        while !is_done(self) {
            let Some(left) = time.checked_sub(started.elapsed()) else { return false };
            self.take_some(left);
        }
        true
    }

    pub fn listen(&mut self, time: Duration) {
        self.listen_until(time, |_| false);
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
            Some(LinkEvent::Up) => (self.outage, self.has_reconnected) = (None, true),
            Some(LinkEvent::Down(error)) => {
                (self.outage, self.unconfirmed_subscriptions) = (Some(error), 0);
                self.desired.clear();
            }
            _ => {}
        }
    }

    /// Returns a report unread.
    fn take_message(&mut self, topic: String, payload: Vec<u8>) -> Option<(Name, Vec<u8>)> {
        let mut report = None;
        match topics::split(&topic) {
            _ if payload.is_empty() => return None,
            Some((id, Leaf::State)) => report = Some((id, payload)),
            Some((id, Leaf::Online)) => self.census.hear_presence(id, &payload),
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
            _ => return None,
        }
        self.heard.insert(topic);
        report
    }

    /// The answers that come within `patience`. Each was made after its question was put.
    pub fn ask(
        &mut self,
        key: &SigningKey,
        devices: &BTreeSet<Name>,
        (ask, model): (Ask, Option<&Name>),
        patience: Duration,
    ) -> Result<BTreeMap<Name, Answer>> {
        let has_answered = |observer: &Self, id: &Name| {
            observer.questions.values().flatten().any(|answer| answer.report.device == *id)
        };
        let started = Instant::now();
        while let Some(left) = patience.checked_sub(started.elapsed()) {
            for device in devices {
                if has_answered(self, device) {
                    continue;
                }
                let nonce = new_nonce()?;
                self.questions.insert(nonce.clone(), None);
                let question = Question {
                    fleet: self.fleet.clone(),
                    device: device.clone(),
                    nonce,
                    ask,
                    model: model.cloned(),
                };
                self.link.publisher.send_once(
                    &topics::of_device(&self.fleet, device, Leaf::Command),
                    envelope::sign(key, &question)?,
                );
            }
            if self.listen_until(left.min(ASK_AGAIN_AFTER), |observer| {
                devices.iter().all(|id| has_answered(observer, id))
            }) {
                break;
            }
        }
        let answers = std::mem::take(&mut self.questions).into_values().flatten();
        Ok(answers
            .map(|answer| (answer.report.device.clone(), answer))
            .filter(|(id, _)| devices.contains(id))
            .collect())
    }
}

fn new_nonce() -> Result<Name> {
    use std::io::Read;
    let mut bytes = [0; 16];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    hex::encode(bytes).parse()
}
