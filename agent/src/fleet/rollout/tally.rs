//! How far each device has come with a release, going by its report.

use crate::base::{Error, Name, Result};
use crate::fleet::census::Census;
use crate::fleet::forecast::Release;
use crate::fleet::standing::Standing;
use crate::protocol::report::Report;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

/// What a device must have reached to be done.
pub struct Goal<'a> {
    pub release: &'a Release,
    pub signer: String,
    /// The first that asks for the release; a report from before it says nothing.
    pub generation: u64,
    pub staged: bool,
}

impl Goal<'_> {
    /// Over the device's runtimes of `class`, or all of them.
    pub fn standing(&self, report: &Report, class: Option<&str>) -> Standing {
        if let Some(distrust) = self.release.distrust(report, Some(&self.signer)) {
            return Standing::Failed(distrust);
        }
        if report.generation < Some(self.generation) {
            return Standing::Working;
        }
        let slots = report.slots_of(&self.release.manifest.name);
        let slots = slots.filter(|status| class.is_none_or(|class| status.class.as_deref() == Some(class)));
        Standing::of(slots, self.release.id, self.staged)
    }

    pub fn tally(&self, census: &Census, devices: &BTreeSet<Name>) -> Tally {
        let mut tally = Tally::default();
        for id in devices.iter().cloned() {
            match census.report_of(&id).map_or(Standing::Working, |report| self.standing(report, None)) {
                Standing::Done => tally.done.push(id),
                Standing::Failed(error) => drop(tally.failed.insert(id, error)),
                Standing::Working if census.is_online(&id) => tally.working.push(id),
                Standing::Working => tally.away.push(id),
            }
        }
        tally
    }
}

/// A group of devices, sorted by their standing.
#[derive(Default)]
pub struct Tally {
    pub done: Vec<Name>,
    pub failed: BTreeMap<Name, Error>,
    pub working: Vec<Name>,
    /// Unfinished and offline, perhaps because of the release.
    pub away: Vec<Name>,
}

/// How many devices may fail: a number, or a share of those that the rollout has reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Devices(usize),
    Percent(f64),
}

impl Allowance {
    pub fn among(self, devices: usize) -> usize {
        match self {
            Self::Devices(count) => count,
            Self::Percent(percent) => (devices as f64 * percent / 100.0) as usize,
        }
    }
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(number) => number
                .trim()
                .parse()
                .ok()
                .filter(|percent| (0.0..=100.0).contains(percent))
                .map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Devices),
        };
        parsed.ok_or_else(|| {
            error!(BadArguments, "{text:?} is neither a number of devices nor a share such as 5%")
        })
    }
}
