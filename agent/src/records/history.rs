//! The words that the history and the ledger have for what happens.

keywords!(
    /// A kind of task, under which its attempts are counted.
    TaskKind {
        Fetch = "fetch", Build = "build", Place = "place", Audit = "audit", Test = "test", Switch = "switch",
        Rollback = "rollback", Confirm = "confirm", Remove = "remove",
    }
);

keywords!(
    /// What a line of the history is about.
    HistoryEvent {
        Desired = "desired", Refused = "refused", Order = "order", Fork = "fork", DuplicateId = "duplicate_id",
        NewKey = "new_key", ConfigReloaded = "config_reloaded", ConfigRefused = "config_refused",
        SteppedDown = "stepped_down", Gathered = "gathered",
        Built = "built", Prebuilt = "prebuilt", Reused = "reused", Tested = "tested", Activated = "activated",
        Reloaded = "reloaded", Serving = "serving", RolledBack = "rolled_back", Restored = "restored",
        LinkedByHand = "linked_by_hand", Removed = "removed", Damaged = "damaged", Failed = "failed",
        RuntimeChanged = "runtime_changed", AppStopped = "app_stopped", AppStarted = "app_started",
        AppStartFailed = "app_start_failed", Trust = "trust";
        /// One attempt has failed: a `TaskKind`, and `_failed`.
        AttemptFailed
    }
);

impl TaskKind {
    /// From a key of `SlotEntry::attempts`, which is the kind, a dash and a hash.
    pub(crate) fn of_attempts(key: &str) -> Option<Self> {
        key.split_once('-')?.0.parse().ok()
    }

    pub(crate) fn failed(self) -> HistoryEvent {
        let Ok(word) = format!("{self}_failed").parse();
        HistoryEvent::AttemptFailed(word)
    }
}
