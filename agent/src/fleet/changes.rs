//! The ways in which commands change the fleet file. Nothing here touches the disk or the broker.

use super::census::Census;
use super::file::{Contents, Placement, Record, Step, unknown_model};
use super::rollback::Rollback;
use crate::advance::Time;
use crate::base::{Digest, Name, Result, text};
use crate::protocol::desired::{Rule, Target};
use crate::protocol::orders::Order;
use crate::protocol::selector::Selector;
use std::collections::BTreeSet;

const PREVIOUS_KEPT: usize = 5;
const WITHDRAWN_KEPT: usize = 16;

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}

/// What one of the operator's short commands asks for a model.
pub(crate) enum Change {
    Rollback(Rollback),
    Steer(Steering, Time),
    /// With no version, to the one that is live.
    Pin {
        device: Name,
        version: Option<Name>,
    },
    Unpin {
        device: Name,
    },
    Remove(Selector),
    /// With no device, for all.
    Order(Order, Vec<Name>),
}

/// What an operator can say to a rollout that is recorded.
#[derive(Clone, Copy)]
pub enum Steering {
    Pause,
    Resume,
    Abort,
    Promote { force: bool },
}

impl Change {
    /// It must not wait for devices that may be absent.
    pub(super) fn is_urgent(&self) -> bool {
        matches!(self, Self::Rollback(_) | Self::Steer(Steering::Pause | Steering::Abort, _))
    }

    /// Those whose own document it changes.
    pub(super) fn devices(&self) -> &[Name] {
        match self {
            Self::Pin { device, .. } | Self::Unpin { device } => std::slice::from_ref(device),
            Self::Order(_, devices) => devices,
            Self::Rollback(_) | Self::Steer(..) | Self::Remove(_) => &[],
        }
    }

    /// Returns what it did, in words.
    pub(super) fn apply(&self, model: &Name, file: &mut Contents, census: &Census) -> Result<String> {
        // A mistyped id would get a document that nobody reads.
        let unknown = self.devices().iter().find(|id| !census.devices.contains_key(id));
        if let Some(id) = unknown.filter(|_| !matches!(self, Self::Unpin { .. })) {
            fail!(
                UnknownDevice,
                "{id} has never reported and is not enrolled; `stoker fleet status` lists the devices"
            );
        }
        Ok(match self {
            Self::Rollback(rollback) => rollback.apply(model, file)?,
            Self::Steer(steering, now) => file.steer(model, *steering, *now)?,
            Self::Pin { device, version } => {
                let mut statuses = census.report_of(device).into_iter().flat_map(|report| &report.models);
                let live = statuses.find(|status| status.name == *model).and_then(|status| status.release);
                if version.is_none() && live.is_none() {
                    fail!(UnknownModel, "{device} reports no live engine of {model}; give --version");
                }
                let pinned = file.pin(device, model, |target| {
                    if version.is_some() { target.version == *version } else { target.release == live }
                })?;
                format!("{device} is pinned to {model} {}", text::or_unknown(pinned.version))
            }
            Self::Unpin { device } => {
                file.unpin(device, model)?;
                format!("{device} follows the rollouts of {model} again")
            }
            Self::Remove(select) => {
                let mut statuses = census.reports().flat_map(|report| &report.models);
                if !statuses.any(|status| status.name == *model)
                    && !census.reports().any(|report| report.leaves_out(model))
                    && file.known_targets(model).next().is_none()
                {
                    fail!(UnknownModel, "neither the fleet file nor any device has a model called {model}");
                }
                file.remove_model(model, select.clone());
                format!("{model} is to be removed from {select}, unless it is pinned there")
            }
            Self::Order(order, devices) => {
                file.give_order(*order, model, devices)?;
                let whom = if devices.is_empty() { "every device".into() } else { text::join(devices, ", ") };
                format!("{order} of {model} is ordered for {whom}; one that is offline obeys when it returns")
            }
        })
    }
}

impl Contents {
    pub fn refuse_reused_version(&self, model: &Name, version: &Name, release: Digest) -> Result<()> {
        if self
            .known_targets(model)
            .any(|old| old.version.as_ref() == Some(version) && old.release != Some(release))
        {
            fail!(
                VersionConflict,
                "version {version} of {model} is out already with other content; give this one a new version"
            );
        }
        Ok(())
    }

