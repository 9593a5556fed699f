//! Frees disk space, and never takes the live engine, the previous one, or what rebuilds them.

use super::{Store, ownership};
use crate::base::{Digest, Error, Result, durable};
use crate::decide::World;
use crate::records::{Engine, Slot, ledger::Wish};
use crate::release::{Manifest, Supplement};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Spare engines make going back to a version free, but each is also a folder to read at start.
const SPARE_ENGINES_PER_SLOT: usize = 3;

/// How much a clean-up is to free.
#[derive(Clone, Copy)]
pub enum Goal {
    Everything,
    /// Stay within the quota and the reserve, once this many more bytes have come.
    RoomFor(u64),
}

/// What a clean-up did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    pub freed_bytes: u64,
    pub engines_removed: usize,
    pub kept_bytes: u64,
}

fn wished(world: &World) -> impl Iterator<Item = &Wish> {
    world
        .ledger
        .models
        .values()
        .flat_map(|model| model.local.iter().chain(&model.fleet).chain(model.set.iter().map(|set| &set.wish)))
}

/// Engines that may go, oldest first, and whether each is beyond the number that is kept anyway.
pub fn spare_engines(world: &World) -> Vec<(Engine, bool)> {
    let mut spare = Vec::new();
    for (slot, stored) in &world.stored_slots {
        let view = world.view(slot);
        // Until a link that is gone or astray has been put back, it is not known which engine is the previous one.
        if view.entry.lineage.last().is_some_and(|last| stored.current.as_ref() != Some(last)) {
            continue;
        }
        let earlier = || view.earlier_engines();
        let other_release = |engine: &&Engine| Some(engine.release) != stored.live().map(|live| live.release);
        let is_wished = |engine: &&Engine| wished(world).any(|wish| wish.release == Some(engine.release));
        // A failed engine is the memory of its failure: without it, the same build would run again.
        let failed = stored
            .engines
            .iter()
            .filter(is_wished)
            .filter(|engine| engine.test.as_ref().is_some_and(|test| test.error.is_some()));
        let kept: BTreeSet<_> =
            [stored.live(), earlier().next(), earlier().find(other_release), view.fallback()]
                .into_iter()
                .flatten()
                .chain(stored.engines.iter().rev().filter(is_wished).take(2))
                .chain(failed)
                .map(Engine::id)
                .collect();
        let others = stored.engines.iter().rev().filter(|engine| !kept.contains(&engine.id()));
        let mut ranked: Vec<_> = others
            .enumerate()
            .map(|(rank, engine)| (engine.clone(), rank >= SPARE_ENGINES_PER_SLOT))
            .collect();
        ranked.reverse();
        spare.append(&mut ranked);
    }
    keep_members_of_sets(world, spare)
}

/// An engine outlasts every set that holds it.
fn keep_members_of_sets(world: &World, mut spare: Vec<(Engine, bool)>) -> Vec<(Engine, bool)> {
    for set in world.stored_slots.values().flat_map(|stored| &stored.engines).filter(|engine| engine.is_set())
    {
        match spare.iter().find(|(engine, _)| engine == set) {
            None => spare.retain(|(engine, _)| !set.holds(engine)),
            Some((_, false)) => spare.iter_mut().for_each(|(engine, surplus)| *surplus &= !set.holds(engine)),
            Some((_, true)) => {}
        }
    }
    spare.sort_by_key(|(engine, _)| !engine.is_set());
    spare
}

pub fn releases_in_use(world: &World) -> BTreeSet<Digest> {
    let stored = world.stored_slots.values().flat_map(|slot| &slot.engines).map(|engine| engine.release);
    stored.chain(wished(world).filter_map(|wish| wish.release)).collect()
}

pub fn files_in_use(world: &World) -> BTreeSet<Digest> {
    files_of(world, &releases_in_use(world))
}

fn files_of(world: &World, releases: &BTreeSet<Digest>) -> BTreeSet<Digest> {
    let released = releases.iter().filter_map(|id| world.releases.get(id)).flat_map(Manifest::files);
    let supplements = world.supplements.values().filter(|supplement| releases.contains(&supplement.release));
    let plans = world.stored_slots.values().flat_map(|stored| &stored.engines).map(Engine::plan);
    released.chain(supplements.flat_map(Supplement::files)).chain(plans).map(|file| file.sha256).collect()
}

struct Collector<'a> {
    store: &'a Store,
    world: &'a mut World,
    goal: Goal,
    done: Collected,
}

