//! Puts one slot's step, and what is being done about it, into words.

use crate::base::control::Progress;
use crate::base::{Error, Span, text};
use crate::decide::gate::Now;
use crate::decide::{Step, Task, View};
use crate::protocol::status::{ModelStatus, State};
use crate::records::engine::{BuildRecord, Origin, SharedTimings};
use crate::records::{TaskKind, ledger::Announcement};
use crate::runtime::memory;

/// What the agent is doing about a step.
#[derive(Clone)]
pub(in crate::daemon) enum Activity {
    Working(Progress),
    Paused(String),
    Waiting { reason: String, brief: bool },
    Unattended,
}

const UNATTENDED: &str = "no daemon is running; start the service, or run `stoker sync`";

/// What the apps were told of the live engine.
fn announcement<'a>(view: &View<'a>) -> Option<&'a Announcement> {
    if let Some(set) = view.set_slot().filter(|_| view.followed().is_some()) {
        let entry = view.world.ledger.models.get(&set.model)?.runtimes.get(&set.runtime)?;
        return announcement(&view.world.view(&set)).and(entry.announced.as_ref());
    }
    let is_current = |told: &&Announcement| view.stored.current.as_ref() == Some(&told.engine);
    view.entry.announced.as_ref().filter(is_current).filter(|_| !view.listeners().is_empty())
}

fn at_rest(view: &View) -> (State, String) {
    let Some(live) = view.stored.live() else { return (State::Removed, "removed".into()) };
    let (state, standing) = match announcement(view) {
        Some(told) if told.confirmed => (State::Serving, "serving, and the app has confirmed it".into()),
        Some(told) if !told.awaited.is_empty() => (
            State::Confirming,
            format!("live, and waits for {} to start", text::join(&told.awaited, " and ")),
        ),
        _ if view.apps().is_empty() => (State::Installed, "installed".into()),
        _ => (State::Installed, "installed, but unconfirmed".into()),
    };
    let members = text::join(live.members.iter().map(|(model, it)| format!("{model} {}", it.version)), ", ");
    let members = if live.is_set() { format!(" ({members})") } else { members };
    let mut reason = format!("version {}{members} is {standing}", live.version);
    if !live.is_verified() {
        reason += "; it is unverified, because no GPU has run it";
    }
    (state, reason)
}

fn build_notes(build: &BuildRecord) -> impl Iterator<Item = String> {
    let savings = build.memory.as_ref().map(|memory| &memory.savings).filter(|savings| !savings.is_empty());
    let timings = match build.shared_timings {
        Some(SharedTimings::Rejected) => Some("TensorRT rejected the shared timing cache"),
        Some(SharedTimings::Dropped) => {
            Some("the build failed with the shared timing cache, and passed without it")
        }
        _ => None,
    };
    let savings =
        savings.map(|savings| format!("built with {}, to fit the memory", memory::describe(savings)));
    savings.into_iter().chain(timings.map(Into::into))
}

