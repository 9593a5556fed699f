//! The apps that load engines: their file layouts, and reloading them until they confirm.

pub mod announce;
pub(crate) mod contact;
pub mod hook;
pub mod layout;
mod numbers;
pub(crate) mod triton;
