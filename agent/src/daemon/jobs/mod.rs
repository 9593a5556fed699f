//! The slow part of each task. A job owns a copy of what it needs, and runs on its own thread.

mod apps;
mod build;
mod place;
mod reference;
mod set;
mod test;
mod timings;

use crate::apps::layout;
use crate::base::control::Control;
use crate::base::document::Document;
use crate::base::{Digest, FileRef, Result, Span, durable::scratch};
use crate::builder::work_folder::WorkFolder;
use crate::config::Config;
use crate::decide::{Plan, Task, View};
use crate::fetch::{Fetcher, Setback};
use crate::reconcile::{Assignment, open_document, outcomes::Done};
use crate::records::{Engine, HistoryEvent};
use crate::release::folder;
use crate::release::keys::{Signed, TrustedKeys};
use crate::runtime::memory::Savings;
use crate::store::Store;
use std::sync::Arc;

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
            replaced: view.replaced().cloned(),
            may_disturb: view.may_disturb(&super::load::now(view.world)),
            spare_memory,
            savings: view.savings(task),
        }
    }

    pub fn run(&self, task: &Task) -> Result<Done, Setback> {
        Ok(match task {
            Task::FetchRelease { release }
                if let Some((set, file)) = self.assignment.document_in_set(*release) =>
            {
                Done::Release(*release, self.member_document(set, file)?)
            }
            Task::FetchSupplement { id, .. }
                if let Some((set, file)) = self.assignment.document_in_set(*id) =>
            {
                Done::Supplement(*id, self.member_document(set, file)?)
            }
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
            Task::Place { release, plan: Plan::Set(members) } => {
                Done::Stored(self.place_set(*release, members)?.into(), HistoryEvent::Gathered)
            }
            Task::Place { release, .. } => {
                Done::Stored(self.place_twin(*release)?.into(), HistoryEvent::Reused)
            }
            Task::Test { engine } => Done::Tested { engine: engine.clone(), test: self.test()? },
            Task::Audit { engine } => Done::Audited { engine: engine.clone(), intact: self.audit()? },
            Task::Announce { .. } => self.announce()?,
            Task::Switch { .. } | Task::Revert { .. } | Task::Follow { .. } | Task::Remove => {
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
        let (sources, release) = (&self.assignment.sources, self.assignment.carrier(release));
        if self.assignment.has_engines() {
            self.fetcher.patch(sources, release, files, &self.keys, &self.control)?;
        }
        self.fetcher.files(sources, release, files, &self.control)
    }

    fn audit(&self) -> Result<bool> {
        let engine = self.assignment.engine()?;
        if engine.is_set() {
            return self.mend_set(engine).map(|()| true);
        }
        let intact =
            self.store.audit(engine, self.assignment.manifest().map_or(&[], |manifest| &manifest.side_files));
        if intact {
            layout::repair(engine, &self.store.engine_folder(engine))?;
        }
        Ok(intact)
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
