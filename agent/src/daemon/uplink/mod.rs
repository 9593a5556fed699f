//! The device's side of the fleet: desired state and questions in, reports out.

mod answers;
mod desired;
mod fit;
mod presence;
mod reports;

pub(super) use desired::read_stored;

use super::{Agent, Event};
use crate::base::{Code, Error, Name, Result};
use crate::device::{Board, SystemFiles, identity};
use crate::fetch::broker::{BrokerSource, Mailbox};
use crate::mqtt::link::{self, LinkEvent, Publisher, Session};
use crate::mqtt::throttle::Throttle;
use crate::protocol::desired::Accepted;
use crate::protocol::status::Broker;
use crate::protocol::topics;
use crate::protocol::topics::Leaf;
use crate::release::keys::SigningKey;
use std::time::{Duration, Instant};

/// Some brokers look retained messages up only after they have answered.
const RETAINED_ARRIVE_WITHIN: Duration = Duration::from_millis(500);
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Uplink {
    /// The fleet's document, and this device's own.
    accepted: [Option<Accepted>; 2],
    /// Why a stored document cannot be checked just now.
    doubts: [Option<Error>; 2],
    refused: [Option<Error>; 2],
    forked: [Option<Error>; 2],
    /// The newest message that the disk did not take, and its generation, to be tried again.
    unstored: [Option<(u64, Vec<u8>)>; 2],
    connection: Option<Connection>,
    /// Why there is no connection, although a broker is configured.
    failure: Option<Error>,
    connections_made: u64,
}

struct Connection {
    publisher: Publisher,
    fleet: Name,
    device: Name,
    key: SigningKey,
    board: Board,
    /// `None` until an attempt ends.
    state: Option<Result<Instant>>,
    reporter: reports::Reporter,
    namesakes: presence::Namesakes,
    answered: answers::Answered,
    offered: answers::Offered,
}

impl Connection {
    fn topic(&self, leaf: Leaf) -> String {
        topics::of_device(&self.fleet, &self.device, leaf)
    }

    fn announce(&self, online: bool) {
        self.publisher.retain(&self.topic(Leaf::Online), self.namesakes.presence(online));
    }
}

impl Uplink {
    pub fn generation(&self, own: bool) -> Option<u64> {
        self.accepted[usize::from(own)].as_ref().map(|accepted| accepted.desired.generation)
    }

    pub fn refusal(&self) -> Option<Error> {
        self.refused.iter().flatten().next().cloned()
    }

    pub fn warnings(&self) -> Vec<Error> {
        let duplicate = self.connection.as_ref().and_then(|connection| connection.namesakes.warning());
        let unreadable = (0..2).filter_map(|index| self.unreadable(index));
        self.forked.iter().flatten().cloned().chain(unreadable).chain(duplicate).collect()
    }

    fn unreadable(&self, index: usize) -> Option<Error> {
        self.doubts[index].clone().filter(|_| self.accepted[index].is_none())
    }

    pub fn report_warning(&self) -> Option<Error> {
        self.connection.as_ref()?.reporter.warning.clone()
    }

    pub fn broker(&self) -> Option<Broker> {
        let Some(Connection { state, .. }) = &self.connection else {
            return self.failure.clone().map(|error| Broker { connected: false, error: Some(error) });
        };
        Some(Broker { connected: matches!(state, Some(Ok(_))), error: state.clone().and_then(Result::err) })
    }

    /// It is too early to know what the broker holds. On a slow link, the answer to this device's
    /// first message queues behind the retained ones, and so marks their end.
    pub fn is_busy(&self) -> bool {
        let Some(Connection { state, publisher, .. }) = &self.connection else { return false };
        let patience =
            if publisher.awaits_acknowledgement() { SLOWEST_ANSWER } else { RETAINED_ARRIVE_WITHIN };
        state.as_ref().is_none_or(|state| state.as_ref().is_ok_and(|since| since.elapsed() < patience))
    }

    pub fn next_report_in(&self) -> Option<Duration> {
        self.connection.as_ref()?.reporter.held_back_for()
    }
}

impl Agent {
    pub(super) fn connect(&mut self) -> Result<()> {
        let connected = self.try_to_connect();
        let before = std::mem::replace(&mut self.uplink.failure, connected.clone().err());
        connected.inspect_err(|error| {
            if before.is_none() && self.role == super::Role::Daemon {
                tracing::error!("cannot connect: {error}")
            }
        })
    }

