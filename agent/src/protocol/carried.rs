//! A report that is carried back from a site with no network.

use super::report::Report;
use crate::base::document::Document;
use serde::{Deserialize, Serialize};

/// Signed with the device's own key, and kept as a file in the form of a message.
#[derive(Serialize, Deserialize)]
pub struct Carried {
    /// By the device's clock; null if that is plainly wrong.
    pub made_at: Option<String>,
    /// Summed across boots. It tells the later of two reports, even on a board without a clock.
    pub uptime_ms: u64,
    pub report: Report,
}

impl Document for Carried {
    const KIND: &'static str = "carried_report";
}
