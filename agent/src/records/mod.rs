//! What a device keeps in its state folder, as values. `store` reads and writes them.

pub mod engine;
mod history;
pub mod judgement;
pub mod ledger;
pub mod members;
pub mod numbers;
mod slot;

pub use engine::Engine;
pub use history::{HistoryEvent, TaskKind};
pub use ledger::{Ledger, Sources};
pub use slot::{Slot, StoredSlot};

/// The plan's name in an engine's folder and in a job's, which the Python worker knows too.
pub const PLAN: &str = "model.plan";
