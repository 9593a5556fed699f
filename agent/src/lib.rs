//! Stoker keeps the right TensorRT engine on every NVIDIA Jetson of a fleet.
//!
//! This library exists for the `stoker` binary and its tests, and is not a stable interface.
//! `docs/architecture.md` is the map.

#[macro_use]
pub mod base;
#[macro_use]
mod old_paths;

pub mod advance;
pub mod apps;
pub mod builder;
mod checks;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod decide;
pub mod device;
pub mod diagnose;
pub mod fetch;
pub mod fleet;
pub mod idle;
mod install;
pub mod judge;
pub mod model;
pub mod mqtt;
pub mod net;
pub mod pack;
pub mod protocol;
pub mod reconcile;
pub mod records;
pub mod release;
pub mod runtime;
mod setup;
pub mod socket;
pub mod store;
#[cfg(test)]
mod testing;
