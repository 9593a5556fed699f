//! Which models belong to a set. A set is wished for as one model is, and its members' wishes follow from that.

use super::{View, World};
use crate::base::{Digest, Error, Name};
use crate::records::Slot;
use crate::records::engine::{Engine, MemberEngine};
use crate::records::ledger::{Membership, ModelEntry, Wish};
use crate::release::Member;
use std::collections::{BTreeMap, BTreeSet};

fn wishes_for(set: &Engine) -> BTreeMap<Name, Wish> {
    let wish = |member: &MemberEngine| Wish {
        release: Some(member.release),
        version: Some(member.version.clone()),
        ..Wish::default()
    };
    set.members.iter().map(|(model, member)| (model.clone(), wish(member))).collect()
}

/// A release that an app did not take alone may be right with the others, so its rejection is forgotten.
fn bind(entry: &mut ModelEntry, set: Option<Membership>) {
    let release = |set: &Option<Membership>| set.as_ref().and_then(|set| set.wish.release);
    if let Some(new) = release(&set).filter(|new| release(&entry.set) != Some(*new)) {
        entry
            .runtimes
            .values_mut()
            .for_each(|slot| slot.rejected.retain(|rejection| rejection.release != new));
    }
    entry.set = set;
}

impl World {
    /// The set that a model is bound to.
    pub fn set_of(&self, model: &Name) -> Option<&Name> {
        Some(&self.ledger.models.get(model)?.set.as_ref()?.name)
    }

    pub(crate) fn members_of<'a>(&'a self, set: &'a Name) -> impl Iterator<Item = &'a Name> {
        let is_member = move |entry: &ModelEntry| entry.set.as_ref().is_some_and(|it| it.name == *set);
        self.ledger.models.iter().filter(move |(_, entry)| is_member(entry)).map(|(model, _)| model)
    }

    /// The set that a model is bound to, or else the model itself.
    pub(crate) fn head_of<'a>(&'a self, model: &'a Name) -> &'a Name {
        self.set_of(model).unwrap_or(model)
    }

    /// The model itself, and if it is a set or in one, the set and all its members.
    pub(crate) fn family_of(&self, model: &Name) -> BTreeSet<Name> {
        let head = self.head_of(model);
        self.members_of(head).chain([head]).cloned().collect()
    }

    /// Gives the members of each set their wishes, and frees the others. Doing this again changes nothing.
    pub fn bind_members(&mut self) {
        let slots = self.slots();
        let mut sets: Vec<_> = slots.iter().map(|slot| self.view(slot)).filter(View::holds_members).collect();
        // A model stays with the set that it is live in.
        sets.sort_by_key(|set| set.stored.live().is_none());
        let (mut bound, mut hurried) = (BTreeMap::new(), Vec::new());
        for set in &sets {
            let mut wishes = set.stored.live().map(wishes_for).unwrap_or_default();
            let wanted = set.wanted().filter(|release| set.entry.cancelled != Some(*release));
            wishes.extend(wanted.map(|release| set.wishes_in(release)).unwrap_or_default());
            for (model, wish) in wishes {
                let is_pinned = self.ledger.models.get(&model).is_some_and(|entry| entry.local.is_some());
                if !is_pinned && sets.iter().all(|other| other.slot.model != model) {
                    hurried.extend(set.entry.hurry.then(|| set.member_slot(&model)));
                    bound.entry(model).or_insert(Membership { name: set.slot.model.clone(), wish });
                }
            }
        }
        let freed =
            self.ledger.models.iter().filter(|(_, entry)| entry.set.is_some()).map(|(model, _)| model);
        for model in freed.chain(bound.keys()).cloned().collect::<BTreeSet<_>>() {
            self.change_model(&model, |entry| bind(entry, bound.remove(&model)));
        }
        hurried.iter().for_each(|slot| self.entry_mut(slot).hurry = true);
    }
}

impl<'a> View<'a> {
    pub(crate) fn is_set(&self) -> bool {
        let wanted = self.wanted().and_then(|release| self.world.releases.get(&release));
        self.stored.engines.iter().any(Engine::is_set) || wanted.is_some_and(|manifest| manifest.is_set())
    }

