//! Desired state: what should run, for the fleet or for one device.

use super::orders::Orders;
use super::selector::{Candidate, Selector};
use crate::base::document::Document;
use crate::base::{Digest, Error, Name, Result};
use crate::records::Sources;
use crate::records::ledger::Wish;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What should run, on the whole fleet or on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Desired {
    pub fleet: Name,
    /// Null on the fleet's topic.
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    pub generation: u64,
    /// The hash of the document that this one follows.
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Digest>,
    /// For every device that no rule selects.
    pub models: BTreeMap<Name, Target>,
    /// For each model, the last rule that selects a device wins.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<Name, Vec<Rule>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub orders: BTreeMap<Name, Orders>,
    /// Releases that devices roll back from, unless they are still meant to run them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<Digest>,
}

/// A target for the devices that it selects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub select: Selector,
    pub target: Target,
}

impl Desired {
    fn rules_for(&self, model: &Name) -> &[Rule] {
        self.rules.get(model).map_or(&[], Vec::as_slice)
    }

    pub fn selects_by_class(&self, model: &Name) -> bool {
        self.rules_for(model).iter().any(|rule| !rule.select.classes.is_empty())
    }

    pub fn target_for(&self, model: &Name, device: &Candidate) -> Option<&Target> {
        let rule = self
            .rules_for(model)
            .iter()
            .rfind(|rule| rule.select.selects(device, rule.target.release.as_ref()));
        rule.map(|rule| &rule.target).or(self.models.get(model))
    }
}

/// One model, in desired state and in the fleet file alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["release"]}, {"required": ["remove"], "properties": {"remove": {"const": true}}}]))]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Name")]
    pub version: Option<Name>,
    /// The hash of `release.json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Digest")]
    pub release: Option<Digest>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub remove: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stage: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub share: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub supplements: Vec<Digest>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

impl Target {
    pub fn to_wish(&self) -> Wish {
        Wish {
            release: self.release,
            version: self.version.clone(),
            sources: Sources { urls: self.urls.clone(), files: self.files.clone(), broker: true },
            supplements: self.supplements.clone(),
            stage: self.stage,
            share: self.share,
        }
    }
}

impl Document for Desired {
    const KIND: &'static str = "desired_state";

    fn check(&self) -> Result<()> {
        let ruled =
            self.rules.iter().flat_map(|(name, rules)| rules.iter().map(move |rule| (name, &rule.target)));
        for (name, target) in self.models.iter().chain(ruled) {
            if target.remove == target.release.is_some() {
                fail!(BadDocument, "the model {name} needs either a release or remove = true");
            }
        }
        if self.orders.values().any(|orders| orders.latest() > self.generation) {
            fail!(BadDocument, "an order's counter is above the generation");
        }
        Ok(())
    }
}

/// A document that passed its signature check, and its hash.
#[derive(Clone, Debug)]
pub struct Accepted {
    pub desired: Desired,
    pub id: Digest,
}

impl Accepted {
    pub fn check_address(&self, fleet: &Name, device: Option<&Name>) -> Result<()> {
        if self.desired.fleet != *fleet || self.desired.device.as_ref() != device {
            fail!(BadSignature, "this desired state was signed for another fleet or device");
        }
        Ok(())
    }

    /// Whether this replaces `held`. The same document again does not, and is no error.
    pub fn supersedes(&self, held: Option<&Self>) -> Result<bool> {
        let Some(held) = held else { return Ok(true) };
        let (new, old) = (self.desired.generation, held.desired.generation);
        if new < old {
            fail!(StaleGeneration, "generation {new} is older than generation {old}, which is in force");
        }
        if new == old && self.id != held.id {
            fail!(Fork, "generation {new} is in force with other content; two fleet files have diverged");
        }
        Ok(new > old)
    }

    /// The higher generation wins all the same. After a gap, the parent shows nothing.
    pub fn fork_from(&self, held: &Self) -> Option<Error> {
        let Desired { generation, parent, .. } = self.desired;
        (generation.checked_sub(1) == Some(held.desired.generation) && parent.is_some_and(|parent| parent != held.id)).then(|| {
            error!(Fork, "generation {generation} does not follow the one that was in force; two fleet files have diverged")
        })
    }
}