fn notes(view: &View, shown: Option<&Error>) -> Vec<String> {
    let live = view.stored.live();
    let wanted = view.stored.engines.iter().filter(|engine| Some(engine.release) == view.wanted());
    let failed_plans = wanted
        .filter(|engine| engine.origin == Origin::Prebuilt)
        .filter_map(|engine| Some(("a prebuilt plan failed its test", view.failure_of(engine)?)));
    let abandoned =
        view.entry.attempts.iter().filter(|(_, tried)| tried.given_up).filter_map(|(key, tried)| {
            let is_plan = TaskKind::of_attempts(key) == Some(TaskKind::Place);
            Some((if is_plan { "a prebuilt plan was refused" } else { "given up" }, tried.failure.as_ref()?))
        });
    let unconfirmed =
        view.entry.announced.iter().filter_map(|told| Some(("unconfirmed", told.error.as_ref()?)));
    let setbacks =
        failed_plans.chain(abandoned).chain(unconfirmed).filter(|(_, error)| Some(*error) != shown);
    let mut notes: Vec<_> =
        setbacks.map(|(what, error)| format!("{what} ({}): {error}", error.code)).take(5).collect();
    if let Some((live, facts)) = live.zip(view.facts()).filter(|_| view.outage().is_none() && !view.is_set())
    {
        let reasons = live.fit(facts).reasons.into_iter().chain(live.drift(facts));
        notes
            .extend(reasons.map(|reason| format!("the live engine is not tuned for this runtime: {reason}")));
    }
    let judgement = live.and_then(|live| live.test.as_ref()?.judgement.as_ref());
    notes.extend(
        judgement
            .into_iter()
            .flat_map(|judgement| &judgement.warnings)
            .take(3)
            .map(|warning| text::excerpt(warning)),
    );
    let overruled = view.world.ledger.models.get(&view.slot.model).and_then(|model| model.fleet.as_ref());
    notes.extend(overruled.filter(|fleet| fleet.release != view.wanted()).map(|fleet| {
        let wish = fleet.version.as_ref().map_or("it removed".into(), |version| format!("version {version}"));
        match view.world.set_of(&view.slot.model) {
            Some(set) => format!("the fleet wants {wish} by itself, but it changes only with the set {set}"),
            None => {
                format!("the fleet wants {wish}, and is overruled until `stoker unpin {}`", view.slot.model)
            }
        }
    }));
    notes.extend(
        live.filter(|live| live.is_contended())
            .map(|_| "built beside a busy app; `stoker rebuild` may make it faster".into()),
    );
    notes.extend(live.and_then(|live| live.build.as_ref()).into_iter().flat_map(build_notes));
    let taken = Some(&view.entry.step_down.taken).filter(|taken| !taken.is_empty());
    notes.extend(
        taken.map(|taken| format!("short of memory, so it has stepped down to {}", memory::describe(taken))),
    );
    notes
}

fn while_working(view: &View, task: &Task, activity: &Activity, now: &Now) -> (State, String) {
    let (state, doing) = match task {
        Task::Build { .. } => (State::Building, "building"),
        Task::Test { .. } => (State::Testing, "testing"),
        Task::Audit { .. } => (State::Testing, "checking the plan's hash"),
        Task::Place { .. } => (State::Testing, "checking the plan"),
        Task::Switch { .. } | Task::Revert { .. } | Task::Follow { .. } | Task::Remove => {
            (State::Switching, "switching")
        }
        Task::Announce { .. } => (State::Confirming, "reloading the app"),
        _ => (State::Fetching, "downloading"),
    };
    let failure = view.attempts(task).and_then(|tried| tried.failure.as_ref());
    let waited = now.moment.saturating_sub(view.entry.waiting_since.unwrap_or(now.moment));
    let waiting = if waited < 1000 { "waiting".into() } else { format!("waiting {}", Span(waited)) };
    match (activity, failure) {
        (Activity::Working(Progress { stage, done: timings @ 1.., .. }), _) if state == State::Building => {
            (state, format!("{stage}, {timings} timings made"))
        }
        (Activity::Working(progress), _) => {
            (state, if progress.stage.is_empty() { doing.into() } else { progress.stage.clone() })
        }
        (Activity::Paused(reason), _) => (State::Paused, format!("paused: {reason}")),
        (Activity::Waiting { reason, .. }, Some(failure)) => {
            (State::Retrying, format!("{reason}, after: {failure}"))
        }
        (Activity::Waiting { reason, brief: true }, None)
            if matches!(state, State::Switching | State::Confirming) =>
        {
            (state, reason.clone())
        }
        (Activity::Waiting { reason, .. }, None) => (State::Waiting, format!("{waiting}: {reason}")),
        (Activity::Unattended, Some(failure)) => {
            (State::Retrying, format!("{UNATTENDED}, to try again after: {failure}"))
        }
        (Activity::Unattended, None) => (State::Waiting, format!("{waiting}: {UNATTENDED}")),
    }
}

