//! Watches a job on the app's behalf: pauses the builder for it, and kills the builder before memory runs out.

use crate::base::{Bytes, Name, Span, clock, control::Control};
use crate::config::Config;
use crate::daemon::status::describe::Activity;
use crate::decide::readings::{Quiet, Readings};
use crate::decide::{Task, View, gate::Now};
use crate::idle::governor::{Governor, Observation, Phase};
use crate::idle::monitor::Monitor;
use std::sync::Arc;

/// A paused builder resumes only this far below the limit, or it would flutter.
const COOL_BY_CELSIUS: f64 = 5.0;
const STALLED_AFTER: Span = Span::seconds(5);

/// The main loop's side of a job.
pub(super) struct Running {
    pub task: Task,
    pub attempts_key: String,
    pub control: Arc<Control>,
    pub stop_apps: Vec<Name>,
    /// For tasks on the GPU.
    governor: Option<Governor>,
    memory_before: u64,
    /// How many bytes it has, and since when.
    received: (u64, u64),
}

impl Running {
    pub fn new(config: &Config, task: Task, attempts_key: String, stop_apps: Vec<Name>) -> Self {
        let (now, control) = (clock::since_boot(), Arc::default());
        let governor = task.uses_gpu().then(|| Governor::new(now, config.idle.gpu_below_percent));
        Self { task, attempts_key, control, stop_apps, governor, memory_before: 0, received: (0, now) }
    }

    pub fn pause_reason(&self) -> Option<&str> {
        self.governor.as_ref()?.pause_reason()
    }

    /// How often it must be looked at.
    pub fn pace_ms(&self) -> Option<u64> {
        Some(if matches!(self.governor.as_ref()?.phase, Phase::Listening { .. }) { 20 } else { 50 })
    }

    pub fn note_progress(&mut self) {
        if self.control.progress().done != self.received.0 {
            self.received = (self.control.progress().done, clock::since_boot());
        }
    }

    /// Whether a download has brought nothing for long enough to say so.
    fn is_stalled(&self) -> bool {
        let silence = Span::seconds((clock::since_boot() - self.received.1) / 1000);
        let is_silent = self.task.uses_network() && self.control.progress().done == self.received.0;
        is_silent && silence >= STALLED_AFTER
    }

    /// A download that brings nothing leaves the link free.
    pub fn is_in_the_way_of(&self, task: &Task) -> bool {
        self.task.shares_lane_with(task) && (!self.is_stalled() || self.task.shares_a_file_with(task))
    }

    pub fn activity(&self) -> Activity {
        if let Some(reason) = self.pause_reason().filter(|_| self.control.check().is_ok()) {
            return Activity::Paused(reason.into());
        }
        let mut progress = self.control.progress();
        progress.stage += if self.control.is_contended() { " (beside a busy app)" } else { "" };
        if self.is_stalled() {
            let stage = Some(&*progress.stage).filter(|stage| !stage.is_empty());
            progress.stage =
                format!("{}; nothing has come for {STALLED_AFTER} or more", stage.unwrap_or("downloading"));
        }
        Activity::Working(progress)
    }

    /// A Jetson's GPU takes from the same RAM, unseen by cgroups, so only the system's figure will do.
    pub fn guard_memory(&mut self, monitor: &Monitor, reserve: Bytes) {
        let Some(available) = monitor.system_memory() else { return };
        // A builder that is still allocating may take as much again before the next look.
        let falling_by = std::mem::replace(&mut self.memory_before, available).saturating_sub(available);
        if available.saturating_sub(falling_by.min(reserve.0)) >= reserve.0 {
            return;
        }
        if self.pause_reason().is_some() {
            // The app wants the memory, and giving way to it is no failure.
            return self.control.cancel();
        }
        let (kind, left) = (self.task.kind(), Bytes(available));
        self.control.stop(error!(
            OutOfMemory,
            "the {kind} was stopped with {left} of memory left, to keep {reserve} for the app; \
             free memory, or publish a prebuilt plan"
        ));
    }

    pub fn govern(&mut self, view: &View, monitor: &mut Monitor, readings: &Readings, now: &Now, tick: u64) {
        let Some((governor, facts)) = self.governor.as_mut().zip(view.facts()) else { return };
        let is_build = matches!(self.task, Task::Build { .. });
        let may_disturb = !is_build || view.may_disturb(now);
        let margin = governor.pause_reason().map_or(0.0, |_| COOL_BY_CELSIUS);
        let heat = readings.too_hot(view.world.config.idle.temperature_below_celsius - margin);
        governor.observe(Observation {
            now: tick,
            must_pause: view.hold(now).or(heat),
            may_disturb,
            gpu: is_build.then(|| monitor.sample_gpu(&view.slot.runtime, facts, tick)).flatten(),
            cpu_busy: monitor.cpu_busy(),
            quiet: readings.quiet == Quiet::Yes,
        });
        self.control.set_paused(!governor.is_running());
        if governor.contended {
            self.control.mark_contended();
        }
        // A pause is no reason to keep an app stopped, and a paused build is of no use once its
        // apps may be stopped or its window has closed. The checkpoints keep its work.
        let stops_apps = !self.stop_apps.is_empty();
        let must_let_app_run = stops_apps && (governor.pause_reason().is_some() || !may_disturb);
        let may_now_stop_app =
            is_build && !stops_apps && may_disturb && !view.apps_to_stop(&self.task).is_empty();
        if must_let_app_run || may_now_stop_app || (is_build && view.outside_build_window(now).is_some()) {
            self.control.cancel();
        }
    }
}
