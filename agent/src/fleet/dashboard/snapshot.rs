//! The fleet at one moment, as the page and the metrics show it.

use crate::advance::Time;
use crate::base::{Error, Name};
use crate::fleet::file::{Contents, Record};
use crate::fleet::history::{Entry, Recorder, Totals};
use crate::fleet::listing::{self, Condition, Row};
use crate::fleet::observer::Observer;
use crate::fleet::overview::{Counts, Failure, Overview};
use crate::fleet::page;
use maud::Markup;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What the controller knows after a turn.
pub(crate) struct View<'a> {
    pub observer: &'a Observer,
    pub file: &'a Contents,
    pub history: &'a Recorder,
    /// What each rollout waits for.
    pub waits: &'a BTreeMap<Name, String>,
    pub warnings: Vec<Error>,
    pub slowest_step: Duration,
}

/// A release that the fleet file wants somewhere.
pub(super) struct Rollout {
    pub model: Name,
    pub version: Option<Name>,
    pub staged: bool,
    pub counts: Counts,
    /// `None` once it is published in full.
    pub record: Option<Record>,
    pub waits_for: Option<String>,
}

pub(super) struct Snapshot {
    pub taken: Instant,
    pub at: Time,
    pub fleet: Name,
    pub fleet_file: PathBuf,
    pub generation: u32,
    pub is_connected: bool,
    pub slowest_step: Duration,
    /// By id. One that has not changed is shared with the snapshot before.
    pub rows: Vec<Arc<Row>>,
    pub rollouts: Vec<Rollout>,
    pub matrices: Markup,
    pub failures: Vec<Failure>,
    pub warnings: Vec<Error>,
    pub totals: BTreeMap<Name, Totals>,
    pub recent: Vec<Entry>,
}

impl Snapshot {
    pub fn take(
        View { observer, file, history, waits, warnings, slowest_step }: View,
        earlier: Option<&Self>,
    ) -> Self {
        let share = |row: Row| {
            let same = earlier.and_then(|earlier| earlier.row(&row.id)).filter(|same| ***same == row);
            same.cloned().unwrap_or_else(|| Arc::new(row))
        };
        let overview = Overview::of(&observer.census, file, warnings);
        let rollouts = overview.rollouts.into_iter().map(|progress| {
            let record = progress.record;
            Rollout {
                waits_for: record.and_then(|_| waits.get(&progress.model)).cloned(),
                record: record.cloned(),
                model: progress.model,
                version: progress.version,
                staged: progress.staged,
                counts: progress.counts,
            }
        });
        let mut totals = history.state.totals.clone();
        // Prometheus sees no rise in a counter that only appears with its first event.
        for model in file.all.models.keys().chain(file.all.rules.keys()).chain(file.rollouts.keys()) {
            totals.entry(model.clone()).or_default();
        }
        Self {
            taken: Instant::now(),
            at: jiff::Timestamp::now().into(),
            fleet: file.fleet.clone(),
            fleet_file: history.fleet_file.clone(),
            generation: file.all.generation,
            is_connected: observer.outage.is_none(),
            slowest_step,
            rows: listing::rows(&observer.census, file, &history.last_seen).map(share).collect(),
            rollouts: rollouts.collect(),
            matrices: page::matrices(&overview.classes, true),
            failures: overview.failures,
            warnings: overview.warnings.into_iter().chain(history.fault.clone()).collect(),
            totals,
            recent: history.state.recent.iter().cloned().collect(),
        }
    }

    pub fn row(&self, id: &Name) -> Option<&Arc<Row>> {
        self.rows.get(self.rows.binary_search_by(|row| row.id.cmp(id)).ok()?)
    }

    pub fn count(&self, condition: Condition) -> usize {
        self.rows.iter().filter(|row| row.is(condition, None)).count()
    }
}
