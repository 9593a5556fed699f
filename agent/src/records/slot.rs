//! One model on one runtime, and the engines that are stored for it.

use super::engine::Engine;
use crate::base::Name;

/// One model on one runtime.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub model: Name,
    pub runtime: Name,
}

impl Slot {
    pub fn of(engine: &Engine) -> Self {
        Self { model: engine.model.clone(), runtime: engine.runtime.clone() }
    }
}

/// What a slot's folder holds: its engines, and the id of the one that `current` points at.
#[derive(Clone, Debug, Default)]
pub struct StoredSlot {
    /// Oldest first.
    pub engines: Vec<Engine>,
    pub current: Option<String>,
}

impl StoredSlot {
    pub fn get(&self, id: &str) -> Option<&Engine> {
        self.engines.iter().find(|engine| engine.id() == id)
    }

    pub fn live(&self) -> Option<&Engine> {
        self.get(self.current.as_ref()?)
    }

    pub fn next_sequence(&self) -> u64 {
        self.engines.last().map_or(1, |newest| newest.sequence + 1)
    }
}
