//! What a job is given to work with, and the records that it makes of that.

use crate::base::{Digest, FileRef, Result, clock, document::Document};
use crate::decide::{Audience, Plan, Task, View};
use crate::model::{plan::Header, ultralytics};
use crate::records::engine::{BuildRecord, Origin, Outcome, Source, TestRecord};
use crate::records::members::Members;
use crate::records::{Engine, Slot, Sources, StoredSlot};
use crate::release::keys::{Signed, TrustedKeys};
use crate::release::{Manifest, Member, NamedFile, Prebuilt, Supplement, Variant};
use crate::runtime::{Class, Facts};

/// A copy, since the job runs on a thread of its own.
pub struct Assignment {
    pub slot: Slot,
    pub sources: Sources,
    stored: StoredSlot,
    manifest: Option<Manifest>,
    /// Whether the release's converted model has failed to build here.
    unconverted: bool,
    facts: Option<Facts>,
    /// The engine that the task is about, or that it copies.
    engine: Option<Engine>,
    pub audience: Audience,
    /// For a member: the release of its set, through which its files come, and its entry there.
    carrier: Option<(Digest, Member)>,
    /// For a set: each member's engine and side files. `None` if one is gone.
    members: Option<Vec<(Engine, Vec<NamedFile>)>>,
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
        let members = match task {
            Task::Place { plan: Plan::Set(members), .. } => Some(members),
            _ => engine.map(|engine| &engine.members),
        };
        let with_side_files = |(model, member)| {
            let engine = self.member_engine(model, member)?;
            let manifest = self.world.releases.get(&engine.release);
            Some((engine.clone(), manifest.map(|it| it.side_files.clone()).unwrap_or_default()))
        };
        let users = || Audience {
            apps: self.apps().iter().map(|(name, _)| (*name).clone()).collect(),
            ..Audience::default()
        };
        Assignment {
            audience: if matches!(task, Task::Announce { .. }) { self.audience() } else { users() },
            carrier: release
                .and_then(|release| self.carrier_of(release))
                .map(|(set, member)| (set, member.clone())),
            members: members.into_iter().flatten().map(with_side_files).collect(),
            slot: self.slot.clone(),
            sources: wish.map(|wish| wish.sources.clone()).unwrap_or_default(),
            stored: self.stored.clone(),
            manifest: release.and_then(|release| self.world.releases.get(&release)).cloned(),
            unconverted: release.is_some() && self.entry.unconverted == release,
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

    pub fn members(&self) -> Result<&[(Engine, Vec<NamedFile>)]> {
        known(&self.members, "engine of a member").map(Vec::as_slice)
    }

    /// The release whose folder has this job's files.
    pub fn carrier(&self, own: Digest) -> Digest {
        self.carrier.as_ref().map_or(own, |(set, _)| *set)
    }

    /// The set's release and its file, if the document `id` is one of a member.
    pub fn document_in_set(&self, id: Digest) -> Option<(Digest, FileRef)> {
        let (set, member) = self.carrier.as_ref()?;
        Some((*set, member.documents().find(|file| file.sha256 == id)?))
    }

    /// A set is as well tested as the least tested of its members.
    pub fn set_engine(&self, release: Digest, members: &Members) -> Result<Engine> {
        let (facts, engines) = (self.facts()?, self.members()?.iter().map(|(engine, _)| engine));
        let outcomes: Option<Vec<Outcome>> = engines.clone().map(Engine::outcome).collect();
        let namesake = self.stored.engines.iter().find(|engine| engine.release == release);
        let version = self.manifest.as_ref().map(|it| &it.version).or(namesake.map(|it| &it.version));
        let is_built = engines.clone().any(|engine| engine.origin == Origin::Built);
        Ok(Engine {
            model: self.slot.model.clone(),
            version: version.cloned().map_or_else(|| "before".parse(), Ok)?,
            runtime: self.slot.runtime.clone(),
            release,
            sha256: Digest::of_json(members),
            size: engines.map(|engine| engine.size).sum(),
            origin: if is_built { Origin::Built } else { Origin::Prebuilt },
            class: facts.class.clone(),
            environment: facts.environment.clone(),
            sequence: self.stored.next_sequence(),
            created_at: clock::timestamp(),
            source: None,
            plugins: Vec::new(),
            metadata: None,
            build: None,
            test: outcomes.into_iter().flatten().max().map(|outcome| TestRecord::new(outcome, facts)),
            damaged: false,
            members: members.clone(),
        })
    }

    pub fn variant(&self) -> Result<&Variant> {
        self.manifest()?
            .variant_to_build(&self.facts()?.class, self.unconverted)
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
        let variant = self.manifest()?.variant_to_build(&class, self.unconverted && origin == Origin::Built);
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
            members: Members::new(),
        };
        // The same bytes need no second test, and may be live.
        let same = self.stored.get(&engine.id());
        engine.test = same.and_then(|same| same.test.clone()).filter(|test| test.error.is_none());
        Ok(engine)
    }
}
