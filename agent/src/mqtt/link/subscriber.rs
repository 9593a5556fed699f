//! Subscribes after each connect, and keeps one oversized retained message from ending every connection.
//!
//! MQTT 3.1.1 cannot decline a packet, and the error does not name its topic. So after one, the topics
//! are taken one at a time, and the one that fails is tried again only now and then.
//!
//! Optional topics are asked for by themselves, so that access rules from before they existed cost nothing else.

use super::{FILTERS_PER_SUBSCRIBE, LinkEvent, Publisher};
use crate::protocol::topics::as_optional;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

const RETAINED_FOLLOWS_WITHIN: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);
/// AWS IoT and RabbitMQ refuse a subscription by ending the connection. Once may be an accident.
const ENDINGS_THAT_REFUSE: u32 = 2;
const REFUSAL_HOLDS_FOR: Duration = Duration::from_secs(24 * 3600);

/// The subscriptions that a link makes after each connect.
pub(super) struct Subscriber {
    publisher: Publisher,
    topics: Vec<String>,
    one_at_a_time: Cell<bool>,
    suspect: Cell<Option<String>>,
    /// When each is tried again, and the pause that ends then.
    shunned: RefCell<BTreeMap<String, (Instant, Duration)>>,
    /// Is told whether the subscription was granted.
    awaited: Cell<Option<oneshot::Sender<bool>>>,
    asks_for_optional: Cell<bool>,
    /// How many connections in a row have ended while it asked for an optional topic, and when the last did.
    optional_endings: Cell<Option<(u32, Instant)>>,
}

impl Subscriber {
    pub fn new(publisher: Publisher, topics: Vec<String>) -> Self {
        Self {
            publisher,
            topics,
            one_at_a_time: Cell::new(false),
            suspect: Cell::new(None),
            shunned: RefCell::default(),
            awaited: Cell::new(None),
            asks_for_optional: Cell::new(false),
            optional_endings: Cell::new(None),
        }
    }

    /// Whether the subscription that the broker has just answered was one of these.
    pub fn takes_answer(&self, is_granted: bool) -> bool {
        self.awaited.take().is_some_and(|awaited| awaited.send(is_granted).is_ok())
    }

    pub fn asks_for_optional(&self) -> bool {
        self.asks_for_optional.get()
    }

    /// Returns whether the broker may have ended it to refuse an optional topic.
    pub fn connection_failed(&self) -> bool {
        let was_asking = self.asks_for_optional.take();
        if was_asking {
            let earlier = self.optional_endings.get().map_or(0, |(count, _)| count);
            self.optional_endings.set(Some((earlier.saturating_add(1), Instant::now())));
        }
        was_asking
    }

    fn is_refused_optional_topics(&self) -> bool {
        let is_refusal = |(count, last): (u32, Instant)| {
            count >= ENDINGS_THAT_REFUSE && last.elapsed() < REFUSAL_HOLDS_FOR
        };
        self.optional_endings.get().is_some_and(is_refusal)
    }

    /// Returns whether its topic is known.
    pub fn met_oversized_packet(&self) -> bool {
        let Some(topic) = self.suspect.take() else {
            self.one_at_a_time.set(true);
            return false;
        };
        let mut shunned = self.shunned.borrow_mut();
        let pause = shunned.get(&topic).map_or(FIRST_PAUSE, |(_, last)| (2 * *last).min(LONGEST_PAUSE));
        shunned.insert(topic, (Instant::now() + pause, pause));
        true
    }

    fn next_due(&self) -> Option<(Instant, String)> {
        self.shunned.borrow().iter().map(|(topic, (due, _))| (*due, topic.clone())).min()
    }

    /// Runs for as long as the connection lasts.
    pub async fn run(&self, emit: impl Fn(LinkEvent)) -> Infallible {
        self.suspect.set(None);
        self.asks_for_optional.set(false);
        let shunned = self.shunned.borrow().clone();
        let wanted = self.topics.iter().filter(|topic| !shunned.contains_key(*topic)).cloned();
        let (mut optional, topics): (Vec<_>, Vec<_>) = wanted.partition(|topic| as_optional(topic).is_some());
        let is_refused = self.is_refused_optional_topics();
        optional.retain(|_| !is_refused);
        if self.one_at_a_time.get() {
            for topic in optional.into_iter().chain(topics) {
                self.try_alone(topic).await;
            }
            self.one_at_a_time.set(false);
        } else {
            for group in optional.chunks(1).chain(topics.chunks(FILTERS_PER_SUBSCRIBE)) {
                self.subscribe(group).await;
            }
        }
        if !is_refused {
            self.optional_endings.set(None);
        }
        shunned.into_keys().for_each(|topic| emit(LinkEvent::Shunned { topic }));
        emit(LinkEvent::Up);
        while let Some((due, topic)) = self.next_due() {
            // The rest of the link gets its turn first.
            sleep_until(due.max(Instant::now() + Duration::from_secs(2))).await;
            self.try_alone(topic.clone()).await;
            self.shunned.borrow_mut().remove(&topic);
            emit(LinkEvent::Message { topic, payload: Vec::new() });
        }
        std::future::pending().await
    }

    async fn subscribe(&self, topics: &[String]) {
        let (awaited, acknowledged) = oneshot::channel();
        self.awaited.set(Some(awaited));
        let optional = topics.iter().find(|topic| as_optional(topic).is_some());
        self.asks_for_optional.set(optional.is_some());
        while !self.publisher.subscribe(topics) {
            sleep(Duration::from_millis(100)).await;
        }
        if let (Ok(true), Some(topic)) = (acknowledged.await, optional) {
            self.publisher.note_granted(topic.clone());
        }
        self.asks_for_optional.set(false);
    }

    async fn try_alone(&self, topic: String) {
        self.suspect.set(Some(topic.clone()));
        self.subscribe(&[topic]).await;
        sleep(RETAINED_FOLLOWS_WITHIN).await;
        self.suspect.set(None);
    }
}
