//! Watches the board on the app's behalf: pauses the builder for it, and kills the builder before
//! memory runs out.

use super::Agent;
use crate::base::{Bytes, Name, clock};
use crate::decide::Task;
use crate::decide::gate::Now;
use crate::decide::readings::{Quiet, Readings};
use crate::idle::governor::Observation;
use crate::idle::monitor::Monitor;
use crate::records::Slot;
use std::collections::BTreeMap;

/// A paused builder resumes only this far below the limit, or it would flutter.
const COOL_BY_CELSIUS: f64 = 5.0;

impl Agent {
    /// Returns the readings for each runtime on whose GPU something waits or runs.
    pub(super) fn watch_the_board(&mut self, tasks: &[(Slot, Task)], now: &Now) -> BTreeMap<Name, Readings> {
        let on_gpu =
            self.running.iter().find(|(_, job)| job.governor.is_some()).map(|(slot, _)| slot.clone());
        let waiting = tasks.iter().filter(|(_, task)| task.uses_gpu()).map(|(slot, _)| slot);
        let slots: BTreeMap<_, _> = waiting.chain(&on_gpu).map(|slot| (&slot.runtime, slot)).collect();
        if slots.is_empty() {
            self.monitor = None;
            return BTreeMap::new();
        }
        let monitor = self.monitor.get_or_insert_with(|| Monitor::new(self.world.config.clone()));
        let tick = clock::since_boot();
        monitor.sample_cpu(tick, on_gpu.is_some());
        let disturbed = self
            .running
            .values()
            .filter_map(|job| job.governor.as_ref())
            .any(|governor| governor.pause_reason().is_none());
        let read = |(runtime, slot): (&Name, &Slot)| {
            Some((runtime.clone(), monitor.read(runtime, self.world.view(slot).facts()?, tick, disturbed)))
        };
        let readings: BTreeMap<_, _> = slots.into_iter().filter_map(read).collect();
        if let Some((slot, readings)) =
            on_gpu.as_ref().and_then(|slot| Some((slot, readings.get(&slot.runtime)?)))
        {
            self.guard_memory(slot);
            self.govern(slot, readings, now, tick);
        }
        readings
    }

    /// A Jetson's GPU takes from the same RAM, unseen by cgroups, so only the system's figure will do.
    fn guard_memory(&mut self, slot: &Slot) {
        let available = self.monitor.as_ref().and_then(Monitor::system_memory);
        let (Some(job), Some(available)) = (self.running.get_mut(slot), available) else { return };
        let reserve = self.world.config.limits.memory_reserve;
        // A builder that is still allocating may take as much again before the next look.
        let falling_by = job.memory_before.replace(available).unwrap_or(0).saturating_sub(available);
        if available.saturating_sub(falling_by.min(reserve.0)) >= reserve.0 {
            return;
        }
        if job.governor.as_ref().is_some_and(|governor| governor.pause_reason().is_some()) {
            // The app wants the memory, and giving way to it is no failure.
            return job.control.cancel();
        }
        job.control.stop(error!(
            OutOfMemory,
            "the {} was stopped with {} of memory left, to keep {reserve} for the app; \
             free memory, or publish a prebuilt plan",
            job.task.verb(),
            Bytes(available)
        ));
    }

    fn govern(&mut self, slot: &Slot, readings: &Readings, now: &Now, tick: u64) {
        let view = self.world.view(slot);
        let (Some(job), Some(monitor), Some(facts)) =
            (self.running.get_mut(slot), &mut self.monitor, view.facts())
        else {
            return;
        };
        let Some(governor) = &mut job.governor else { return };
        let is_build = matches!(job.task, Task::Build { .. });
        let may_disturb = !is_build || view.may_disturb(now);
        let limit = view.world.config.idle.temperature_below_celsius;
        let heat =
            readings.too_hot(if governor.pause_reason().is_some() { limit - COOL_BY_CELSIUS } else { limit });
        governor.observe(Observation {
            now: tick,
            must_pause: view.hold(now).or(heat),
            may_disturb,
            gpu: is_build.then(|| monitor.sample_gpu(&slot.runtime, facts, tick)).flatten(),
            cpu_busy: monitor.cpu_busy(),
            quiet: readings.quiet == Quiet::Yes,
        });
        job.control.set_paused(!governor.is_running());
        if governor.contended {
            job.control.mark_contended();
        }
        // A pause is no reason to keep an app stopped, and a paused build is of no use once its
        // apps may be stopped or its window has closed. The checkpoints keep its work.
        let stops_apps = !job.stop_apps.is_empty();
        let must_let_app_run = stops_apps && (governor.pause_reason().is_some() || !may_disturb);
        let may_now_stop_app =
            is_build && !stops_apps && may_disturb && view.stops_apps_for(crate::config::StopFor::Build);
        if must_let_app_run || may_now_stop_app || (is_build && view.outside_build_window(now).is_some()) {
            job.control.cancel();
        }
    }
}
