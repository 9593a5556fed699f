//! Starts the jobs that were decided, as far as the board, the lanes and the apps allow.

mod awaited_apps;
mod running;
mod stopped_apps;

use super::event::{self, Event, Events};
use super::status::describe::{Activity, describe};
use super::status::sets::relate;
use super::{jobs::Job, probing::Probing, state::Concern, state::DeviceState};
use crate::base::{Name, clock, lock};
use crate::decide::gate::{Admission, Now};
use crate::decide::{Step, Task, World, readings::Readings, schedule};
use crate::protocol::{command::Request, status::ModelStatus};
use crate::reconcile::{self, Host};
use crate::{config::Config, idle::monitor::Monitor, records::Slot, store::gc::Goal};
use awaited_apps::AwaitedApps;
use running::Running;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use stopped_apps::StoppedApps;

/// The pauses between these are short enough for a command to sit out.
const STARTS_BEFORE_FAILING: u32 = 3;

/// Each slot's next step, and what is being done about it.
pub(super) struct Scheduler {
    events: Events,
    /// The models that a helper has been asked about. `None` is every model.
    scope: Option<BTreeSet<Name>>,
    steps: schedule::Steps,
    waits: BTreeMap<Slot, Activity>,
    running: BTreeMap<Slot, Running>,
    /// Exists only while something waits for a GPU or runs on one.
    monitor: Option<Monitor>,
    apps: StoppedApps,
    awaited: AwaitedApps,
    /// A reload waits until the stopped apps run again.
    is_starting_apps: bool,
}

fn briefly(reason: &str) -> Option<Activity> {
    Some(Activity::Waiting { reason: reason.into(), brief: true })
}

impl Scheduler {
    pub fn new(events: Events, has_every_model: bool) -> Self {
        let (steps, waits, running, monitor, awaited, is_starting_apps) = Default::default();
        let (scope, apps) = ((!has_every_model).then(BTreeSet::new), StoppedApps::new(events.clone()));
        Self { events, scope, steps, waits, running, monitor, apps, awaited, is_starting_apps }
    }

