//! Carries decisions, orders and the outcomes of jobs out: changes the `World`, and stores that through a `Host`.

mod assignment;
mod conversion;
mod host;
pub mod memory;
pub mod orders;
pub mod outcomes;
pub mod schedule;
mod switching;

pub use assignment::{Assignment, open_document};
pub use host::Host;
