//! Carries the core's changes of state out on the state folder.

use super::{Agent, load};
use crate::base::{Digest, Name, Result, document::Document};
use crate::decide::World;
use crate::decide::gate::Now;
use crate::reconcile::Host;
use crate::records::{Engine, Slot, StoredSlot};

impl Host for Agent {
    fn world(&self) -> &World {
        &self.world
    }

    fn world_mut(&mut self) -> &mut World {
        &mut self.world
    }

    fn now(&self) -> Now {
        load::now(&self.world)
    }

    fn adopt_wishes(&mut self) {
        Agent::adopt_wishes(self);
    }

    fn record(&mut self, slot: Option<&Slot>, version: Option<&Name>, event: &str, detail: String) {
        Agent::record(self, slot, version, event, detail);
    }

    fn save_ledger(&mut self) -> Result<()> {
        Agent::save_ledger(self)
    }

    fn save_ledger_if_possible(&mut self) {
        Agent::save_ledger_if_possible(self);
    }

    fn accept<T: Document>(&mut self, text: &str) -> Result<Digest> {
        self.store.accept::<T>(text)
    }

    fn load_slot(&mut self, slot: &Slot) -> Result<StoredSlot> {
        self.inventory_changed();
        self.stale = true;
        self.store.load_slot(slot)
    }

    fn save_record(&mut self, engine: &Engine) -> Result<()> {
        self.store.save_record(engine)
    }

    fn is_visibly_damaged(&self, engine: &Engine) -> bool {
        self.store.looks_touched(engine) && !self.store.is_intact(engine)
    }

    fn activate(&mut self, engine: &Engine) -> Result<()> {
        self.store.activate(engine)
    }

    fn remove_slot(&mut self, slot: &Slot) -> Result<()> {
        self.store.remove_slot(slot)
    }
}
