//! Subscribes after each connect, and keeps one oversized retained message from ending every connection.
//!
//! MQTT 3.1.1 cannot decline a packet, and the error does not name its topic. So after one, the topics
//! are taken one at a time, and the one that fails is tried again only now and then.

use super::publisher::request_subscription;
use super::{FILTERS_PER_SUBSCRIBE, LinkEvent};
use rumqttc::AsyncClient;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

const RETAINED_FOLLOWS_WITHIN: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);

/// The subscriptions that a link makes after each connect.
pub(super) struct Subscriber {
    client: AsyncClient,
    topics: Vec<String>,
    one_at_a_time: Cell<bool>,
    suspect: Cell<Option<String>>,
    /// When each is tried again, and the pause that ends then.
    shunned: RefCell<BTreeMap<String, (Instant, Duration)>>,
    awaited: Cell<Option<oneshot::Sender<()>>>,
}

impl Subscriber {
    pub fn new(client: AsyncClient, topics: Vec<String>) -> Self {
        Self {
            client,
            topics,
            one_at_a_time: Cell::new(false),
            suspect: Cell::new(None),
            shunned: RefCell::default(),
            awaited: Cell::new(None),
        }
    }

    /// Whether the subscription that the broker has just confirmed was one of these.
    pub fn takes_acknowledgement(&self) -> bool {
        self.awaited.take().is_some_and(|awaited| awaited.send(()).is_ok())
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
        let shunned = self.shunned.borrow().clone();
        let topics: Vec<_> =
            self.topics.iter().filter(|topic| !shunned.contains_key(*topic)).cloned().collect();
        if self.one_at_a_time.get() {
            for topic in topics {
                self.try_alone(topic).await;
            }
            self.one_at_a_time.set(false);
        } else {
            for group in topics.chunks(FILTERS_PER_SUBSCRIBE) {
                self.subscribe(group).await;
            }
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
        while !request_subscription(&self.client, topics) {
            sleep(Duration::from_millis(100)).await;
        }
        let _ = acknowledged.await;
    }

    async fn try_alone(&self, topic: String) {
        self.suspect.set(Some(topic.clone()));
        self.subscribe(&[topic]).await;
        sleep(RETAINED_FOLLOWS_WITHIN).await;
        self.suspect.set(None);
    }
}
