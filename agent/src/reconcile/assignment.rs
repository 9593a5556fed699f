//! What a job is given to work with, and the records that it makes of that.

use crate::base::{Digest, FileRef, Result, clock, document::Document};
use crate::decide::{Plan, Task, View};
use crate::model::{plan::Header, ultralytics};
use crate::records::engine::{BuildRecord, Origin, Source};
use crate::records::{Engine, Slot, Sources, StoredSlot};
use crate::release::keys::{Signed, TrustedKeys};
use crate::release::{Manifest, Prebuilt, Supplement, Variant};
use crate::runtime::{Class, Facts};

/// A copy, since the job runs on a thread of its own.
pub struct Assignment {
    pub slot: Slot,
    pub sources: Sources,
    stored: StoredSlot,
    manifest: Option<Manifest>,
    facts: Option<Facts>,
    /// The engine that the task is about, or that it copies.
    engine: Option<Engine>,
}

impl View<'_> {
    pub fn assign(&self, task: &Task) -> Assignment {
        let engine = match task {
            Task::Audit { engine } | Task::Test { engine } | Task::Announce { engine } => {
                self.stored.get(engine)
            }
            Task::Place { plan: Plan::Twin { model, runtime, engine }, .. } => {
                let slot = Slot { model: model.clone(), runtime: runtime.clone() };
                self.world.stored_slots.get(&slot).and_then(|stored| stored.get(engine))
            }
            _ => None,
        };
        let release = task.release().or(engine.map(|engine| engine.release));
        let wish = release.and_then(|release| self.wish_for(release));
        Assignment {
            slot: self.slot.clone(),
            sources: wish.map(|wish| wish.sources.clone()).unwrap_or_default(),
            stored: self.stored.clone(),
            manifest: release.and_then(|release| self.world.releases.get(&release)).cloned(),
            facts: self.facts().cloned(),
            engine: engine.cloned(),
        }
    }
}

/// A fetched document must be the one that was asked for, and be signed too.
pub fn open_document<T: Document>(keys: &TrustedKeys, signed: &Signed, id: Digest) -> Result<T> {
    check_id::<T>(signed, id)?;
    keys.open(signed)
}

fn check_id<T: Document>(signed: &Signed, id: Digest) -> Result<()> {
    if signed.id() != id {
        fail!(HashMismatch, "the host serves another {} than the one that was rolled out", T::KIND);
    }
    Ok(())
}

fn known<'a, T>(value: &'a Option<T>, what: &str) -> Result<&'a T> {
    value.as_ref().ok_or_else(|| error!(FileMissing, "the {what} is gone from the state folder"))
}

impl Assignment {
    pub fn manifest(&self) -> Result<&Manifest> {
        known(&self.manifest, "release")
    }

    /// As `open_document`, for a supplement of this job's release, which may be a builder's plan.
    pub fn open_supplement(&self, keys: &TrustedKeys, signed: &Signed, id: Digest) -> Result<Supplement> {
        check_id::<Supplement>(signed, id)?;
        keys.open_supplement(signed, self.manifest()?)
    }

    pub fn facts(&self) -> Result<&Facts> {
        known(&self.facts, "probe")
    }

    pub fn engine(&self) -> Result<&Engine> {
        known(&self.engine, "engine")
    }

    pub(crate) fn has_engines(&self) -> bool {
        !self.stored.engines.is_empty()
    }

    pub fn variant(&self) -> Result<&Variant> {
        self.manifest()?
            .variant_for(&self.facts()?.class)
            .ok_or_else(|| error!(NoVariant, "nothing to build"))
    }

    pub fn built_engine(&self, release: Digest, plan: FileRef, record: BuildRecord) -> Result<Engine> {
        let engine = self.new_engine(release, plan, Origin::Built, self.facts()?.class.clone())?;
        Ok(Engine { build: Some(record), plugins: self.variant()?.recipe.plugins.clone(), ..engine })
    }

    /// `header` is the file's own, whatever the document that names it says.
    pub fn prebuilt_engine(&self, release: Digest, prebuilt: &Prebuilt, header: &Header) -> Result<Engine> {
        let mut here = self.facts()?.class.clone();
        here.gpu.iter_mut().for_each(|gpu| gpu.sm_count = header.sm_count.or(gpu.sm_count));
        let class = prebuilt.class.clone().unwrap_or(here);
        let engine = self.new_engine(release, prebuilt.file, Origin::Prebuilt, class)?;
        Ok(Engine {
            plugins: prebuilt.plugins.clone(),
            metadata: prebuilt.metadata.clone().or(engine.metadata.clone()),
            ..engine
        })
    }

    pub fn twin_engine(&self, release: Digest) -> Result<Engine> {
        let twin = self.engine()?.clone();
        let engine = self.new_engine(release, twin.plan(), twin.origin, twin.class)?;
        Ok(Engine { environment: twin.environment, plugins: twin.plugins, build: twin.build, ..engine })
    }

    fn new_engine(&self, release: Digest, plan: FileRef, origin: Origin, class: Class) -> Result<Engine> {
        let variant = self.manifest()?.variant_for(&class);
        let mut engine = Engine {
            model: self.slot.model.clone(),
            version: self.manifest()?.version.clone(),
            runtime: self.slot.runtime.clone(),
            release,
            sha256: plan.sha256,
            size: plan.size,
            origin,
            environment: self.facts()?.environment.clone(),
            sequence: self.stored.next_sequence(),
            created_at: clock::timestamp(),
            source: variant.map(|variant| Source {
                key: variant.engine_key(&class),
                onnx: variant.onnx.sha256,
                recipe: variant.recipe.clone(),
                interface: variant.model.interface.clone(),
            }),
            class,
            plugins: Vec::new(),
            metadata: variant.and_then(|variant| ultralytics::from_onnx(&variant.model.metadata)),
            build: None,
            test: None,
            damaged: false,
        };
        // The same bytes need no second test, and may be live.
        let same = self.stored.get(&engine.id());
        engine.test = same.and_then(|same| same.test.clone()).filter(|test| test.error.is_none());
        Ok(engine)
    }
}
