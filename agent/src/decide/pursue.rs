//! The way from a release's hash to its engine being live.

use super::{Plan, Step, Task, View};
use crate::base::{Digest, Error, FileRef, Version};
use crate::config::{BuildPolicy, StopFor};
use crate::model::{plan::Flavour, tensor::Interface};
use crate::records::{Engine, engine::Outcome};
use crate::release::features::Feature;
use crate::release::{Manifest, Prebuilt, Supplement, Variant, samples::Sample, support};
use crate::runtime::fit::{Fit, Verdict};
use crate::runtime::{Class, Facts};

struct Pursuit<'a> {
    view: &'a View<'a>,
    release: Digest,
    manifest: &'a Manifest,
    facts: &'a Facts,
}

impl<'a> View<'a> {
    pub(super) fn pursue(&self, release: Digest, facts: &Facts) -> Step {
        match self.world.releases.get(&release) {
            Some(manifest) => Pursuit { view: self, release, manifest, facts }.next(),
            None => self.attempt(Task::FetchRelease { release }),
        }
    }

    pub(super) fn variant_to_build(&self, release: Digest) -> Option<&'a Variant> {
        let unconverted = self.entry.unconverted == Some(release);
        self.world.releases.get(&release)?.variant_to_build(&self.facts()?.class, unconverted)
    }

    /// Why the release stays out until someone says to try again.
    pub(super) fn refusal_of(&self, release: Digest) -> Option<Error> {
        let rejection = self.entry.rejected.iter().rfind(|rejection| rejection.release == release);
        rejection.map(|rejection| rejection.error.clone()).or_else(|| {
            (self.entry.cancelled == Some(release))
                .then(|| error!(Cancelled, "the operator cancelled it; a retry takes it up again"))
        })
    }

    pub(super) fn is_staged(&self, release: Digest) -> bool {
        self.wish_for(release).is_some_and(|wish| wish.stage)
            && self.entry.released != Some(release)
            && self.stored.live().is_none_or(|live| live.release != release)
    }

    /// The step that gets `files`, if any is missing.
    fn fetch(&self, release: Digest, files: impl Iterator<Item = FileRef>, spare: bool) -> Option<Step> {
        let mut files: Vec<_> = files.collect();
        files.sort();
        files.dedup();
        let missing = files.iter().any(|file| !self.world.held.contains(&file.sha256));
        missing.then(|| self.attempt(Task::Fetch { release, files, spare }))
    }

    pub(super) fn test(&self, engine: &Engine) -> Step {
        let Some(manifest) = self.world.releases.get(&engine.release) else {
            return self.attempt(Task::FetchRelease { release: engine.release });
        };
        self.fetch(engine.release, manifest.samples.iter().flat_map(Sample::files), false)
            .unwrap_or_else(|| self.attempt(Task::Test { engine: engine.id() }))
    }

    pub fn stops_apps_for(&self, purpose: StopFor) -> bool {
        self.apps().iter().any(|(_, app)| app.stop_for.contains(&purpose))
    }
}

impl<'a> Pursuit<'a> {
    fn next(&self) -> Step {
        let view = self.view;
        let live = view.stored.live().filter(|live| live.release == self.release && self.is_usable(live));
        if let Some(refusal) = view.refusal_of(self.release).filter(|_| live.is_none()) {
            return Step::Failed(refusal);
        }
        let is_final = |engine: &&Engine| {
            engine.is_tuned_for(self.facts) && engine.sequence >= view.entry.rebuild_from.unwrap_or(0)
        };
        let usable = || self.engines().filter(|engine| self.is_usable(engine));
        if let Some(engine) = live.filter(is_final).or_else(|| usable().rfind(is_final)) {
            return self.advance(engine);
        }
        // One that is not tuned for this GPU still beats an older version, or none.
        if let Some(interim) = usable().next_back().filter(|_| live.is_none()) {
            return self.advance(interim);
        }
        match self.obtain(live.is_some()) {
            Step::AwaitPlan(_) if live.is_some() => Step::Settled,
            Step::Failed(_) if live.is_some() && self.manifest.variants.is_empty() => Step::Settled,
            step => step,
        }
    }