    pub fn attend_to(&mut self, request: &Request) {
        self.scope.take_if(|_| matches!(request, Request::Sync));
        self.scope.iter_mut().for_each(|scope| scope.extend(request.model().cloned()));
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn runs_a_hook(&self) -> bool {
        self.apps.is_busy() || self.awaited.is_busy()
    }

    pub fn apps(&mut self) -> &mut StoppedApps {
        &mut self.apps
    }

    /// The job's task, and the key under which its attempt was counted.
    pub fn take_ended(&mut self, slot: &Slot) -> Option<(Task, String)> {
        self.running.remove(slot).map(|job| (job.task, job.attempts_key))
    }

    pub fn pause_gpu_jobs(&self) {
        self.running.values().filter(|job| job.task.uses_gpu()).for_each(|job| job.control.set_paused(true));
    }

    fn cancel(&self, which: impl Fn(&Slot, &Running) -> bool) {
        self.running.iter().filter(|(slot, job)| which(slot, job)).for_each(|(_, job)| job.control.cancel());
    }

    /// Only the old config knows how to start an app that the `new` one would not have stopped.
    pub fn must_start_apps_before(&mut self, state: &DeviceState, new: Option<&Config>) -> bool {
        let stopping =
            |config: &Config, app| config.apps.get(app).map(|app| (app.stop_for.clone(), app.models.clone()));
        let mut stopped =
            state.world().ledger.stopped_apps.keys().filter(|app| self.apps.failed_starts(app) == 0);
        self.is_starting_apps =
            new.is_some_and(|new| stopped.any(|app| stopping(new, app) != stopping(state.config(), app)));
        self.cancel(|_, job| self.is_starting_apps && !job.stop_apps.is_empty());
        self.is_starting_apps
    }

    pub fn config_changed(&mut self) {
        self.cancel(|_, job| job.task.uses_network());
        self.monitor = None;
    }

    /// Ends the jobs, and then starts the apps. Returns whether any of that is still going on.
    pub fn wind_down(&mut self, state: &mut DeviceState) -> bool {
        self.cancel(|_, _| true);
        // Hashing cannot be interrupted, and need not be.
        self.running.retain(|_, job| !matches!(job.task, Task::Audit { .. }));
        if self.is_idle() {
            self.apps.keep_stopped(state, &BTreeSet::new());
        }
        !self.is_idle() || self.apps.is_busy()
    }

    pub fn next_look_in(&self, state: &DeviceState) -> Option<Duration> {
        let is_waiting = !self.waits.is_empty() || !state.world().ledger.stopped_apps.is_empty();
        let paces = self.running.values().filter_map(Running::pace_ms);
        paces
            .chain(self.monitor.as_ref().map(|_| 100))
            .chain(is_waiting.then_some(250))
            .map(Duration::from_millis)
            .chain(self.awaited.next_look_in())
            .min()
    }

    pub fn models(&self, state: &DeviceState) -> Vec<ModelStatus> {
        let now = state.now();
        let describe = |slot| {
            let view = state.world().view(&slot);
            let activity =
                self.running.get(&slot).map(Running::activity).or_else(|| self.waits.get(&slot).cloned());
            let step = self.steps.get(&slot).cloned().unwrap_or_else(|| view.decide());
            describe(&view, &step, activity.unwrap_or(Activity::Unattended), &now)
        };
        relate(state.world(), state.world().slots().into_iter().map(describe).collect())
    }

    /// Returns whether anything was decided anew.
    pub fn run(&mut self, state: &mut DeviceState, probing: &Probing) -> bool {
        let mut has_decided = false;
        loop {
            if state.is_stale() {
                self.decide_again(state);
                has_decided = true;
            }
            self.start_what_may_start(state, probing);
            self.awaited.look(state, self.steps.keys());
            if !state.is_stale() {
                return has_decided;
            }
        }
    }

    fn decide_again(&mut self, state: &mut DeviceState) {
        let in_scope = |slot: &Slot| self.scope.as_ref().is_none_or(|scope| scope.contains(&slot.model));
        let (steps, ended_some) =
            reconcile::schedule::decide_again(state, in_scope, std::mem::take(&mut self.steps));
        self.steps = steps;
        state.mark_decided();
        self.cancel(|slot, job| {
            let has_new_sources = job.task.uses_network()
                && state.world().view(slot).attempts_key(&job.task) != job.attempts_key;
            has_new_sources || self.steps.get(slot).and_then(Step::task) != Some(&job.task)
        });
        if ended_some {
            let _ = state.collect(Goal::RoomFor(0));
        }
    }

    fn start_what_may_start(&mut self, state: &mut DeviceState, probing: &Probing) {
        let (tasks, now) = (schedule::agenda(state.world(), &self.steps), state.now());
        let readings = self.watch_the_board(state.world(), &tasks, &now);
        let mut stopped: BTreeSet<_> = self.running.values().flat_map(|job| job.stop_apps.clone()).collect();
        self.running.values_mut().for_each(Running::note_progress);
        self.waits.clear();
        for (slot, task) in tasks {
            if self.running.contains_key(&slot) && !task.overtakes_own_job() {
                continue;
            }
            let readings = readings.get(&slot.runtime).cloned().unwrap_or_default();
            reconcile::memory::step_down_ahead(state, &slot, &task, &readings);
            let wait = match state.world().view(&slot).admit(&task, &now, &readings) {
                Admission::Wait { reason, brief } => Some(Activity::Waiting { reason, brief }),
                Admission::Start { stop_apps } => {
                    self.queue_for(state, probing, &slot, &task, &stop_apps).or_else(|| {
                        stopped.extend(stop_apps.clone());
                        self.start_once_apps_allow(state, &slot, task, stop_apps)
                    })
                }
            };
            self.waits.extend(wait.map(|wait| (slot, wait)));
        }
        let is_brief =
            |slot: &Slot| matches!(self.waits.get(slot), Some(Activity::Waiting { brief: true, .. }));
        self.awaited.forget_roll_calls_but(is_brief);
        // What is decided next may need the same apps stopped.
        if !state.is_stale() {
            self.apps.keep_stopped(state, &stopped);
        }
    }

    /// Returns the readings for each runtime on whose GPU something waits or runs.
    fn watch_the_board(
        &mut self,
        world: &World,
        tasks: &[(Slot, Task)],
        now: &Now,
    ) -> BTreeMap<Name, Readings> {
        let on_gpu = self.running.iter_mut().find(|(_, job)| job.task.uses_gpu());
        let waiting = tasks.iter().filter(|(_, task)| task.uses_gpu()).map(|(slot, _)| slot);
        let slots: BTreeMap<_, _> =
            waiting.chain(on_gpu.as_ref().map(|(slot, _)| *slot)).map(|slot| (&slot.runtime, slot)).collect();
        if slots.is_empty() {
            self.monitor = None;
            return BTreeMap::new();
        }
        let (monitor, tick) =
            (self.monitor.get_or_insert_with(|| Monitor::new(world.config.clone())), clock::since_boot());
        monitor.sample_cpu(tick, on_gpu.is_some());
        let disturbed = on_gpu.as_ref().is_some_and(|(_, job)| job.pause_reason().is_none());
        let read = |(runtime, slot): (&Name, &Slot)| {
            Some((runtime.clone(), monitor.read(runtime, world.view(slot).facts()?, tick, disturbed)))
        };
        let readings: BTreeMap<_, _> = slots.into_iter().filter_map(read).collect();
        if let Some((slot, job)) = on_gpu
            && let Some(readings) = readings.get(&slot.runtime)
        {
            job.guard_memory(monitor, world.config.limits.memory_reserve);
            job.govern(&world.view(slot), monitor, readings, now, tick);
        }
        readings
    }

    /// Why the task's lane is not free.
    fn queue_for(
        &self,
        state: &DeviceState,
        probing: &Probing,
        slot: &Slot,
        task: &Task,
        stop_apps: &[Name],
    ) -> Option<Activity> {
        let world = state.world();
        if !stop_apps.is_empty() && self.is_starting_apps {
            return briefly("taking a new config");
        }
        // Waiting would start the app again, only to stop it a second time.
        let app_is_down = stop_apps.iter().any(|app| world.ledger.stopped_apps.contains_key(app));
        if task.uses_gpu() && probing.is_checking(&slot.runtime) && !app_is_down {
            return briefly("checking the runtime");
        }
        let (other, job) = self.running.iter().find(|(_, job)| job.is_in_the_way_of(task))?;
        let is_paused = job.pause_reason().is_some();
        let takes_over =
            world.view(slot).takes_over(task, &world.view(other), &job.task, is_paused, &state.now());
        if takes_over {
            job.control.cancel();
        }
        let reason = format!("behind the {} of {}", job.task.kind(), other.model);
        Some(Activity::Waiting { reason, brief: takes_over || !is_paused })
    }

    fn start_once_apps_allow(
        &mut self,
        state: &mut DeviceState,
        slot: &Slot,
        task: Task,
        stop_apps: Vec<Name>,
    ) -> Option<Activity> {
        if matches!(task, Task::Switch { .. }) && self.apps.outcome(&stop_apps).is_some() {
            let Some(down) = self.awaited.down_before_switch(state, slot) else {
                return briefly("looking whether the app runs");
            };
            state.world_mut().entry_mut(slot).down_before = down;
        }
        let view = state.world().view(slot);
        let listeners = if matches!(task, Task::Announce { .. }) { view.listeners() } else { Vec::new() };
        let down = listeners.into_iter().find(|(app, _)| view.world.ledger.stopped_apps.contains_key(*app));
        let stopping = match (down.map(|(app, _)| app), self.apps.outcome(&stop_apps)) {
            (Some(app), _) if self.apps.failed_starts(app) < STARTS_BEFORE_FAILING => {
                return briefly("starting the app");
            }
            // An app that does not start has not taken the engine.
            (Some(app), _) => state.fault(&Concern::App(app.clone())).map_or(Ok(()), Err),
            (None, Some(stopping)) => stopping,
            (None, None) => return briefly("stopping the app"),
        };
        // How far earlier attempts have come.
        let progress = match &task {
            Task::Fetch { files, .. } => {
                let held = state.store().blobs.bytes_held(files);
                let _ = state.collect(Goal::RoomFor(
                    files.iter().map(|file| file.size).sum::<u64>().saturating_sub(held),
                ));
                held
            }
            Task::Build { .. } => view.facts().map_or(0, |facts| state.store().timings_size(&facts.class)),
            _ => 0,
        };
        let key = reconcile::schedule::start(state, slot, &task, progress, stopping)?;
        self.launch(state, slot, Running::new(state.config(), task, key, stop_apps));
        None
    }

    fn launch(&mut self, state: &DeviceState, slot: &Slot, running: Running) {
        let (view, task) = (state.world().view(slot), running.task.clone());
        let available = self.monitor.as_ref().and_then(|monitor| monitor.available(&slot.runtime));
        let spare_memory = available.map(|free| view.spare_memory(&task, free));
        let (fetcher, keys) = (lock(state.fetcher()).clone(), state.desired().trust().keys.clone());
        let (job, ended) =
            (Job::new(&view, &task, fetcher, keys, running.control.clone(), spare_memory), slot.clone());
        tracing::debug!("{} on {}: starting {task:?}", slot.model, slot.runtime);
        event::spawn(&self.events, move || Event::JobEnded(ended, job.run(&task).into()));
        self.running.insert(slot.clone(), running);
    }
}
