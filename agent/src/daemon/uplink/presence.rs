//! Notices another device with this id, as when a config with `device_id` was cloned.

use crate::base::{Error, document::Document};
use crate::protocol::report::Presence;
use std::time::{Duration, Instant};

/// A broker that is restored from a backup can show an earlier process once.
const SIGHTINGS_NEEDED: u32 = 2;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// How often another process has been seen on this device's `online` topic.
pub(super) struct Duplicates {
    pub instance: u32,
    /// Until then, what is retained may be from before this process started.
    heard_own: bool,
    sightings: u32,
    last_sighting: Instant,
}

impl Duplicates {
    pub fn new() -> Self {
        Self { instance: fastrand::u32(..), heard_own: false, sightings: 0, last_sighting: Instant::now() }
    }

    /// Returns the warning if it is new.
    pub fn hear(&mut self, payload: &[u8]) -> Option<Error> {
        let is_own = Presence::parse(payload).ok()?.instance == self.instance;
        self.heard_own |= is_own;
        if is_own || !self.heard_own {
            return None;
        }
        let earlier = if self.last_sighting.elapsed() < FORGOTTEN_AFTER { self.sightings } else { 0 };
        (self.sightings, self.last_sighting) = (earlier.saturating_add(1), Instant::now());
        self.warning().filter(|_| self.sightings == SIGHTINGS_NEEDED)
    }

    pub fn warning(&self) -> Option<Error> {
        (self.sightings >= SIGHTINGS_NEEDED && self.last_sighting.elapsed() < FORGOTTEN_AFTER).then(|| {
            error!(DuplicateId, "another device seems to use this id; give each its own device_id, or none")
        })
    }
}
