//! From decisions to started work: one job on the GPU, one on the network and one on the disk at a time.

use super::gate::Now;
use super::{Step, Task, View, World};
use crate::records::Slot;
use std::collections::BTreeMap;

/// The next step of each slot.
pub type Steps = BTreeMap<Slot, Step>;

#[derive(PartialEq)]
enum Lane {
    Network,
    Gpu,
    Disk,
}

impl Task {
    fn lane(&self) -> Option<Lane> {
        match self {
            _ if self.uses_network() => Some(Lane::Network),
            _ if self.uses_gpu() => Some(Lane::Gpu),
            Self::Place { .. } | Self::Audit { .. } => Some(Lane::Disk),
            _ => None,
        }
    }

    pub fn shares_lane_with(&self, other: &Self) -> bool {
        self.lane().is_some() && self.lane() == other.lane()
    }

    pub(crate) fn shares_a_file_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Fetch { files, .. }, Self::Fetch { files: others, .. }) if files.iter().any(|file| others.contains(file)))
    }

    /// A rollback does not wait for the job that it cancels.
    pub fn overtakes_own_job(&self) -> bool {
        matches!(self, Self::Revert { .. })
    }

    fn is_spare(&self) -> bool {
        matches!(self, Self::Fetch { spare: true, .. })
    }
}

impl View<'_> {
    /// Whether `task` gets the lane from `job` of `other`. One that is only paused, or only for later, gives it up.
    pub fn takes_over(&self, task: &Task, other: &View, job: &Task, is_paused: bool, now: &Now) -> bool {
        let is_urgent = matches!(task, Task::Test { .. }) || self.may_disturb(now);
        let rescues_app = task.uses_gpu() && self.outage().is_some() && other.outage().is_none();
        (is_paused && is_urgent) || rescues_app || (job.is_spare() && !task.is_spare())
    }
}

/// The tasks in the order in which they get their lanes. An app that has no engine comes first.
pub fn agenda(world: &World, steps: &Steps) -> Vec<(Slot, Task)> {
    let mut tasks: Vec<_> =
        steps.iter().filter_map(|(slot, step)| Some((slot.clone(), step.task()?.clone()))).collect();
    tasks.sort_by_key(|(slot, task)| (world.view(slot).outage().is_none(), task.is_spare()));
    tasks
}

old_paths!(decide::schedule);
