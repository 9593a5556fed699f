//! How far a device has come with a release. Rollouts and `fleet status` judge it alike.

use crate::base::{Digest, Error};
use crate::protocol::status::{ModelStatus, State};

/// Where a device stands with one release.
#[derive(Clone, Debug)]
pub enum Standing {
    /// Live and confirmed by its apps, or staged where that was asked for.
    Done,
    Working,
    Failed(Error),
}

impl Standing {
    /// That of the slot which is furthest behind. A state that this version does not know is not done.
    pub(crate) fn of<'a>(
        slots: impl Iterator<Item = &'a ModelStatus>,
        release: Digest,
        staged: bool,
    ) -> Self {
        let of_slot = |status: &ModelStatus| {
            let is_live = status.release == Some(release);
            match (status.state, &status.error, &status.unconfirmed) {
                _ if status.wanted_release != Some(release) => Self::Working,
                (State::Failed | State::Unloadable, Some(error), _) => Self::Failed(error.clone()),
                (State::Installed, _, Some(error)) if is_live => Self::Failed(error.clone()),
                (State::Installed | State::Serving, ..) if is_live => Self::Done,
                (State::Staged, ..) if staged => Self::Done,
                _ => Self::Working,
            }
        };
        let worst = slots.map(of_slot).max_by_key(|standing| match standing {
            Self::Done => 0,
            Self::Working => 1,
            Self::Failed(_) => 2,
        });
        worst.unwrap_or(Self::Working)
    }
}