    /// A rule for everyone replaces all others. Pins are in the devices' own sections, and stay.
    pub fn place(&mut self, model: &Name, rules: Vec<Rule>) {
        let before = self.all.placement(model);
        let mut after = before.clone();
        for rule in rules {
            if rule.select.is_everyone() {
                after = Placement { everyone: Some(rule.target), rules: Vec::new() };
            } else {
                after.rules.retain(|old| old.select != rule.select);
                after.rules.push(rule);
            }
        }
        // Renewing links, or ending a stage, is nothing to roll back.
        let outline = |placement: &Placement| {
            (placement.targets().map(|target| target.release).collect::<Vec<_>>(), placement.rules.len())
        };
        if outline(&before) != outline(&after) {
            let previous = self.previous.entry(model.clone()).or_default();
            previous.push(before);
            keep_last(previous, PREVIOUS_KEPT);
        }
        self.all.set_placement(model, after);
    }

    /// The rules that placing a release for `select` drops.
    pub(crate) fn rules_cleared_by(&self, model: &Name, select: &Selector) -> Vec<Rule> {
        if select.is_everyone() { self.all.placement(model).rules } else { Vec::new() }
    }

    /// Whether the release is the rule for the selected devices.
    pub(crate) fn is_placed(&self, model: &Name, release: Digest, select: &Selector) -> bool {
        let placement = self.all.placement(model);
        let rule = placement.rules.iter().find(|rule| rule.select == *select);
        let target = rule.map(|rule| &rule.target).or(placement.everyone.as_ref());
        target.is_some_and(|target| target.release == Some(release))
    }

    /// The record that takes the rule's release to its devices: the one that is there, or a new one in its place.
    pub fn begin_rollout(&mut self, model: &Name, rule: Rule) -> &mut Record {
        let retries = rule.target.release.is_some_and(|release| self.readmit(model, release));
        let resumed = self.rollouts.get(model).filter(|old| old.is_for(&rule) && old.step != Step::Withdrawn);
        // Only a change to the desired state brings a new generation for the devices to report.
        let generation = match resumed {
            Some(old) if retries || old.target != rule.target => self.all.generation.saturating_add(1),
            Some(old) if old.policy.is_none() => self.all.generation,
            Some(old) => old.progress.generation,
            None => {
                self.settle_rollout(model);
                self.all.generation.saturating_add(1)
            }
        };
        let record = self
            .rollouts
            .entry(model.clone())
            .or_insert_with(|| Record::new(rule.select, rule.target.clone()));
        (record.target, record.progress.generation) = (rule.target, generation);
        record
    }

    /// Takes the record that a step has come to.
    pub fn record_step(&mut self, model: &Name, mut record: Record, commits: bool) {
        let (rule, step) =
            (Rule { select: record.select.clone(), target: record.target.clone() }, record.step);
        let rolled_back = record.progress.rolled_back.clone();
        // A builder that failed will do well with another's plan, so reports from before that plan no longer count.
        if self.rollouts.get(model).is_some_and(|old| old.target != record.target) {
            record.progress.generation = self.all.generation.saturating_add(1);
        }
        self.rollouts.insert(model.clone(), record);
        if commits {
            self.rollouts.remove(model);
            self.place(model, [rule].into_iter().chain(rolled_back).collect());
        } else if step == Step::Withdrawn {
            self.withdraw_rollout(model);
        }
    }

    /// Returns what it did, in words.
    pub fn steer(&mut self, model: &Name, steering: Steering, now: Time) -> Result<String> {
        let none =
            || error!(UnknownModel, "no rollout of {model} is under way; `stoker fleet status` lists them");
        let mut record = self.rollouts.get(model).ok_or_else(none)?.clone();
        let subject = format!("the rollout of {model} {}", text::or_unknown(record.target.version.as_ref()));
        let did = match steering {
            Steering::Pause => record.pause().map(|()| "is paused, and reaches no further device"),
            Steering::Promote { force } => {
                record.promote(force, now).map(|()| "is promoted to its next step")
            }
            Steering::Abort => {
                record.step = Step::Withdrawn;
                Ok("is aborted, and the devices that took it go back")
            }
            Steering::Resume => record.refuse_without_policy().map(|()| {
                if record.is_stopped() && record.target.release.is_some_and(|it| self.readmit(model, it)) {
                    record.progress.generation = self.all.generation.saturating_add(1);
                }
                record.resume(now);
                "goes on"
            }),
        };
        let did = did.map_err(|error| error.about(&subject))?;
        self.record_step(model, record, false);
        Ok(format!("{subject} {did}"))
    }

    /// Makes a release the rule for its devices, in place of its own rollout or any other.
    pub(crate) fn complete_rollout(&mut self, model: &Name, rule: Rule) {
        let is_own =
            |record: &Record| record.target.release == rule.target.release && record.select == rule.select;
        if self.rollouts.get(model).is_some_and(is_own) {
            self.rollouts.remove(model);
        }
        // Going back to the release before it withdraws the other, as a rollback would.
        let goes_back =
            self.all.models.get(model).is_some_and(|placed| placed.release == rule.target.release);
        let abandoned = self.rollouts.get(model).filter(|other| goes_back && other.step != Step::Late);
        let abandoned = abandoned.and_then(|other| other.target.release);
        self.settle_rollout(model);
        self.place(model, vec![rule]);
        self.withdraw(model, Vec::from_iter(abandoned));
    }

