//! Finds out whether this device can do its job: `doctor` looks, `selftest` tries, and `bundle` gathers a report.

mod apps;
mod broker;
pub mod bundle;
pub mod doctor;
mod memory;
mod scrub;
pub mod selftest;
mod upgrade;
mod verdict;
