//! One JSON line for each request, and one for its reply.

use crate::base::control::Progress;
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{Digest, Error, FileRef, Name, Result};
use crate::release::keys::Signed;
use serde::{Deserialize, Serialize};
use std::io::{BufRead, Read, Write};

/// Orders answer with the status after them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Request {
    Status,
    Runtimes,
    Sync,
    /// Has a helper work on a model.
    Attend {
        model: Name,
    },
    /// Answered with whether the file is wanted. If so, its bytes follow, and then a second reply.
    Put {
        file: FileRef,
    },
    Download {
        url: String,
        sha256: Option<Digest>,
    },
    /// Fetches the documents of a release that is served at `url`.
    Documents {
        url: String,
    },
    Install(Box<Installation>),
    Rollback {
        model: Name,
        runtime: Option<Name>,
    },
    Rebuild {
        model: Name,
        now: bool,
    },
    Retry {
        model: Name,
        now: bool,
    },
    Activate {
        model: Name,
    },
    /// Tells the apps of the live engine again.
    Announce {
        model: Name,
    },
    Remove {
        model: Name,
    },
    Unpin {
        model: Name,
    },
    Hold {
        name: Name,
        milliseconds: u64,
    },
    /// Ends one hold, or all.
    Release {
        name: Option<Name>,
    },
    Gc,
    /// A client has gone, and the files that it brought may be of no use.
    #[serde(skip)]
    MakeRoom,
    /// Reads the config again.
    Reload,
    Identity,
    /// Answered with the device's id, and a signed report to carry back.
    Report,
    /// The trust updates of a bundle.
    Trust {
        updates: Vec<Signed>,
    },
}

/// The order to install a release whose files the agent has, or can fetch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    pub model: Name,
    pub manifest: String,
    pub signature: Option<String>,
    pub supplements: Vec<Signed>,
    pub url: Option<String>,
    pub now: bool,
    pub stage: bool,
}

impl Request {
    /// The model that this starts work on.
    pub fn model(&self) -> Option<&Name> {
        match self {
            Self::Install(installation) => Some(&installation.model),
            Self::Attend { model }
            | Self::Rollback { model, .. }
            | Self::Rebuild { model, .. }
            | Self::Retry { model, .. }
            | Self::Activate { model }
            | Self::Announce { model }
            | Self::Remove { model } => Some(model),
            _ => None,
        }
    }

    pub fn needs_runtimes(&self) -> bool {
        matches!(self, Self::Runtimes | Self::Sync | Self::Report)
            || (self.model().is_some() && !matches!(self, Self::Remove { .. }))
    }
}

/// The agent's answer to a `Request`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Ok(serde_json::Value),
    Error(Error),
    /// Any number of these may come first.
    Progress(Progress),
}

impl Document for Request {
    const KIND: &'static str = "request";
}

impl Document for Reply {
    const KIND: &'static str = "reply";
}

pub fn send(mut to: impl Write, message: &impl Document) -> std::io::Result<()> {
    to.write_all(&[message.to_compact(), b"\n".into()].concat())
}

/// `None` once the other side is gone.
pub fn receive<T: Document>(from: &mut impl BufRead) -> Option<Result<T>> {
    let mut line = Vec::new();
    from.take(4 * SIZE_LIMIT).read_until(b'\n', &mut line).ok()?;
    line.ends_with(b"\n").then(|| T::parse(&line))
}