    /// Ends an unfinished rollout where it stands: the devices that it has reached keep their release.
    pub fn settle_rollout(&mut self, model: &Name) {
        let Some(rollout) = self.rollouts.remove(model) else { return };
        if rollout.step == Step::Late {
            return self.record_step(model, rollout, true);
        }
        // A rank, even one that leaves nobody out, marks a rule as what is left of an unfinished rollout.
        let mut rules = rollout.live_rules();
        rules.iter_mut().for_each(|rule| rule.select.up_to_rank = rule.select.up_to_rank.or(Some(u32::MAX)));
        self.place(model, rules.into_iter().chain(rollout.progress.rolled_back).collect());
    }

    /// Rolling a release out again is the word that lets it back in where it failed, or was cancelled or withdrawn.
    /// Returns whether it had to.
    pub fn readmit(&mut self, model: &Name, release: Digest) -> bool {
        let was_stopped = self
            .rollouts
            .get(model)
            .is_some_and(|rollout| rollout.target.release == Some(release) && rollout.is_stopped());
        let was_cancelled = self.all.orders.get(model).is_some_and(|orders| {
            orders.releases.contains(&release) && orders.since(0).last() == Some(&Order::Cancel)
        });
        let was_out = was_stopped || was_cancelled || self.all.withdrawn.contains(&release);
        if was_out {
            self.all.withdrawn.retain(|withdrawn| *withdrawn != release);
            let generation = u64::from(self.all.generation) + 1;
            self.all.orders.entry(model.clone()).or_default().give(Order::Retry, vec![release], generation);
        }
        was_out
    }

    pub(super) fn withdraw(&mut self, model: &Name, releases: Vec<Digest>) {
        let still_placed = self.all.placement(model).releases();
        self.all.withdrawn.retain(|old| !releases.contains(old));
        self.all.withdrawn.extend(releases.into_iter().filter(|release| !still_placed.contains(release)));
        keep_last(&mut self.all.withdrawn, WITHDRAWN_KEPT);
    }

    /// Its record stays, to show why.
    pub fn withdraw_rollout(&mut self, model: &Name) {
        if let Some(rollout) = self.rollouts.get_mut(model) {
            rollout.step = Step::Withdrawn;
            let releases = Vec::from_iter(rollout.target.release);
            self.withdraw(model, releases);
        }
    }

    pub fn remove_model(&mut self, model: &Name, select: Selector) {
        self.settle_rollout(model);
        self.place(model, vec![Rule { select, target: Target { remove: true, ..Target::default() } }]);
    }

    /// Only a release that this file knows can be pinned, whatever the broker says a device has.
    pub fn pin(&mut self, device: &Name, model: &Name, is_meant: impl Fn(&Target) -> bool) -> Result<Target> {
        let Some(target) =
            self.known_targets(model).find(|target| target.release.is_some() && is_meant(target))
        else {
            let versions: BTreeSet<_> =
                self.known_targets(model).filter_map(|target| target.version.as_ref()).collect();
            fail!(
                UnknownModel,
                "the fleet file does not have that version of {model}, only [{}]; use `fleet rollout --device`",
                text::join(versions, ", ")
            );
        };
        let target = Target { stage: false, ..target.clone() };
        self.section_mut(Some(device)).models.insert(model.clone(), target.clone());
        Ok(target)
    }

    pub fn unpin(&mut self, device: &Name, model: &Name) -> Result<()> {
        let pin = self.devices.get_mut(device).and_then(|section| section.models.remove(model));
        pin.map(drop).ok_or_else(|| error!(UnknownModel, "the fleet file does not pin {model} on {device}"))
    }

    /// With no device named, the order is for all.
    pub fn give_order(&mut self, order: Order, model: &Name, devices: &[Name]) -> Result<()> {
        // Cancelling a rollout must not keep a new device from the version before it.
        let under_way =
            self.rollouts.get(model).filter(|rollout| order == Order::Cancel && !rollout.is_stopped());
        let targets = self
            .current_targets(model)
            .filter(|target| under_way.is_none_or(|rollout| rollout.target.release == target.release));
        let releases: BTreeSet<_> = targets.filter_map(|target| target.release).collect();
        if releases.is_empty() {
            return Err(unknown_model(model));
        }
        for device in devices.iter().map(Some).chain(devices.is_empty().then_some(None)) {
            let section = self.section_mut(device);
            let generation = u64::from(section.generation) + 1;
            section.orders.entry(model.clone()).or_default().give(
                order,
                releases.iter().copied().collect(),
                generation,
            );
        }
        Ok(())
    }
}
