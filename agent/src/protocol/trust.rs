//! Trust updates: numbered lists of keys, each signed by a root key of the list before it.
//!
//! This follows TUF's rotation of root keys, with a threshold of one. The signer must be a root key both before
//! and after the update, so whoever takes a root key away has shown that another one works.

use crate::base::document::Document;
use crate::base::{Name, Result, text};
use crate::release::Role;
use crate::release::keys::{Signed, TrustedKeys};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Numbers may be skipped, but not so many that they could be used up.
pub(crate) const LARGEST_LEAP: u64 = 10_000;

/// All the keys that are trusted from afar, in place of those of the update before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Update {
    pub fleet: Name,
    pub number: u64,
    /// The fleet's generation at the time. Once a removed key's generations are void, nothing older can be replayed.
    pub min_generation: u64,
    pub keys: Vec<Grant>,
}

/// A key, and what it is trusted with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// For people.
    pub name: Name,
    /// The second line of its `.pub` file.
    pub key: String,
    pub roles: BTreeSet<Role>,
}

impl Grant {
    pub(crate) fn id(&self) -> String {
        TrustedKeys::one(&self.key).map(|key| key.ids().concat()).unwrap_or_default()
    }
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match text::join(&self.roles, " and ").as_str() {
            "" => write!(f, "{} ({}) is no longer trusted", self.name, self.id()),
            roles => write!(f, "{} ({}) is trusted as a {roles} key", self.name, self.id()),
        }
    }
}

impl Update {
    pub(crate) fn trusted(&self) -> TrustedKeys {
        let of = |grant: &Grant| {
            Some(TrustedKeys::one(&grant.key).ok()?.with_roles(&Vec::from_iter(grant.roles.clone())))
        };
        self.keys.iter().filter_map(of).fold(TrustedKeys::default(), TrustedKeys::and)
    }

    /// Adds the key, or more roles for it. Returns what it did, in words.
    pub(crate) fn grant(&mut self, new: Grant) -> Result<String> {
        // A builder that was reflashed has a new key.
        self.keys.retain(|old| {
            old.name != new.name
                || old.key == new.key
                || old.roles != [Role::Builder].into()
                || old.roles != new.roles
        });
        if !self.keys.iter().any(|old| old.key == new.key) {
            if self.keys.iter().any(|old| old.name == new.name) {
                fail!(BadArguments, "another key is called {}; give this one a --name", new.name);
            }
            self.keys.push(new.clone());
        }
        let listed = self.keys.iter_mut().filter(|listed| listed.key == new.key);
        Ok(listed
            .map(|listed| {
                listed.roles.extend(&new.roles);
                listed.to_string()
            })
            .collect())
    }

    /// Takes `roles` from the key with this name, id or line, or all of them. Returns what it did, in words.
    pub(crate) fn revoke(&mut self, key: &str, roles: &[Role]) -> Result<String> {
        let key = key.trim();
        let is_meant = |grant: &&mut Grant| {
            *grant.name == *key || grant.key == key || grant.id().eq_ignore_ascii_case(key)
        };
        let Some(grant) = self.keys.iter_mut().find(is_meant) else {
            fail!(
                BadArguments,
                "the trust updates have no such key, only {}; one that a device's config lists is removed there",
                text::join(self.keys.iter().map(|grant| &grant.name), ", ")
            );
        };
        grant.roles.retain(|role| !roles.is_empty() && !roles.contains(role));
        let outcome = grant.to_string();
        self.keys.retain(|grant| !grant.roles.is_empty());
        Ok(outcome)
    }

    fn roots(&self) -> BTreeSet<&str> {
        self.keys.iter().filter(|grant| grant.roles.contains(&Role::Root)).map(|grant| &*grant.key).collect()
    }
}

impl Document for Update {
    const KIND: &'static str = "trust_update";

