//! The sending end of a link, for any thread. Only closing blocks, and an operator's first topic with a dot.

use super::{pacing::Pacer, spelling::Speller};
use crate::base::lock;
use rumqttc::{AsyncClient, QoS, SubscribeFilter};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

#[derive(Default)]
struct Flow {
    connected: bool,
    unacknowledged: usize,
    closing: bool,
    retained_received: u64,
    /// The optional topics that this connection is subscribed to.
    granted: BTreeSet<String>,
    pacer: Pacer,
}

impl Flow {
    fn awaits_acknowledgement(&self) -> bool {
        self.unacknowledged > 0 || !self.pacer.is_empty()
    }

    /// Returns whether all that was due has been queued.
    fn send_due(&mut self, client: &AsyncClient) -> bool {
        while let Some((topic, payload)) = self.pacer.pop_due(Instant::now()) {
            if client.try_publish(topic, QoS::AtLeastOnce, true, payload).is_err() {
                return false;
            }
            self.unacknowledged += 1;
        }
        true
    }
}

struct Shared {
    flow: Mutex<Flow>,
    changed: Condvar,
    held_back: Notify,
    aborted: Notify,
    speller: Speller,
}

/// A handle for sending on a link.
#[derive(Clone)]
pub struct Publisher {
    client: AsyncClient,
    shared: Arc<Shared>,
}

impl Publisher {
    pub(super) fn new(client: AsyncClient, speller: Speller) -> Self {
        let (flow, changed, held_back, aborted) = Default::default();
        Self { client, shared: Arc::new(Shared { flow, changed, held_back, aborted, speller }) }
    }

    pub(super) fn speller(&self) -> &Speller {
        &self.shared.speller
    }

    /// As the broker wants it. `None` without a connection.
    fn spell(&self, topic: &str) -> Option<String> {
        let connected = lock(&self.shared.flow).connected;
        connected.then(|| self.speller().spell(topic).ok())?
    }

    /// May be lost.
    pub fn send_once(&self, topic: &str, payload: Vec<u8>) {
        if let Some(topic) = self.spell(topic) {
            let _ = self.client.try_publish(topic, QoS::AtMostOnce, false, payload);
        }
    }

    /// Returns whether it was queued. After a reconnect it must be sent again.
    pub fn retain(&self, topic: &str, payload: Vec<u8>) -> bool {
        let Some(topic) = self.spell(topic) else { return false };
        let mut flow = lock(&self.shared.flow);
        if !flow.connected {
            return false;
        }
        flow.pacer.push(topic, payload);
        let queued = flow.send_due(&self.client);
        if !flow.pacer.is_empty() {
            self.shared.held_back.notify_one();
        }
        queued
    }

    /// Sends the retained messages that had to wait, for as long as the connection lasts.
    pub(super) async fn send_held_back(&self) -> Infallible {
        loop {
            let blocked_until = self.change(|flow| {
                while !flow.send_due(&self.client) {}
                flow.pacer.blocked_until()
            });
            match blocked_until {
                Some(moment) => tokio::time::sleep_until(moment.into()).await,
                None => self.shared.held_back.notified().await,
            }
        }
    }

    /// For this connection only. Returns whether `LinkEvent::Subscribed` will follow.
    ///
    /// All that is received is retained state or asked for again, so QoS 0 loses nothing.
    pub fn subscribe(&self, topics: &[String]) -> bool {
        let filter = |topic: &String| Some(SubscribeFilter::new(self.spell(topic)?, QoS::AtMostOnce));
        let filters: Option<Vec<_>> = topics.iter().map(filter).collect();
        filters.is_some_and(|filters| self.client.try_subscribe_many(filters).is_ok())
    }

    pub fn unsubscribe(&self, topic: &str) {
        let _ = self.spell(topic).map(|topic| self.client.try_unsubscribe(topic));
    }

    pub fn awaits_acknowledgement(&self) -> bool {
        lock(&self.shared.flow).awaits_acknowledgement()
    }

    /// Whether the broker has granted this optional topic. Some end the connection of a client that sends on
    /// a topic that is denied.
    pub(crate) fn is_granted(&self, topic: &str) -> bool {
        lock(&self.shared.flow).granted.contains(topic)
    }

    pub(super) fn note_granted(&self, topic: String) {
        lock(&self.shared.flow).granted.insert(topic);
    }

    /// How many messages on devices' topics this connection has had from what the broker retains, and not from
    /// a client just now.
    pub(crate) fn retained_received(&self) -> u64 {
        lock(&self.shared.flow).retained_received
    }

    pub(super) fn note_retained(&self) {
        lock(&self.shared.flow).retained_received += 1;
    }

    /// Lets what was retained arrive, then ends the connection so that the broker sends no last will.
    pub fn close(&self) {
        self.wait_until(Duration::from_secs(5), |flow| !flow.awaits_acknowledgement());
        self.change(|flow| flow.closing = true);
        let _ = self.client.try_disconnect();
        self.wait_until(Duration::from_secs(1), |flow| !flow.connected);
    }

    /// Until a link that follows this one may retain on the same topics at once.
    pub(crate) fn wait_out_spacing(&self) {
        let free_at = lock(&self.shared.flow).pacer.all_free_at();
        std::thread::sleep(free_at.map_or(Duration::ZERO, |moment| moment - Instant::now()));
    }

    /// Ends the connection as a power cut would, so that the broker sends the last will.
    pub(crate) fn abort(&self) {
        self.change(|flow| flow.closing = true);
        self.shared.aborted.notify_one();
        self.wait_until(Duration::from_secs(5), |flow| !flow.connected);
    }

    pub(super) async fn aborted(&self) {
        self.shared.aborted.notified().await;
    }

    pub(super) fn is_closing(&self) -> bool {
        lock(&self.shared.flow).closing
    }

    pub(super) fn set_connected(&self, connected: bool) {
        self.change(|flow| {
            flow.pacer.drop_waiting();
            let pacer = std::mem::take(&mut flow.pacer);
            *flow = Flow { connected, closing: flow.closing, pacer, ..Flow::default() };
        });
    }

    pub(super) fn acknowledged(&self) {
        self.change(|flow| flow.unacknowledged = flow.unacknowledged.saturating_sub(1));
    }

    fn change<T>(&self, change: impl FnOnce(&mut Flow) -> T) -> T {
        let outcome = change(&mut lock(&self.shared.flow));
        self.shared.changed.notify_all();
        outcome
    }

    fn wait_until(&self, limit: Duration, done: impl Fn(&Flow) -> bool) {
        drop(self.shared.changed.wait_timeout_while(lock(&self.shared.flow), limit, |flow| !done(flow)));
    }
}
