//! An operator's connection to the broker.

use super::link;
use super::link::{LinkEvent, Publisher, Session};
use crate::base::{Result, Span};
use crate::config::Mqtt;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// MQTT's own limit. A wildcard cannot shun one topic, so an oversized message is read, and then refused.
const PACKET_LIMIT: usize = 256 << 20;
/// An operator's link is not metered, and its loss should be noticed soon.
const LONGEST_KEEP_ALIVE: Span = Span::minutes(1);

/// A link whose events wait in an inbox. It closes when dropped.
pub struct OperatorLink {
    pub publisher: Publisher,
    pub inbox: Receiver<LinkEvent>,
}

/// One that no other client has.
pub(crate) fn spare_client_id(settings: &Mqtt) -> String {
    let prefix = settings.client_id.as_deref().unwrap_or("stoker-operator").trim();
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

pub(crate) fn session(client_id: String, subscriptions: Vec<String>) -> Session {
    Session { client_id, subscriptions, last_will: None, packet_limit: PACKET_LIMIT }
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
        sort: impl FnMut(LinkEvent) -> Option<LinkEvent> + Send + 'static,
    ) -> Result<Self> {
        Self::start(settings, session(spare_client_id(settings), subscriptions), sort)
    }

    /// For trying the broker out under a given client id, which any other client with that id loses.
    pub(crate) fn open_as(settings: &Mqtt, session: Session) -> Result<Self> {
        Self::start(settings, session, Some)
    }

    fn start(
        settings: &Mqtt,
        session: Session,
        mut sort: impl FnMut(LinkEvent) -> Option<LinkEvent> + Send + 'static,
    ) -> Result<Self> {
        let settings = &Mqtt { keep_alive: settings.keep_alive.min(LONGEST_KEEP_ALIVE), ..settings.clone() };
        let (sender, inbox) = mpsc::sync_channel(1024);
        let (tell_outcome, first_outcome) = mpsc::sync_channel(1);
        let mut tell_outcome = Some(tell_outcome);
        let publisher = link::connect(settings, session, move |event| {
            let is_outcome = matches!(event, LinkEvent::Up | LinkEvent::Down(_));
            match tell_outcome.take_if(|_| is_outcome) {
                Some(tell) => drop(tell.send(event)),
                None if tell_outcome.is_some() && matches!(event, LinkEvent::Restarting) => {}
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
