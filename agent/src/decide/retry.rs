//! How often a task is tried. An attempt is counted on disk before it starts, because it may take
//! the board down.

use super::Task;
use crate::base::{Code, Error, Span, clock::Moment};
use crate::records::ledger::Attempts;

/// With the pauses between them, about a day.
const NETWORK_LIMIT: u32 = 36;
pub(crate) const USUAL_LIMIT: u32 = 3;
const LONGEST_PAUSE: Span = Span::minutes(60);

/// How many attempts may end in `code`, and the first pause after one.
fn policy(task: &Task, code: Code) -> (u32, Span) {
    use Code::*;
    match code {
        BudgetExceeded => (u32::MAX, LONGEST_PAUSE),
        SaveFailed => (12, Span::minutes(1)),
        OutOfMemory => (USUAL_LIMIT, Span::minutes(5)),
        Unreachable | DownloadFailed | Busy => (NETWORK_LIMIT, Span::seconds(1)),
        WebPage | AccessDenied | TlsFailed | ClockWrong => (NETWORK_LIMIT, Span::seconds(10)),
        // The host may be filled a little after the rollout was published.
        FileMissing if task.uses_network() => (6, Span::seconds(10)),
        HashMismatch | IoFailed | BuilderCrashed | RuntimeBroken => (2, Span::seconds(1)),
        // Another load on the GPU may have been the cause.
        TooSlow => (USUAL_LIMIT, Span::seconds(2)),
        HookFailed if !matches!(task, Task::Announce { .. }) => (USUAL_LIMIT, Span::minutes(1)),
        _ => (1, Span(0)),
    }
}

/// Faults of the device, which say nothing about the engine that was being tested.
pub fn is_circumstantial(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        OutOfMemory
            | RuntimeBroken
            | SaveFailed
            | DiskFull
            | DiskReadOnly
            | IoFailed
            | HookFailed
            | PermissionDenied
            | HashMismatch
            | FileMissing
    )
}

impl Attempts {
    /// Counts an attempt, or returns why there will be no more.
    pub fn begin(&mut self, task: &Task, progress: u64) -> Result<(), Error> {
        if progress > self.progress {
            *self = Self { progress, ..Self::default() };
        }
        let limit = match self.failure.as_ref().filter(|failure| !failure.code.is_disk_fault()) {
            Some(failure) => policy(task, failure.code).0,
            None if task.uses_network() => NETWORK_LIMIT,
            None => USUAL_LIMIT,
        };
        if self.count >= limit {
            let error = error!(
                BuilderCrashed,
                "the {} step was begun {} times and never finished; the board may be losing power or freezing. \
                 `stoker retry` tries again",
                task.kind(),
                self.count
            );
            self.given_up = true;
            self.failure.take_if(|failure| failure.code.is_disk_fault());
            return Err(self.failure.get_or_insert(error).clone());
        }
        self.count += 1;
        Ok(())
    }

    pub fn fail(&mut self, task: &Task, error: Error, now: Moment, at_least: Span) {
        if error.code == Code::Cancelled {
            // Giving way is not failing.
            self.count = self.count.saturating_sub(1);
            return;
        }
        if error.code.is_disk_fault() {
            // Nor is waiting for the disk, however long that takes. Only a build is costly to repeat.
            self.count = self.count.saturating_sub(1);
            self.not_before = now + Span::minutes(if matches!(task, Task::Build { .. }) { 10 } else { 1 }).0;
            self.failure = Some(error);
            return;
        }
        // An audit is not counted when it begins.
        self.count += u32::from(matches!(task, Task::Audit { .. }));
        let (limit, first_pause) = policy(task, error.code);
        let doubled = first_pause.0 << self.count.saturating_sub(1).min(20);
        self.not_before = now + doubled.max(at_least.0).min(LONGEST_PAUSE.0);
        self.given_up = self.count >= limit;
        self.failure = Some(error);
    }
}
