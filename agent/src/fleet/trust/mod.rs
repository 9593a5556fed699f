//! The operator's side of trust updates: making them, sending them, and seeing who has taken them.

mod change;
mod checks;
mod overview;
mod reach;

pub(crate) use super::trust_file::{keys, read as recorded_updates};
pub(crate) use change::{Change, change};
pub(crate) use checks::Options;
pub(crate) use overview::{Overview, overview};