    fn try_to_connect(&mut self) -> Result<()> {
        let config = self.world.config.clone();
        if config.mqtt.url.is_none() || self.uplink.connection.is_some() {
            return Ok(());
        }
        let (fleet, device) = (config.mqtt.fleet.clone(), identity::device_id(&config)?);
        let key = self.device_key(&config)?;
        let topic = |leaf| topics::of_device(&fleet, &device, leaf);
        let namesakes = presence::Namesakes::new();
        let own_topics = [Leaf::Desired, Leaf::Online, Leaf::Command, Leaf::Chunk, Leaf::Pull].map(topic);
        let session = Session {
            client_id: config.mqtt.client_id.clone().unwrap_or_else(|| format!("stoker-{fleet}-{device}")),
            subscriptions: own_topics.into_iter().chain([topics::desired(&fleet, None)]).collect(),
            last_will: Some((topic(Leaf::Online), namesakes.presence(false))),
            packet_limit: link::PACKET_LIMIT,
        };
        self.uplink.connections_made += 1;
        let (mailbox, offered) = (Mailbox::default(), answers::Offered::default());
        let publisher = link::connect(&config.mqtt, session, self.sorter(mailbox.clone(), offered.clone()))?;
        self.fetcher.broker =
            Some(BrokerSource { publisher: publisher.clone(), topic: topic(Leaf::Fetch), mailbox });
        self.uplink.connection = Some(Connection {
            board: Board::detect(&SystemFiles::new(&config.root)),
            publisher,
            fleet,
            device,
            key,
            state: None,
            reporter: reports::Reporter::default(),
            namesakes,
            answered: answers::Answered::default(),
            offered,
        });
        Ok(())
    }

    /// Runs on the link's thread, so that file transfers bypass the main loop.
    fn sorter(&self, mailbox: Mailbox, offered: answers::Offered) -> impl FnMut(LinkEvent) + use<> {
        let (events, number, mut throttle) =
            (self.events.clone(), self.uplink.connections_made, Throttle::default());
        move |event| {
            if let LinkEvent::Message { topic, payload } = &event {
                match topics::split(topic) {
                    Some((_, Leaf::Chunk)) => return mailbox.deliver(payload.clone()),
                    Some((_, Leaf::Pull)) => return offered.upload(payload),
                    _ => std::thread::sleep(throttle.delay(Instant::now())),
                }
            }
            let _ = events.send(Event::Link(number, event));
        }
    }

    pub(super) fn link_event(&mut self, number: u64, event: LinkEvent) {
        let is_current = number == self.uplink.connections_made;
        let Some(connection) = self.uplink.connection.as_mut().filter(|_| is_current) else { return };
        match event {
            LinkEvent::Up => {
                tracing::info!("connected to the broker as {}", connection.device);
                (connection.state, connection.reporter) = (Some(Ok(Instant::now())), Default::default());
                connection.announce(true);
                self.world.ledger.retry_downloads(|code| code == Code::Unreachable);
                self.stale = true;
            }
            LinkEvent::Down(error) => {
                if !matches!(connection.state, Some(Err(_))) {
                    tracing::warn!("{error}");
                }
                connection.state = Some(Err(error));
            }
            LinkEvent::Restarting => connection.state = None,
            LinkEvent::Subscribed => {}
            LinkEvent::Shunned { topic } => {
                let error = error!(
                    TooLarge,
                    "the broker holds a message on {topic} that is far too large; replace it"
                );
                let own = topics::split(&topic).is_some();
                self.note_refusal(own, Some(error));
            }
            LinkEvent::Message { topic, payload } => match topics::split(&topic) {
                None => self.desired_arrived(false, payload),
                Some((_, Leaf::Desired)) => self.desired_arrived(true, payload),
                Some((_, Leaf::Command)) => self.question_arrived(&payload),
                Some((_, Leaf::Online)) => {
                    if let Some(warning) = connection.namesakes.hear(&payload) {
                        self.record(None, None, "duplicate_id", warning.message);
                    }
                }
                Some(_) => {}
            },
        }
    }

    pub(super) fn disconnect(&mut self) {
        self.report_now();
        self.fetcher.broker = None;
        if let Some(connection) = self.uplink.connection.take() {
            connection.announce(false);
            connection.publisher.close();
        }
    }
}
