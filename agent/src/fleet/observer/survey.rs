//! Takes the census afresh, whatever the broker does with wildcards.
//!
//! A wildcard is the quickest way to the retained reports, but RabbitMQ and AWS IoT send it none, and others only
//! so many. So each known device that it leaves out is looked up by name. A roll call finds the rest, and is made
//! only where the wildcard is in doubt, because devices pay for it.

use super::Observer;
use crate::base::{Name, Result, document::Document};
use crate::protocol::attendance::{Found, RollCall};
use crate::protocol::envelope::SIZE_LIMIT;
use crate::protocol::topics::{self, Leaf, Optional};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A wildcard that brings this many devices may have met a limit. EMQX's is 1,000 messages.
const MAYBE_CAPPED: usize = 100;
const JITTER_FOR_EACH_DEVICE: Duration = Duration::from_millis(1);
const LEAST_JITTER: Duration = Duration::from_millis(250);
const MOST_JITTER: Duration = Duration::from_secs(5);
/// For an LTE modem to wake, and its answer to arrive.
const ROUND_TRIP: Duration = Duration::from_secs(1);
const RECONNECTS_WITHIN: Duration = Duration::from_secs(10);
/// A dead link is as silent as a healthy fleet, so a soak must not end on silence alone.
const CATCH_UP_EVERY: Duration = Duration::from_secs(2);
const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// A large fleet is read again less often, which bounds the traffic.
const REFRESH_FOR_EACH_DEVICE: Duration = Duration::from_millis(500);

/// Whom an observer watches.
pub(super) enum Scope {
    Fleet,
    Device(Name),
}

impl Observer {
    /// On a new connection. The census is then what the broker holds now, and nothing from before.
    pub(super) fn survey(&mut self) -> Result<()> {
        match &self.scope {
            Scope::Fleet => self.survey_fleet()?,
            Scope::Device(id) => self
                .look_up(&[Leaf::State, Leaf::Online].map(|leaf| topics::of_device(&self.fleet, id, leaf)))?,
        }
        let (fleet, heard) = (&self.fleet, &self.heard);
        self.census.keep_only(|id, leaf| heard.contains(&topics::of_device(fleet, id, leaf)));
        self.surveyed_at = Instant::now();
        Ok(())
    }

    /// Some brokers end the connection of an operator who may only read, at its first message.
    pub(super) fn survey_with_any_rights(&mut self) -> Result<()> {
        let surveyed = self.survey();
        if surveyed.is_err() && !self.may_send && self.await_recovery(RECONNECTS_WITHIN) {
            self.has_reconnected = false;
            return Ok(());
        }
        surveyed
    }

    fn survey_fleet(&mut self) -> Result<()> {
        self.await_wildcards()?;
        let (by_wildcard, strangers) = (self.link.publisher.retained_received(), self.strangers());
        let may_be_capped = !strangers.is_empty() && self.census.reports().count() >= MAYBE_CAPPED;
        self.newcomers.clear();
        self.look_up_unheard(&self.expected())?;
        self.doubts_wildcard =
            by_wildcard == 0 || may_be_capped || self.link.publisher.retained_received() > by_wildcard;
        if self.doubts_wildcard {
            self.call_roll()?;
            // Where the wildcard brought them all, it will again.
            if by_wildcard == 0 || self.link.publisher.retained_received() > by_wildcard {
                self.record_found()?;
            }
        }
        Ok(())
    }

    pub(super) fn await_wildcards(&mut self) -> Result<()> {
        self.catch_up()?;
        self.await_retained(|_| false)
    }

    /// Those that have a report, and no place in the fleet file.
    fn strangers(&self) -> BTreeSet<Name> {
        let named: BTreeSet<_> = self.named.iter().collect();
        self.census.reports().map(|report| &report.device).filter(|id| !named.contains(id)).cloned().collect()
    }

    fn expected(&self) -> Vec<Name> {
        let named: BTreeSet<_> = self.named.iter().collect();
        let others: BTreeSet<_> = self.found.iter().chain(self.census.devices.keys()).collect();
        self.named.iter().chain(others.difference(&named).copied()).cloned().collect()
    }

    /// Returns whether it was sent.
    fn send_if_allowed(&mut self, which: Optional, send: impl FnOnce(&Self, &str)) -> Result<bool> {
        let topic = topics::optional(&self.fleet, which);
        if !self.may_send || !self.link.publisher.is_granted(&topic) {
            return Ok(false);
        }
        send(self, &topic);
        self.catch_up().inspect_err(|_| self.may_send = false).map(|()| true)
    }

    fn call_roll(&mut self) -> Result<()> {
        // One that was looked up in vain will not answer, and is not waited for.
        let devices = u32::try_from(self.census.reports().count()).unwrap_or(u32::MAX);
        let jitter = (JITTER_FOR_EACH_DEVICE * devices).clamp(LEAST_JITTER, MOST_JITTER);
        let call = RollCall { within_ms: jitter.as_millis() as u32 }.to_compact();
        if self.send_if_allowed(Optional::RollCall, |observer, topic| {
            observer.link.publisher.send_once(topic, call)
        })? {
            self.listen_while_news(jitter + ROUND_TRIP, |_| false)?;
        }
        self.look_up_newcomers()
    }

    fn look_up_newcomers(&mut self) -> Result<()> {
        let newcomers = Vec::from_iter(std::mem::take(&mut self.newcomers));
        self.look_up_unheard(&newcomers)
    }

    /// So that the next command finds them even if they are offline, or have had their fill of roll calls.
    fn record_found(&mut self) -> Result<()> {
        let mut room = SIZE_LIMIT - 1024;
        let fits = |id: &Name| room.checked_sub(id.len() + 3).map(|left| room = left).is_some();
        let found = Found { devices: self.strangers().into_iter().take_while(fits).collect() };
        if found.devices.is_subset(&self.found) {
            return Ok(());
        }
        let retain = |observer: &Self, topic: &str| {
            observer.link.publisher.retain(topic, found.to_compact());
        };
        self.send_if_allowed(Optional::Found, retain).map(drop)
    }

    /// For an observer that stays: a broker may drop a message without dropping the connection.
    pub(super) fn keep_current(&mut self) -> Result<()> {
        if self.caught_up_at.elapsed() > CATCH_UP_EVERY {
            self.catch_up()?;
        }
        let devices = u32::try_from(self.census.devices.len()).unwrap_or(u32::MAX);
        let is_due = self.surveyed_at.elapsed() > REFRESH_EVERY.max(REFRESH_FOR_EACH_DEVICE * devices);
        if is_due && matches!(self.scope, Scope::Fleet) {
            (self.surveyed_at, self.may_send) = (Instant::now(), true);
            self.heard.clear();
            self.subscribe(&super::watched_topics(&self.fleet));
            self.await_wildcards()?;
            self.look_up_unheard(&self.expected())?;
        }
        if !self.doubts_wildcard {
            self.newcomers.clear();
        }
        self.look_up_newcomers()
    }
}
