//! Diagnoses a builder's log that was saved to a file.

use super::log;
use crate::base::{AtPath, Result};
pub use crate::diagnose::{Diagnosis, Evidence, diagnose, explain_exit, outlook, silent_fault};
use std::{fs::File, path::Path};

/// For a log of any length up to the limit. `None` if it is healthy.
pub fn diagnose_file(path: &Path) -> Result<Option<Diagnosis>> {
    let mut evidence = Evidence::default();
    let file = File::open(path).at(path)?;
    log::check_size(file.metadata().at(path)?.len()).at(path)?;
    log::read_lines(file, |line| evidence.take_in(line)).at(path)?;
    if evidence.is_blank() {
        fail!(BadArguments, "the log is empty, which shows neither success nor a cause");
    }
    Ok(evidence.diagnosis())
}
