//! The idle window. Pure: it is told at each look whether the board is busy.
//!
//! A desktop that redraws now and then must not start it again for ever, so short and rare blips are let pass.

/// Loads are averaged over 2 s, so this is about a second of work.
const LONGEST_BLIP_MS: u64 = 3000;
/// Blips may fill one part in this many of the window.
const BLIP_SHARE: u64 = 4;

/// How long the board has been idle, but for blips.
#[derive(Default)]
pub(super) struct QuietWindow {
    since: Option<u64>,
    busy_since: Option<u64>,
    /// The blips that have ended.
    busy_ms: u64,
}

impl QuietWindow {
    /// Returns how much of a window of `length` is left.
    pub fn observe(&mut self, now: u64, is_busy: bool, length: u64) -> u64 {
        let spell = self.busy_since.map_or(0, |since| now - since);
        let passed = self.since.map_or(0, |since| now - since);
        if spell > LONGEST_BLIP_MS || (self.busy_ms + spell) * BLIP_SHARE > passed.max(length) {
            *self = Self::default();
        }
        if !is_busy {
            self.busy_ms += self.busy_since.take().map_or(0, |_| spell);
            return length.saturating_sub(now - *self.since.get_or_insert(now));
        }
        self.busy_since = self.since.and(self.busy_since.or(Some(now)));
        length
    }
}

#[cfg(test)]
mod tests {
    /// When a minute's window first ends, if within ten minutes.
    fn ends(is_busy: impl Fn(u64) -> bool) -> Option<u64> {
        let mut window = super::QuietWindow::default();
        (0..600_000).step_by(100).find(|now| window.observe(*now, is_busy(*now), 60_000) == 0)
    }

    #[test]
    fn a_desktop_s_blips_pass_and_an_app_s_work_does_not() {
        let every = |period: u64, length: u64| ends(move |now| now % period >= period - length);
        assert_eq!(every(15_000, 2300), Some(60_000));
        assert_eq!(every(6000, 2300), None);
        assert_eq!(every(50_000, 4000), None);
        assert_eq!(ends(|now| now < 2000 || (30_000..40_000).contains(&now)), Some(100_000));
    }
}
