//! Reads the state folder into a `World`. Writes nothing, so commands can do it without the lock.

use crate::base::{Result, clock};
use crate::config::Config;
use crate::decide::{World, gate::Now};
use crate::records::{Slot, StoredSlot};
use crate::store::Store;
use std::collections::BTreeMap;
use std::sync::Arc;

pub fn stored_slots(store: &Store) -> Result<BTreeMap<Slot, StoredSlot>> {
    store.slots().into_iter().map(|slot| Ok((slot.clone(), store.load_slot(&slot)?))).collect()
}

pub fn world(config: Arc<Config>, store: &Store) -> Result<World> {
    let ledger = store.load_ledger()?;
    if ledger.is_none() {
        tracing::warn!(
            "the ledger is damaged; what is live stays live, but local overrides and holds are lost"
        );
    }
    let mut world = World {
        config,
        ledger: ledger.unwrap_or_default(),
        releases: store.accepted(),
        supplements: store.accepted(),
        stored_slots: stored_slots(store)?,
        held: store.blobs.held(),
        ..World::default()
    };
    world.ledger.uptime.enter_boot(&clock::boot_id());
    world.follow_links();
    Ok(world)
}

pub fn now(world: &World) -> Now {
    let is_trusted = |_: &_| world.config.idle.trust_clock || clock::is_synchronised();
    Now { moment: world.ledger.uptime.now(), local: clock::plausible_now().filter(is_trusted) }
}
