//! What a rollout tells whoever runs it: events while it runs, and an outcome at the end.

use crate::advance::failure::Failure;
use crate::advance::{Build, Group, Milestone, Next, Reason, Record, Step, Turn};
use crate::base::{Digest, Error, Name, Span, text};
use crate::protocol::desired::Rule;
use serde::Serialize;

/// What a rollout is doing. One that lasts is told again and again.
pub enum Event<'a> {
    BrokerAway(&'a Error),
    Warning(&'a Error),
    FetchingPlan {
        builder: &'a Name,
    },
    SignedPlan {
        builder: &'a Name,
        class: &'a str,
    },
    NoBuilder {
        class: &'a str,
        cause: Option<&'a Error>,
    },
    Counted {
        group: Group,
        devices: usize,
        done: usize,
        failed: usize,
        offline: usize,
    },
    Soaking {
        group: Group,
        time: Span,
    },
    Waiting(&'a Reason),
    /// Told once, by the process that saved it.
    Reached {
        model: &'a Name,
        record: &'a Record,
        milestone: Milestone,
    },
}

impl<'a> Event<'a> {
    pub(super) fn of_build(Build { class, builder, error }: &'a Build) -> Self {
        match builder {
            Some(builder) => Self::SignedPlan { builder, class },
            None => Self::NoBuilder { class, cause: error.as_ref() },
        }
    }

    /// What it is waiting for, if anything.
    pub(crate) fn of_turn(Turn { record, next, tally, .. }: &'a Turn) -> Option<Self> {
        let Next::Wait(reason) = next else { return None };
        Some(match (reason, record.group().zip(record.policy.as_ref())) {
            (Reason::Devices(_), Some((group, _))) => Self::Counted {
                group,
                devices: tally.reached(),
                done: tally.done.len(),
                failed: tally.failed.len(),
                offline: tally.missing.len(),
            },
            (Reason::Soak { .. }, Some((group, policy))) => Self::Soaking { group, time: policy.soak },
            _ => Self::Waiting(reason),
        })
    }
}

/// How a stopped rollout ended, and the error that says why.
pub(crate) fn stoppage(model: &Name, record: &Record) -> (Ending, Error) {
    let cause = |it: &Failure| format!("{} on {}", it.code, text::excerpt(&text::join(&it.devices, ", ")));
    let causes = text::join(record.failures.iter().map(cause), "; ");
    if record.step == Step::Halted {
        let advice = format!(
            "`stoker fleet resume {model}` or the same command resumes, and `stoker fleet rollback {model}` goes back"
        );
        return (Ending::Halted, error!(Halted, "too many failures ({causes}); {advice}"));
    }
    let tried =
        if record.canaries.is_empty() || !record.progress.queues.is_empty() { "builder" } else { "canaries" };
    let error = match record.percent {
        _ if record.failures.is_empty() => {
            error!(Halted, "the rollout was aborted, and the release is withdrawn")
        }
        Some(_) => error!(Halted, "the rollout was aborted after too many failures ({causes})"),
        None => error!(Halted, "the release failed on its {tried}, and is withdrawn ({causes})"),
    };
    (Ending::Withdrawn, error)
}

/// For a step that has outlasted its timeout.
pub(super) fn lateness(reason: &Reason, timeout: Span) -> Error {
    let advice = "the same command resumes";
    match reason {
        Reason::Devices(ids) if !ids.is_empty() => {
            let late = text::excerpt(&text::join(ids, ", "));
            error!(TimedOut, "{late} had not finished after {timeout}; {advice}")
        }
        _ => error!(TimedOut, "after {timeout}, {reason}; {advice}"),
    }
}

keywords!(
    /// How a rollout ended.
    Ending {
        Published = "published", Complete = "complete", Halted = "halted", Withdrawn = "withdrawn",
        Unfinished = "unfinished", Detached = "detached",
    }
);

/// What a rollout did; the JSON of `fleet rollout`.
#[derive(Serialize)]
pub struct Outcome {
    pub name: Name,
    pub version: Name,
    pub release: Digest,
    pub device: Option<Name>,
    pub generation: u32,
    pub outcome: Ending,
    /// The devices have stopped before the switch.
    pub staged: bool,
    pub builds: Vec<Build>,
    pub canaries: Vec<Name>,
    pub done: Vec<Name>,
    pub unfinished: Vec<Name>,
    pub offline: Vec<Name>,
    /// Left alone, for a pin or a local override.
    pub pinned: Vec<Name>,
    /// Their Stoker lacks a feature of the release, so they keep what they have.
    pub too_old: Vec<Name>,
    pub failures: Vec<Failure>,
    pub cleared_rules: Vec<Rule>,
    pub warnings: Vec<Error>,
    #[serde(skip)]
    pub error: Option<Error>,
}
