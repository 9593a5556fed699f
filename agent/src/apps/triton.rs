//! A model in a Triton repository: `<model>/<N>/model.plan`.
//!
//! Triton serves the highest number, so every switch gets a new one, a rollback too.

use super::layout::{TRITON_HEADING, triton_config};
use crate::base::durable::{self, Pending};
use crate::base::{FileRef, Name, Result, text};
use crate::records::{Engine, PLAN};
use crate::release::NamedFile;
use std::path::{Path, PathBuf};

/// Marks the versions that Stoker made, which are the only ones that it removes.
const MARKER: &str = ".stoker-engine";
const CONFIG: &str = "config.pbtxt";
/// In an engine's folder: the config that Stoker wrote for it, which comes back with it after a rollback.
const WRITTEN_CONFIG: &str = "triton.pbtxt";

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
    // A polling Triton loads the model again whenever one of its files is touched.
    let is_there = to.metadata().is_ok_and(|found| found.permissions().readonly())
        && FileRef::of_file(to).is_ok_and(|found| found == *file);
    if is_there { Ok(()) } else { durable::link_or_copy(from, to) }
}

/// Leaves the user's config alone, and one that an earlier release has brought.
fn write_config(model: &Path, engine: &Engine, folder: &Path, has_labels: bool) -> Result<()> {
    let (config, written) = (model.join(CONFIG), folder.join(WRITTEN_CONFIG));
    let is_ours =
        || written.exists() || text::read(&config, 1 << 20).is_ok_and(|it| it.starts_with(TRITON_HEADING));
    if config.metadata().is_ok_and(|found| !found.permissions().readonly() || !is_ours()) {
        return Ok(());
    }
    if !written.exists() {
        durable::write(&written, triton_config(engine, has_labels).as_bytes(), durable::READ_ONLY)?;
    }
    place_side_file(&written, &config, &FileRef::of_file(&written)?)
}

/// The engine's number in the repository, if it has the highest.
pub fn number_of(repository: &Path, engine: &Engine) -> Result<Option<u64>> {
    let is_it =
        |(_, path): &(u64, PathBuf)| text::read(&path.join(MARKER), 256).is_ok_and(|id| id == engine.id());
    Ok(versions(&repository.join(&engine.model))?.pop().filter(is_it).map(|(number, _)| number))
}

/// Returns the version's number. Triton ignores the temporary name under which it is filled.
pub fn publish(repository: &Path, engine: &Engine, folder: &Path, side_files: &[NamedFile]) -> Result<u64> {
    let model = repository.join(&engine.model);
    durable::list(&model)?
        .iter()
        .filter(|path| durable::is_temporary(path))
        .try_for_each(|stray| durable::remove(stray))?;
    // Triton looks for config.pbtxt and labels beside the versions, and reads them when it loads one.
    side_files.iter().try_for_each(|side| {
        place_side_file(&folder.join(&side.path), &model.join(&side.path), &side.file)
    })?;
    let brings = |name: &str| side_files.iter().any(|side| &*side.path == name);
    if !brings(CONFIG) {
        write_config(&model, engine, folder, brings("labels.txt"))?;
    }
    if let Some(number) = number_of(repository, engine)? {
        // The agent that put it there may have been killed before it synced.
        return durable::sync(&model).map(|()| number);
    }
    let number = versions(&model)?.pop().map_or(1, |(number, _)| number.saturating_add(1));
    durable::create_folder(&model, durable::PUBLIC_FOLDER)?;
    let pending = Pending::folder(&model)?;
    durable::link_or_copy(&folder.join(PLAN), &pending.path().join(PLAN))?;
    durable::write(&pending.path().join(MARKER), engine.id().as_bytes(), durable::READ_ONLY)?;
    pending.commit(&model.join(number.to_string()), durable::PUBLIC_FOLDER).map(|()| number)
}

pub fn remove_before(repository: &Path, model: &Name, number: u64) -> Result<()> {
    let old = versions(&repository.join(model))?
        .into_iter()
        .filter(|(old, path)| *old < number && path.join(MARKER).exists());
    old.into_iter().try_for_each(|(_, path)| durable::remove(&path))
}
