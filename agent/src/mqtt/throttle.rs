//! Slows a flood of messages down. Nothing is dropped, because the one that matters may be among them.

use std::time::{Duration, Instant};

const BURST: u32 = 50;
const SPACING: Duration = Duration::from_millis(50);

/// Lets a burst of messages through, and then a steady trickle.
#[derive(Default)]
pub struct Throttle {
    caught_up_at: Option<Instant>,
}

impl Throttle {
    /// How long to wait before handling a message that came at `now`.
    pub fn delay(&mut self, now: Instant) -> Duration {
        let caught_up_at = self.caught_up_at.map_or(now, |moment| moment.max(now)) + SPACING;
        self.caught_up_at = Some(caught_up_at);
        (caught_up_at - now).saturating_sub(SPACING * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fifty_pass_at_once_and_then_twenty_a_second() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let after =
            |count, now, throttle: &mut Throttle| (0..count).fold(now, |now, _| now + throttle.delay(now));
        assert_eq!(after(50, start, &mut throttle), start);
        assert_eq!(after(200, start, &mut throttle), start + Duration::from_secs(10));
        let later = start + Duration::from_secs(60);
        assert_eq!(after(50, later, &mut throttle), later);
    }
}
