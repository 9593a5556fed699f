//! A set's folder holds a folder for each member, with second names for the files of that member's engine.
//! They are no links, so a container that mounts the set's slot sees them all.

use super::Store;
use crate::base::{Name, Result, durable};
use crate::records::{Engine, PLAN, Slot};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|found| Some(found) == identity(other))
}

/// Each file below `from` that `to` lacks or has another of, and its place there.
fn differences(from: &Path, to: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut found = Vec::new();
    for path in durable::list(from)?.into_iter().filter(|path| !durable::is_temporary(path)) {
        let place = to.join(path.file_name().unwrap_or_default());
        if path.is_dir() {
            found.extend(differences(&path, &place)?);
        } else if !is_same_file(&path, &place) {
            found.push((path, place));
        }
    }
    Ok(found)
}

impl Store {
    /// Gives each of the member's files a second name in the folder of a set's engine.
    pub(crate) fn mirror(&self, member: &Engine, set_folder: &Path) -> Result<()> {
        let missing = differences(&self.engine_folder(member), &set_folder.join(&member.model))?;
        missing.iter().try_for_each(|(file, place)| durable::link_or_copy(file, place))
    }

    pub(crate) fn is_mirrored(&self, member: &Engine, set_folder: &Path) -> bool {
        differences(&self.engine_folder(member), &set_folder.join(&member.model))
            .is_ok_and(|all| all.is_empty())
    }

    /// Whether a plan in the set is no longer the very file that its member has.
    pub(crate) fn has_stray_plan(&self, set: &Engine) -> bool {
        let own =
            |model: &Name| self.slot_folder(&Slot { model: model.clone(), runtime: set.runtime.clone() });
        set.members.iter().any(|(model, member)| {
            !is_same_file(
                &own(model).join(&member.engine).join(PLAN),
                &self.engine_folder(set).join(model).join(PLAN),
            )
        })
    }
}
