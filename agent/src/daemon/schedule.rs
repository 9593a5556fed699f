//! Starts the jobs that were decided, and hears back from them.

use super::jobs::Job;
use super::probing::Occasion;
use super::status::Wait;
use super::{Agent, Event};
use crate::base::control::Control;
use crate::base::{Name, Result, Span, clock, heap};
use crate::decide::gate::Admission;
use crate::decide::{Step, Task, schedule};
use crate::fetch::Setback;
use crate::idle::governor::{Governor, Phase};
use crate::reconcile;
use crate::reconcile::outcomes;
use crate::reconcile::outcomes::Done;
use crate::records::Slot;
use crate::store::gc::{self, Goal};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

const STALLED_AFTER: Span = Span::seconds(5);
/// The pauses between these are short enough for a command to sit out.
const STARTS_BEFORE_FAILING: u32 = 3;

pub(super) struct Running {
    pub task: Task,
    pub attempts_key: String,
    pub control: Arc<Control>,
    pub stop_apps: Vec<Name>,
    /// For tasks on the GPU.
    pub governor: Option<Governor>,
    pub memory_before: Option<u64>,
    /// How many bytes it has, and since when.
    received: (u64, u64),
}

impl Running {
    /// How long a download has brought nothing, once that is worth saying.
    pub fn stalled_for(&self) -> Option<Span> {
        let (bytes, since) = self.received;
        let silence = Span::seconds((clock::since_boot() - since) / 1000);
        (self.task.uses_network() && self.control.progress().done == bytes && silence >= STALLED_AFTER)
            .then_some(silence)
    }
}

impl Agent {
    pub(super) fn reconcile(&mut self) {
        if self.probing.next_check_in(&self.world.config).is_some_and(|wait| wait.0 == 0) {
            self.check_runtimes(Occasion::Routine);
        }
        let mut changed = false;
        loop {
            if self.stale {
                self.decide_again();
                changed = true;
            }
            self.start_what_may_start();
            if !self.stale {
                break;
            }
        }
        if changed {
            self.persist();
            if self.running.is_empty() {
                heap::trim();
            }
        }
        self.report();
    }

    pub(super) fn time_to_next_look(&self) -> Duration {
        let governors = || self.running.values().filter_map(|job| job.governor.as_ref());
        let milliseconds = if governors().any(|governor| matches!(governor.phase, Phase::Listening { .. })) {
            20
        } else if governors().next().is_some() {
            50
        } else if self.monitor.is_some() {
            100
        } else if !self.waits.is_empty() || !self.world.ledger.stopped_apps.is_empty() {
            250
        } else {
            self.probing.next_check_in(&self.world.config).map_or(60_000, |wait| wait.0)
        };
        Duration::from_millis(milliseconds)
    }

    fn decide_again(&mut self) {
        let (before, scope) = (std::mem::take(&mut self.steps), self.scope.clone());
        let in_scope = |slot: &Slot| scope.as_ref().is_none_or(|scope| scope.contains(&slot.model));
        let (steps, settled_some) = reconcile::schedule::decide_again(self, in_scope, before);
        (self.steps, self.stale) = (steps, false);
        for (slot, job) in &self.running {
            let has_new_sources =
                job.task.uses_network() && self.world.view(slot).attempts_key(&job.task) != job.attempts_key;
            if self.steps.get(slot).and_then(Step::task) != Some(&job.task) || has_new_sources {
                job.control.cancel();
            }
        }
        if settled_some {
            self.make_room(0);
        }
    }

    pub(super) fn make_room(&mut self, bytes: u64) {
        let collected = gc::collect(&self.store, &mut self.world, Goal::RoomFor(bytes));
        if !collected.as_ref().is_ok_and(|collected| collected.engines_removed == 0) {
            self.inventory_changed();
        }
        self.disk.note("cleaning up", &collected.map(drop));
    }

    fn start_what_may_start(&mut self) {
        let tasks = schedule::agenda(&self.world, &self.steps);
        let now = self.now();
        let readings = self.watch_the_board(&tasks, &now);
        let mut stopped: BTreeSet<_> = self.running.values().flat_map(|job| job.stop_apps.clone()).collect();
        self.waits.clear();
        for job in self.running.values_mut().filter(|job| job.control.progress().done != job.received.0) {
            job.received = (job.control.progress().done, clock::since_boot());
        }
        for (slot, task) in tasks {
            if self.running.contains_key(&slot) && !task.overtakes_own_job() {
                continue;
            }
            let readings = readings.get(&slot.runtime).cloned().unwrap_or_default();
            let wait = match self.world.view(&slot).admit(&task, &now, &readings) {
                Admission::Wait { reason, brief } => Some(Wait { reason, brief }),
                Admission::Start { stop_apps } => self.queue_for(&slot, &task, &stop_apps).or_else(|| {
                    stopped.extend(stop_apps.clone());
                    self.start_once_apps_allow(&slot, task, stop_apps)
                }),
            };
            self.waits.extend(wait.map(|wait| (slot, wait)));
        }
        // What is decided next may need the same apps stopped.
        if !self.stale {
            self.tend_stopped_apps(&stopped);
        }
    }

