//! What a step is told about the fleet, and how it counts a group of devices.

use super::policy::Group;
use super::record::{Record, Step};
use super::requirement::Verdict;
use super::standing::Standing;
use crate::base::{Digest, Error, Name};
use std::collections::{BTreeMap, BTreeSet};

/// What is known of a device's connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Online,
    /// Its last report is at hand.
    Offline,
    /// It has reported before, and nothing of it can be seen now. It may be running all the same.
    Unseen,
    /// It is unseen, and has never reported, or the operator has said that its class is absent.
    NotExpected,
}

/// One device, with regard to the rollout's release.
#[derive(Clone, Debug)]
pub struct Device {
    pub link: Link,
    /// Going by a report that is no older than the rollout.
    pub standing: Standing,
    /// Going by its last report, however old, since a halt must not send a slow device back.
    pub runs_it: bool,
    /// How its apps' numbers meet the policy.
    pub numbers: Verdict,
}

/// The builder that is at work for a class.
#[derive(Clone, Debug)]
pub struct Builder {
    pub is_online: bool,
    pub standing: Standing,
    /// Any other builder would have failed in the same way.
    pub blames_release: bool,
}

/// The fleet, as one step sees it.
#[derive(Default)]
pub struct Sight {
    /// Every device that the rollout is meant for, whether it can be seen or not.
    pub devices: BTreeMap<Name, Device>,
    pub builders: BTreeMap<Name, BTreeMap<String, Builder>>,
    /// What the canaries have answered, if they were asked just now.
    pub answers: Option<BTreeMap<Name, Device>>,
    /// Those in the release's folder.
    pub supplements: Vec<Digest>,
}

/// The devices that a step has reached, sorted by their standing.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub done: Vec<Name>,
    pub failed: BTreeMap<Name, Error>,
    pub working: Vec<Name>,
    /// They may have taken the release, and cannot be heard, perhaps because of it.
    pub missing: Vec<Name>,
    /// They are not waited for, and are not counted among those reached.
    pub late: Vec<Name>,
}

impl Tally {
    pub fn reached(&self) -> usize {
        self.done.len() + self.failed.len() + self.working.len() + self.missing.len()
    }

    pub fn unfinished(&self) -> Vec<Name> {
        [&self.working[..], &self.missing].concat()
    }

    pub(super) fn fail(&mut self, failures: BTreeMap<Name, Error>) {
        self.done.retain(|id| !failures.contains_key(id));
        self.failed.extend(failures);
    }
}

impl Sight {
    /// The devices that the record's rules take in.
    pub(super) fn members<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (&'a Name, &'a Device)> {
        let named: BTreeSet<_> = record.named().collect();
        let is_within =
            |id| record.up_to_rank.is_some_and(|cut| cut == u32::MAX || record.rank_of(id) <= cut);
        self.devices.iter().filter(move |(id, _)| named.contains(id) || is_within(id))
    }

    pub fn tally(&self, record: &Record) -> Tally {
        let mut tally = Tally::default();
        for (id, device) in self.members(record) {
            let (id, is_late) = (id.clone(), record.progress.late.contains(id));
            match (&device.standing, device.link) {
                (Standing::Failed(error), _) => drop(tally.failed.insert(id, error.clone())),
                (Standing::Done, _) => tally.done.push(id),
                (_, Link::Offline) if device.runs_it && record.step != Step::Canaries => tally.done.push(id),
                _ if is_late => tally.late.push(id),
                (_, Link::Online) => tally.working.push(id),
                (_, Link::NotExpected) if record.step != Step::Canaries => tally.late.push(id),
                _ => tally.missing.push(id),
            }
        }
        // A canary that was pinned or forgotten meanwhile leaves its class untried.
        if record.group() == Some(Group::Canaries) {
            tally.missing.extend(record.canaries.iter().filter(|id| !self.devices.contains_key(id)).cloned());
        }
        tally
    }

    pub(super) fn count(&self, link: Link) -> usize {
        self.devices.values().filter(|device| device.link == link).count()
    }
}
