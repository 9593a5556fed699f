//! `models/<name>/<runtime>/`: one folder for each engine, and the link `current`.

use super::Store;
use super::ownership::engine_version;
use crate::base::durable::{self, Pending};
use crate::base::{Code, Error, FileRef, Name, Result, document::Document};
use crate::records::{Engine, PLAN, Slot, StoredSlot};
use crate::release::NamedFile;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const CURRENT: &str = "current";
const RECORD: &str = "engine.json";

/// A plan's inode, size and time.
#[derive(PartialEq)]
pub struct PlanStamp(u64, u64, SystemTime);

/// Each file that an engine's folder takes from the blob store, and its name there.
fn files_of(engine: &Engine, side_files: &[NamedFile]) -> impl Iterator<Item = (FileRef, PathBuf)> {
    let below =
        |folder: &'static str| move |named: &NamedFile| (named.file, Path::new(folder).join(&named.path));
    let plan = (!engine.is_set()).then(|| (engine.plan(), PLAN.into()));
    plan.into_iter()
        .chain(side_files.iter().map(below("")))
        .chain(engine.plugins.iter().map(below("plugins")))
}

/// An engine's folder, or the link to one.
fn belongs_to_slot(path: &Path) -> bool {
    let is_link =
        path.ends_with(CURRENT) && path.read_link().is_ok_and(|target| engine_version(&target).is_some());
    is_link || (engine_version(path).is_some() && path.is_dir())
}

/// The folders in `parent` that could be a model's or a runtime's.
fn named_folders(parent: &Path) -> Result<Vec<(Name, PathBuf)>> {
    let named = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
    Ok(durable::list(parent)?.into_iter().filter(|path| !path.is_file()).filter_map(named).collect())
}

impl Store {
    pub fn slot_folder(&self, slot: &Slot) -> PathBuf {
        self.path("models").join(&slot.model).join(&slot.runtime)
    }

    pub fn engine_folder(&self, engine: &Engine) -> PathBuf {
        self.slot_folder(&Slot::of(engine)).join(engine.id())
    }

    pub fn live_folder(&self, slot: &Slot) -> PathBuf {
        self.slot_folder(slot).join(CURRENT)
    }

    /// The slots, and why any folder that may hold more could not be read.
    fn find_slots(&self) -> (Vec<Slot>, Option<Error>) {
        let (mut slots, mut unreadable) = (Vec::new(), None);
        let mut note = |error| unreadable = Some(error);
        for (model, folder) in named_folders(&self.path("models")).map_err(&mut note).unwrap_or_default() {
            for (runtime, folder) in named_folders(&folder).map_err(&mut note).unwrap_or_default() {
                let entries = durable::list(&folder).map_err(&mut note).unwrap_or_default();
                if entries.iter().any(|path| belongs_to_slot(path)) {
                    slots.push(Slot { model: model.clone(), runtime });
                }
            }
        }
        (slots, unreadable)
    }

    /// Those that can be read. One that cannot must not stop the others, so `check_readable` is apart.
    pub fn slots(&self) -> Vec<Slot> {
        self.find_slots().0
    }

    /// Fails if an engine may be there that `slots` and `load_slot` cannot show.
    pub fn check_readable(&self) -> Result<()> {
        let (slots, unreadable) = self.find_slots();
        let records = slots.iter().flat_map(|slot| self.engine_folders(slot));
        let failures = records.filter_map(|folder| Engine::load(&folder.join(RECORD)).err());
        let mut hidden =
            failures.filter(|error| matches!(error.code, Code::PermissionDenied | Code::IoFailed));
        unreadable.or_else(|| hidden.next()).map_or(Ok(()), Err)
    }

    pub(super) fn check_slots_readable(&self) -> Result<()> {
        self.find_slots().1.map_or(Ok(()), Err)
    }

    /// With those whose record cannot be read.
    pub(super) fn engine_folders(&self, slot: &Slot) -> Vec<PathBuf> {
        let mut folders = durable::entries(&self.slot_folder(slot));
        folders.retain(|path| engine_version(path).is_some() && path.is_dir());
        folders
    }

    /// An engine whose record is damaged is left out, and so gets replaced.
    pub fn load_slot(&self, slot: &Slot) -> Result<StoredSlot> {
        let mut engines = Vec::new();
        for folder in self.engine_folders(slot) {
            match Engine::load(&folder.join(RECORD)) {
                Ok(engine) if self.engine_folder(&engine) == folder => engines.push(engine),
                Err(error) if error.code == Code::NewerFormat => return Err(error),
                _ => {}
            }
        }
        engines.sort_by_key(|engine| engine.sequence);
        Ok(StoredSlot { engines, current: self.current_id(slot) })
    }

