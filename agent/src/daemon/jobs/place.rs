//! Stores a plan as an engine, with its record and all that switches with it.

use super::Job;
use crate::base::{Digest, Result};
use crate::daemon::app_files;
use crate::model::plan::PlanFile;
use crate::records::Engine;
use crate::release::{NamedFile, Prebuilt, manifest::contents};
use crate::runtime::fit::Fit;

impl Job {
    /// `own_files` go into its folder as the release's side files do.
    pub(super) fn add_engine(&self, engine: Engine, own_files: &[NamedFile]) -> Result<Engine> {
        self.control.check()?;
        let side_files = &[&self.assignment.manifest()?.side_files, own_files].concat();
        contents(side_files)
            .chain(contents(&engine.plugins))
            .try_for_each(|file| self.store.blobs.verify(&file).map(drop))?;
        self.store.add_engine(&engine, side_files, |folder| {
            app_files::arrange_in(folder, &engine, &self.assignment.slot.model, &self.apps())
        })?;
        Ok(engine)
    }

    /// The file's own header is read, whatever the document that names it says.
    pub(super) fn place(&self, release: Digest, prebuilt: &Prebuilt) -> Result<Engine> {
        let here = &self.assignment.facts()?.class;
        let plan = PlanFile::open(&self.store.blobs.verify(&prebuilt.file)?)?;
        if plan.offset > 0 {
            fail!(PlanUnreadable, "the plan has a prefix, and a release's plans must be bare");
        }
        if let Some(refusal) = Fit::of_header(&plan.header, here).refusal() {
            return Err(refusal.about("the plan cannot load"));
        }
        self.add_engine(self.assignment.prebuilt_engine(release, prebuilt, &plan.header)?, &[])
    }

    pub(super) fn place_twin(&self, release: Digest) -> Result<Engine> {
        let engine = self.assignment.twin_engine(release)?;
        self.store.blobs.verify(&engine.plan())?;
        self.add_engine(engine, &[])
    }
}
