//! Notices a connection that has died without a word, and learns how long one may stay silent.

use rumqttc::{Event, Outgoing, Packet};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(20);
/// On a slow link, an answer queues behind the messages that are under way.
const PATIENCE_WHEN_BUSY: Duration = Duration::from_secs(60);
/// No NAT or proxy is this impatient, so an earlier end has another cause.
const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(15);
const RELEARN_AFTER: Duration = Duration::from_secs(24 * 3600);
/// No packet has this id.
const PING: u16 = 0;

/// The answers that the broker owes on one connection.
pub(super) struct Watchdog {
    patience: Duration,
    owed: BTreeMap<u16, Instant>,
    message_at: Option<Instant>,
    received_at: Instant,
    heard_at: Instant,
    longest_silence: Duration,
}

impl Watchdog {
    pub fn new(keep_alive: Duration, now: Instant) -> Self {
        let (owed, message_at, longest_silence) = Default::default();
        let patience = PATIENCE.min(keep_alive);
        Self { patience, owed, message_at, received_at: now, heard_at: now, longest_silence }
    }

    pub fn note(&mut self, event: &Event, now: Instant) {
        let mut owe = |id| {
            self.owed.entry(id).or_insert(now);
        };
        match event {
            Event::Outgoing(Outgoing::PingReq) => owe(PING),
            Event::Outgoing(Outgoing::Subscribe(id) | Outgoing::Publish(id @ 1..)) => owe(*id),
            Event::Incoming(Packet::PingResp) => drop(self.owed.remove(&PING)),
            Event::Incoming(Packet::SubAck(answer)) => drop(self.owed.remove(&answer.pkid)),
            Event::Incoming(Packet::PubAck(answer)) => drop(self.owed.remove(&answer.pkid)),
            Event::Incoming(Packet::Publish(_)) => self.received_at = now,
            _ => {}
        }
        if matches!(event, Event::Incoming(Packet::Publish(_)) | Event::Outgoing(Outgoing::Publish(_))) {
            self.message_at = Some(now);
        }
        if matches!(event, Event::Incoming(_)) {
            self.longest_silence = self.longest_silence.max(now - self.heard_at);
            self.heard_at = now;
        }
    }

    /// When the connection counts as dead, unless more is heard.
    pub fn deadline(&self) -> Option<Instant> {
        let asked_at = *self.owed.values().min()?;
        let is_busy = self.message_at.is_some_and(|moment| moment + PATIENCE_WHEN_BUSY > asked_at);
        Some(asked_at.max(self.received_at) + if is_busy { PATIENCE_WHEN_BUSY } else { self.patience })
    }

    /// The silence in which the connection died, if it never outlived one as long.
    pub fn fatal_silence(&self, now: Instant) -> Option<Duration> {
        let silence = self.owed.values().min().unwrap_or(&now).saturating_duration_since(self.heard_at);
        (silence >= SHORTEST_IDLE_LIMIT && silence.mul_f64(0.9) > self.longest_silence).then_some(silence)
    }
}

/// The time between pings. It shrinks where a NAT or a proxy drops connections that idle for less.
pub(super) struct KeepAlive {
    configured: Duration,
    learnt: Option<(Duration, Instant)>,
    last_fatal_silence: Option<Duration>,
}

impl KeepAlive {
    pub fn new(configured: Duration) -> Self {
        Self { configured, learnt: None, last_fatal_silence: None }
    }

    /// For a connection that begins now.
    pub fn at(&self, now: Instant) -> Duration {
        self.learnt.filter(|(_, when)| now - *when < RELEARN_AFTER).map_or(self.configured, |(time, _)| time)
    }

    /// Two like silences in a row are a limit and no accident. Returns the new time, if there is one.
    pub fn connection_ended(&mut self, fatal_silence: Option<Duration>, now: Instant) -> Option<Duration> {
        let before = std::mem::replace(&mut self.last_fatal_silence, fatal_silence)?;
        let limit = fatal_silence.filter(|silence| silence.abs_diff(before) < before / 10)?;
        let time = Duration::from_secs(limit.as_secs() * 3 / 4);
        (self.learnt, self.last_fatal_silence) = (Some((time, now)), None);
        Some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rumqttc::{Publish, QoS};

    const FIVE_MINUTES: Duration = Duration::from_secs(300);

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// With events at these seconds. Returns the watchdog, and when it began.
    fn watching(events: &[(u64, Event)]) -> (Watchdog, Instant) {
        let start = Instant::now();
        let mut watchdog = Watchdog::new(FIVE_MINUTES, start);
        events.iter().for_each(|(at, event)| watchdog.note(event, start + seconds(*at)));
        (watchdog, start)
    }

    fn deadline(events: &[(u64, Event)]) -> Option<u64> {
        let (watchdog, start) = watching(events);
        watchdog.deadline().map(|deadline| (deadline - start).as_secs())
    }

    const PINGED: Event = Event::Outgoing(Outgoing::PingReq);
    const ANSWERED: Event = Event::Incoming(Packet::PingResp);

    #[test]
    fn an_answer_is_awaited_for_twenty_seconds_and_longer_only_behind_messages() {
        let message = || Event::Incoming(Packet::Publish(Publish::new("chunk", QoS::AtMostOnce, "")));
        assert_eq!(deadline(&[(300, PINGED)]), Some(320));
        assert_eq!(deadline(&[(300, PINGED), (301, ANSWERED)]), None);
        assert_eq!(deadline(&[(290, message()), (300, PINGED), (330, message())]), Some(390));
        let subscribed = Event::Outgoing(Outgoing::Subscribe(1));
        assert_eq!(deadline(&[(0, subscribed), (5, PINGED), (6, ANSWERED)]), Some(20));
    }

    #[test]
    fn only_a_silence_that_the_connection_never_outlived_is_blamed() {
        let blamed = |events: &[(u64, Event)], end| {
            let (watchdog, start) = watching(events);
            watchdog.fatal_silence(start + seconds(end)).map(|silence| silence.as_secs())
        };
        assert_eq!(blamed(&[(300, PINGED)], 320), Some(300));
        assert_eq!(blamed(&[], 60), Some(60));
        assert_eq!(blamed(&[], 3), None);
        assert_eq!(blamed(&[(300, PINGED), (301, ANSWERED), (600, PINGED)], 620), None);
    }

    #[test]
    fn two_like_silences_in_a_row_shorten_the_keep_alive_for_a_day() {
        let (mut keep_alive, now) = (KeepAlive::new(FIVE_MINUTES), Instant::now());
        for silence in [Some(60), None, Some(60), Some(200), Some(61)] {
            assert_eq!(keep_alive.connection_ended(silence.map(seconds), now), None);
        }
        keep_alive.connection_ended(Some(seconds(60)), now);
        assert_eq!((keep_alive.at(now), keep_alive.at(now + RELEARN_AFTER)), (seconds(45), FIVE_MINUTES));
    }
}
