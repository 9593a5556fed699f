//! Stops apps for the tasks that need the board to themselves, and always starts them again.

use super::{Agent, Event};
use crate::apps::hook;
use crate::base::control::Control;
use crate::base::{Error, Name, Result, Span, clock::Moment};
use std::collections::{BTreeMap, BTreeSet};

const START_ATTEMPTS: u32 = 10;

enum State {
    Stopping,
    Stopped,
    /// It may be half stopped, so it is started again all the same.
    StopFailed(Error),
    Starting {
        failures: u32,
    },
    StartFailed {
        failures: u32,
        retry_at: Moment,
    },
}

/// An app that the ledger lists and this does not was stopped before a crash, and is started.
#[derive(Default)]
pub(super) struct AppStops(BTreeMap<Name, State>, BTreeMap<Name, Error>);

impl AppStops {
    pub fn is_busy(&self) -> bool {
        self.0.values().any(|state| matches!(state, State::Stopping | State::Starting { .. }))
    }

    /// The apps that are down because they could not be started.
    pub fn warnings(&self) -> impl Iterator<Item = Error> {
        self.1.values().cloned()
    }

    pub fn forget_failures(&mut self) {
        self.1.retain(|app, _| self.0.contains_key(app));
    }

    /// Why the app did not start, once that has happened `times` in a row.
    pub fn start_failure(&self, app: &Name, times: u32) -> Option<&Error> {
        let (State::Starting { failures } | State::StartFailed { failures, .. }) = self.0.get(app)? else {
            return None;
        };
        self.1.get(app).filter(|_| *failures >= times)
    }

    /// `None` until all of `apps` have been told to stop.
    pub fn outcome(&self, apps: &[Name]) -> Option<Result<()>> {
        let outcome = |app| match self.0.get(app)? {
            State::Stopped => Some(Ok(())),
            State::StopFailed(error) => Some(Err(error.clone())),
            _ => None,
        };
        apps.iter().map(outcome).collect()
    }
}

impl Agent {
    pub(super) fn tend_stopped_apps(&mut self, wanted: &BTreeSet<Name>) {
        let now = self.world.ledger.uptime.now();
        let known: BTreeSet<_> =
            wanted.iter().chain(self.world.ledger.stopped_apps.keys()).cloned().collect();
        for app in known {
            let in_ledger = self.world.ledger.stopped_apps.contains_key(&app);
            let state = match (self.app_stops.0.get(&app), wanted.contains(&app)) {
                (None | Some(State::StartFailed { .. }), true) => {
                    self.world.ledger.stopped_apps.entry(app.clone()).or_insert(now);
                    self.save_ledger().map_or_else(State::StopFailed, |()| State::Stopping)
                }
                (None | Some(State::Stopped | State::StopFailed(_)), false) if in_ledger => {
                    State::Starting { failures: 0 }
                }
                (Some(State::StartFailed { failures, retry_at }), false) if now >= *retry_at => {
                    State::Starting { failures: *failures }
                }
                _ => continue,
            };
            if matches!(state, State::Stopping | State::Starting { .. }) {
                let settings = self.world.config.apps.get(&app);
                let command = settings.and_then(|settings| {
                    if matches!(state, State::Stopping) {
                        settings.stop.clone()
                    } else {
                        settings.start.clone()
                    }
                });
                let (name, limit) = (app.clone(), self.world.config.limits.hook_time);
                self.spawn(move || {
                    let command = command
                        .ok_or_else(|| error!(HookFailed, "the config has no start command for it any more"));
                    let ran = command
                        .and_then(|command| hook::run(&mut command.command(), limit, &Control::default()));
                    Event::HookEnded(name, ran.map(drop))
                });
            }
            self.app_stops.0.insert(app, state);
        }
    }

    pub(super) fn hook_ended(&mut self, app: &Name, outcome: Result<()>) {
        self.stale = true;
        let now = self.world.ledger.uptime.now();
        let next = match (self.app_stops.0.remove(app), outcome) {
            (Some(State::Stopping), Ok(())) => {
                self.record(None, None, "app_stopped", app.to_string());
                Some(State::Stopped)
            }
            (Some(State::Stopping), Err(error)) => {
                Some(State::StopFailed(error.about(format!("stopping {app}"))))
            }
            (Some(State::Starting { failures }), Err(error)) => {
                self.record(None, None, "app_start_failed", format!("{app}: {error}"));
                let warning =
                    error.about(format!("{app} was stopped by Stoker, and could not be started again"));
                tracing::warn!("{warning}");
                self.app_stops.1.insert(app.clone(), warning);
                let retry_at = now + Span::seconds(1 << failures).0;
                let has_command =
                    self.world.config.apps.get(app).is_some_and(|settings| settings.start.is_some());
                (failures + 1 < START_ATTEMPTS && has_command)
                    .then_some(State::StartFailed { failures: failures + 1, retry_at })
            }
            _ => {
                self.app_stops.1.remove(app);
                let gap = now.saturating_sub(self.world.ledger.stopped_apps.get(app).copied().unwrap_or(now));
                self.record(
                    None,
                    None,
                    "app_started",
                    format!("{app}, after a gap of {:.1} s", gap as f64 / 1000.0),
                );
                None
            }
        };
        match next {
            Some(state) => drop(self.app_stops.0.insert(app.clone(), state)),
            None => drop(self.world.ledger.stopped_apps.remove(app)),
        }
    }
}