    fn check(&self) -> Result<()> {
        let mut ids = BTreeSet::new();
        for grant @ Grant { name, roles, .. } in &self.keys {
            TrustedKeys::one(&grant.key).map_err(|error| error!(BadDocument, "{name}: {error}"))?;
            if !ids.insert(grant.id()) {
                fail!(BadDocument, "two keys have the id {}", grant.id());
            }
            if roles.is_empty() || (roles.contains(&Role::Builder) && roles.len() > 1) {
                fail!(BadDocument, "{name} needs a role, and a builder can have no other");
            }
        }
        Ok(())
    }
}

/// Signed updates as they are kept in a file, oldest first, and not yet checked.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Updates {
    pub updates: Vec<Signed>,
}

impl Document for Updates {
    const KIND: &'static str = "trust_updates";
}

/// The updates that lead from the root keys of a config to the keys that are trusted now.
#[derive(Clone)]
pub(crate) struct Chain {
    fleet: Name,
    first_roots: TrustedKeys,
    /// The latest, and those before it that a latecomer needs to get there.
    taken: Vec<(Signed, Update)>,
}

impl Chain {
    pub fn new(fleet: Name, first_roots: &TrustedKeys) -> Self {
        Self { fleet, first_roots: first_roots.only(Role::Root), taken: Vec::new() }
    }

    pub fn latest(&self) -> Option<&Update> {
        self.taken.last().map(|(_, update)| update)
    }

    /// Zero before the first update.
    pub fn number(&self) -> u64 {
        self.latest().map_or(0, |update| update.number)
    }

    pub fn keys(&self) -> TrustedKeys {
        self.latest().map_or_else(|| self.first_roots.clone(), Update::trusted)
    }

    pub fn signed(&self) -> Vec<Signed> {
        self.taken.iter().map(|(signed, _)| signed.clone()).collect()
    }

    /// The ids of the root keys that have signed the updates after `number`.
    pub fn signers_after(&self, number: u64) -> impl Iterator<Item = String> {
        self.taken
            .iter()
            .filter(move |(_, update)| update.number > number)
            .filter_map(|(signed, _)| signed.signer())
    }

    /// Takes each update that it can, and fails unless it ends on the last. The earlier ones may well be old, or be
    /// signed by a root key that was retired before this device was set up.
    pub fn follow(&mut self, offered: &[Signed]) -> Result<()> {
        let Some((last, earlier)) = offered.split_last() else { return Ok(()) };
        earlier.iter().for_each(|signed| drop(self.take(signed)));
        self.take(last)
    }

    pub fn take(&mut self, signed: &Signed) -> Result<()> {
        let held = self.number();
        let known = self.taken.iter().find(|(taken, _)| taken.text == signed.text);
        let update: Update = match known {
            Some((_, update)) if update.number == held => return Ok(()),
            Some((_, update)) => update.clone(),
            None => self.keys().open(signed)?,
        };
        let number = update.number;
        if update.fleet != self.fleet {
            fail!(BadSignature, "trust update {number} was signed for another fleet");
        }
        if number == held && held > 0 {
            fail!(
                Fork,
                "trust update {number} is in force with other content; two trust files have diverged"
            );
        }
        if number <= held {
            fail!(StaleGeneration, "trust update {number} is older than update {held}, which is in force");
        }
        if number - held > LARGEST_LEAP {
            fail!(BadDocument, "trust update {number} is too far ahead of update {held}");
        }
        if update.trusted().verify(signed, Update::KIND).is_err() {
            fail!(
                LockedOut,
                "trust update {number} takes the root role from the key that signed it, which could lock everyone \
                 out; add another root key first, and sign with that"
            );
        }
        // It opens no door that the one before it does not.
        if let [.., (before, earlier), (last, latest)] = &self.taken[..]
            && (before.signer(), earlier.roots()) == (last.signer(), latest.roots())
        {
            self.taken.pop();
        }
        self.taken.push((signed.clone(), update));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
