//! Picks the next step of a rollout from its record, the fleet's reports and the time.
//!
//! The steps are builders, canaries and waves. The last two go through the same phases: their devices work, they
//! soak, and they may wait for an approval. Each phase is in the record, so any process can take the next step.

mod builders;
pub mod failure;
mod machine;
mod policy;
mod record;
pub mod requirement;
mod sight;
pub mod standing;
mod steering;
mod time;
mod turn;
mod waves;

pub use machine::step;
pub(crate) use policy::parse_wave;
pub use policy::{Allowance, Group, Policy};
pub use record::{Build, Phase, Progress, Queue, Record, Step};
pub use sight::{Builder, Device, Link, Sight, Tally};
pub use time::Time;
pub use turn::{Milestone, Next, Reason, Turn};
pub use waves::wave_size;
