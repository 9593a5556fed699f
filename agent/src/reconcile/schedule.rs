//! Decides again, and counts each task that starts.

use super::{Host, outcomes, switching};
use crate::base::Result;
use crate::decide::schedule::Steps;
use crate::decide::{Step, Task, retry};
use crate::records::{HistoryEvent, Slot};

/// Returns each slot's step, and whether one has just settled or failed.
pub fn decide_again(host: &mut impl Host, in_scope: impl Fn(&Slot) -> bool, before: Steps) -> (Steps, bool) {
    for slot in host.world_mut().adopt_links() {
        let version = host.world().view(&slot).stored.live().map(|live| live.version.clone());
        host.record(
            Some(&slot),
            version.as_ref(),
            HistoryEvent::LinkedByHand,
            "someone pointed `current` at it".into(),
        );
    }
    // What the fleet's documents come to depends on what is live, and on local overrides.
    host.adopt_wishes();
    host.world_mut().bind_members();
    let now = host.now().moment;
    let (mut steps, mut settled_some) = (Steps::new(), false);
    let mut slots = host.world().slots();
    slots.retain(|slot| {
        let of_relative = |model| in_scope(&Slot { model, runtime: slot.runtime.clone() });
        in_scope(slot) || host.world().family_of(&slot.model).into_iter().any(of_relative)
    });
    for slot in slots {
        let view = host.world().view(&slot);
        let (step, is_member) = (view.decide(), view.set_slot().is_some());
        let is_new = before.get(&slot) != Some(&step);
        let entry = host.world_mut().entry_mut(&slot);
        match &step {
            Step::Do(Task::Build { .. }) => entry.waiting_since = entry.waiting_since.or(Some(now)),
            Step::Settled => entry.finish(),
            Step::Failed(_) | Step::Staged | Step::AwaitPlan(_) => {
                (entry.hurry, entry.waiting_since) = (false, None)
            }
            Step::AwaitSet if is_member => (entry.hurry, entry.waiting_since) = (false, None),
            _ => {}
        }
        // Cleaning up on a full disk would cost the engines to go back to, and for no download.
        let is_refused = matches!(&step, Step::Failed(error) if !retry::is_circumstantial(error.code));
        settled_some |= is_new && (step == Step::Settled || is_refused);
        if let (true, Step::Failed(error)) = (is_new, &step) {
            let version = host.world().view(&slot).wish.and_then(|wish| wish.version.clone());
            host.record(
                Some(&slot),
                version.as_ref(),
                HistoryEvent::Failed,
                format!("{}: {error}", error.code),
            );
        }
        steps.insert(slot, step);
    }
    (steps, settled_some)
}

/// Counts an attempt, and returns its key if a job must now carry it out. Otherwise the task is
/// over, well or badly. `stopping` is how stopping the apps went.
pub fn start(
    host: &mut impl Host,
    slot: &Slot,
    task: &Task,
    progress: u64,
    stopping: Result<()>,
) -> Option<String> {
    let key = host.world().view(slot).attempts_key(task);
    let counted = match task {
        // This happens at every start, and takes no board down.
        Task::Audit { .. } => Ok(()),
        _ => host.world_mut().entry_mut(slot).attempts.entry(key.clone()).or_default().begin(task, progress),
    };
    let needs_job = counted.and(stopping).and_then(|()| match task {
        Task::Switch { .. } | Task::Revert { .. } | Task::Follow { .. } | Task::Remove => {
            switching::change_link(host, slot, task, &key).map(|()| false)
        }
        Task::Audit { .. } => Ok(true),
        Task::Announce { .. } => {
            // A full disk must not keep an app from hearing of a rollback.
            host.save_ledger_if_possible();
            Ok(true)
        }
        _ => host.save_ledger().map(|()| true),
    });
    match needs_job {
        Ok(needs_job) => needs_job.then_some(key),
        Err(error) => {
            outcomes::task_failed(host, slot, task, &key, error.into());
            None
        }
    }
}
