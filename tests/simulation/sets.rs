//! A set of both models: how the operator makes one, and what must hold of it.

use crate::device::Device;
use crate::operator::{Change, KEY, MODELS, Nature, Operator, name, one_in};
use fastrand::Rng;
use stoker::base::{Code, Digest, FileRef, Name};
use stoker::decide::{Step, Task};
use stoker::protocol::command::Request;
use stoker::records::{Engine, Slot};
use stoker::release::{Manifest, Member, Supplement};

pub const SET: &str = "pair";

fn member_slot(model: &Name, set: &Slot) -> Slot {
    Slot { model: model.clone(), runtime: set.runtime.clone() }
}

impl Operator {
    /// The operator's command takes only what is signed.
    fn member(&mut self, model: &Name, flawless: bool, random: &mut Rng) -> (Member, Nature) {
        let mut id = self.earlier_release(model, random).filter(|_| !flawless && one_in(3, random));
        while id.is_none_or(|id| self.releases[&id].is_forged) {
            id = Some(self.release(model, flawless, random));
        }
        let release = &self.releases[&id.unwrap()];
        let (mut files, mut supplements) = (release.manifest.files(), Vec::new());
        for signed in &release.supplements {
            if let Ok(supplement) = KEY.as_trusted().open::<Supplement>(signed) {
                files.extend(supplement.files());
                supplements.push(FileRef::of(signed.text.as_bytes()));
            }
        }
        let (version, document) =
            (release.manifest.version.clone(), FileRef::of(release.signed.text.as_bytes()));
        (Member { version, release: document, supplements, files }, release.nature)
    }

    /// It has the flaw of any member. Now and then it has one member alone.
    pub fn set(&mut self, version: Name, flawless: bool, random: &mut Rng) -> (Manifest, Nature) {
        let models = MODELS.map(name).into_iter().skip(usize::from(!flawless && one_in(8, random)));
        let members: Vec<_> = models.map(|model| (self.member(&model, flawless, random), model)).collect();
        let flaw = members.iter().map(|((_, nature), _)| *nature).find(|nature| *nature != Nature::Sound);
        let members = members.into_iter().map(|((member, _), model)| (model, member)).collect();
        (Manifest::of_set(name(SET), Some(version), members).unwrap(), flaw.unwrap_or(Nature::Sound))
    }
}

impl Device {
    pub fn members_of(&self, set: &Engine) -> Vec<&Engine> {
        let stored = |model| &self.board.disk.stored_slots[&member_slot(model, &Slot::of(set))];
        let engine = |(model, id): (_, &str)| stored(model).get(id).expect("a set has lost a member");
        set.members.iter().map(|(model, member)| engine((model, &member.engine))).collect()
    }

    /// It holds just the releases that were signed together, and each could go live by itself.
    pub fn check_set_may_go_live(&self, set: &Engine) {
        self.members_of(set).into_iter().for_each(|member| self.check_may_go_live(member));
        if !set.is_baseline() {
            assert!(self.operator.vouched.contains(&set.release), "unsigned: the set {}", set.id());
            let signed = self.operator.releases[&set.release].manifest.members.values();
            let held = self.members_of(set).into_iter().map(|member| member.release);
            assert!(held.eq(signed.map(|member| member.release.sha256)), "mixed: the set {}", set.id());
        }
    }

    /// What the live set on the disk has of this model, unless someone has taken the model out of the set.
    fn place_in_live_set(&self, slot: &Slot) -> Option<&String> {
        self.world.set_of(&slot.model)?;
        let set = self.board.disk.stored_slots.get(&member_slot(&name(SET), slot))?.live()?;
        Some(&set.members.get(&slot.model)?.engine)
    }

    pub fn check_keeps_to_its_set(&self, slot: &Slot, task: &Task) {
        match (task, self.place_in_live_set(slot)) {
            (Task::Follow { engine }, place) => assert_eq!(place, Some(engine), "mixed: it follows no set"),
            (Task::Switch { .. } | Task::Revert { .. } | Task::Announce { .. }, Some(_)) => {
                panic!("mixed: a member acts alone, with {task:?}")
            }
            _ => {}
        }
    }

    /// As `check_converged`, for a set that is wanted and for its members.
    pub fn check_set_converged(&self, slot: &Slot, wanted: Digest, forgiven: bool) {
        let (view, step) = (self.world.view(slot), &self.steps[slot]);
        if &*slot.model != SET {
            let place = self.place_in_live_set(slot).filter(|id| !view.stored.get(id).unwrap().damaged);
            let has_followed = place.is_none_or(|id| view.stored.current.as_ref() == Some(id));
            return assert!(has_followed || *step == Step::Retired, "mixed: {slot:?} rests at {step:?}");
        }
        let members: Vec<_> = match self.operator.releases.get(&wanted) {
            Some(set) => set.manifest.members.iter().map(|(model, it)| (model, it.release.sha256)).collect(),
            None => view
                .stored
                .live()
                .iter()
                .flat_map(|it| &it.members)
                .map(|(model, it)| (model, it.release))
                .collect(),
        };
        let all = |holds: fn(&Self, &Slot, Digest) -> bool| {
            members.iter().all(|(model, release)| holds(self, &member_slot(model, slot), *release))
        };
        let is_explained = match step {
            Step::Settled => {
                view.stored.live().is_some_and(|live| live.release == wanted) && all(Self::serves)
            }
            Step::Retired => true,
            Step::Staged => !forgiven,
            Step::Failed(error) if !forgiven || error.code == Code::VersionConflict => true,
            Step::Failed(_) | Step::AwaitSet => {
                !self.board.disk.documents.contains_key(&wanted)
                    || !all(Self::is_attainable)
                    || (!forgiven && self.steps.values().any(|step| matches!(step, Step::AwaitPlan(_))))
            }
            _ => false,
        };
        assert!(is_explained, "unconverged: {slot:?} rests at {step:?}, with {:?}", self.steps);
    }

    /// A sound set goes live whatever came before, and its removal leaves the members as they are.
    pub fn recover_set(&mut self) {
        for model in [SET, MODELS[0], MODELS[1]].map(name) {
            if self.world.ledger.models.get(&model).is_some_and(|entry| entry.local.is_some()) {
                self.order(Request::Unpin { model });
            }
        }
        let release = self.roll_out_flawless(&name(SET), true);
        self.run_until_rest(None);
        self.check_converged(true);
        let slot = Slot { model: name(SET), runtime: name("default") };
        if self.operator.releases[&release]
            .manifest
            .members
            .iter()
            .all(|(model, member)| self.is_attainable(&member_slot(model, &slot), member.release.sha256))
        {
            assert_eq!(self.steps[&slot], Step::Settled, "unconverged: a sound set");
            self.witness.note("set_served", String::new());
        }
        let removal = Change::Everyone(Some(self.operator.target(None, false)));
        let message = self.operator.publish(true, &slot.model, removal);
        self.receive(&message);
        self.run_until_rest(None);
    }
}
