//! Finds the cause of a failure in a builder's log, and says whose fault it is.
//!
//! `line` and `signs` read one line, `evidence` keeps what counts, and `verdict` weighs it.
//! `coverage` warns before there is any log.

mod blame;
pub(crate) mod coverage;
mod evidence;
mod fault;
mod line;
pub(crate) mod operators;
mod signs;
#[cfg(test)]
mod tests;
mod verdict;

use crate::base::{Code, Error};
pub use blame::Blame;
pub(crate) use blame::blames_release;
pub use evidence::{Evidence, Line};
pub use fault::{Fault, outlook};
pub use signs::Stage;
pub use verdict::Diagnosis;

/// `None` for a healthy log.
pub fn diagnose(log: &str) -> Option<Diagnosis> {
    Evidence::of(log).diagnosis()
}

/// What makes the engine of a build that passed wrong.
pub fn silent_fault(log: &str) -> Option<Diagnosis> {
    Evidence::of(log).hidden_fault()
}

/// `status` is the shell's: 128 and the signal for a killed child, none if the shell never ran.
pub fn explain_exit(log: &str, status: Option<i32>) -> Error {
    let found = Evidence::of(log).cause_of_failure();
    match status {
        None | Some(126 | 127) => error!(RuntimeBroken, "the runtime did not run to its end: {}", found.line),
        Some(137) => {
            error!(OutOfMemory, "it was killed, most likely for memory ({})", outlook(Code::OutOfMemory).1)
        }
        Some(signal @ 129..) if found.cause == Code::BuilderCrashed => {
            Error::from(found).about(format!("it died of signal {}", signal - 128))
        }
        Some(_) => found.into(),
    }
}
