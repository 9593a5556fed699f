//! All that a change of state needs from outside the `World`.

use crate::base::document::Document;
use crate::base::{Digest, Name, Result};
use crate::decide::World;
use crate::decide::gate::Now;
use crate::records::{Engine, HistoryEvent, Slot, StoredSlot};

/// The daemon answers from the state folder and the clocks, and the simulation from memory, so both
/// make the same changes in the same order.
pub trait Host {
    fn world(&self) -> &World;
    fn world_mut(&mut self) -> &mut World;
    fn now(&self) -> Now;

    /// Calls `orders::follow_fleet` with the desired state that is in force.
    fn adopt_wishes(&mut self);
    /// Adds to the history.
    fn record(&mut self, slot: Option<&Slot>, version: Option<&Name>, event: HistoryEvent, detail: String);
    fn save_ledger(&mut self) -> Result<()>;
    /// For steps that a full disk must not stop.
    fn save_ledger_if_possible(&mut self);
    /// Keeps a release's or a supplement's document, and returns its hash.
    fn accept<T: Document>(&mut self, text: &str) -> Result<Digest>;

    fn load_slot(&mut self, slot: &Slot) -> Result<StoredSlot>;
    fn save_record(&mut self, engine: &Engine) -> Result<()>;
    /// Hashes the plan only if it shows signs of having been written to.
    fn is_visibly_damaged(&self, engine: &Engine) -> bool;
    /// Points `current` at the engine.
    fn activate(&mut self, engine: &Engine) -> Result<()>;
    fn remove_slot(&mut self, slot: &Slot) -> Result<()>;
}
