//! A model in a Triton repository: `<model>/<N>/model.plan`.
//!
//! Triton serves the highest number, so every switch gets a new one, a rollback too.

use crate::base::durable::{self, Pending};
use crate::base::{FileRef, Result, text};
use crate::records::{Engine, PLAN};
use crate::release::NamedFile;
use std::path::{Path, PathBuf};

/// Marks the versions that Stoker made, which are the only ones that it removes.
const MARKER: &str = ".stoker-engine";

fn versions(model: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let numbered = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
    let mut versions: Vec<_> = durable::list(model)?.into_iter().filter_map(numbered).collect();
    versions.sort();
    Ok(versions)
}

/// What Stoker puts there is read-only. A file that someone else wrote is kept under another name.
fn place_side_file(from: &Path, to: &Path, file: &FileRef) -> Result<()> {
    if to.metadata().is_ok_and(|found| !found.permissions().readonly()) {
        let theirs = FileRef::of_file(to)?;
        if theirs != *file {
            let kept = to.with_added_extension(format!("{}.kept", theirs.sha256.short()));
            durable::link_or_copy(to, &kept)?;
            tracing::warn!("the release replaces {}, which is kept as {}", to.display(), kept.display());
        }
    }
    durable::link_or_copy(from, to)
}

/// Returns the version's number. Triton ignores the temporary name under which it is filled.
pub fn publish(repository: &Path, engine: &Engine, folder: &Path, side_files: &[NamedFile]) -> Result<u64> {
    let model = repository.join(&engine.model);
    durable::list(&model)?
        .iter()
        .filter(|path| durable::is_temporary(path))
        .try_for_each(|stray| durable::remove(stray))?;
    let newest = versions(&model)?.pop();
    // Triton looks for config.pbtxt and labels beside the versions, and reads them when it loads one.
    side_files.iter().try_for_each(|side| {
        place_side_file(&folder.join(&side.path), &model.join(&side.path), &side.file)
    })?;
    if let Some((number, path)) = &newest
        && text::read(&path.join(MARKER), 256).is_ok_and(|id| id == engine.id())
    {
        // The agent that put it there may have been killed before it synced.
        return durable::sync(&model).map(|()| *number);
    }
    let number = newest.map_or(1, |(number, _)| number.saturating_add(1));
    durable::create_folder(&model, durable::PUBLIC_FOLDER)?;
    let pending = Pending::folder(&model)?;
    durable::link_or_copy(&folder.join(PLAN), &pending.path().join(PLAN))?;
    durable::write(&pending.path().join(MARKER), engine.id().as_bytes(), durable::READ_ONLY)?;
    pending.commit(&model.join(number.to_string()), durable::PUBLIC_FOLDER).map(|()| number)
}

pub fn remove_before(repository: &Path, engine: &Engine, number: u64) -> Result<()> {
    let old = versions(&repository.join(&engine.model))?
        .into_iter()
        .filter(|(old, path)| *old < number && path.join(MARKER).exists());
    old.into_iter().try_for_each(|(_, path)| durable::remove(&path))
}