    fn holds_members(&self) -> bool {
        self.is_set()
            && self.wanted().is_some()
            && self.stored.engines.iter().all(Engine::is_set)
            && self.world.config.runtimes_for(&self.slot.model).any(|runtime| *runtime == self.slot.runtime)
    }

    pub(crate) fn member_slot(&self, model: &Name) -> Slot {
        Slot { model: model.clone(), runtime: self.slot.runtime.clone() }
    }

    /// What a release of this set asks of each member. Nothing, if that release is not known.
    pub(super) fn wishes_in(&self, release: Digest) -> BTreeMap<Name, Wish> {
        let Some(manifest) = self.world.releases.get(&release) else {
            let stored = self.stored.engines.iter().find(|engine| engine.release == release);
            return stored.map(wishes_for).unwrap_or_default();
        };
        let sources = self.wish_for(release).map(|wish| wish.sources.clone()).unwrap_or_default();
        let wish = |member: &Member| Wish {
            release: Some(member.release.sha256),
            version: Some(member.version.clone()),
            sources: sources.clone(),
            supplements: member.supplements.iter().map(|document| document.sha256).collect(),
            stage: self.is_staged(release),
            share: false,
        };
        manifest.members.iter().map(|(model, member)| (model.clone(), wish(member))).collect()
    }

    /// The slot of the set that this model is bound to.
    pub(crate) fn set_slot(&self) -> Option<Slot> {
        self.world.set_of(&self.slot.model).map(|set| self.member_slot(set))
    }

    /// The release of this model's set that names `release`, and so brings its files.
    pub(crate) fn carrier_of(&self, release: Digest) -> Option<(Digest, &'a Member)> {
        let set = self.set_slot()?;
        let set = self.world.view(&set);
        [set.wanted(), set.stored.live().map(|live| live.release)].into_iter().flatten().find_map(|id| {
            let member = self.world.releases.get(&id)?.members.get(&self.slot.model)?;
            (member.release.sha256 == release).then_some((id, member))
        })
    }

    /// This model's entry in the live engine of its set.
    pub(crate) fn followed(&self) -> Option<&'a MemberEngine> {
        self.world.stored_slots.get(&self.set_slot()?)?.live()?.members.get(&self.slot.model)
    }

    /// The engine in the member's own slot that a set's entry names.
    pub(crate) fn member_engine(&self, model: &Name, member: &MemberEngine) -> Option<&'a Engine> {
        self.world.stored_slots.get(&self.member_slot(model))?.get(&member.engine)
    }

    /// Why one of a set's engines is no good, whatever the runtime.
    pub(super) fn member_fault(&self, set: &Engine) -> Option<Error> {
        set.members.iter().find_map(|(model, member)| {
            let fault = match self.member_engine(model, member) {
                None => Some(error!(FileMissing, "its engine is gone")),
                Some(engine) if engine.damaged => self.obstacle(engine),
                Some(engine) => self.failure_of(engine).cloned(),
            };
            Some(fault?.about(model))
        })
    }

    /// Why one of a set's engines cannot be used here and now.
    pub(super) fn member_obstacle(&self, set: &Engine) -> Option<Error> {
        let unloadable =
            |(model, member)| Some(self.obstacle(self.member_engine(model, member)?)?.about(model));
        self.member_fault(set).or_else(|| set.members.iter().find_map(unloadable))
    }

    /// Why `model` cannot be a member of this set.
    pub(super) fn conflict_over(&self, model: &Name) -> Option<Error> {
        let (set, world) = (&self.slot.model, self.world);
        if !world.config.runtimes_for(model).eq(world.config.runtimes_for(set)) {
            return Some(error!(
                BadConfig,
                "{model} and its set {set} are on different runtimes; list both under the same runtimes' models"
            ));
        }
        Some(match world.set_of(model) {
            Some(other) if other == set => return None,
            Some(other) => {
                error!(VersionConflict, "{model} belongs to the set {other}; remove that set first")
            }
            None if world.ledger.models.get(model).is_some_and(|entry| entry.local.is_some()) => {
                error!(
                    VersionConflict,
                    "{model} has a local override, which wins until `stoker unpin {model}`"
                )
            }
            None => error!(VersionConflict, "{model} is a set itself, and a set cannot hold another"),
        })
    }
}
