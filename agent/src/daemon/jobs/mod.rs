//! The slow part of each task. A job owns a copy of what it needs, and runs on its own thread.

mod build;
mod place;
mod reference;
mod test;
mod timings;

use crate::apps::{announce::Announcer, layout};
use crate::base::control::Control;
use crate::base::document::Document;
use crate::base::{Digest, FileRef, Result, Span, durable::scratch};
use crate::builder::work_folder::WorkFolder;
use crate::config::{Config, Proof};
use crate::decide::{Plan, Task, View};
use crate::fetch::{Fetcher, Setback};
use crate::reconcile::{Assignment, open_document, outcomes::Done};
use crate::records::{Engine, HistoryEvent, numbers::Numbers};
use crate::release::folder;
use crate::release::keys::{Signed, TrustedKeys};
use crate::runtime::memory::Savings;
use crate::store::Store;
use std::sync::Arc;

/// An app that is slow to give its numbers must not hold up its own reload.
const NUMBERS_WITHIN: Span = Span::seconds(5);

/// One task's work, with all that it needs.
pub(super) struct Job {
    assignment: Assignment,
    config: Arc<Config>,
    store: Store,
    fetcher: Fetcher,
    keys: TrustedKeys,
    control: Arc<Control>,
    /// While the live engine is on trial, the one that it has replaced.
    replaced: Option<Engine>,
    may_disturb: bool,
    spare_memory: Option<u64>,
    savings: Savings,
}

impl Job {
    pub fn new(
        view: &View,
        task: &Task,
        fetcher: Fetcher,
        keys: TrustedKeys,
        control: Arc<Control>,
        spare_memory: Option<u64>,
    ) -> Self {
        Self {
            assignment: view.assign(task),
            config: view.world.config.clone(),
            store: fetcher.store.clone(),
            fetcher,
            keys,
            control,
            replaced: view.entry.on_trial.as_ref().and(view.fallback()).cloned(),
            may_disturb: view.may_disturb(&super::load::now(view.world)),
            spare_memory,
            savings: view.savings(task),
        }
    }

    pub fn run(&self, task: &Task) -> Result<Done, Setback> {
        Ok(match task {
            Task::FetchRelease { release } => {
                let open = |signed: &Signed| open_document(&self.keys, signed, *release);
                Done::Release(*release, self.document(*release, folder::MANIFEST, open)?)
            }
            Task::FetchSupplement { release, id } => {
                // Before it is stored, since a builder's plugins were compared with this release's alone.
                let open = |signed: &Signed| match self.assignment.open_supplement(&self.keys, signed, *id)? {
                    supplement if supplement.release == *release => Ok(supplement),
                    _ => Err(error!(BadDocument, "a supplement that was rolled out is for another release")),
                };
                Done::Supplement(*id, self.document(*release, &folder::supplement_path(id), open)?)
            }
            Task::Fetch { release, files, .. } => self.fetch(*release, files).map(|()| Done::Fetched)?,
            Task::Build { release, seed } => {
                Done::Stored(self.build(*release, *seed)?.into(), HistoryEvent::Built)
            }
            Task::Place { release, plan: Plan::Prebuilt(plan) } => {
                Done::Stored(self.place(*release, plan)?.into(), HistoryEvent::Prebuilt)
            }
            Task::Place { release, .. } => {
                Done::Stored(self.place_twin(*release)?.into(), HistoryEvent::Reused)
            }
            Task::Test { engine } => Done::Tested { engine: engine.clone(), test: self.test()? },
            Task::Audit { engine } => Done::Audited { engine: engine.clone(), intact: self.audit()? },
            Task::Announce { .. } => self.announce()?,
            Task::Switch { .. } | Task::Revert { .. } | Task::Remove => {
                return Err(error!(BadArguments, "only the main loop switches").into());
            }
        })
    }

    fn document<T: Document>(
        &self,
        release: Digest,
        path: &str,
        open: impl Fn(&Signed) -> Result<T>,
    ) -> Result<T, Setback> {
        let signed = self.fetcher.signed(&self.assignment.sources, release, path, &self.control)?;
        let document = open(&signed)?;
        self.store.accept::<T>(&signed.text)?;
        Ok(document)
    }

    fn fetch(&self, release: Digest, files: &[FileRef]) -> Result<(), Setback> {
        let sources = &self.assignment.sources;
        if self.assignment.has_engines() {
            self.fetcher.patch(sources, release, files, &self.keys, &self.control)?;
        }
        self.fetcher.files(sources, release, files, &self.control)
    }

    fn audit(&self) -> Result<bool> {
        let engine = self.assignment.engine()?;
        let intact =
            self.store.audit(engine, self.assignment.manifest().map_or(&[], |manifest| &manifest.side_files));
        if intact {
            layout::repair(engine, &self.store.engine_folder(engine))?;
        }
        Ok(intact)
    }

    /// Only an answer that names the old engine is known to be about it.
    fn numbers_before(&self) -> Option<Numbers> {
        let (engine, slot) = (self.replaced.as_ref()?, &self.assignment.slot);
        let apps = self.config.apps_using(&slot.model, &slot.runtime);
        let can_tell = apps.iter().all(|(_, app)| app.confirm.proof != Proof::Success);
        let (folder, patience) =
            (self.store.engine_folder(engine), self.config.limits.hook_time.min(NUMBERS_WITHIN));
        can_tell.then(|| Announcer::of(engine, folder, patience, &self.control).measure(&apps))?
    }

    fn announce(&self) -> Result<Done> {
        let before = self.numbers_before().unwrap_or_default();
        let engine = self.assignment.engine()?;
        let announcer = Announcer {
            engine,
            folder: self.store.engine_folder(engine),
            side_files: self.assignment.manifest().map_or(&[], |manifest| &manifest.side_files),
            hook_time: self.config.limits.hook_time,
            on_trial: self.replaced.is_some(),
            control: &self.control,
        };
        let apps = self.config.apps_using(&self.assignment.slot.model, &self.assignment.slot.runtime);
        let done = announcer.announce(&apps).map(|confirmed| match announcer.measure(&apps) {
            Some(latest) => Done::Measured { engine: engine.id(), confirmed, latest, before },
            None => Done::Announced { engine: engine.id(), confirmed },
        });
        // A hook that was cut short says nothing about the engine.
        self.control.check().and(done)
    }

    /// Runs `work` in a fresh work folder, and keeps its log whatever comes of it.
    fn in_work_folder<T>(
        &self,
        kind: &str,
        time_limit: Span,
        work: impl FnOnce(&WorkFolder) -> Result<T>,
    ) -> Result<T> {
        let runtime = self
            .config
            .runtimes
            .get(&self.assignment.slot.runtime)
            .ok_or_else(|| error!(BadConfig, "the runtime is not configured"))?;
        let work_folder = WorkFolder::new(self.store.new_work_folder(), runtime, &self.control, time_limit)?;
        // A builder has many ways to die of a disk that takes no writes, and few of them say so.
        let outcome = work(&work_folder).map_err(|error| match self.store.check_writable() {
            Err(fault) if fault.code.is_disk_fault() && self.control.check().is_ok() => fault,
            _ => error,
        });
        if let Err(error) =
            scratch::write(&self.store.log_path(&self.assignment.slot, kind), work_folder.log().as_bytes())
            && !error.code.is_disk_fault()
        {
            tracing::warn!("{error}");
        }
        outcome
    }
}