    /// The id of the engine that `current` leads to, however the link spells it. Any other target comes as it is.
    fn current_id(&self, slot: &Slot) -> Option<String> {
        let link = self.live_folder(slot);
        let (target, home) = (link.read_link().ok()?, self.slot_folder(slot).canonicalize().ok()?);
        let real = link.canonicalize().ok();
        let id = real.as_ref().and_then(|real| real.strip_prefix(home).ok());
        Some(id.unwrap_or(&target).to_string_lossy().into_owned())
    }

    /// Lays out an engine whose files are all in the blob store. `add_layouts` may put more beside them.
    pub fn add_engine(
        &self,
        engine: &Engine,
        side_files: &[NamedFile],
        add_layouts: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let fill = |folder: &Path| {
            for (file, name) in files_of(engine, side_files) {
                durable::link_or_copy(&self.blobs.path(&file.sha256), &folder.join(name))?;
            }
            add_layouts(folder)?;
            engine.save(&folder.join(RECORD), durable::PUBLIC)
        };
        let folder = self.engine_folder(engine);
        if folder.exists() {
            // The same bytes again, perhaps live and damaged: each file is replaced in one step.
            return fill(&folder);
        }
        let pending = Pending::folder(durable::parent(&folder))?;
        fill(pending.path())?;
        pending.commit(&folder, durable::PUBLIC_FOLDER)
    }

    pub fn save_record(&self, engine: &Engine) -> Result<()> {
        engine.save(&self.engine_folder(engine).join(RECORD), durable::PUBLIC)
    }

    /// Whether the plan's size or time shows that it was written to. Costs the same for any size.
    pub fn looks_touched(&self, engine: &Engine) -> bool {
        let is_touched = |folder: PathBuf, size: Option<u64>| {
            let stat = |name: &str| folder.join(name).metadata().ok();
            stat(PLAN).zip(stat(RECORD)).is_none_or(|(plan, record)| {
                size.is_some_and(|size| plan.len() != size) || plan.modified().ok() > record.modified().ok()
            })
        };
        let folder = self.engine_folder(engine);
        match engine.is_set() {
            true => engine.members.keys().any(|model| is_touched(folder.join(model), None)),
            false => is_touched(folder, Some(engine.size)),
        }
    }

    /// Changes when the plan that apps open is written to or replaced; `None` if they would find none.
    pub fn plan_stamp(&self, slot: &Slot) -> Option<PlanStamp> {
        let plan = self.live_folder(slot).join(PLAN).metadata().ok()?;
        Some(PlanStamp(plan.ino(), plan.len(), plan.modified().ok()?))
    }

    pub fn is_intact(&self, engine: &Engine) -> bool {
        let plan_of = |model: &Name| FileRef::of_file(&self.engine_folder(engine).join(model).join(PLAN));
        self.audit(engine, &[])
            && engine
                .members
                .iter()
                .all(|(model, member)| plan_of(model).is_ok_and(|it| it.sha256 == member.sha256))
    }

    /// Whether every file of the engine still has its hash.
    pub fn audit(&self, engine: &Engine, side_files: &[NamedFile]) -> bool {
        let folder = self.engine_folder(engine);
        let damaged = files_of(engine, side_files)
            .filter(|(file, name)| !FileRef::of_file(&folder.join(name)).is_ok_and(|found| found == *file));
        let mut is_intact = true;
        for (file, _) in damaged {
            is_intact = false;
            // The blob is usually the same file, and must not pass for a good copy.
            let _ = self.blobs.verify(&file);
        }
        is_intact
    }

    pub fn activate(&self, engine: &Engine) -> Result<()> {
        durable::switch_link(&self.live_folder(&Slot::of(engine)), Path::new(&engine.id()))
    }

    /// Removes the slot's engines and logs, and the folders that this leaves empty.
    pub fn remove_slot(&self, slot: &Slot) -> Result<()> {
        let (folder, link) = (self.slot_folder(slot), self.live_folder(slot));
        let is_own = |path: &PathBuf| {
            belongs_to_slot(path) || durable::is_temporary(path) || (*path == link && link.is_symlink())
        };
        let (mut own, others): (Vec<_>, Vec<_>) = durable::list(&folder)?.into_iter().partition(is_own);
        if others.is_empty() {
            own = vec![folder.clone()];
        }
        // The link goes first, so that it never leads nowhere.
        own.sort_by_key(|path| *path != link);
        let logs = ["build", "test"].map(|kind| self.log_path(slot, kind));
        logs.iter().chain(&own).try_for_each(|path| durable::remove(path))?;
        [&logs[0], &folder].iter().try_for_each(|path| durable::remove_if_empty(durable::parent(path)))
    }
}
