//! An operator's connection to the broker.

use super::link;
use super::link::{LinkEvent, Publisher, Session};
use crate::base::Result;
use crate::config::Mqtt;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// MQTT's own limit. A wildcard cannot shun one topic, so an oversized message is read, and then refused.
const PACKET_LIMIT: usize = 256 << 20;

/// A link whose events wait in an inbox. It closes when dropped.
pub struct OperatorLink {
    pub publisher: Publisher,
    pub inbox: Receiver<LinkEvent>,
}

impl OperatorLink {
    /// Fails if the first attempt to connect does.
    pub fn open(settings: &Mqtt, subscriptions: Vec<String>) -> Result<Self> {
        Self::open_sorting(settings, subscriptions, Some)
    }

    /// `sort` runs on the link's thread, and returns the events that go to the inbox.
    pub fn open_sorting(
        settings: &Mqtt,
        subscriptions: Vec<String>,
        mut sort: impl FnMut(LinkEvent) -> Option<LinkEvent> + Send + 'static,
    ) -> Result<Self> {
        let prefix = settings.client_id.as_deref().unwrap_or("stoker-operator").trim();
        let client_id = format!("{prefix}-{:08x}", fastrand::u32(..));
        let session = Session { client_id, subscriptions, last_will: None, packet_limit: PACKET_LIMIT };
        let (sender, inbox) = mpsc::sync_channel(1024);
        let (tell_outcome, first_outcome) = mpsc::sync_channel(1);
        let mut tell_outcome = Some(tell_outcome);
        let publisher = link::connect(settings, session, move |event| {
            let is_outcome = matches!(event, LinkEvent::Up | LinkEvent::Down(_));
            match tell_outcome.take_if(|_| is_outcome) {
                Some(tell) => drop(tell.send(event)),
                None => drop(sort(event).map(|event| sender.send(event))),
            }
        })?;
        let link = Self { publisher, inbox };
        match first_outcome.recv_timeout(Duration::from_secs(60)) {
            Ok(LinkEvent::Up) => Ok(link),
            Ok(LinkEvent::Down(error)) => Err(error),
            _ => fail!(Unreachable, "the broker did not confirm the subscription"),
        }
    }
}

impl Drop for OperatorLink {
    fn drop(&mut self) {
        // The link's thread may be waiting for room in the inbox.
        self.inbox = mpsc::sync_channel(0).1;
        self.publisher.close();
    }
}
