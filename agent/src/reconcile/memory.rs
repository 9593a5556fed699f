//! Steps a task down when memory is short, and records each step.

use super::Host;
use crate::base::{Code, Error, Span};
use crate::decide::{Task, readings::Readings, retry::USUAL_LIMIT};
use crate::records::{HistoryEvent, Slot, ledger::StepDown};
use crate::runtime::memory::describe;

/// The kernel has the builder's memory back by then.
const PAUSE: Span = Span::seconds(1);

fn take(host: &mut impl Host, slot: &Slot, task: &Task, next: StepDown, why: &str) {
    host.world_mut().entry_mut(slot).step_down = next;
    let view = host.world().view(slot);
    let savings = view.savings(task);
    let how = if savings.is_empty() { "its usual settings".into() } else { describe(&savings) };
    let version = view.wish.and_then(|wish| wish.version.clone());
    let detail = format!("{why}, so the {} runs with {how}", task.kind());
    host.record(Some(slot), version.as_ref(), HistoryEvent::SteppedDown, detail);
}

/// Spares an attempt that the estimate says would fail.
pub fn step_down_ahead(host: &mut impl Host, slot: &Slot, task: &Task, readings: &Readings) {
    if let Some(next) = host.world().view(slot).step_down_ahead(task, &host.now(), readings) {
        take(host, slot, task, next, "too little memory is free");
    }
}

/// Follows the attempt under `key`, which has failed. Returns whether another will be made in another way.
pub(super) fn step_down_after(
    host: &mut impl Host,
    slot: &Slot,
    task: &Task,
    key: &str,
    error: &Error,
) -> bool {
    let (view, now) = (host.world().view(slot), host.now().moment);
    let (next, steps) = (view.step_down_after(task, error.code), view.entry.step_down.taken.len() as u32);
    let Some(attempts) = host.world_mut().entry_mut(slot).attempts.get_mut(key) else { return false };
    let Some(next) = next else {
        // The shortage may pass, so a build with few savings is still tried as often as any other.
        let is_spent = attempts.count + steps >= USUAL_LIMIT;
        if is_spent && error.code == Code::OutOfMemory && matches!(task, Task::Build { .. }) {
            let last = "no saving is left, so it waits for a prebuilt plan or `stoker retry`";
            (attempts.given_up, attempts.failure) = (true, Some(error.clone().about(last)));
        }
        return false;
    };
    // There are only so many savings, so these attempts need no other limit.
    attempts.count = attempts.count.saturating_sub(1);
    (attempts.given_up, attempts.not_before) = (false, now + PAUSE.0);
    attempts.failure = Some(error.clone().with_code(Code::OutOfMemory));
    let why = if error.code == Code::OutOfMemory { "memory ran out" } else { "a saving broke the build" };
    take(host, slot, task, next, why);
    true
}
