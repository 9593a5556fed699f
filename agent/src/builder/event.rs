//! The lines by which a child speaks to Stoker, among whatever TensorRT prints.

use crate::base::Error;

pub(super) const PREFIX: &str = "@stoker ";

/// One such line, after its prefix.
pub(super) enum Event<'a> {
    Stage(&'a str),
    /// The timing cache was saved, after this many timings.
    Checkpoint(u64),
    /// The worker is about to fail, and knows why.
    Refusal(Error),
    /// The worker has written its result. What it does afterwards may fail without harm.
    Done,
    /// The supervisor's last line, with the child's status.
    Exit(i32),
    /// A probe's findings: a file that was loaded, the CPU, and the symbol that names TensorRT's version.
    File(&'a str),
    Arch(&'a str),
    Symbol(&'a str),
}

impl<'a> Event<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        match line.split_once(' ')? {
            ("stage", stage) => Some(Self::Stage(stage)),
            ("checkpoint", timings) => timings.parse().ok().map(Self::Checkpoint),
            ("refusal", error) => serde_json::from_str(error).ok().map(Self::Refusal),
            ("result", "written") => Some(Self::Done),
            ("exit", status) => status.parse().ok().map(Self::Exit),
            ("file", path) => Some(Self::File(path)),
            ("arch", arch) => Some(Self::Arch(arch)),
            ("symbol", symbol) => Some(Self::Symbol(symbol)),
            _ => None,
        }
    }
}
