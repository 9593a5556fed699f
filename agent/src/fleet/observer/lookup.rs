//! Reads what the broker retains on exact topics, which every broker can do.

use super::Observer;
use crate::base::{Name, Result};
use crate::mqtt::link::FILTERS_PER_SUBSCRIBE;
use crate::protocol::topics::{self, Leaf};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// MQTT has no sign for the end of the retained messages, so a silence this long stands for one.
const END_OF_RETAINED: Duration = Duration::from_millis(400);
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);
/// AWS IoT allows a connection 50 subscriptions.
pub const TOPICS_AT_ONCE: usize = 40;
const GROUPS_AT_ONCE: usize = TOPICS_AT_ONCE / FILTERS_PER_SUBSCRIBE;

impl Observer {
    pub(super) fn look_up_unheard(&mut self, devices: &[Name]) -> Result<()> {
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
    pub(crate) fn sweep(&mut self, topics: &[String]) -> Result<()> {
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
    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.subscribe(&[topics::of_all_devices(&self.fleet, Leaf::Reply)]);
        self.await_confirmations(0)?;
        self.caught_up_at = Instant::now();
        Ok(())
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

    pub(crate) fn subscribe(&mut self, topics: &[String]) {
        for group in topics.chunks(FILTERS_PER_SUBSCRIBE) {
            // The link may have ended just now. Waiting for the answer then brings that news.
            let is_awaited = self.link.publisher.subscribe(group) || self.link_fault.is_none();
            self.unconfirmed_subscriptions += usize::from(is_awaited);
        }
    }

    pub(crate) fn unsubscribe(&self, topics: &[String]) {
        topics.iter().for_each(|topic| self.link.publisher.unsubscribe(topic));
    }

    /// Until the broker has confirmed all but the last `left` subscriptions.
    pub(crate) fn await_confirmations(&mut self, left: usize) -> Result<()> {
        if !self.listen_while_news(SLOWEST_ANSWER, |observer| observer.unconfirmed_subscriptions <= left)? {
            fail!(Unreachable, "the broker did not confirm a subscription");
        }
        Ok(())
    }

    pub(super) fn await_retained(&mut self, has_all: impl Fn(&Self) -> bool) -> Result<()> {
        self.listen_while_news(END_OF_RETAINED, has_all).map(drop)
    }

    /// Returns whether it is done. Only a new topic puts the end off, so a fleet that keeps talking cannot.
    pub(super) fn listen_while_news(
        &mut self,
        silence: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        loop {
            let before = self.heard.len();
            let has_ended = |observer: &Self| observer.link_fault.is_some() || is_done(observer);
            let had_news =
                self.take_until(silence, |observer| observer.heard.len() != before || has_ended(observer));
            if !had_news || has_ended(self) {
                return self.link_fault.clone().map_or(Ok(had_news), Err);
            }
        }
    }
}
