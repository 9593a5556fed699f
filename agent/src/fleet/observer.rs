//! Listens to a fleet, keeps its census current, and puts questions to its devices.

use super::census::Census;
use super::file::Contents;
use crate::base::{Error, Name, Result};
use crate::config::Mqtt;
use crate::mqtt::link::{FILTERS_PER_SUBSCRIBE, LinkEvent};
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::question::{Answer, Ask, Question};
use crate::protocol::topics::Leaf;
use crate::protocol::{envelope, topics};
use crate::release::keys::{Fingerprint, SigningKey};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

/// MQTT has no sign for the end of the retained messages, so a silence this long stands for one.
const END_OF_RETAINED: Duration = Duration::from_millis(400);
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);
/// AWS IoT allows a connection 50 subscriptions.
pub const TOPICS_AT_ONCE: usize = 40;
const GROUPS_AT_ONCE: usize = TOPICS_AT_ONCE / FILTERS_PER_SUBSCRIBE;
const MESSAGES_AT_ONCE: usize = 1024;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// An operator's view of the broker.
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

/// The devices of the fleet file, whether or not the broker has a report of them.
fn known(file: &Contents) -> impl Iterator<Item = (Name, Option<Fingerprint>)> {
    file.roster().map(|(id, device)| (id.clone(), device.fingerprint.clone()))
}

impl Observer {
    /// Returns once it has what the broker retains.
    pub fn open(settings: &Mqtt, file: &Contents) -> Result<Self> {
        let mut observer = Self::open_at_once(settings, file)?;
        // Those that have reported before go last, where `sweep` learns how this broker delivers.
        let mut devices: Vec<_> = file.devices.iter().collect();
        devices.sort_by_key(|(_, device)| !device.classes.is_empty());
        observer.look_up_unheard(&Vec::from_iter(devices.into_iter().map(|(id, _)| id.clone())))?;
        Ok(observer)
    }

    /// With the reports that a wildcard brings, and no search for any others.
    pub(crate) fn open_at_once(settings: &Mqtt, file: &Contents) -> Result<Self> {
        let fleet = &settings.fleet;
        let wildcards =
            [Leaf::State, Leaf::Online, Leaf::Reply].map(|leaf| topics::of_all_devices(fleet, leaf));
        let subscriptions = wildcards.into_iter().chain([topics::desired(fleet, None)]).collect();
        let mut observer =
            Self::subscribed(settings, Census::new(fleet.clone(), known(file)), subscriptions)?;
        observer.catch_up()?;
        observer.await_retained(|_| false)?;
        Ok(observer)
    }

    /// Brings the census in line with a fleet file in which devices were enrolled or forgotten.
    pub(crate) fn follow(&mut self, file: &Contents) -> Result<()> {
        let changed = self.census.set_known(known(file).collect());
        for id in &changed {
            self.heard.remove(&topics::of_device(&self.fleet, id, Leaf::State));
        }
        self.look_up_unheard(&changed)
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
        self.desired
            .get(&topics::desired(&self.fleet, None))
            .is_some_and(|it| !envelope::holds_trust_alone(it))
    }

    /// On AWS IoT a wildcard gets no retained messages, and other brokers send only so many.
    fn look_up_unheard(&mut self, devices: &[Name]) -> Result<()> {
        for leaf in [Leaf::State, Leaf::Online] {
            let asked =
                devices.iter().filter(|id| leaf == Leaf::State || self.census.report_of(id).is_some());
            let topics = asked.map(|id| topics::of_device(&self.fleet, id, leaf));
            self.sweep(&Vec::from_iter(topics.filter(|topic| !self.heard.contains(topic))))?;
        }
        Ok(())
    }

    /// Reads what is retained on any number of topics, with no pause for those that hold nothing: a group's
    /// messages have come once the broker confirms the group after it.
    pub(super) fn sweep(&mut self, topics: &[String]) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        for topic in topics {
            self.heard.remove(topic);
        }
        let mut subscribed = VecDeque::new();
        for group in topics.chunks(FILTERS_PER_SUBSCRIBE) {
            if subscribed.len() == GROUPS_AT_ONCE {
                self.await_confirmations(GROUPS_AT_ONCE - 2)?;
                self.unsubscribe(subscribed.pop_front().unwrap_or_default());
            }
            self.subscribe(group);
            subscribed.push_back(group);
        }
        self.catch_up()?;
        let prompt = self.link.publisher.retained_received();
        self.await_retained(|observer| observer.has_heard(topics))?;
        subscribed.into_iter().for_each(|group| self.unsubscribe(group));

        // A broker that sends retained messages in its own time does need a pause for each batch.
        if topics.len() > TOPICS_AT_ONCE && self.link.publisher.retained_received() > prompt {
            let unheard: Vec<_> =
                topics.iter().filter(|topic| !self.heard.contains(*topic)).cloned().collect();
            for batch in unheard.chunks(TOPICS_AT_ONCE) {
                self.look_up(batch)?;
                self.unsubscribe(batch);
            }
        }
        Ok(())
    }

    /// Subscribing again changes nothing, but its answer queues behind all that the broker has sent so far.
    fn catch_up(&mut self) -> Result<()> {
        self.subscribe(&[topics::of_all_devices(&self.fleet, Leaf::Reply)]);
        self.await_confirmations(0)
    }

    fn has_heard(&self, topics: &[String]) -> bool {
        topics.iter().all(|topic| self.heard.contains(topic))
    }

    /// Subscribes, and waits for what is retained.
    pub fn look_up(&mut self, topics: &[String]) -> Result<()> {
        for topic in topics {
            self.heard.remove(topic);
        }
        self.subscribe(topics);
        self.await_confirmations(0)?;
        self.await_retained(|observer| observer.has_heard(topics))
    }

    pub(super) fn subscribe(&mut self, topics: &[String]) {
        for group in topics.chunks(FILTERS_PER_SUBSCRIBE) {
            self.unconfirmed_subscriptions += usize::from(self.link.publisher.subscribe(group));
        }
    }

    pub(super) fn unsubscribe(&self, topics: &[String]) {
        topics.iter().for_each(|topic| self.link.publisher.unsubscribe(topic));
    }

    /// Until the broker has confirmed all but the last `left` subscriptions.
    pub(super) fn await_confirmations(&mut self, left: usize) -> Result<()> {
        if !self.listen_while_news(SLOWEST_ANSWER, |observer| observer.unconfirmed_subscriptions <= left)? {
            fail!(Unreachable, "the broker did not confirm a subscription");
        }
        Ok(())
    }

    fn await_retained(&mut self, has_all: impl Fn(&Self) -> bool) -> Result<()> {
        self.listen_while_news(END_OF_RETAINED, has_all).map(drop)
    }

    /// Returns whether it is done. Only a new topic puts the end off, so a fleet that keeps talking cannot.
    fn listen_while_news(&mut self, silence: Duration, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        loop {
            let before = self.heard.len();
            let has_ended = |observer: &Self| observer.outage.is_some() || is_done(observer);
            let had_news =
                self.listen_until(silence, |observer| observer.heard.len() != before || has_ended(observer));
            if !had_news || has_ended(self) {
                return self.outage.clone().map_or(Ok(had_news), Err);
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
            Some((id, Leaf::State)) => report = Some((id, payload)),
            Some((id, Leaf::Online)) => self.census.hear_presence(id, &payload),
            _ if payload.is_empty() => return None,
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
