//! `fleet wait`: reads the fleet file until a rollout has ended. It needs no key, and moves nothing.

use super::leases;
use super::outcome::{Ending, stoppage};
use crate::advance::failure::Failure;
use crate::advance::{Record, Step};
use crate::base::{Error, Name, Result, Span, text};
use crate::config::Config;
use crate::fleet::file::{Contents, FleetFile};
use crate::protocol::desired::Target;
use std::time::{Duration, Instant};

/// A controller takes a moment to notice a rollout that has just been recorded.
const STALLED_AFTER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The JSON of `fleet wait`.
#[derive(serde::Serialize)]
pub(crate) struct Waited {
    pub name: Name,
    pub version: Option<Name>,
    pub outcome: Ending,
    /// The devices that are still away.
    pub late: Vec<Name>,
    pub failures: Vec<Failure>,
    #[serde(skip)]
    pub error: Option<Error>,
}

/// With no version, the rollout that is recorded, or else the model's newest rule.
fn awaited(file: &Contents, model: &Name, version: Option<&Name>) -> Result<Target> {
    let placement = file.all.placement(model);
    let mut targets =
        file.rollouts.get(model).map(|record| &record.target).into_iter().chain(placement.rolled_out());
    let is_meant =
        |it: &&Target| it.release.is_some() && version.is_none_or(|one| it.version.as_ref() == Some(one));
    targets.find(is_meant).cloned().ok_or_else(|| match version {
        Some(version) if file.known_targets(model).next().is_some() => {
            error!(
                Cancelled,
                "{model} {version} is neither rolled out nor on its way; it may have been rolled back"
            )
        }
        _ => error!(UnknownModel, "the fleet file has no rollout of {model}"),
    })
}

/// `None` while it goes on.
fn ending(
    file: &Contents,
    model: &Name,
    target: &Target,
    record: Option<&Record>,
) -> Option<(Ending, Option<Error>)> {
    let unfinished = |error| Some((Ending::Unfinished, Some(error)));
    let Some(record) = record else {
        let is_placed = file.all.placement(model).rolled_out().any(|it| it.release == target.release);
        let replaced = error!(Cancelled, "another command has replaced or withdrawn this rollout");
        return if is_placed { Some((Ending::Complete, None)) } else { unfinished(replaced) };
    };
    match record.step {
        Step::Late => Some((Ending::Complete, None)),
        Step::Halted | Step::Withdrawn => {
            Some(stoppage(model, record)).map(|(ending, error)| (ending, Some(error)))
        }
        _ if record.progress.overdue && !record.progress.paused => {
            unfinished(error!(TimedOut, "its step has outlasted its timeout ({})", record.describe()))
        }
        _ => record.refuse_without_policy().err().and_then(unfinished),
    }
}

/// `tell` gets the record whenever the file has changed.
pub(crate) fn wait(
    config: &Config,
    model: &Name,
    version: Option<&Name>,
    timeout: Option<Span>,
    mut tell: impl FnMut(&Record),
) -> Result<Waited> {
    let (started, mut stamp) = (Instant::now(), FleetFile::stamp(config)?);
    let mut file = FleetFile::read(config)?.contents;
    let (target, mut has_warned) = (awaited(&file, model, version)?, false);
    loop {
        let record = file.rollouts.get(model).filter(|record| record.target.release == target.release);
        record.into_iter().for_each(&mut tell);
        let out_of_time = || {
            let timeout = timeout.filter(|timeout| started.elapsed() >= timeout.duration())?;
            let state = text::or_unknown(record.map(Record::describe));
            Some((Ending::Unfinished, Some(error!(TimedOut, "it had not ended after {timeout} ({state})"))))
        };
        if let Some((outcome, error)) = ending(&file, model, &target, record).or_else(out_of_time) {
            return Ok(Waited {
                name: model.clone(),
                version: target.version,
                outcome,
                late: record.iter().flat_map(|record| &record.progress.late).cloned().collect(),
                failures: record.map(|record| record.failures.clone()).unwrap_or_default(),
                error,
            });
        }
        let stalled = record.filter(|_| !has_warned && started.elapsed() > STALLED_AFTER);
        if let Some(warning) = stalled.and_then(|record| leases::warning(config, model, record)) {
            tracing::warn!("{warning}");
            has_warned = true;
        }
        std::thread::sleep(LOOK_EVERY);
        let now = FleetFile::stamp(config)?;
        if std::mem::replace(&mut stamp, now) != now {
            file = FleetFile::read(config)?.contents;
        }
    }
}
