//! Releases: what they hold, and how they are signed and read.

pub(crate) mod bundle;
pub mod contents;
pub(crate) mod delta;
mod engine_key;
pub mod features;
pub mod folder;
pub mod io_format;
pub mod keys;
pub mod manifest;
mod passed_on;
pub(crate) mod patches;
pub mod recipe;
mod role;
pub mod samples;
pub mod set;
pub mod shapes;
mod signature;
pub mod supplement;
pub mod support;
pub mod variant;

pub use manifest::{Manifest, Member, NamedFile, Prebuilt};
pub use role::Role;
pub use supplement::Supplement;
pub use variant::Variant;

old_paths!(release);
