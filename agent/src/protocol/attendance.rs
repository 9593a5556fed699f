//! How an operator learns which devices there are, and which are still there. None of it is signed, because
//! it only says where to look for a signed report.

use crate::base::{Name, document::Document};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Sent on a device's `online` topic to see how the broker spells that topic. It is no presence.
pub(crate) const SPELLING_PROBE: &[u8] = br#"{"kind":"probe","format":1}"#;

/// How long a presence holds, in case the broker loses the last will.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    pub seconds: u32,
    /// Unix time, if the device's clock is synchronised. Otherwise the lease runs from when it is first heard.
    pub from: Option<i64>,
    /// Tells a renewal from a repeat.
    pub number: u32,
}

/// Asks every device to repeat its presence.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RollCall {
    /// Each answers at a random moment within this time.
    pub within_ms: u32,
}

impl Document for RollCall {
    const KIND: &'static str = "roll_call";
}

/// Retained by operators: the devices that a roll call has found, and that the fleet file lacks.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub devices: BTreeSet<Name>,
}

impl Document for Found {
    const KIND: &'static str = "found_devices";
}
