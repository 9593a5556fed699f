//! A fault that keeps coming back is logged once, and tried ever more seldom.

use crate::base::Error;
use std::time::{Duration, Instant};

/// The waits double between these, since a retry may run an upload.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);

/// The last fault of something that is tried again and again.
pub(crate) struct Setback {
    pub error: Error,
    at: Instant,
    pause: Duration,
}

impl Setback {
    pub fn after(earlier: Option<Self>, error: Error) -> Self {
        if earlier.as_ref().is_none_or(|earlier| earlier.error != error) {
            tracing::warn!("{error}");
        }
        let earlier = earlier.filter(|earlier| earlier.error.code == error.code);
        let pause = earlier.map_or(FIRST_RETRY, |earlier| (earlier.pause * 2).min(SLOWEST_RETRY));
        Self { error, at: Instant::now(), pause }
    }

    pub fn is_over(&self) -> bool {
        self.at.elapsed() > self.pause
    }
}
