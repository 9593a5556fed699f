//! The agent, which is the daemon or one command's helper. Its main loop alone changes the ledger and the
//! `current` links; slow work runs on other threads and comes back as an `Event`.
//!
//! `agent` is that loop. Each of its parts owns its own state, and is lent the `DeviceState` for a call.

mod agent;
mod app_files;
mod desired;
pub mod device_key;
mod disk;
mod event;
mod jobs;
pub mod load;
pub mod logs;
mod measuring;
mod metrics;
pub(crate) mod outcome;
pub mod owner;
pub mod probing;
mod scheduler;
pub mod sharing;
mod state;
pub mod status;
mod systemd;
pub(crate) mod trust;
mod uplink;

pub use crate::socket::server::Answer;
pub use agent::{Agent, Role};
pub use event::Event;

old_paths!(daemon);
