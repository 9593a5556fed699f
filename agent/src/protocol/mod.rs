//! What Stoker's processes say to each other, through a broker or a device's socket. It knows neither.
//! `docs/protocol.md` describes the fleet's messages.

pub mod attendance;
pub mod carried;
pub mod chunks;
pub mod command;
pub mod desired;
pub mod envelope;
pub mod orders;
pub mod question;
pub mod report;
pub mod selector;
pub mod status;
pub mod topics;
pub mod trust;
