//! Finds out whether this device can do its job: `doctor` looks, and `selftest` tries.

mod apps;
mod broker;
pub mod doctor;
mod memory;
pub mod selftest;
mod upgrade;
mod verdict;
