//! Connections to a broker, which carry the messages of `protocol`.

pub mod link;
pub mod operator_link;
pub mod throttle;

old_paths!(mqtt);
