//! Makes files from patches, where the device holds what they are patches against.

use super::{Fetcher, Setback, Sources};
use crate::base::control::Control;
use crate::base::{AtPath, Bytes, Code, Digest, FileRef, Result, durable};
use crate::release::delta::Patched;
use crate::release::folder::PATCHES;
use crate::release::keys::TrustedKeys;
use crate::release::patches::{Patches, SMALLEST_PATCHED};
use std::fs::File;

/// What a patch cannot bring is left to `Fetcher::files`, unless that would go against a limit or a request.
fn fall_back(setback: Setback) -> Result<(), Setback> {
    let code = setback.error.code;
    if setback.retry_after.0 > 0
        || code.is_disk_fault()
        || matches!(code, Code::Cancelled | Code::BudgetExceeded)
    {
        return Err(setback);
    }
    tracing::info!("no patch, so the whole file is fetched: {}", setback.error);
    Ok(())
}

impl Fetcher {
    /// Brings those of `files` that the release has a usable patch for.
    pub(crate) fn patch(
        &self,
        sources: &Sources,
        release: Digest,
        files: &[FileRef],
        keys: &TrustedKeys,
        control: &Control,
    ) -> Result<(), Setback> {
        let blobs = &self.store.blobs;
        let lacking = |file: &FileRef| file.size - blobs.bytes_held(&[*file]);
        let wanted: Vec<_> = files.iter().filter(|file| lacking(file) >= SMALLEST_PATCHED).collect();
        let is_unlinked =
            sources.urls.is_empty() && !sources.files.is_empty() && !sources.files.contains_key(PATCHES);
        if wanted.is_empty() || is_unlinked {
            return Ok(());
        }
        let patches: Patches = match self.signed(sources, release, PATCHES, control) {
            Ok(signed) => match keys.open(&signed) {
                Ok(patches) => patches,
                Err(error) => return fall_back(error.into()),
            },
            Err(setback) => return fall_back(setback),
        };
        for file in wanted {
            // The whole file may be nearly here, from a time when the patch could not be had.
            let way = patches.best_for(file, |base| blobs.holds(base));
            let Some((base, patch)) = way.filter(|(_, patch)| lacking(patch) < lacking(file)) else {
                continue;
            };
            let _leases = [blobs.lease(base.sha256), blobs.lease(patch.sha256)];
            self.check_disk(file.size + lacking(&patch))?;
            self.files(sources, release, &[patch], control)
                .and_then(|()| Ok(self.apply(&base, &patch, file, control)?))
                .or_else(fall_back)?;
        }
        Ok(())
    }

    fn apply(&self, base: &FileRef, patch: &FileRef, file: &FileRef, control: &Control) -> Result<()> {
        let blobs = &self.store.blobs;
        let [base_path, patch_path] = [base, patch].map(|held| blobs.path(&held.sha256));
        let (base, bytes) =
            (File::open(&base_path).at(&base_path)?, File::open(&patch_path).at(&patch_path)?);
        let added = blobs.add(Patched::new(&base, bytes, file.size, control), Some(file));
        control.check()?;
        durable::remove(&patch_path)?;
        added?;
        tracing::info!("made {} from a patch of {}", Bytes(file.size), Bytes(patch.size));
        durable::remove(&blobs.partial_path(&file.sha256))
    }
}
