//! How much memory a task needs, and which saving comes next when there is too little.

use super::estimate::Estimate;
use super::gate::{Admission, Now};
use super::readings::Readings;
use super::{Task, View};
use crate::base::{Bytes, Code, Digest, units::MIB};
use crate::config::StopFor;
use crate::records::{Engine, ledger::StepDown};
use crate::runtime::memory::{self, BuildMemory, Saving, Savings};

/// What a discrete GPU must have free, besides three copies of the model or the plan. A guess.
const DISCRETE_GPU_NEEDS: u64 = 700 * MIB;

fn memory_of(engine: &Engine) -> Option<&BuildMemory> {
    engine.build.as_ref()?.memory.as_ref()
}

impl<'a> View<'a> {
    /// This model's last build for today's class.
    pub(crate) fn last_build(&self) -> Option<&'a BuildMemory> {
        let class = &self.facts()?.class;
        self.stored.engines.iter().filter(|engine| engine.class == *class).filter_map(memory_of).next_back()
    }

    /// For a build of the release, by all that this device has measured.
    pub(crate) fn estimate(&self, release: &Digest) -> Option<Estimate<'a>> {
        let (class, config) = (&self.facts()?.class, &self.world.config);
        let engines = self.world.stored_slots.values().flat_map(|stored| &stored.engines);
        Some(Estimate {
            excluded: config.runtimes.get(&self.slot.runtime).map_or(&[], |runtime| &runtime.exclude_tactics),
            same_model: self.last_build(),
            other_models: engines.filter(|engine| engine.class == *class).filter_map(memory_of).collect(),
            configured: config.limits.build_memory.map(|Bytes(bytes)| bytes),
            ..Estimate::new(class, self.variant_to_build(*release)?)
        })
    }

    /// Those of this piece of work, and those that the last build needed. `stoker rebuild` starts afresh.
    fn wanted_savings(&self) -> Savings {
        let StepDown { taken, ruled_out } = &self.entry.step_down;
        let last = self.last_build().filter(|_| self.entry.rebuild_from.is_none());
        // Where the peak is known, it tells each time whether the app has to stop.
        let remembered = last.into_iter().flat_map(|last| {
            last.savings.iter().filter(|saving| **saving != Saving::Apps || last.peak.is_none())
        });
        taken.iter().chain(remembered).filter(|saving| !ruled_out.contains(saving)).copied().collect()
    }

    /// Whether stopping the apps is one of the savings, for a build.
    pub(super) fn builds_without_apps(&self) -> bool {
        self.can_make_room() && self.wanted_savings().contains(&Saving::Apps)
    }

    /// An app that is stopped for builds only in a window makes room by that build waiting for one.
    fn can_make_room(&self) -> bool {
        self.stops_apps_for(StopFor::Memory) || (self.stops_apps_for(StopFor::Build) && self.is_scheduled())
    }

    fn possible_savings(&self, task: &Task) -> Savings {
        let (mut possible, makes_room) = match task {
            Task::Build { release, .. } => {
                (self.estimate(release).map(|it| it.savings()).unwrap_or_default(), self.can_make_room())
            }
            Task::Test { .. } => (Savings::new(), self.stops_apps_for(StopFor::Memory)),
            _ => Default::default(),
        };
        possible.extend(makes_room.then_some(Saving::Apps));
        &possible - &self.entry.step_down.ruled_out
    }

    /// The savings with which the task would run now.
    pub(crate) fn savings(&self, task: &Task) -> Savings {
        match task {
            Task::Build { .. } => &self.wanted_savings() & &self.possible_savings(task),
            _ => &self.entry.step_down.taken & &self.possible_savings(task),
        }
    }

    fn test_needs(&self, engine: &Engine) -> u64 {
        let is_lean = memory_of(engine).is_some_and(|build| build.savings.contains(&Saving::Tactics));
        let by_table = |engine: &Engine| memory::for_test(&engine.class, engine.size, !is_lean);
        let mut alike = self.stored.engines.iter().rev().filter(|other| other.class == engine.class);
        let learnt = alike.find_map(|other| {
            let peak = other.test.as_ref()?.peak_memory?;
            Some(peak.saturating_add(by_table(engine)).saturating_sub(by_table(other)))
        });
        learnt.unwrap_or(by_table(engine))
    }

    fn needed_with(&self, task: &Task, savings: &Savings) -> u64 {
        let working = match task {
            Task::Build { release, .. } => self.estimate(release).map_or(0, |it| it.with(savings)),
            Task::Test { engine } if self.facts().is_some_and(|facts| facts.has_gpu()) => {
                self.stored.get(engine).map_or(0, |engine| self.test_needs(engine))
            }
            _ => return 0,
        };
        working.saturating_add(self.world.config.limits.memory_reserve.0)
    }

    /// An estimate, with the reserve. The guard that watches memory during the job is what protects the app.
    pub fn memory_needed(&self, task: &Task) -> u64 {
        self.needed_with(task, &self.savings(task))
    }

    /// What is left to size a workspace from. The last workspace does not count as needed.
    pub(crate) fn spare_memory(&self, task: &Task, available: u64) -> u64 {
        available.saturating_sub(self.needed_with(task, &(&self.savings(task) | &[Saving::Workspace].into())))
    }

    /// Why the task does not fit with these savings.
    pub(super) fn shortage(&self, task: &Task, savings: &Savings, readings: &Readings) -> Option<String> {
        let needed = self.needed_with(task, savings);
        let free = readings.available.map(|free| free.saturating_add(readings.swap.frees(needed)));
        if let Some(free) = free.filter(|free| *free < needed) {
            return Some(format!("needs {}, {} free", Bytes(needed), Bytes(free)));
        }
        let weights = match task {
            Task::Build { release, .. } => self.estimate(release)?.weights(),
            Task::Test { engine } => self.stored.get(engine)?.size,
            _ => return None,
        };
        let on_gpu = weights.saturating_mul(3).saturating_add(DISCRETE_GPU_NEEDS).min(needed);
        let free = readings.gpu_free.filter(|free| *free < on_gpu)?;
        Some(format!("needs {} on the GPU, {} free", Bytes(on_gpu), Bytes(free)))
    }

    /// The savings that would let a task start which waits for memory alone.
    pub(crate) fn step_down_ahead(&self, task: &Task, now: &Now, readings: &Readings) -> Option<StepDown> {
        let mut savings = Some(task).filter(|task| task.uses_gpu()).map(|task| self.savings(task))?;
        self.shortage(task, &savings, readings)?;
        let with_plenty = Readings { available: None, gpu_free: None, ..readings.clone() };
        if self.admit(task, now, &with_plenty) != (Admission::Start { stop_apps: Vec::new() }) {
            return None;
        }
        let mut next = self.entry.step_down.clone();
        for saving in &self.possible_savings(task) - &savings {
            let more = &savings | &[saving].into();
            if saving == Saving::Apps || self.needed_with(task, &more) < self.needed_with(task, &savings) {
                savings = more;
                next.taken.insert(saving);
            }
            if saving == Saving::Apps || self.shortage(task, &savings, readings).is_none() {
                return Some(next);
            }
        }
        None
    }

    /// What to try after an attempt that ended in `code`, if anything else is left.
    pub(crate) fn step_down_after(&self, task: &Task, code: Code) -> Option<StepDown> {
        let (savings, mut next) = (self.savings(task), self.entry.step_down.clone());
        let untried = self.possible_savings(task).difference(&savings).next().copied();
        // A build that one of Stoker's own savings has broken says nothing against the release.
        let suspects: &[Saving] = match code {
            Code::OutOfMemory => {
                next.taken.insert(untried?);
                return Some(next);
            }
            Code::WorkspaceTooSmall => &[Saving::Workspace],
            Code::BuilderCrashed => &[Saving::OptimizationLevel, Saving::Tactics],
            _ => &[],
        };
        let harmful = *suspects.iter().find(|saving| savings.contains(saving))?;
        next.ruled_out.insert(harmful);
        // Without it, the build is one that has just run out of memory.
        if next.taken.remove(&harmful) {
            next.taken.extend(untried);
        }
        Some(next)
    }
}
