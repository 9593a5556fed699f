//! What the fleet file holds, and the desired state that follows from it.

use crate::advance::Record;
use crate::base::{Digest, Name, document::Document};
use crate::protocol::desired::{Desired, Rule, Target};
use crate::protocol::{orders::Orders, selector::Labels};
use crate::release::keys::Fingerprint;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// All that a fleet file says.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contents {
    pub format: i64,
    pub fleet: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub all: Section,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<Name, Section>,
    /// By model, those that are under way or were stopped.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<Name, Record>,
    /// By model, what `fleet rollback` goes back to, latest last.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub previous: BTreeMap<Name, Vec<Placement>>,
}

/// What is published on one topic: the fleet's, or one device's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    /// Of an enrolled device's key.
    pub fingerprint: Option<Fingerprint>,
    #[serde(skip_serializing_if = "is_default")]
    pub builder: bool,
    /// As the device last reported them, so that a broker cannot spare a class its canary by hiding it.
    #[serde(skip_serializing_if = "is_default")]
    pub classes: Vec<String>,
    /// The operator's, which count beside the device's own.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u32,
    /// The hash of the document with that generation, of the one before, and the key that signed it.
    pub published: Option<Digest>,
    pub parent: Option<Digest>,
    pub signer: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn: Vec<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub models: BTreeMap<Name, Target>,
    #[serde(skip_serializing_if = "is_default")]
    pub rules: BTreeMap<Name, Vec<Rule>>,
    #[serde(skip_serializing_if = "is_default")]
    pub orders: BTreeMap<Name, Orders>,
}

/// Where one model's releases go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    pub everyone: Option<Target>,
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Vec<Rule>,
}

impl Placement {
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.everyone.iter().chain(self.rules.iter().map(|rule| &rule.target))
    }

    /// Newest first, without what is left of rollouts that did not finish.
    pub(crate) fn rolled_out(&self) -> impl Iterator<Item = &Target> {
        let finished = self.rules.iter().rev().filter(|rule| rule.select.up_to_rank.is_none());
        finished.map(|rule| &rule.target).chain(&self.everyone)
    }

    pub fn releases(&self) -> Vec<Digest> {
        self.targets().filter_map(|target| target.release).collect()
    }
}

impl Section {
    pub fn placement(&self, model: &Name) -> Placement {
        Placement {
            everyone: self.models.get(model).cloned(),
            rules: self.rules.get(model).cloned().unwrap_or_default(),
        }
    }

    pub fn set_placement(&mut self, model: &Name, Placement { everyone, rules }: Placement) {
        self.models.remove(model);
        self.rules.remove(model);
        self.models.extend(everyone.map(|target| (model.clone(), target)));
        self.rules.extend((!rules.is_empty()).then(|| (model.clone(), rules)));
    }
}

impl Contents {
    pub fn section(&self, device: Option<&Name>) -> Option<&Section> {
        device.map_or(Some(&self.all), |device| self.devices.get(device))
    }

    pub fn section_mut(&mut self, device: Option<&Name>) -> &mut Section {
        match device {
            Some(device) => self.devices.entry(device.clone()).or_default(),
            None => &mut self.all,
        }
    }

    /// The document for a section as it stands; `None` if it has never had anything to say.
    pub fn desired(&self, device: Option<&Name>) -> Option<Desired> {
        let section = self.section(device)?;
        let mut rules = section.rules.clone();
        for (model, rollout) in self.rollouts.iter().filter(|_| device.is_none()) {
            rules.entry(model.clone()).or_default().extend(rollout.rules());
        }
        rules.retain(|_, rules| !rules.is_empty());
        for rules in rules.values_mut() {
            *rules = rules.drain(..).flat_map(|rule| self.spell_out(rule)).collect();
        }
        let is_blank = section.generation == 0
            && section.models.is_empty()
            && rules.is_empty()
            && section.orders.is_empty();
        (!is_blank).then(|| Desired {
            fleet: self.fleet.clone(),
            device: device.cloned(),
            generation: section.generation.into(),
            parent: section.parent,
            models: section.models.clone(),
            rules,
            orders: section.orders.clone(),
            withdrawn: section.withdrawn.clone(),
        })
    }

    /// 0.1.0 cannot read such a file.
    pub fn has_labels(&self) -> bool {
        self.devices.values().any(|section| !section.labels.is_empty())
    }

    /// The oldest that says what the file means.
    pub(super) fn oldest_format(&self) -> i64 {
        let is_new = |it: &Record| it.policy.is_some() || !it.progress.rolled_back.is_empty();
        if self.has_labels() || self.rollouts.values().any(is_new) { 2 } else { 1 }
    }

    /// Whether the section says just what was last published from it.
    pub(crate) fn is_published(&self, device: Option<&Name>) -> bool {
        let published = self.section(device).and_then(|section| section.published);
        self.desired(device).is_none_or(|desired| Some(Digest::of(&desired.to_compact())) == published)
    }

    pub fn is_pinned(&self, device: &Name, model: &Name) -> bool {
        self.devices.get(device).is_some_and(|section| section.models.contains_key(model))
    }

    /// Every target that some device is meant to have now.
    pub fn current_targets<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a Target> {
        let ruled = self.all.rules.get(model).into_iter().flatten().map(|rule| &rule.target);
        let sections = [&self.all].into_iter().chain(self.devices.values());
        (self.rollouts.get(model).map(|rollout| &rollout.target).into_iter())
            .chain(ruled)
            .chain(sections.filter_map(|section| section.models.get(model)))
    }

    /// The current ones first, then the earlier ones, latest first.
    pub fn known_targets<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a Target> {
        self.current_targets(model)
            .chain(self.previous.get(model).into_iter().flatten().rev().flat_map(Placement::targets))
    }
}
