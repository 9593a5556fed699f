//! Commands that change something, carried as counters in desired state. So they reach a device
//! that was offline, and a replay does nothing.

use crate::base::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

keywords!(
    /// What an operator can have devices do once.
    Order {
        Retry = "retry", Rebuild = "rebuild", BuildNow = "build_now", Cancel = "cancel",
        /// Only for a device that reports that it allows this, since 0.1.0 would refuse the whole document.
        ClearOverride = "clear_override",
    }
);

/// The orders for one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Orders {
    /// They wait until one of these is wanted, so that a late `cancel` cannot hit a later release.
    pub releases: Vec<Digest>,
    /// Each counter is the generation that last gave the order.
    pub given: BTreeMap<Order, u64>,
}

impl Orders {
    pub fn give(&mut self, order: Order, releases: Vec<Digest>, generation: u64) {
        if self.releases != releases {
            *self = Self { releases, given: BTreeMap::new() };
        }
        self.given.insert(order, generation);
    }

    /// Oldest first.
    pub fn since(&self, obeyed: u64) -> Vec<Order> {
        let mut new: Vec<_> = self.given.iter().filter(|(_, generation)| **generation > obeyed).collect();
        new.sort_by_key(|(_, generation)| **generation);
        new.into_iter().map(|(order, _)| *order).collect()
    }

    pub fn latest(&self) -> u64 {
        self.given.values().copied().max().unwrap_or(0)
    }
}
