//! The sending end of a link, for any thread. Nothing here blocks but `close`.

use crate::base::lock;
use rumqttc::{AsyncClient, QoS, SubscribeFilter};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

#[derive(Default)]
struct Flow {
    connected: bool,
    unacknowledged: usize,
    closing: bool,
    retained_received: u64,
}

/// A handle for sending on a link.
#[derive(Clone)]
pub struct Publisher {
    client: AsyncClient,
    flow: Arc<(Mutex<Flow>, Condvar)>,
}

/// All that is received is retained state or asked for again, so QoS 0 loses nothing.
pub(super) fn request_subscription(client: &AsyncClient, topics: &[String]) -> bool {
    let filters = topics.iter().map(|topic| SubscribeFilter::new(topic.clone(), QoS::AtMostOnce));
    client.try_subscribe_many(filters).is_ok()
}

impl Publisher {
    pub(super) fn new(client: AsyncClient) -> Self {
        Self { client, flow: Arc::default() }
    }

    /// May be lost.
    pub fn send_once(&self, topic: &str, payload: Vec<u8>) {
        if lock(&self.flow.0).connected {
            let _ = self.client.try_publish(topic, QoS::AtMostOnce, false, payload);
        }
    }

    /// Returns whether it was queued. After a reconnect it must be sent again.
    pub fn retain(&self, topic: &str, payload: Vec<u8>) -> bool {
        let mut flow = lock(&self.flow.0);
        let queued =
            flow.connected && self.client.try_publish(topic, QoS::AtLeastOnce, true, payload).is_ok();
        flow.unacknowledged += usize::from(queued);
        queued
    }

    /// For this connection only. Returns whether `LinkEvent::Subscribed` will follow.
    pub fn subscribe(&self, topics: &[String]) -> bool {
        lock(&self.flow.0).connected && request_subscription(&self.client, topics)
    }

    pub fn unsubscribe(&self, topic: &str) {
        let _ = self.client.try_unsubscribe(topic);
    }

    pub fn awaits_acknowledgement(&self) -> bool {
        lock(&self.flow.0).unacknowledged > 0
    }

    /// How many messages have come from what the broker retains, and not from a client just now.
    pub(crate) fn retained_received(&self) -> u64 {
        lock(&self.flow.0).retained_received
    }

    pub(super) fn note_received(&self, is_retained: bool) {
        lock(&self.flow.0).retained_received += u64::from(is_retained);
    }

    /// Lets what was retained arrive, then ends the connection so that the broker sends no last will.
    pub fn close(&self) {
        self.wait_until(Duration::from_secs(5), |flow| flow.unacknowledged == 0);
        self.change(|flow| flow.closing = true);
        let _ = self.client.try_disconnect();
        self.wait_until(Duration::from_secs(1), |flow| !flow.connected);
    }

    pub(super) fn is_closing(&self) -> bool {
        lock(&self.flow.0).closing
    }

    pub(super) fn set_connected(&self, connected: bool) {
        self.change(|flow| (flow.connected, flow.unacknowledged) = (connected, 0));
    }

    pub(super) fn acknowledged(&self) {
        self.change(|flow| flow.unacknowledged = flow.unacknowledged.saturating_sub(1));
    }

    fn change(&self, change: impl FnOnce(&mut Flow)) {
        change(&mut lock(&self.flow.0));
        self.flow.1.notify_all();
    }

    fn wait_until(&self, limit: Duration, done: impl Fn(&Flow) -> bool) {
        drop(self.flow.1.wait_timeout_while(lock(&self.flow.0), limit, |flow| !done(flow)));
    }
}