impl Collector<'_> {
    /// An engine whose record cannot be read still shows its version in its folder's name.
    fn releases_to_keep(&self) -> BTreeSet<Digest> {
        let mut releases = releases_in_use(self.world);
        for slot in self.store.slots() {
            let known = &self.world.view(&slot).stored.engines;
            let folders = self.store.engine_folders(&slot).into_iter();
            for unread in folders.filter(|folder| !known.iter().any(|engine| folder.ends_with(engine.id()))) {
                let version = ownership::engine_version(&unread);
                let namesakes =
                    self.world.releases.iter().filter(|(_, release)| Some(&*release.version) == version);
                releases.extend(namesakes.map(|(id, _)| id));
            }
        }
        releases
    }

    /// Fails unless all that is in use can be read, and so says which files it needs.
    fn check_references_known(&self) -> Result<()> {
        self.store.check_slots_readable()?;
        let world = &self.world;
        for id in releases_in_use(world).iter().filter(|id| !world.releases.contains_key(id)) {
            self.store.check_document::<Manifest>(id)?;
        }
        let supplements = wished(world).flat_map(|wish| &wish.supplements);
        supplements
            .filter(|id| !world.supplements.contains_key(id))
            .try_for_each(|id| self.store.check_document::<Supplement>(id))
    }

    fn is_satisfied(&self) -> Result<bool> {
        let limits = &self.world.config.limits;
        let Goal::RoomFor(incoming) = self.goal else { return Ok(false) };
        Ok(self.done.kept_bytes + incoming <= limits.disk_quota.0
            && self.store.free_bytes()? >= limits.disk_reserve.0 + incoming)
    }

    fn remove_engine(&mut self, engine: &Engine) -> Result<()> {
        let folder = self.store.engine_folder(engine);
        let removed = durable::remove(&folder);
        // The folder may have gone although its sync failed.
        if removed.is_err() && folder.exists() {
            return removed;
        }
        self.world
            .stored_slots
            .values_mut()
            .for_each(|stored| stored.engines.retain(|other| other != engine));
        self.world.audited.remove(&(Slot::of(engine), engine.id()));
        self.done.engines_removed += 1;
        removed
    }

    /// Files that nothing refers to are kept while there is room, in case a release brings them back.
    fn remove_loose_files(&mut self) -> Result<()> {
        let in_use = files_of(self.world, &self.releases_to_keep());
        let loose = self.store.blobs.all().filter(|(sha256, _)| !in_use.contains(sha256));
        let mut loose: Vec<_> =
            loose.filter_map(|(sha256, path)| Some((path.metadata().ok()?, sha256, path))).collect();
        loose.sort_by_key(|(file, ..)| file.modified().ok());
        for (file, sha256, path) in loose {
            if !self.is_satisfied()? && self.store.blobs.remove_unless_leased(&sha256, &path)? {
                self.done.freed_bytes += file.len();
                self.done.kept_bytes = self.done.kept_bytes.saturating_sub(file.len());
            }
        }
        Ok(())
    }

    fn remove_loose_documents(&mut self) -> Result<()> {
        let in_use = self.releases_to_keep();
        for (id, _) in self.world.releases.extract_if(.., |id, _| !in_use.contains(id)) {
            self.store.forget::<Manifest>(&id)?;
        }
        for (id, _) in
            self.world.supplements.extract_if(.., |_, supplement| !in_use.contains(&supplement.release))
        {
            self.store.forget::<Supplement>(&id)?;
        }
        Ok(())
    }
}

pub fn collect(store: &Store, world: &mut World, goal: Goal) -> Result<Collected> {
    let kept_bytes =
        store.blobs.all().filter_map(|(_, path)| path.metadata().ok()).map(|file| file.len()).sum();
    // The links are read again, since someone may have changed one by hand a moment ago.
    let linked: Vec<_> =
        store.slots().iter().filter_map(|slot| store.live_folder(slot).canonicalize().ok()).collect();
    let mut spare = spare_engines(world);
    spare.retain(|(engine, _)| {
        !store.engine_folder(engine).canonicalize().is_ok_and(|real| linked.contains(&real))
    });
    let mut collector =
        Collector { store, world, goal, done: Collected { kept_bytes, ..Collected::default() } };
    for (engine, _) in spare.iter().filter(|(_, surplus)| *surplus) {
        collector.remove_engine(engine)?;
    }
    collector.check_references_known().map_err(|error| {
        Error::new(
            error.code,
            format!("{error}; no file is deleted while this cannot be read, since it may need any"),
        )
    })?;
    collector.remove_loose_files()?;
    for (engine, _) in spare.iter().filter(|(_, surplus)| !surplus) {
        if !collector.is_satisfied()? {
            collector.remove_engine(engine)?;
            collector.remove_loose_files()?;
        }
    }
    collector.remove_loose_documents()?;
    collector.world.held = store.blobs.held();
    Ok(collector.done)
}
