//! The keys that a config trusts, and with what.

use super::section;
use crate::base::Result;
use crate::release::{Role, keys::TrustedKeys};
use serde::Deserialize;
use std::path::PathBuf;

section!(Trust {
    /// These sign releases and move rollouts.
    keys: Vec<PathBuf> = Vec::new(),
    release_keys: Vec<PathBuf> = Vec::new(),
    rollout_keys: Vec<PathBuf> = Vec::new(),
    builder_keys: Vec<PathBuf> = Vec::new(),
    /// With any, trust updates are taken. The first one replaces these, and none touches the other lists.
    root_keys: Vec<PathBuf> = Vec::new(),
    allow_clear_override: bool = false,
});

impl Trust {
    pub(crate) fn lists_no_key(&self) -> bool {
        self.clone().paths_mut().next().is_none()
    }

    pub(super) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { keys, release_keys, rollout_keys, builder_keys, root_keys, .. } = self;
        [keys, release_keys, rollout_keys, builder_keys, root_keys].into_iter().flatten()
    }

    /// Reads each key but the root keys, with the roles of its list.
    pub(crate) fn read_each(&self) -> impl Iterator<Item = Result<TrustedKeys>> {
        let lists = [
            (&self.keys, Role::OPERATOR),
            (&self.release_keys, &[Role::Release]),
            (&self.rollout_keys, &[Role::Rollout]),
            (&self.builder_keys, &[Role::Builder]),
        ];
        lists.into_iter().flat_map(|(paths, roles)| {
            paths.chunks(1).map(|path| TrustedKeys::load(path).map(|key| key.with_roles(roles)))
        })
    }

    pub(crate) fn read_roots(&self) -> Result<TrustedKeys> {
        TrustedKeys::load(&self.root_keys).map(|keys| keys.with_roles(&[Role::Root]))
    }
}
