//! Takes a release to a fleet. `advance` picks each step, and this module records it and carries it out.

mod attended;
pub mod builders;
mod canaries;
mod cautions;
mod dry_run;
mod errand;
pub(crate) mod folders;
mod host_check;
mod hosting;
pub(crate) mod leases;
mod mover;
mod notices;
mod notifier;
mod options;
mod outcome;
mod patching;
mod plans;
mod retries;
mod survey;
mod upkeep;
pub(crate) mod wait;
mod widening;

pub use crate::advance::{Allowance, Build, Group, Record, Step};
pub use attended::Rollout;
pub(crate) use dry_run::DryRun;
pub use hosting::Hosting;
pub(crate) use mover::{Means, Mover};
pub(crate) use notifier::Notifier;
pub use notifier::Recipients;
pub use options::Options;
pub(crate) use outcome::stoppage;
pub use outcome::{Ending, Event, Outcome};
pub(crate) use retries::Setback;
pub(crate) use upkeep::Upkeep;

old_paths!(fleet::rollout);
