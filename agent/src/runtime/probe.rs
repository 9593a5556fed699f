//! What is remembered of asking a runtime what it is.

use super::Facts;
use crate::base::{Digest, Result, document::Document};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// `probes/<runtime>.json`: what a runtime said, and how to tell that it may have changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub facts: Result<Facts>,
    /// Changes with the runtime's config and files, and not with a reboot.
    pub stamp: Digest,
    pub watched: Vec<PathBuf>,
    pub boot_id: String,
    pub since_boot_ms: u64,
}

impl Document for Probe {
    const KIND: &'static str = "probe";
}

old_paths!(runtime::probe);
