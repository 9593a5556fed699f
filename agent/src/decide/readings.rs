//! What the board's sensors say, as far as a decision depends on it.

use crate::base::Span;
use crate::runtime::memory::Swap;

/// Whether the board has been idle for long enough.
#[derive(Clone, Debug, PartialEq)]
pub enum Quiet {
    Yes,
    /// Idle so far, with this much of the window left.
    Listening(Span),
    Busy(String),
}

/// What the sensors say. `None` is a sensor that this machine lacks.
#[derive(Clone, Debug)]
pub struct Readings {
    pub quiet: Quiet,
    /// The RAM that can be had without swapping.
    pub available: Option<u64>,
    pub swap: Swap,
    /// A discrete GPU's own memory.
    pub gpu_free: Option<u64>,
    pub celsius: Option<f64>,
}

impl Default for Readings {
    fn default() -> Self {
        Self {
            quiet: Quiet::Listening(Span(0)),
            available: None,
            swap: Swap::default(),
            gpu_free: None,
            celsius: None,
        }
    }
}

impl Readings {
    pub fn too_hot(&self, limit: f64) -> Option<String> {
        self.celsius
            .filter(|celsius| *celsius >= limit)
            .map(|celsius| format!("the chip is at {celsius:.0} °C (limit {limit:.0})"))
    }
}
