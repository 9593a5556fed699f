//! The operator's side: the fleet file, what devices report, rollouts, and serving files over the broker.

pub mod census;
pub mod changes;
pub mod editor;
pub mod file;
pub mod forecast;
pub mod observer;
pub mod overview;
pub mod page;
pub mod rollout;
pub mod serve;
pub mod standing;
