//! A set's engine: a record with no plan of its own, which names one engine of each member.

use super::engine::{Engine, MemberEngine};
use crate::base::{Digest, Name};
use std::collections::BTreeMap;

/// By the members' names.
pub type Members = BTreeMap<Name, MemberEngine>;

impl MemberEngine {
    pub fn of(engine: &Engine) -> Self {
        Self {
            engine: engine.id(),
            version: engine.version.clone(),
            release: engine.release,
            sha256: engine.sha256,
        }
    }
}

/// What stands for a release in the set of the engines that served by themselves, before their first set.
pub(crate) fn baseline_release(members: &Members) -> Digest {
    Digest::of_json(&members.iter().map(|(model, member)| (model, member.release)).collect::<Vec<_>>())
}

impl Engine {
    pub fn is_set(&self) -> bool {
        !self.members.is_empty()
    }

    /// Stoker made this set, so that the first real one has something to go back to.
    pub fn is_baseline(&self) -> bool {
        self.is_set() && self.release == baseline_release(&self.members)
    }

    /// Whether this is a set that has `other` as a member.
    pub fn holds(&self, other: &Engine) -> bool {
        self.runtime == other.runtime
            && self.members.get(&other.model).is_some_and(|member| member.engine == other.id())
    }
}
