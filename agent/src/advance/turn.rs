//! What one step of a rollout comes to.

use super::policy::Group;
use super::record::Record;
use super::sight::Tally;
use crate::base::{Name, Span, text};
use std::fmt;

/// The record as it is to be saved and published, and what follows.
pub struct Turn {
    pub record: Record,
    pub next: Next,
    pub tally: Tally,
    /// To be told once the record is saved.
    pub milestone: Option<Milestone>,
}

/// What whoever moves the rollout does next.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Wait(Reason),
    /// Fetch and sign the builder's plan, and tell `Record::note_plan` how that went.
    Collect {
        class: String,
        builder: Name,
    },
    /// Take the builders' plans to the host, and list them in the target.
    Upload,
    /// Step again with the canaries' answers to a new question.
    AskCanaries,
    /// Make the release the rule for its devices, and drop the record.
    Commit,
    Nothing,
}

/// What people are told of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    AwaitsApproval(Group),
    /// A step has outlasted the timeout. It goes on if its devices do finish.
    Overdue,
    Halted,
    Withdrawn,
    Complete,
}

/// Why a rollout does not go on yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Builders(Vec<Name>),
    /// It is on its way from this builder.
    Plan(Name),
    Upload,
    /// Those that have not finished.
    Devices(Vec<Name>),
    Soak {
        left: Span,
    },
    /// Those whose apps have not given a required number.
    Numbers(Vec<Name>),
    Approval,
    Paused,
    /// A wave would go out with too few devices to show how it fares.
    Blind {
        online: usize,
        unseen: usize,
    },
    MinDone {
        done: usize,
        needed: usize,
    },
    /// This many are still away, or wait for their turn.
    Late(usize),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let some = |ids| text::excerpt(&text::join(ids, ", "));
        match self {
            Self::Builders(ids) => write!(f, "building on {}", some(ids)),
            Self::Plan(builder) => write!(f, "fetching the plan from {builder}"),
            Self::Upload => f.write_str("uploading the builders' plans"),
            Self::Devices(ids) if ids.is_empty() => f.write_str("no device has tried it yet"),
            Self::Devices(ids) => write!(f, "waiting for {}", some(ids)),
            Self::Soak { left } => write!(f, "soaking, with {left} left"),
            Self::Numbers(ids) => write!(f, "waiting for the numbers of {}", some(ids)),
            Self::Approval => f.write_str("waiting for `stoker fleet promote`"),
            Self::Paused => f.write_str("paused until `stoker fleet resume`"),
            Self::Blind { online, unseen } => {
                write!(f, "too few devices can be seen for a wave: {online} online, {unseen} unseen")
            }
            Self::MinDone { done, needed } => write!(f, "{done} done, and --min-done asks for {needed}"),
            Self::Late(count) => write!(f, "waiting for {count} late device(s)"),
        }
    }
}
