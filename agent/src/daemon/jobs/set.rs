//! The jobs of a set: it gathers its members' files in one folder, and brings their documents.

use super::Job;
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{Digest, FileRef, Result, text};
use crate::fetch::Setback;
use crate::records::{Engine, members::Members};
use std::path::Path;

impl Job {
    fn link_members(&self, set_folder: &Path) -> Result<()> {
        self.assignment.members()?.iter().try_for_each(|(member, _)| self.store.mirror(member, set_folder))
    }

    pub(super) fn place_set(&self, release: Digest, members: &Members) -> Result<Engine> {
        let set = self.assignment.set_engine(release, members)?;
        self.control.check()?;
        self.store.add_engine(&set, &[], |folder| self.link_members(folder))?;
        Ok(set)
    }

    /// Brings back what differs from a sound member. A damaged one is its own audit's to find.
    pub(super) fn mend_set(&self, set: &Engine) -> Result<()> {
        let folder = self.store.engine_folder(set);
        for (member, side_files) in self.assignment.members().unwrap_or_default() {
            if !self.store.is_mirrored(member, &folder) && self.store.audit(member, side_files) {
                self.store.mirror(member, &folder)?;
            }
        }
        Ok(())
    }

    /// A member's document is a file of its set, whose own signature has been checked.
    pub(super) fn member_document<T: Document>(&self, set: Digest, file: FileRef) -> Result<T, Setback> {
        self.fetcher.files(&self.assignment.sources, set, &[file], &self.control)?;
        let text = text::read_exactly(&self.store.blobs.verify(&file)?, SIZE_LIMIT)?;
        let document = T::parse(text.as_bytes())?;
        self.store.accept::<T>(&text)?;
        Ok(document)
    }
}
