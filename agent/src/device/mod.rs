//! Which board this is, and what its sensors say.

pub mod board;
pub mod files;
pub mod identity;
mod l4t;
pub(crate) mod memory;
mod modules;
pub mod nvml;
pub(crate) mod power;
pub mod sensors;

pub use board::Board;
pub use files::SystemFiles;
