//! The invariants. They go by what the simulation saw happen, and not by the agent's own records.

use crate::board::INJECTED;
use crate::device::Device;
use crate::operator::{DEVICE, MODELS, Message, Nature, name};
use crate::sets::SET;
use std::collections::{BTreeMap, BTreeSet};
use stoker::base::{Code, Digest, Error, Name};
use stoker::config::BuildPolicy;
use stoker::decide::{Step, Task};
use stoker::protocol::desired::{Desired, Rule, Target};
use stoker::records::{Engine, Slot};
use stoker::runtime::Facts;

/// The largest counts in `docs/building.md`, and one more start that is turned away.
const MOST_DOWNLOADS: u32 = 36 + 1;
const MOST_OTHER_ATTEMPTS: u32 = 12 + 1;

pub fn show(slot: &Slot) -> String {
    format!("{}/{}", slot.model, slot.runtime)
}

#[derive(Default)]
pub struct Witness {
    pub trace: Vec<String>,
    pub counts: BTreeMap<String, u64>,
    /// The engines that ran on the GPU and were right, and on what.
    pub passed: Vec<(Slot, String, Facts)>,
    /// The releases that someone activated.
    pub unstaged: BTreeSet<Digest>,
    /// While nothing outside changes: how often each task was started.
    pub starts: Option<BTreeMap<String, u32>>,
    newest: [Option<Desired>; 2],
}

impl Witness {
    pub fn note(&mut self, event: &str, detail: String) {
        *self.counts.entry(event.into()).or_default() += 1;
        self.trace.push(format!("{event} {detail}"));
    }

    pub fn delivered(&mut self, message: &Message) {
        let newest = &mut self.newest[usize::from(message.own)];
        let generation = |desired: &Option<Desired>| desired.as_ref().map(|desired| desired.generation);
        if generation(&message.genuine) > generation(newest) {
            newest.clone_from(&message.genuine);
        }
    }

    fn has_passed(&self, engine: &Engine, under: impl Fn(&Facts) -> bool) -> bool {
        let this = (Slot::of(engine), engine.id());
        self.passed.iter().any(|(slot, id, facts)| (slot, id) == (&this.0, &this.1) && under(facts))
    }
}

impl Device {
    pub fn check_vouched(&self, engine: &Engine) {
        let vouched = &self.operator.vouched;
        assert!(vouched.contains(&engine.release), "unsigned: the release of {}", engine.id());
        assert!(vouched.contains(&engine.sha256), "unsigned: the plan of {}", engine.id());
    }

    pub fn check_may_go_live(&self, engine: &Engine) {
        if engine.is_set() {
            return self.check_set_may_go_live(engine);
        }
        self.check_vouched(engine);
        let is_excused = self.world.config.verify.allow_unverified
            && engine.test.as_ref().is_some_and(|test| test.class.gpu.is_none());
        assert!(is_excused || self.witness.has_passed(engine, |_| true), "untested: {}", engine.id());
        assert!(!engine.damaged, "untested: {} is known to be damaged", engine.id());
    }

    pub fn check_may_start(&mut self, slot: &Slot, task: &Task) {
        let shown = format!("{} {task:?}", show(slot));
        self.witness.note("start", shown.chars().take(150).collect());
        if let Some(starts) = &mut self.witness.starts {
            let count = starts.entry(shown).or_default();
            *count += 1;
            let limit = if task.uses_network() { MOST_DOWNLOADS } else { MOST_OTHER_ATTEMPTS };
            assert!(*count <= limit, "unbounded: {task:?} was started {count} times");
        }
        self.check_keeps_to_its_set(slot, task);
        let (Task::Switch { engine }, view) = (task, self.world.view(slot)) else { return };
        let (engine, facts) = (view.stored.get(engine).unwrap(), view.facts().unwrap());
        let plans = if engine.is_set() { self.members_of(engine) } else { vec![engine] };
        let is_tested_here = plans.iter().all(|plan| self.witness.has_passed(plan, |then| then == facts));
        assert!(is_tested_here || !facts.has_gpu(), "untested: {} on this runtime", engine.id());
        if view.stored.live().is_none_or(|live| live.release != engine.release) {
            let wish = view.wish_for(engine.release).expect("unsigned: nobody asked for this release");
            let is_released = !wish.stage || self.witness.unstaged.contains(&engine.release);
            assert!(is_released, "unsigned: {} is only staged", engine.id());
        }
    }

    /// Holds after every turn of the main loop.
    pub fn check_state(&self) {
        for (slot, stored) in &self.board.disk.stored_slots {
            assert_eq!(
                stored.current.is_some(),
                stored.live().is_some(),
                "the link of {} dangles",
                show(slot)
            );
        }
        for model in MODELS.map(name) {
            let Some(target) = self.asked_for(&model) else { continue };
            let wish = self.world.ledger.models.get(&model).and_then(|entry| entry.fleet.as_ref());
            let wish = wish.map(|wish| (wish.release, wish.stage));
            assert_eq!(wish, Some((target.release, target.stage)), "unsigned: the wish for {model}");
        }
    }

