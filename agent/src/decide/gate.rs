//! Whether a task may start now, and if not, why not.

use super::readings::{Quiet, Readings};
use super::{Task, View};
use crate::base::clock::{self, Moment};
use crate::base::{Name, Span};
use crate::config::{BuildPolicy, StopFor, Window};
use crate::runtime::memory::Saving;
use jiff::ZonedDateTime;

/// A wait that ends within this long is one that `sync` and `install` sit out.
pub const SHORT_WAIT: Span = Span::seconds(5);

/// The time, as a decision is given it.
pub struct Now {
    pub moment: Moment,
    /// Only from a synchronised clock.
    pub local: Option<ZonedDateTime>,
}

/// Whether a task may start now.
#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    Start {
        stop_apps: Vec<Name>,
    },
    Wait {
        reason: String,
        /// It ends by itself, and soon.
        brief: bool,
    },
}

fn wait(reason: String) -> Admission {
    Admission::Wait { reason, brief: false }
}

/// Nothing if no window is configured or one is open.
fn closed(windows: &[Window], now: &Now) -> Option<String> {
    let opening = now.local.as_ref().and_then(|local| Window::next_opening(windows, local));
    match opening {
        _ if windows.is_empty() => None,
        Some(Span(0)) => None,
        Some(wait) => {
            Some(format!("the next window opens {}", clock::describe_after(wait, now.local.as_ref())))
        }
        None => Some("windows need a synchronised clock, and this one is not".into()),
    }
}

impl View<'_> {
    pub fn hold(&self, now: &Now) -> Option<String> {
        let (name, until) = self.world.ledger.holds.iter().max_by_key(|(_, until)| **until)?;
        (*until > now.moment).then(|| format!("held by {name} for another {}", Span(until - now.moment)))
    }

    fn deadline(&self) -> Option<Moment> {
        Some(self.entry.waiting_since? + self.world.config.idle.deadline?.0)
    }

    /// Whether the config names the times at which a build may disturb the app.
    pub(super) fn is_scheduled(&self) -> bool {
        !self.world.config.idle.windows.is_empty() || self.world.config.idle.deadline.is_some()
    }

    /// Whether a build may run, and go on running, whatever the app is doing.
    pub fn may_disturb(&self, now: &Now) -> bool {
        let idle = &self.world.config.idle;
        self.entry.hurry
            || self.outage().is_some()
            || self.deadline().is_some_and(|deadline| now.moment >= deadline)
            || (!idle.windows.is_empty() && closed(&idle.windows, now).is_none())
            || (!self.is_scheduled() && (self.stops_apps_for(StopFor::Build) || self.builds_without_apps()))
    }

    /// Why a build must not run at all just now, idle or not.
    pub fn outside_build_window(&self, now: &Now) -> Option<String> {
        let idle = &self.world.config.idle;
        closed(&idle.windows, now).filter(|_| idle.build == BuildPolicy::Window && !self.may_disturb(now))
    }

    fn apps_stopped_for(&self, purpose: StopFor) -> Vec<Name> {
        self.apps()
            .into_iter()
            .filter(|(_, app)| app.stop_for.contains(&purpose))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// The apps that are stopped for the task, once it may disturb them.
    pub(crate) fn apps_to_stop(&self, task: &Task) -> Vec<Name> {
        let purpose = match task {
            Task::Build { .. } => StopFor::Build,
            Task::Test { .. } | Task::Switch { .. } | Task::Revert { .. } => StopFor::Switch,
            _ => return Vec::new(),
        };
        let mut apps = self.apps_stopped_for(purpose);
        if self.savings(task).contains(&Saving::Apps) {
            apps.extend(self.apps_stopped_for(StopFor::Memory));
            apps.sort();
            apps.dedup();
        }
        apps
    }

    /// `readings` are needed only for tasks that use the GPU.
    pub fn admit(&self, task: &Task, now: &Now, readings: &Readings) -> Admission {
        if let Some(attempts) = self.attempts(task).filter(|attempts| attempts.not_before > now.moment) {
            let left = Span(attempts.not_before - now.moment);
            return Admission::Wait { reason: format!("trying again in {left}"), brief: left <= SHORT_WAIT };
        }
        let is_live = |engine: &String| self.stored.current.as_ref() == Some(engine);
        let stop_apps = match task {
            Task::Build { .. } if !self.may_disturb(now) => Vec::new(),
            _ => self.apps_to_stop(task),
        };
        let leads_to_switch = match task {
            Task::Switch { .. } => true,
            Task::Test { engine } => !stop_apps.is_empty() && !is_live(engine),
            _ => false,
        };
        let has_something_to_lose = self.stored.live().is_some() && self.outage().is_none();
        if let Some(hold) =
            self.hold(now).filter(|_| task.uses_gpu() || (leads_to_switch && has_something_to_lose))
        {
            return wait(hold);
        }
        if leads_to_switch
            && has_something_to_lose
            && !self.entry.hurry
            && let Some(reason) = closed(&self.world.config.switch.windows, now)
        {
            return wait(format!("ready to switch; {reason}"));
        }
        if task.uses_gpu() {
            self.admit_to_gpu(task, now, readings, stop_apps)
        } else {
            Admission::Start { stop_apps }
        }
    }

    fn admit_to_gpu(&self, task: &Task, now: &Now, readings: &Readings, stop_apps: Vec<Name>) -> Admission {
        let idle = &self.world.config.idle;
        let mut reasons = Vec::from_iter(readings.too_hot(idle.temperature_below_celsius));
        // Stopping the apps is what frees the memory.
        reasons.extend(self.shortage(task, &self.savings(task), readings).filter(|_| stop_apps.is_empty()));
        let is_build = matches!(task, Task::Build { .. });
        let mut brief = false;
        if is_build && !self.may_disturb(now) {
            match (self.outside_build_window(now), &readings.quiet) {
                (Some(reason), _) => reasons.push(reason),
                (None, _) if self.builds_without_apps() => {
                    reasons.push("it fits only while the app is stopped".into());
                    reasons.extend(closed(&idle.windows, now));
                }
                (None, Quiet::Busy(reason)) => {
                    reasons.extend([reason.clone()].into_iter().chain(closed(&idle.windows, now)))
                }
                (None, Quiet::Listening(left)) if reasons.is_empty() => {
                    brief = true;
                    reasons.push(match left.0 {
                        0 => "the board's load is being measured".into(),
                        _ => format!("the board must stay idle for {left} more"),
                    });
                }
                (None, _) => {}
            }
        }
        if reasons.is_empty() {
            return Admission::Start { stop_apps };
        }
        if let Some(deadline) = self.deadline().filter(|_| is_build) {
            reasons.push(match deadline.checked_sub(now.moment) {
                Some(left) => format!("deadline {}", clock::describe_after(Span(left), now.local.as_ref())),
                None => "past its deadline".into(),
            });
        }
        Admission::Wait { reason: reasons.join(", "), brief }
    }
}