    fn engines(&self) -> impl DoubleEndedIterator<Item = &'a Engine> {
        self.view.stored.engines.iter().filter(|engine| engine.release == self.release)
    }

    fn is_usable(&self, engine: &Engine) -> bool {
        self.view.obstacle(engine).is_none() && self.fault_of(engine).is_none()
    }

    fn fault_of<'e>(&'e self, engine: &'e Engine) -> Option<&'e Error> {
        let rejection = self.view.entry.rejection_of(&engine.id());
        engine.failure_under(self.facts).or(rejection.map(|rejection| &rejection.error))
    }

    fn variant(&self) -> Option<&'a Variant> {
        self.view.variant_to_build(self.release)
    }

    /// From a stored engine to the switch.
    fn advance(&self, engine: &Engine) -> Step {
        let view = self.view;
        let is_live = view.stored.current == Some(engine.id());
        let is_staged = view.is_staged(self.release);
        let Some(test) = engine.test_under(self.facts) else {
            // Testing would stop the app, so it waits for the switch.
            return if is_staged && view.stops_apps_for(StopFor::Switch) {
                Step::Staged
            } else {
                view.test(engine)
            };
        };
        if is_live {
            return self.fetch_spares().unwrap_or(Step::Settled);
        }
        if test.outcome == Outcome::Unverified && !view.world.config.verify.allow_unverified {
            return Step::Failed(error!(
                Unverified,
                "the engine is ready, but this runtime has no GPU to test it on; to use it untested, set \
                 allow_unverified = true under [verify]"
            ));
        }
        let declared = engine.source.as_ref().map(|source| &source.interface);
        if let Some(refusal) = self.interface_refusal(declared, test.interface.as_ref()) {
            Step::Failed(refusal)
        } else if is_staged {
            Step::Staged
        } else if view.is_audited(engine) {
            view.attempt(Task::Switch { engine: engine.id() })
        } else {
            view.attempt(Task::Audit { engine: engine.id() })
        }
    }

    /// Like is compared with like: TensorRT narrows types and fixes dimensions that ONNX leaves open.
    fn interface_refusal(&self, declared: Option<&Interface>, tested: Option<&Interface>) -> Option<Error> {
        let live = self
            .view
            .stored
            .live()
            .filter(|live| live.release != self.release && !self.manifest.interface_change)?;
        if self.view.earlier_engines().any(|earlier| earlier.release == self.release) {
            return None;
        }
        let by_model = live.source.as_ref().map(|source| &source.interface).zip(declared);
        let (old, new) =
            by_model.or(live.test.as_ref().and_then(|test| test.interface.as_ref()).zip(tested))?;
        let formats = live
            .source
            .as_ref()
            .zip(self.variant())
            .map(|(source, variant)| source.recipe.io_changes(&variant.recipe));
        let changes =
            crate::base::text::excerpt(&[old.changes(new), formats.unwrap_or_default()].concat().join("; "));
        (!changes.is_empty()).then(|| {
            error!(
                InterfaceChanged,
                "unlike the live version {}: {changes}; if the app is ready for that, add --interface-change",
                live.version
            )
        })
    }

    /// The ONNX that a new TensorRT would need, fetched while the link is up.
    fn fetch_spares(&self) -> Option<Step> {
        let fetch = &self.view.world.config.fetch;
        self.view.wish_for(self.release).filter(|wish| !wish.sources.is_empty())?;
        let upgraded = |version: &Version| Class {
            flavour: Flavour::Standard,
            tensorrt: version.clone(),
            ..self.facts.class.clone()
        };
        let ahead = fetch
            .ahead_for_tensorrt
            .iter()
            .filter_map(|version| self.manifest.variant_for(&upgraded(version)));
        let variants = self.variant().filter(|_| fetch.keep_source).into_iter().chain(ahead);
        self.view
            .fetch(self.release, variants.flat_map(Variant::files), true)
            .filter(|step| step.task().is_some())
    }

    /// Gets an engine into the store, by the cheapest way that is left.
    fn obtain(&self, has_interim: bool) -> Step {
        let view = self.view;
        if let Some(refusal) =
            self.interface_refusal(self.variant().map(|variant| &variant.model.interface), None)
        {
            return Step::Failed(refusal);
        }
        let buildable_offline = self
            .variant()
            .is_some_and(|variant| variant.files().all(|file| view.world.held.contains(&file.sha256)));
        let offline = view.outage().is_some()
            && buildable_offline
            && view.world.config.idle.build != BuildPolicy::Never;
        let within_reach = |step: &Step| step.task().is_some_and(|task| !(offline && task.uses_network()));
        let mut last_failure = None;
        if view.entry.rebuild_from.is_none() {
            let listed = view.wish_for(self.release).into_iter().flat_map(|wish| &wish.supplements);
            let unread = listed.filter(|id| !view.world.supplements.contains_key(id));
            let documents =
                unread.map(|id| view.attempt(Task::FetchSupplement { release: self.release, id: *id }));
            let twin = self.twin().map(|twin| {
                let plan = Plan::Twin {
                    model: twin.model.clone(),
                    runtime: twin.runtime.clone(),
                    engine: twin.id(),
                };
                self.place(plan, twin.plugins.iter().map(|plugin| plugin.file))
            });
            let plans = self
                .plans(has_interim)
                .into_iter()
                .map(|plan| self.place(Plan::Prebuilt(plan.clone().into()), plan.files()));
            for step in twin.into_iter().chain(documents).chain(plans) {
                match step {
                    Step::Failed(error) => last_failure = Some(error),
                    step if within_reach(&step) => return step,
                    _ => {}
                }
            }
        }
        match self.variant() {
            Some(variant) if view.world.config.idle.build != BuildPolicy::Never => {
                self.build(variant, within_reach)
            }
            _ => self.without_a_build(last_failure),
        }
    }

    fn place(&self, plan: Plan, files: impl Iterator<Item = FileRef>) -> Step {
        self.view
            .fetch(self.release, files.chain(self.manifest.common_files()), false)
            .unwrap_or_else(|| self.view.attempt(Task::Place { release: self.release, plan }))
    }

    fn twin(&self) -> Option<&'a Engine> {
        // The FP32 reference comes from the build, which a twin would skip.
        let variant = self.variant().filter(|_| !self.manifest.needs.contains(&Feature::Fp32Reference))?;
        let key = variant.engine_key(&self.facts.class);
        let everywhere = self.view.world.stored_slots.values().flat_map(|stored| &stored.engines);
        everywhere
            .filter(|engine| engine.key() == Some(key) && engine.is_tuned_for(self.facts) && !engine.damaged)
            .rfind(|engine| self.view.world.held.contains(&engine.sha256) && !self.has_tried(engine.plan()))
    }

    fn has_tried(&self, plan: FileRef) -> bool {
        self.engines().any(|engine| engine.plan() == plan && !engine.damaged)
    }

    fn supplements(&self) -> impl Iterator<Item = &'a Supplement> {
        let listed = self.view.wish_for(self.release).map(|wish| &wish.supplements);
        (self.view.world.supplements.iter())
            .filter(move |(id, supplement)| {
                supplement.release == self.release && listed.is_none_or(|listed| listed.contains(id))
            })
            .map(|(_, supplement)| supplement)
    }

    fn all_plans(&self) -> impl Iterator<Item = (&'a Prebuilt, Fit)> {
        let class = &self.facts.class;
        let added = self.supplements().filter_map(|supplement| supplement.plan.as_ref());
        let plans = self.manifest.plans.iter().chain(added);
        plans.map(|plan| (plan, plan.fit(class)))
    }

    /// The prebuilt plans that may be used, best first.
    fn plans(&self, has_interim: bool) -> Vec<&'a Prebuilt> {
        let world = self.view.world;
        // Someone on the device named this very plan.
        let chosen_here = self.manifest.variants.is_empty()
            && world.ledger.models.get(&self.view.slot.model).is_some_and(|model| model.local.is_some());
        let allowed = |verdict| match verdict {
            Verdict::CannotLoad => false,
            _ if chosen_here => true,
            _ if !self.facts.class.is_complete() => false,
            Verdict::Fits => true,
            Verdict::MayLoad => world.config.verify.allow_other_gpu && !has_interim,
        };
        let mut plans: Vec<_> = self
            .all_plans()
            .filter(|(plan, fit)| allowed(fit.verdict) && !self.has_tried(plan.file))
            .collect();
        plans.sort_by_key(|(_, fit)| fit.verdict);
        plans.into_iter().map(|(plan, _)| plan).collect()
    }

    fn build(&self, variant: &Variant, within_reach: impl Fn(&Step) -> bool) -> Step {
        let (view, class) = (self.view, &self.facts.class);
        let supported = support::check(variant, class, self.facts.dla_cores);
        if let Err(refusal) =
            supported.and_then(|()| support::check_builder(variant, class, self.facts.builder))
        {
            return Step::Failed(refusal);
        }
        let built_just_so = |engine: &&Engine| {
            engine.build.is_some()
                && engine.is_tuned_for(self.facts)
                && engine.sequence >= view.entry.rebuild_from.unwrap_or(0)
        };
        if let Some(fault) = self.engines().filter(built_just_so).find_map(|engine| self.fault_of(engine)) {
            return Step::Failed(fault.clone());
        }
        if let Some(step) =
            view.fetch(self.release, variant.files().chain(self.manifest.common_files()), false)
        {
            return step;
        }
        let seed = self
            .supplements()
            .filter(|supplement| supplement.class == *class)
            .find_map(|supplement| supplement.timing_cache);
        match view.fetch(self.release, seed.into_iter(), false) {
            Some(step) if within_reach(&step) => step,
            missing => {
                view.attempt(Task::Build { release: self.release, seed: seed.filter(|_| missing.is_none()) })
            }
        }
    }

    fn without_a_build(&self, last_failure: Option<Error>) -> Step {
        let class = self.facts.class.name();
        if let Some(failure) =
            self.engines().find_map(|engine| self.fault_of(engine)).cloned().or(last_failure)
        {
            return Step::Failed(failure);
        }
        if self.variant().is_some() {
            return Step::AwaitPlan(format!(
                "waiting for a prebuilt plan for {class}, because build = \"never\""
            ));
        }
        Step::Failed(match self.all_plans().min_by_key(|(_, fit)| fit.verdict).map(|(_, fit)| fit) {
            None => error!(NoVariant, "the release has nothing for {class}"),
            Some(fit) => {
                fit.refusal().map(|refusal| refusal.about("the plan cannot load")).unwrap_or_else(|| {
                    error!(
                        GpuMismatch,
                        "no plan is known to be for {class}: {}; see allow_other_gpu",
                        fit.reasons.join("; ")
                    )
                })
            }
        })
    }
}
