//! Writes the dots in a topic as `~`, on a broker that takes a dot for a separator, as RabbitMQ and NATS do.
//!
//! Other brokers keep the dots, as 0.1.0 and their access rules expect. So each client asks the broker
//! before it first needs a dot, and all come to the same answer. No name holds a `~`.

use super::ending::explain;
use super::options::{Route, network_options};
use crate::base::{Result, lock};
use crate::protocol::attendance::SPELLING_PROBE;
use rumqttc::{Client, Connection, Event, Packet, QoS, SubscribeReasonCode};
use std::sync::Mutex;
use std::time::Duration;

const CONFIRMED_WITHIN: Duration = Duration::from_secs(20);
const ECHO_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Dots {
    Kept,
    Escaped,
    /// Access rules or a lost connection kept the answer back. Dots are kept meanwhile.
    Unclear,
}

/// How one broker wants topics written.
pub(super) struct Speller {
    route: Route,
    /// A topic with a dot, on which this client may both send and listen.
    probe_topic: String,
    dots: Mutex<Option<Dots>>,
}

fn escaped(topic: &str) -> String {
    topic.replace('.', "~")
}

pub(super) fn unescaped(topic: &str) -> String {
    topic.replace('~', ".")
}

impl Speller {
    pub fn new(route: Route, probe_topic: String) -> Self {
        Self { route, probe_topic, dots: Mutex::default() }
    }

    /// The first topic with a dot waits for a short connection of its own, and fails if that does.
    pub fn spell(&self, topic: &str) -> Result<String> {
        if !topic.contains('.') {
            return Ok(topic.into());
        }
        let mut dots = lock(&self.dots);
        if dots.is_none() {
            // The blocking client starts a runtime, which a link's own thread cannot.
            let asked = std::thread::scope(|scope| scope.spawn(|| self.ask_broker()).join());
            *dots = Some(asked.unwrap_or(Ok(Dots::Unclear))?);
        }
        Ok(if *dots == Some(Dots::Escaped) { escaped(topic) } else { topic.into() })
    }

    pub fn forget_if_unclear(&self) {
        lock(&self.dots).take_if(|dots| *dots == Dots::Unclear);
    }

    fn ask_broker(&self) -> Result<Dots> {
        let (client, mut connection) = Client::new(self.route.options.clone(), 4);
        connection.eventloop.set_network_options(network_options());
        if let Ok(Err(cause)) = connection.recv() {
            return Err(explain(&cause));
        }
        let dots = self.try_topic(&client, &mut connection).unwrap_or(Dots::Unclear);
        if connection.eventloop.network.is_some() && client.try_disconnect().is_ok() {
            drop(connection.recv_timeout(ECHO_WITHIN));
        }
        Ok(dots)
    }

    /// NATS refuses a subscription with a dot. RabbitMQ takes it, but delivers a slash in its place.
    fn try_topic(&self, client: &Client, connection: &mut Connection) -> Option<Dots> {
        let mut is_granted = |topic: &str| {
            client.try_subscribe(topic, QoS::AtMostOnce).ok()?;
            next(connection, CONFIRMED_WITHIN, |packet| match packet {
                Packet::SubAck(answer) => Some(!answer.return_codes.contains(&SubscribeReasonCode::Failure)),
                _ => None,
            })
        };
        if !is_granted(&self.probe_topic)? {
            return is_granted(&escaped(&self.probe_topic))?.then_some(Dots::Escaped);
        }
        client.try_publish(&self.probe_topic, QoS::AtMostOnce, false, SPELLING_PROBE).ok()?;
        next(connection, ECHO_WITHIN, |packet| match packet {
            Packet::Publish(echo) if echo.topic == self.probe_topic => Some(Dots::Kept),
            Packet::Publish(_) => Some(Dots::Escaped),
            _ => None,
        })
    }
}

/// What `read` first makes of an incoming packet. `None` after a silence or a failure.
fn next<T>(connection: &mut Connection, patience: Duration, read: impl Fn(Packet) -> Option<T>) -> Option<T> {
    let deadline = std::time::Instant::now() + patience;
    let left = || deadline.checked_duration_since(std::time::Instant::now());
    std::iter::from_fn(|| connection.recv_timeout(left()?).ok()?.ok()).find_map(|event| match event {
        Event::Incoming(packet) => read(packet),
        Event::Outgoing(_) => None,
    })
}