pub(in crate::daemon) fn describe(view: &View, step: &Step, activity: Activity, now: &Now) -> ModelStatus {
    let live = view.stored.live();
    let is_housekeeping = match step.task() {
        Some(Task::Fetch { spare, .. }) => *spare,
        Some(Task::Audit { engine }) => {
            view.stored.current.as_ref() == Some(engine) && view.wanted() == live.map(|live| live.release)
        }
        _ => false,
    };
    let (mut state, mut reason) = match step {
        Step::Do(task) if !is_housekeeping => while_working(view, task, &activity, now),
        Step::Do(_) | Step::Settled => at_rest(view),
        Step::Probing => (State::Waiting, "probing the runtime".into()),
        Step::AwaitPlan(reason) => (State::Waiting, reason.clone()),
        Step::AwaitSet => (State::Waiting, "waiting for the rest of the set".into()),
        Step::Staged => {
            (State::Staged, format!("staged; `stoker activate {}` switches to it", view.slot.model))
        }
        Step::Failed(error) => (State::Failed, format!("failed: {error}")),
        Step::Retired => {
            (State::Retired, "the config no longer has this runtime for it; its engines are kept".into())
        }
    };
    let last_failure = step.task().and_then(|task| view.attempts(task)?.failure.clone());
    let mut error = match step {
        Step::Failed(error) => Some(error.clone()),
        _ => last_failure.clone().filter(|_| state == State::Retrying),
    };
    if let Some(outage) = view.outage().filter(|_| *step != Step::Retired) {
        (state, reason) =
            (State::Unloadable, format!("the live engine cannot load, because {outage}; {reason}"));
        error = error.or(Some(outage).filter(|_| step.task().is_none()));
    }
    let is_moving = matches!(activity, Activity::Working(_) | Activity::Waiting { brief: true, .. });
    let busy = *step == Step::Probing || (step.task().is_some() && is_moving);
    let unconfirmed = match step {
        Step::Do(Task::Announce { .. }) => last_failure,
        _ => announcement(view).and_then(|told| told.error.clone()),
    };
    ModelStatus {
        name: view.slot.model.clone(),
        runtime: view.slot.runtime.clone(),
        class: view.facts().map(|facts| facts.class.name()),
        state,
        reason,
        notes: notes(view, error.as_ref()),
        error,
        version: live.map(|live| live.version.clone()),
        verified: live.map(|live| live.is_verified()),
        origin: live.map(|live| live.origin),
        sha256: live.map(|live| live.sha256),
        release: live.map(|live| live.release),
        build_seconds: live.and_then(|live| Some(live.build.as_ref()?.seconds)),
        build_memory: live
            .and_then(|live| live.build.as_ref()?.memory.clone())
            .filter(|it| it.peak.is_some()),
        power_mode: live.and_then(|live| live.test.as_ref()?.power_mode.clone()),
        latency_ms: live.and_then(|live| live.test.as_ref()?.latency_ms),
        judged: live.and_then(|live| Some(live.test.as_ref()?.judgement.as_ref()?.to_string())),
        numbers: view.measurement().map(|known| known.latest.clone()).unwrap_or_default(),
        numbers_before: view.measurement().map(|known| known.before.clone()).unwrap_or_default(),
        unconfirmed,
        wanted_release: view.wanted(),
        wanted: view.wish.map_or(live.map(|live| live.version.clone()), |wish| wish.version.clone()),
        pinned: (view.world.ledger.models.get(view.world.head_of(&view.slot.model)))
            .is_some_and(|model| model.local.is_some()),
        set: view.world.set_of(&view.slot.model).cloned(),
        members: (live.iter().flat_map(|live| &live.members))
            .map(|(model, member)| (model.clone(), member.version.clone()))
            .collect(),
        progress: if let Activity::Working(progress) = activity { Some(progress) } else { None },
        pending: busy || (step.task().is_some() && !is_housekeeping),
        busy,
    }
}
