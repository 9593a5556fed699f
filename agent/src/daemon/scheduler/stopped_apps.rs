//! Stops apps for the tasks that need the board to themselves, and always starts them again.

use crate::base::{Error, Name, Result, Span, clock::Moment, control::Control};
use crate::daemon::event::{self, Event, Events};
use crate::daemon::state::{Concern, DeviceState};
use crate::{apps::hook, reconcile::Host, records::HistoryEvent};
use std::collections::{BTreeMap, BTreeSet};

const START_ATTEMPTS: u32 = 10;

/// The numbers count the starts that have failed.
enum Phase {
    Stopping,
    Stopped,
    /// It may be half stopped, so it is started again all the same.
    StopFailed(Error),
    Starting(u32),
    /// Until that moment.
    StartFailed(u32, Moment),
}

/// An app that the ledger lists and this does not was stopped before a crash, and is started.
pub(in crate::daemon) struct StoppedApps {
    events: Events,
    phases: BTreeMap<Name, Phase>,
}

impl StoppedApps {
    pub fn new(events: Events) -> Self {
        Self { events, phases: BTreeMap::new() }
    }

    pub fn is_busy(&self) -> bool {
        self.phases.values().any(|phase| matches!(phase, Phase::Stopping | Phase::Starting(_)))
    }

    pub fn failed_starts(&self, app: &Name) -> u32 {
        if let Some(Phase::Starting(count) | Phase::StartFailed(count, _)) = self.phases.get(app) {
            *count
        } else {
            0
        }
    }

    /// `None` until all of `apps` have been told to stop.
    pub fn outcome(&self, apps: &[Name]) -> Option<Result<()>> {
        let outcome = |app| match self.phases.get(app)? {
            Phase::Stopped => Some(Ok(())),
            Phase::StopFailed(error) => Some(Err(error.clone())),
            _ => None,
        };
        apps.iter().map(outcome).collect()
    }

    /// Stops those that are `wanted` so, and starts the others.
    pub fn keep_stopped(&mut self, state: &mut DeviceState, wanted: &BTreeSet<Name>) {
        let (now, config) = (state.world().ledger.uptime.now(), state.config().clone());
        for app in wanted | &state.world().ledger.stopped_apps.keys().cloned().collect() {
            let phase = match (self.phases.get(&app), wanted.contains(&app)) {
                (None | Some(Phase::StartFailed(..)), true) => {
                    state.world_mut().ledger.stopped_apps.entry(app.clone()).or_insert(now);
                    state.save_ledger().map_or_else(Phase::StopFailed, |()| Phase::Stopping)
                }
                (None | Some(Phase::Stopped | Phase::StopFailed(_)), false) => Phase::Starting(0),
                (Some(Phase::StartFailed(count, until)), false) if now >= *until => Phase::Starting(*count),
                _ => continue,
            };
            if matches!(phase, Phase::Stopping | Phase::Starting(_)) {
                let command = config.apps.get(&app).and_then(|settings| {
                    if wanted.contains(&app) { &settings.stop } else { &settings.start }.clone()
                });
                let (name, limit) = (app.clone(), config.limits.hook_time);
                event::spawn(&self.events, move || {
                    let command = command
                        .ok_or_else(|| error!(HookFailed, "the config has no start command for it any more"));
                    let ran = command
                        .and_then(|command| hook::run(&mut command.command(), limit, &Control::default()));
                    Event::HookEnded(name, ran.map(drop))
                });
            }
            self.phases.insert(app, phase);
        }
    }

    pub fn hook_ended(&mut self, state: &mut DeviceState, app: &Name, outcome: Result<()>) {
        let now = state.world().ledger.uptime.now();
        let next = match (self.phases.remove(app), outcome) {
            (Some(Phase::Stopping), Ok(())) => {
                state.record(None, None, HistoryEvent::AppStopped, app.to_string());
                Some(Phase::Stopped)
            }
            (Some(Phase::Stopping), Err(error)) => {
                Some(Phase::StopFailed(error.about(format!("stopping {app}"))))
            }
            (Some(Phase::Starting(count)), Err(error)) => {
                state.record(None, None, HistoryEvent::AppStartFailed, format!("{app}: {error}"));
                let fault =
                    error.about(format!("{app} was stopped by Stoker, and could not be started again"));
                state.note(Concern::App(app.clone()), Some(&fault));
                let has_command =
                    state.config().apps.get(app).is_some_and(|settings| settings.start.is_some());
                let failed = Phase::StartFailed(count + 1, now + Span::seconds(1 << count).0);
                (count + 1 < START_ATTEMPTS && has_command).then_some(failed)
            }
            _ => {
                let gap =
                    state.world().ledger.stopped_apps.get(app).map_or(0, |since| now.saturating_sub(*since));
                let detail = format!("{app}, after a gap of {:.1} s", gap as f64 / 1000.0);
                state.record(None, None, HistoryEvent::AppStarted, detail);
                state.note(Concern::App(app.clone()), None);
                None
            }
        };
        match next {
            Some(phase) => drop(self.phases.insert(app.clone(), phase)),
            None => drop(state.world_mut().ledger.stopped_apps.remove(app)),
        }
    }
}
