//! The operator's side of trust updates: making them, sending them, and seeing who has taken them.

mod change;
mod overview;
mod reach;

pub(crate) use super::trust_file::keys;
pub(crate) use change::{Change, Options, change};
pub(crate) use overview::{Overview, overview};
