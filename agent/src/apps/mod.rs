//! The apps that load engines: their file layouts, and reloading them until they confirm.

pub mod announce;
pub mod hook;
pub mod layout;
mod numbers;
mod triton;
