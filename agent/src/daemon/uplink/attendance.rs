//! Keeps this device's presence true on the broker, and answers roll calls within a budget.

use crate::base::{Name, clock, document::Document};
use crate::config::Config;
use crate::mqtt::link::Publisher;
use crate::protocol::attendance::{Lease, RollCall};
use crate::protocol::report::Presence;
use crate::protocol::topics::{self, Leaf, Optional};
use std::time::{Duration, Instant};

/// In keep-alives, so that one setting trades traffic against how soon a loss shows.
const RENEW_AFTER: u32 = 12;
const LEASE: u32 = 15;
/// Roll calls are not signed, and even hearing one is paid for. After these, the device stops listening.
const CALLS_A_DAY: u32 = 20;
const DAY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_JITTER: Duration = Duration::from_secs(60);

/// What this process has said of itself, and when it must speak next.
pub(super) struct Attendance {
    online_topic: String,
    call_topic: String,
    instance: u32,
    keep_alive: Duration,
    trusts_clock: bool,
    lease: Option<Lease>,
    renew_at: Option<Instant>,
    /// The broker has echoed the last announcement, so what follows on the topic is newer.
    is_echoed: bool,
    answer_at: Option<Instant>,
    calls_heard: u32,
    calls_since: Instant,
}

impl Attendance {
    pub fn new(config: &Config, device: &Name, instance: u32) -> Self {
        let fleet = &config.mqtt.fleet;
        Self {
            online_topic: topics::of_device(fleet, device, Leaf::Online),
            call_topic: topics::optional(fleet, Optional::RollCall),
            instance,
            keep_alive: config.mqtt.keep_alive.duration(),
            trusts_clock: config.idle.trust_clock,
            lease: None,
            renew_at: None,
            is_echoed: false,
            answer_at: None,
            calls_heard: 0,
            calls_since: Instant::now(),
        }
    }

    /// The topic, and what it is to hold once the device has gone.
    pub fn last_will(&self) -> (String, Vec<u8>) {
        let absence = Presence { online: false, instance: self.instance, lease: None };
        (self.online_topic.clone(), absence.to_compact())
    }

    fn presence(&self) -> Vec<u8> {
        Presence { online: true, instance: self.instance, lease: self.lease }.to_compact()
    }

    pub fn connected(&mut self, publisher: &Publisher) {
        (self.calls_heard, self.calls_since) = (0, Instant::now());
        self.announce(publisher);
    }

    fn announce(&mut self, publisher: &Publisher) {
        let now = clock::plausible_now().filter(|_| self.trusts_clock || clock::is_synchronised());
        self.lease = Some(Lease {
            seconds: (LEASE * self.keep_alive).as_secs() as u32,
            from: now.map(|now| now.timestamp().as_second()),
            number: fastrand::u32(..),
        });
        (self.renew_at, self.is_echoed) = (Some(Instant::now() + RENEW_AFTER * self.keep_alive), false);
        publisher.retain(&self.online_topic, self.presence());
    }

    /// A broker may send the will of an earlier connection after this one has announced itself.
    pub fn hear_presence(&mut self, publisher: &Publisher, payload: &[u8]) {
        match Presence::parse(payload) {
            Ok(heard) if heard.online => self.is_echoed |= heard.lease == self.lease,
            Ok(_) if self.is_echoed => self.announce(publisher),
            _ => {}
        }
    }

    pub fn hear_roll_call(&mut self, publisher: &Publisher, payload: &[u8]) {
        self.calls_heard = self.calls_heard.saturating_add(1);
        if self.calls_heard == CALLS_A_DAY {
            publisher.unsubscribe(&self.call_topic);
        }
        if let Some(call) = RollCall::parse(payload).ok().filter(|_| self.calls_heard <= CALLS_A_DAY) {
            let within = Duration::from_millis(call.within_ms.into()).min(LONGEST_JITTER);
            let moment = Instant::now() + within.mul_f64(fastrand::f64());
            self.answer_at = Some(self.answer_at.map_or(moment, |earlier| earlier.min(moment)));
        }
    }

    pub fn next_due_in(&self) -> Option<Duration> {
        self.answer_at.map(|moment| moment.saturating_duration_since(Instant::now()))
    }

    pub fn send_what_is_due(&mut self, publisher: &Publisher, is_up: bool) {
        let now = Instant::now();
        if self.answer_at.take_if(|moment| *moment <= now).is_some() && is_up {
            publisher.send_once(&self.online_topic, self.presence());
        }
        if is_up && self.renew_at.is_some_and(|moment| moment <= now) {
            self.announce(publisher);
        }
        if is_up && now - self.calls_since >= DAY {
            if self.calls_heard >= CALLS_A_DAY {
                publisher.subscribe(std::slice::from_ref(&self.call_topic));
            }
            (self.calls_heard, self.calls_since) = (0, now);
        }
    }
}
