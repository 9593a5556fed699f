//! Notes beside the fleet file that a rollout is being moved on, so that `fleet status` can say when it is not.
//! It is not in the fleet file, because that is kept in git. Nothing else depends on it.

use crate::advance::{Record, Step, Time};
use crate::base::document::Document;
use crate::base::{Digest, Error, Name, Result, Span, durable, text};
use crate::config::Config;
use crate::fleet::file::{Contents, FleetFile};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// By release, until when its rollout counts as being moved on.
#[derive(Default, Serialize, Deserialize)]
struct Leases {
    until: BTreeMap<Digest, Time>,
}

impl Document for Leases {
    const KIND: &'static str = "rollout_leases";
}

fn path(config: &Config) -> Result<PathBuf> {
    Ok(FleetFile::path(config)?.with_added_extension("moving"))
}

pub(crate) fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// A `length` of zero gives the lease up.
pub(super) fn renew(config: &Config, release: Digest, length: Span) {
    let renewed = path(config).and_then(|path| {
        let (mut leases, now) = (Leases::load(&path).unwrap_or_default(), now());
        leases.until.insert(release, now + length);
        leases.until.retain(|_, until| *until > now);
        if leases.until.is_empty() { durable::remove(&path) } else { leases.save(&path, durable::PUBLIC) }
    });
    if let Err(error) = renewed {
        tracing::debug!("`fleet status` will not know that this rollout is moving: {error}");
    }
}

/// One for each rollout that would stand still even if its devices finished.
pub(crate) fn warnings(config: &Config, file: &Contents) -> Vec<Error> {
    let leases = read(config);
    file.rollouts.iter().filter_map(|(model, record)| warning_by(&leases, model, record)).collect()
}

pub(super) fn warning(config: &Config, model: &Name, record: &Record) -> Option<Error> {
    warning_by(&read(config), model, record)
}

fn read(config: &Config) -> Leases {
    path(config).and_then(|path| Leases::load(&path)).unwrap_or_default()
}

fn warning_by(leases: &Leases, model: &Name, record: &Record) -> Option<Error> {
    let end = record.target.release.and_then(|release| leases.until.get(&release));
    if record.is_stopped() || end.is_some_and(|end| *end > now()) {
        return None;
    }
    let subject = format!("{model} {}", text::or_unknown(record.target.version.as_ref()));
    let advice = "run `stoker fleet advance` or `stoker fleet controller`";
    Some(match record.step {
        _ if record.policy.is_none() => stalled(&subject, "repeat its `stoker fleet rollout` command"),
        Step::Late => error!(Stalled, "nothing is watching the late devices of {subject}; {advice}"),
        _ => stalled(&subject, advice),
    })
}

fn stalled(subject: &str, advice: &str) -> Error {
    error!(Stalled, "nothing is moving the rollout of {subject} on; {advice}")
}
