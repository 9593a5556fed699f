//! Takes in what a job did, or why it failed.

use super::{Host, memory};
use crate::base::{Bytes, Code, Digest, Error, Name, Result, text};
use crate::decide::{Task, retry};
use crate::fetch::Setback;
use crate::records::engine::{Outcome, TestRecord};
use crate::records::ledger::Announcement;
use crate::records::numbers::{Measurement, Numbers};
use crate::records::{Engine, HistoryEvent, Slot};
use crate::release::{Manifest, Supplement};

/// What a job has achieved.
pub enum Done {
    Release(Digest, Manifest),
    Supplement(Digest, Supplement),
    Fetched,
    /// With the history's word for how it came.
    Stored(Box<Engine>, HistoryEvent),
    Audited {
        engine: String,
        intact: bool,
    },
    Tested {
        engine: String,
        test: TestRecord,
    },
    Announced {
        engine: String,
        confirmed: bool,
    },
    /// Announced, but for the apps that are down.
    Awaiting {
        engine: String,
        down: Vec<Name>,
    },
    /// Announced, to apps that give numbers. `before` is empty if they could not be asked in time.
    Measured {
        engine: String,
        confirmed: bool,
        latest: Numbers,
        before: Numbers,
    },
}

/// `key` is the one under which the attempt was counted.
pub fn job_ended(host: &mut impl Host, slot: &Slot, task: &Task, key: &str, outcome: Result<Done, Setback>) {
    match outcome.and_then(|done| Ok(take_in(host, slot, done)?)) {
        Ok(()) => task_succeeded(host, slot, task, key),
        Err(setback) => task_failed(host, slot, task, key, setback),
    }
}

/// Whether the runtime may have been replaced under the job.
pub fn casts_doubt_on_runtime(task: &Task, outcome: &Result<Done, Setback>) -> bool {
    let code = outcome.as_ref().err().map(|setback| setback.error.code);
    task.uses_gpu() && matches!(code, Some(Code::RuntimeBroken | Code::VersionMismatch))
}

pub(super) fn task_succeeded(host: &mut impl Host, slot: &Slot, task: &Task, key: &str) {
    let attempts = &mut host.world_mut().entry_mut(slot).attempts;
    match attempts.get_mut(key) {
        // Costly work stays counted until the slot settles, so that even success cannot repeat for ever.
        Some(tried) if matches!(task, Task::Build { .. } | Task::Place { .. } | Task::Fetch { .. }) => {
            tried.failure = None
        }
        _ => drop(attempts.remove(key)),
    }
}

pub fn reload_slot(host: &mut impl Host, slot: &Slot) -> Result<()> {
    let stored = host.load_slot(slot)?;
    host.world_mut().stored_slots.insert(slot.clone(), stored);
    Ok(())
}

pub(super) fn amend(
    host: &mut impl Host,
    slot: &Slot,
    id: &str,
    change: impl FnOnce(&mut Engine),
) -> Result<()> {
    let Some(mut engine) = host.world().view(slot).stored.get(id).cloned() else { return Ok(()) };
    change(&mut engine);
    host.save_record(&engine)?;
    reload_slot(host, slot)
}

fn record_about(host: &mut impl Host, slot: &Slot, id: &str, event: HistoryEvent, detail: String) {
    let version = host.world().view(slot).stored.get(id).map(|engine| engine.version.clone());
    host.record(Some(slot), version.as_ref(), event, detail);
}

pub(super) fn mark_damaged(host: &mut impl Host, slot: &Slot, id: &str) -> Result<()> {
    record_about(host, slot, id, HistoryEvent::Damaged, "one of its files no longer has its hash".into());
    let mark = |engine: &mut Engine| {
        engine.damaged = true;
        // A test that it failed says nothing against building it again.
        engine.test.take_if(|test| test.error.is_some());
    };
    match amend(host, slot, id, mark) {
        // A full disk must not keep it live. The next audit writes the record.
        Err(error) if error.code.is_disk_fault() => {
            let stored = host.world_mut().stored_slots.entry(slot.clone()).or_default();
            stored.engines.iter_mut().filter(|engine| engine.id() == id).for_each(mark);
            Ok(())
        }
        amended => amended,
    }
}

fn take_in(host: &mut impl Host, slot: &Slot, done: Done) -> Result<()> {
    match done {
        Done::Fetched => {}
        Done::Release(id, manifest) => drop(host.world_mut().releases.insert(id, manifest)),
        Done::Supplement(id, supplement) => drop(host.world_mut().supplements.insert(id, supplement)),
        Done::Stored(engine, event) => {
            reload_slot(host, slot)?;
            host.world_mut().audited.insert((slot.clone(), engine.id()));
            // Its files are new, and a set that holds it has the old ones.
            let sets = host.world().stored_slots.values().flat_map(|stored| &stored.engines);
            let outdated: Vec<_> =
                sets.filter(|set| set.holds(&engine)).map(|set| (Slot::of(set), set.id())).collect();
            host.world_mut().audited.retain(|audited| !outdated.contains(audited));
            let mut detail = format!("{} for {}", Bytes(engine.size), engine.class.name());
            let build = engine.build.iter().filter(|_| event == HistoryEvent::Built);
            detail.extend(build.map(|build| format!(" in {:.1} s", build.seconds)));
            host.record(Some(slot), Some(&engine.version), event, detail);
        }
        Done::Audited { engine, intact: true } => {
            host.world_mut().audited.insert((slot.clone(), engine));
        }
        Done::Audited { engine, intact: false } => mark_damaged(host, slot, &engine)?,
        Done::Tested { engine, test } => {
            let latency = text::or_unknown(test.latency_ms.map(|ms| format!("{ms:.2}")));
            let detail = match test.outcome {
                Outcome::Unverified => "unverified, because there is no GPU to run it on".into(),
                outcome => format!("{outcome}, {latency} ms"),
            };
            amend(host, slot, &engine, |engine| engine.test = Some(test))?;
            record_about(host, slot, &engine, HistoryEvent::Tested, detail);
        }
        Done::Announced { engine, confirmed } => {
            let (event, detail) = if confirmed {
                (HistoryEvent::Serving, "the apps confirmed it")
            } else {
                (HistoryEvent::Reloaded, "not every app can confirm")
            };
            record_about(host, slot, &engine, event, detail.into());
            note_announcement(host, slot, engine, Ok(confirmed));
            host.world_mut().entry_mut(slot).measurement = None;
        }
        Done::Awaiting { engine, down } => await_apps(host, slot, engine, down),
        Done::Measured { engine, confirmed, latest, before } => {
            let (view, since) = (host.world().view(slot), host.now().moment);
            let measurement = view.stored.get(&engine).map(|&Engine { release, .. }| {
                let known =
                    view.entry.measurement.clone().filter(|it| before.is_empty() || it.release == release);
                Measurement {
                    release,
                    since,
                    latest,
                    before: known.map_or(before, |it| it.baseline_for(release)),
                }
            });
            take_in(host, slot, Done::Announced { engine, confirmed })?;
            host.world_mut().entry_mut(slot).measurement = measurement;
        }
    }
    Ok(())
}

