//! Keeps retained messages on one topic a second apart, which is all that AWS IoT takes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// With a margin for the network's jitter.
const SPACING: Duration = Duration::from_millis(1050);

/// Retained messages that wait for their turn. They leave in the order in which they came.
#[derive(Default)]
pub(super) struct Pacer {
    waiting: VecDeque<(String, Vec<u8>)>,
    /// When each topic that was used lately is free again, soonest first.
    busy: VecDeque<(String, Instant)>,
}

impl Pacer {
    /// The broker would keep only the last message, so one that still waits on this topic is dropped.
    pub fn push(&mut self, topic: String, payload: Vec<u8>) {
        self.waiting.retain(|(other, _)| *other != topic);
        self.waiting.push_back((topic, payload));
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<(String, Vec<u8>)> {
        self.busy.retain(|(_, until)| *until > now);
        if self.blocked_until().is_some() {
            return None;
        }
        self.waiting.pop_front().inspect(|(topic, _)| self.busy.push_back((topic.clone(), now + SPACING)))
    }

    pub fn blocked_until(&self) -> Option<Instant> {
        let (next, _) = self.waiting.front()?;
        self.busy.iter().find(|(topic, _)| topic == next).map(|(_, until)| *until)
    }

    pub fn all_free_at(&self) -> Option<Instant> {
        self.busy.back().map(|(_, until)| *until)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn drop_waiting(&mut self) {
        self.waiting.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_takes_one_message_a_second_and_none_is_overtaken() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let mut sent_after = |pushed: &[(&str, u8)], now| -> Vec<u8> {
            pushed.iter().for_each(|(topic, byte)| pacer.push(topic.to_string(), vec![*byte]));
            std::iter::from_fn(|| pacer.pop_due(now)).map(|(_, payload)| payload[0]).collect()
        };
        assert_eq!(sent_after(&[("pin", 1), ("other", 2)], start), [1, 2]);
        assert!(sent_after(&[("pin", 3), ("pin", 4), ("fleet", 5)], start + SPACING / 2).is_empty());
        assert_eq!(sent_after(&[], start + SPACING), [4, 5]);
    }
}
