//! The operator's side: the fleet file, what devices report, rollouts, and serving files over the broker.

pub(crate) mod carried;
pub mod census;
pub mod changes;
pub(crate) mod controller;
mod dashboard;
pub mod editor;
pub(crate) mod enrolment;
pub mod file;
pub mod forecast;
pub(crate) mod history;
pub(crate) mod listing;
pub mod observer;
pub(crate) mod overrides;
pub mod overview;
pub mod page;
pub(crate) mod pull;
pub(crate) mod questions;
pub(crate) mod rollback;
pub mod rollout;
mod roster;
pub mod serve;
pub(crate) mod trust;
mod trust_file;

old_paths!(fleet);