fn note_announcement(host: &mut impl Host, slot: &Slot, engine: String, confirmed: Result<bool>) {
    let apps = host.world().view(slot).app_labels();
    let entry = host.world_mut().entry_mut(slot);
    entry.on_trial.take_if(|on_trial| *on_trial == engine);
    entry.untried.retain(|untried| *untried != engine);
    entry.down_before.clear();
    let (awaited, started) = Default::default();
    entry.announced = Some(Announcement {
        engine,
        apps,
        confirmed: confirmed == Ok(true),
        error: confirmed.err(),
        awaited,
        started,
    });
}

/// The engine's trial goes on when one of the apps that are `down` starts.
fn await_apps(host: &mut impl Host, slot: &Slot, engine: String, down: Vec<Name>) {
    record_about(
        host,
        slot,
        &engine,
        HistoryEvent::Reloaded,
        format!("not running: {}", text::join(&down, ", ")),
    );
    let is_on_trial = host.world().view(slot).replaced().is_some();
    note_announcement(host, slot, engine.clone(), Ok(false));
    let entry = host.world_mut().entry_mut(slot);
    entry.untried.extend(is_on_trial.then_some(engine));
    entry.announced.iter_mut().for_each(|told| told.awaited.clone_from(&down));
}

/// Takes in which of the awaited apps are still `down`.
pub fn apps_looked_for(host: &mut impl Host, slot: &Slot, down: &[Name]) {
    // Changing nothing spares a decision.
    if host.world().view(slot).awaited_apps().iter().any(|app| !down.contains(app))
        && let Some(told) = &mut host.world_mut().entry_mut(slot).announced
    {
        told.started.extend(told.awaited.extract_if(.., |app| !down.contains(app)));
    }
}

pub(super) fn task_failed(
    host: &mut impl Host,
    slot: &Slot,
    task: &Task,
    key: &str,
    Setback { error, retry_after }: Setback,
) {
    let now = host.now().moment;
    let attempts = host.world_mut().entry_mut(slot).attempts.entry(key.into()).or_default();
    let is_old_news =
        error.code.is_disk_fault() && attempts.failure.as_ref().is_some_and(|last| last.code == error.code);
    if !attempts.given_up {
        attempts.fail(task, error.clone(), now, retry_after);
    }
    let given_up = attempts.given_up;
    if error.code == Code::Cancelled || is_old_news {
        return;
    }
    let version = host.world().view(slot).wish.and_then(|wish| wish.version.clone());
    host.record(Some(slot), version.as_ref(), task.kind().failed(), format!("{}: {error}", error.code));
    if !memory::step_down_after(host, slot, task, key, &error)
        && given_up
        && (super::conversion::fall_back(host, slot, task, &error) || blame_engine(host, slot, task, error))
    {
        host.world_mut().entry_mut(slot).attempts.remove(key);
    }
}

/// Moves a final failure from the attempt to the engine that caused it. Returns whether it did.
fn blame_engine(host: &mut impl Host, slot: &Slot, task: &Task, error: Error) -> bool {
    let view = host.world().view(slot);
    match task {
        Task::Test { engine } if !retry::is_circumstantial(error.code) => {
            let test = view
                .facts()
                .map(|facts| TestRecord { error: Some(error), ..TestRecord::new(Outcome::Failed, facts) });
            host.world_mut().audited.remove(&(slot.clone(), engine.clone()));
            amend(host, slot, engine, |engine| engine.test = test).is_ok()
        }
        // It goes on serving, and the next audit is the next chance.
        Task::Audit { engine } if view.stored.current.as_ref() == Some(engine) => {
            host.world_mut().audited.insert((slot.clone(), engine.clone()));
            true
        }
        Task::Announce { engine } => {
            let on_trial = view.stored.current.as_ref() == Some(engine) && view.replaced().is_some();
            if let Some(rejected) = view.stored.get(engine).cloned().filter(|_| on_trial) {
                let error =
                    error!(NotConfirmed, "{error}; it was rolled back, and stays out until `stoker retry`");
                host.world_mut().entry_mut(slot).reject_engine(&rejected, error);
            }
            note_announcement(host, slot, engine.clone(), Err(error));
            true
        }
        _ => false,
    }
}
