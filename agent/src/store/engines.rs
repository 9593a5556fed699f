//! `models/<name>/<runtime>/`: one folder for each engine, and the link `current`.

use super::Store;
use crate::base::durable::{self, Pending};
use crate::base::{Code, FileRef, Result, document::Document};
use crate::records::Engine;
use crate::records::PLAN;
use crate::records::{Slot, StoredSlot};
use crate::release::NamedFile;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const CURRENT: &str = "current";
const RECORD: &str = "engine.json";

#[derive(PartialEq)]
pub struct PlanStamp(u64, u64, SystemTime);

/// Each file that an engine's folder takes from the blob store, and its name there.
fn files_of(engine: &Engine, side_files: &[NamedFile]) -> impl Iterator<Item = (FileRef, PathBuf)> {
    let below =
        |folder: &'static str| move |named: &NamedFile| (named.file, Path::new(folder).join(&named.path));
    let plan = (engine.plan(), PLAN.into());
    [plan]
        .into_iter()
        .chain(side_files.iter().map(below("")))
        .chain(engine.plugins.iter().map(below("plugins")))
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

    pub fn slots(&self) -> Vec<Slot> {
        let name = |path: &Path| path.file_name()?.to_str()?.parse().ok();
        let folders =
            durable::entries(&self.path("models")).into_iter().flat_map(|model| durable::entries(&model));
        folders
            .filter_map(|folder| Some(Slot { model: name(folder.parent()?)?, runtime: name(&folder)? }))
            .collect()
    }

    /// An engine whose record is damaged is left out, and so gets replaced.
    pub fn load_slot(&self, slot: &Slot) -> Result<StoredSlot> {
        let mut engines = Vec::new();
        for folder in durable::entries(&self.slot_folder(slot)) {
            match Engine::load(&folder.join(RECORD)) {
                Ok(engine) if self.engine_folder(&engine) == folder => engines.push(engine),
                Err(error) if error.code == Code::NewerFormat => return Err(error),
                _ => {}
            }
        }
        engines.sort_by_key(|engine| engine.sequence);
        let current =
            self.live_folder(slot).read_link().ok().map(|target| target.to_string_lossy().into_owned());
        Ok(StoredSlot { engines, current })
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
        let stat = |name: &str| self.engine_folder(engine).join(name).metadata().ok();
        stat(PLAN).zip(stat(RECORD)).is_none_or(|(plan, record)| {
            plan.len() != engine.size || plan.modified().ok() > record.modified().ok()
        })
    }

    /// Changes when the plan that apps open is written to or replaced; `None` if they would find none.
    pub fn plan_stamp(&self, slot: &Slot) -> Option<PlanStamp> {
        let plan = self.live_folder(slot).join(PLAN).metadata().ok()?;
        Some(PlanStamp(plan.ino(), plan.len(), plan.modified().ok()?))
    }

    pub fn is_intact(&self, engine: &Engine) -> bool {
        self.audit(engine, &[])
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

    pub fn remove_slot(&self, slot: &Slot) -> Result<()> {
        let folder = self.slot_folder(slot);
        let model = durable::parent(&folder);
        if durable::entries(model).iter().any(|other| *other != folder && !durable::is_temporary(other)) {
            return durable::remove(&folder);
        }
        durable::remove(durable::parent(&self.log_path(slot, "build")))?;
        durable::remove(model)
    }
}
