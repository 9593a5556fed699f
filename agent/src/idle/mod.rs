//! Tells idle time from busy, and keeps a running builder out of the app's way.

mod cpu;
pub mod governor;
pub mod monitor;
mod window;

old_paths!(idle);