    /// What the newest genuine documents ask for, unless that hangs on a class that is not known.
    fn asked_for(&self, model: &Name) -> Option<&Target> {
        let documents = || self.witness.newest.iter().rev().flatten();
        let classes = self.world.config.runtimes.keys().map(|runtime| {
            self.world
                .probes
                .get(runtime)?
                .facts
                .as_ref()
                .ok()
                .map(|facts| facts.class.tensorrt.at_least(10, 7))
        });
        let is_upgraded = classes.collect::<Option<Vec<_>>>().map(|each| each.contains(&true));
        if is_upgraded.is_none() && documents().any(|desired| desired.selects_by_class(model)) {
            return None;
        }
        let is_meant = |rule: &&Rule| match rule.select.ids.first() {
            Some(id) => &**id == DEVICE,
            None => is_upgraded == Some(true),
        };
        documents().find_map(|desired| {
            let rule = desired.rules.get(model).and_then(|rules| rules.iter().rfind(is_meant));
            rule.map(|rule| &rule.target).or(desired.models.get(model))
        })
    }

    /// Whether nothing but a passing fault can keep the slot from serving this release.
    pub fn is_attainable(&self, slot: &Slot, id: Digest) -> bool {
        let (release, view, disk) = (&self.operator.releases[&id], self.world.view(slot), &self.board.disk);
        let Some(variant) = release.manifest.variants.first() else { return false };
        let is_here = |sha256| disk.blobs.contains(&sha256) && !disk.rotten_blobs.contains(&sha256);
        let has_sources = view.wish_for(id).is_some_and(|wish| !wish.sources.is_empty());
        let is_at_hand = (disk.documents.contains_key(&id) || (has_sources && !release.is_forged))
            && (has_sources || release.manifest.files().iter().all(|file| is_here(file.sha256)));
        let served = view.stored.live().and_then(|live| live.source.as_ref());
        let suits_the_app = release.manifest.interface_change
            || served.is_none_or(|served| served.interface == variant.model.interface);
        release.nature == Nature::Sound
            && self.world.config.idle.build != BuildPolicy::Never
            && is_at_hand
            && suits_the_app
    }

    pub fn serves(&self, slot: &Slot, release: Digest) -> bool {
        let facts = self.board.runtimes[&slot.runtime].facts.as_ref().unwrap();
        self.board.disk.stored_slots.get(slot).and_then(|stored| stored.live()).is_some_and(|live| {
            live.release == release
                && !self.board.disk.is_rotten(slot, &live.id())
                && self.witness.has_passed(live, |then| then == facts)
        })
    }

    /// Holds once the agent has nothing left to do. Until it is `forgiven`, it may have given up on
    /// what failed too often, or keep to a rollback.
    pub fn check_converged(&mut self, forgiven: bool) {
        let has_given_up = |error: &Error| {
            error.message.contains(INJECTED)
                || error.message.contains("never finished")
                || matches!(error.code, Code::RolledBack | Code::Cancelled | Code::NotConfirmed)
        };
        for (slot, step) in &self.steps {
            let (view, subject) = (self.world.view(slot), show(slot));
            let Some(wanted) = view.wanted() else {
                let is_gone = view.wish.is_none() || !self.board.disk.stored_slots.contains_key(slot);
                assert!(is_gone, "unconverged: {subject} was not removed: {step:?}");
                continue;
            };
            if &*slot.model == SET || self.world.set_of(&slot.model).is_some() {
                self.check_set_converged(slot, wanted, forgiven);
                continue;
            }
            let is_explained = match step {
                Step::Retired => continue,
                Step::Settled => self.serves(slot, wanted),
                Step::Staged => !forgiven && view.wish.is_some_and(|wish| wish.stage),
                Step::Failed(error) if !forgiven && has_given_up(error) => true,
                Step::Failed(_)
                    if !forgiven && view.entry.attempts.keys().any(|key| key.starts_with("audit")) =>
                {
                    true
                }
                Step::Failed(_) | Step::AwaitPlan(_) => !self.is_attainable(slot, wanted),
                Step::Do(_) | Step::Probing | Step::AwaitSet => false,
            };
            assert!(is_explained, "unconverged: {subject} rests at {step:?}");
            let is_withdrawn = |engine: &Engine| {
                self.witness
                    .newest
                    .iter()
                    .flatten()
                    .any(|desired| desired.withdrawn.contains(&engine.release))
            };
            let could_leave = view
                .stored
                .live()
                .is_some_and(|live| is_withdrawn(live) && view.wish_for(live.release).is_none())
                && !view.fallbacks().all(is_withdrawn);
            assert!(!could_leave, "unconverged: {subject} still serves a withdrawn release");
            let Some(live) = view.stored.live().filter(|_| forgiven) else { continue };
            let is_kept_fit = self.serves(slot, live.release) || !self.is_attainable(slot, live.release);
            assert!(is_kept_fit, "unconverged: {subject} is left with a broken engine, at {step:?}");
            let is_told = view.entry.announced.as_ref().is_some_and(|told| told.engine == live.id());
            let must_know = !view.listeners().is_empty() && *step == Step::Settled;
            assert!(is_told || !must_know, "unconverged: the app of {subject} was not told");
        }
    }
}
