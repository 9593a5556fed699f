//! What an app measures, such as frames a second, as it says in its confirmation.

use crate::base::clock::Moment;
use crate::base::{Digest, Name};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// By name. Where several apps confirm one engine, a name starts with its app's, as in `camera.fps`.
pub type Numbers = BTreeMap<Name, f64>;

/// The apps' numbers with one release, and with the one before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub release: Digest,
    /// When the apps confirmed the release.
    pub since: Moment,
    pub latest: Numbers,
    pub before: Numbers,
}

impl Measurement {
    /// What the next release is compared with, if the apps could not be asked just before it.
    pub(crate) fn baseline_for(self, release: Digest) -> Numbers {
        if self.release == release { self.before } else { self.latest }
    }
}
