//! `fleet rollback`: what goes back to which release. Nothing here touches the disk or the broker.

use super::census::Census;
use super::file::{Contents, Placement, Step, unknown_model};
use crate::base::{Digest, Name, Result, text};
use crate::protocol::desired::{Rule, Target};
use crate::protocol::selector::Selector;
use std::collections::{BTreeMap, BTreeSet};

/// With a version or a selection, doing it again changes nothing.
pub(crate) struct Rollback {
    pub to: Option<Name>,
    pub select: Selector,
}

/// The devices that a rollback takes from one version to another.
#[derive(serde::Serialize)]
pub(crate) struct Move {
    pub from: Option<Name>,
    pub to: Option<Name>,
    pub devices: Vec<Name>,
}

impl Rollback {
    /// Returns what it did, in words.
    pub fn apply(&self, model: &Name, file: &mut Contents) -> Result<String> {
        if !self.select.is_everyone() {
            let target = match &self.to {
                Some(version) => file.earlier_target(model, version)?,
                None => file.target_before(model, &self.select)?,
            };
            let version = text::or_unknown(target.version.as_ref());
            file.roll_back_some(model, Rule { select: self.select.clone(), target });
            return Ok(format!("{model} goes back to version {version} on {}", self.select));
        }
        match &self.to {
            Some(version) => file.roll_back_to(model, &file.earlier_target(model, version)?),
            None => file.roll_back(model)?,
        }
        let placement = file.all.placement(model);
        let versions = BTreeSet::from_iter(placement.targets().filter_map(|target| target.version.as_ref()));
        Ok(match text::join(versions, " and ").as_str() {
            "" => format!("{model} is withdrawn; a device with no earlier engine keeps it"),
            versions => format!("{model} goes back to version {versions}"),
        })
    }
}

/// Going by the devices' last reports. Pins and local overrides stay.
pub(crate) fn moves(model: &Name, before: &Contents, after: &Contents, census: &Census) -> Vec<Move> {
    let (states, mut groups) = ([before, after].map(|file| file.desired(None)), BTreeMap::<_, Vec<_>>::new());
    let everyone = Selector::default();
    for report in super::forecast::audience(census, before, model, &everyone) {
        let device = report.as_candidate(model);
        let [from, to] =
            states.each_ref().map(|state| state.as_ref()?.target_for(model, &device)?.version.clone());
        if from != to {
            groups.entry((from, to)).or_default().push(report.device.clone());
        }
    }
    groups.into_iter().map(|((from, to), devices)| Move { from, to, devices }).collect()
}

impl Contents {
    /// Undoes the unfinished rollout, or else the last change. One that withdrew itself counts too, so
    /// that a rollback "to be safe" does not take the fleet further back.
    pub fn roll_back(&mut self, model: &Name) -> Result<()> {
        if self.drop_rollout(model) {
            return Ok(());
        }
        self.known_targets(model).next().ok_or_else(|| unknown_model(model))?;
        let earlier = self.previous.get_mut(model).and_then(Vec::pop);
        let earlier = earlier
            .ok_or_else(|| error!(NoPreviousEngine, "the fleet file has nothing earlier for {model}"))?;
        self.go_back(model, earlier);
        Ok(())
    }

    /// Returns whether there was one.
    fn drop_rollout(&mut self, model: &Name) -> bool {
        self.withdraw_rollout(model);
        self.rollouts.remove(model).is_some()
    }

    fn go_back(&mut self, model: &Name, placement: Placement) {
        let releases = self.all.placement(model).releases();
        self.previous.retain(|_, placements| !placements.is_empty());
        self.all.set_placement(model, placement);
        self.withdraw(model, releases);
    }

    /// The earlier placements and the current one, oldest first.
    fn placements(&self, model: &Name) -> Vec<Placement> {
        self.previous.get(model).into_iter().flatten().cloned().chain([self.all.placement(model)]).collect()
    }

    /// Only a release that was rolled out and not withdrawn, so that a rollback skips no rollout's steps.
    fn earlier_target(&self, model: &Name, version: &Name) -> Result<Target> {
        self.known_targets(model).next().ok_or_else(|| unknown_model(model))?;
        let placements = self.placements(model);
        let rolled_out = placements.iter().rev().flat_map(Placement::rolled_out);
        let is_sound =
            |it: &&Target| !it.stage && it.release.is_some_and(|it| !self.all.withdrawn.contains(&it));
        let sound: Vec<_> = rolled_out.filter(is_sound).collect();
        match sound.iter().find(|target| target.version.as_ref() == Some(version)) {
            Some(target) => Ok((*target).clone()),
            None => fail!(
                NoPreviousEngine,
                "{model} cannot go back to version {version}, only to one of [{}]; use `stoker fleet rollout`",
                text::join(BTreeSet::from_iter(sound.iter().filter_map(|it| it.version.as_ref())), ", ")
            ),
        }
    }

    /// What the selected devices had before the rollout that is recorded, or else before the last change.
    fn target_before(&self, model: &Name, select: &Selector) -> Result<Target> {
        let placements = self.placements(model);
        let before = placements.iter().rev().nth(usize::from(!self.rollouts.contains_key(model)));
        let version = before.and_then(|placement| {
            let rule = placement.rules.iter().rfind(|rule| rule.select == *select);
            rule.map(|rule| &rule.target).or(placement.everyone.as_ref())?.version.as_ref()
        });
        self.known_targets(model).next().ok_or_else(|| unknown_model(model))?;
        let unclear =
            || error!(NoPreviousEngine, "it is not clear what {select} had before; name it with --to");
        self.earlier_target(model, version.ok_or_else(unclear)?)
    }

    /// Every release that came after `target` gives way to it. Older ones, and removals, stay where they are.
    fn roll_back_to(&mut self, model: &Name, target: &Target) {
        let placements = self.placements(model);
        let age = |release: Option<Digest>| {
            placements.iter().position(|it| it.targets().any(|it| it.release == release))
        };
        let is_newer = |it: &Target| it.release.is_some() && age(it.release) > age(target.release);
        if self.rollouts.get(model).is_some_and(|record| record.target.release != target.release) {
            self.drop_rollout(model);
        }
        let mut placement = self.all.placement(model);
        let ruled = placement.rules.iter_mut().map(|rule| &mut rule.target);
        ruled.chain(&mut placement.everyone).filter(|it| is_newer(it)).for_each(|it| it.clone_from(target));
        if placement.rules.iter().all(|rule| Some(&rule.target) == placement.everyone.as_ref()) {
            placement.rules.clear();
        }
        // A later rollback must not come upon what this one has left behind.
        let is_ahead = |it: &Placement| it.targets().any(is_newer) || it.releases() == placement.releases();
        if let Some(previous) = self.previous.get_mut(model) {
            previous.retain(|it| !is_ahead(it));
        }
        if placement != self.all.placement(model) {
            self.go_back(model, placement);
        }
    }

    /// It is no change that a later rollback undoes, and a rollout that is under way leaves those devices alone.
    fn roll_back_some(&mut self, model: &Name, rule: Rule) {
        let put_last = |rules: &mut Vec<Rule>| {
            rules.retain(|old| old.select != rule.select);
            rules.push(rule.clone());
        };
        put_last(self.all.rules.entry(model.clone()).or_default());
        if let Some(record) = self.rollouts.get_mut(model).filter(|record| record.step != Step::Withdrawn) {
            put_last(&mut record.progress.rolled_back);
        }
    }
}