    /// Why the task's lane is not free.
    fn queue_for(&self, slot: &Slot, task: &Task, stop_apps: &[Name]) -> Option<Wait> {
        if !stop_apps.is_empty() && !self.reloads.is_empty() {
            return Some(Wait { reason: "taking a new config".into(), brief: true });
        }
        // Waiting would start the app again, only to stop it a second time.
        let app_is_down = stop_apps.iter().any(|app| self.world.ledger.stopped_apps.contains_key(app));
        if task.uses_gpu() && self.probing.is_checking(&slot.runtime) && !app_is_down {
            return Some(Wait { reason: "checking the runtime".into(), brief: true });
        }
        // A download that brings nothing leaves the link free.
        let is_in_the_way = |job: &Running| {
            job.task.shares_lane_with(task)
                && (job.stalled_for().is_none() || job.task.shares_a_file_with(task))
        };
        let (other, job) = self.running.iter().find(|(_, job)| is_in_the_way(job))?;
        let is_paused = job.governor.as_ref().is_some_and(|governor| governor.pause_reason().is_some());
        let takes_over = self.world.view(slot).takes_over(
            task,
            &self.world.view(other),
            &job.task,
            is_paused,
            &self.now(),
        );
        if takes_over {
            job.control.cancel();
        }
        Some(Wait {
            reason: format!("behind the {} of {}", job.task.verb(), other.model),
            brief: takes_over || !is_paused,
        })
    }

    fn start_once_apps_allow(&mut self, slot: &Slot, task: Task, stop_apps: Vec<Name>) -> Option<Wait> {
        let mut stopping = self.app_stops.outcome(&stop_apps);
        let is_down = |(name, _): &(&Name, _)| self.world.ledger.stopped_apps.contains_key(name);
        if matches!(task, Task::Announce { .. })
            && let Some((app, _)) = self.world.view(slot).apps().into_iter().find(is_down)
        {
            // An app that does not start has not taken the engine.
            let Some(failure) = self.app_stops.start_failure(app, STARTS_BEFORE_FAILING) else {
                return Some(Wait { reason: "starting the app".into(), brief: true });
            };
            stopping = Some(Err(failure.clone()));
        }
        let Some(stopping) = stopping else {
            return Some(Wait { reason: "stopping the app".into(), brief: true });
        };
        let progress = self.prepare_for(slot, &task);
        match reconcile::schedule::start(self, slot, &task, progress, stopping) {
            Some(key) => self.launch(slot, task, key, stop_apps),
            None => self.stale = true,
        }
        None
    }

    /// Makes room for a download, and returns how far earlier attempts at the task have come.
    fn prepare_for(&mut self, slot: &Slot, task: &Task) -> u64 {
        match task {
            Task::Fetch { files, .. } => {
                let held = self.store.blobs.bytes_held(files);
                self.make_room(files.iter().map(|file| file.size).sum::<u64>().saturating_sub(held));
                held
            }
            Task::Build { .. } => {
                self.world.view(slot).facts().map_or(0, |facts| self.store.timings_size(&facts.class))
            }
            _ => 0,
        }
    }

    fn launch(&mut self, slot: &Slot, task: Task, attempts_key: String, stop_apps: Vec<Name>) {
        let (view, control) = (self.world.view(slot), Arc::new(Control::default()));
        let available = self.monitor.as_ref().and_then(|monitor| monitor.available(&slot.runtime));
        let spare_memory = available.map(|free| free.saturating_sub(view.memory_needed(&task)));
        let job = Job::new(
            &view,
            &task,
            self.fetcher.clone(),
            self.trust.keys.clone(),
            control.clone(),
            spare_memory,
        );
        tracing::debug!("{} on {}: starting {task:?}", slot.model, slot.runtime);
        let governor = task
            .uses_gpu()
            .then(|| Governor::new(clock::since_boot(), self.world.config.idle.gpu_below_percent));
        let (ended, work) = (slot.clone(), task.clone());
        self.spawn(move || Event::JobEnded(ended, job.run(&work).into()));
        self.running.insert(
            slot.clone(),
            Running {
                task,
                attempts_key,
                control,
                stop_apps,
                governor,
                memory_before: None,
                received: (0, clock::since_boot()),
            },
        );
    }

    pub(super) fn job_ended(&mut self, slot: &Slot, outcome: Result<Done, Setback>) {
        let Some(job) = self.running.remove(slot) else { return };
        self.stale = true;
        self.world.held = self.store.blobs.held();
        if outcomes::casts_doubt_on_runtime(&job.task, &outcome) {
            self.check_runtimes(Occasion::Suspicion);
        }
        outcomes::job_ended(self, slot, &job.task, &job.attempts_key, outcome);
    }
}
