//! Finds the folder of a recorded rollout's release.

use crate::advance::Record;
use crate::base::{AtPath, Result, durable, text};
use crate::config::Config;
use crate::fleet::file::FleetFile;
use crate::fleet::forecast::Release;
use crate::fleet::serve::find_releases;
use crate::release::{folder::Folder, keys::TrustedKeys};
use std::path::{Path, PathBuf};

/// The fleet file's folder.
pub(crate) fn home(config: &Config) -> Result<PathBuf> {
    let path = FleetFile::path(config)?;
    durable::parent(&path).canonicalize().at(durable::parent(&path))
}

/// Relative where it lies below the fleet file's folder, so that another checkout finds its own.
pub(super) fn to_record(config: &Config, folder: &Path) -> Result<PathBuf> {
    let folder = folder.canonicalize().at(folder)?;
    Ok(folder.strip_prefix(home(config)?).unwrap_or(&folder).into())
}

/// One of `roots`, where the record says, or else below one of `roots`. Only the release's hash decides.
pub(crate) fn find(
    config: &Config,
    keys: &TrustedKeys,
    record: &Record,
    roots: &[PathBuf],
) -> Result<Release> {
    let recorded = home(config)?.join(&record.progress.folder);
    let read = |path: &Path| {
        let release = Release::read(Folder::open(path)?, keys)?;
        if Some(release.id) != record.target.release {
            fail!(VersionConflict, "{} holds another release", path.display());
        }
        Ok(release)
    };
    let named = roots.iter().find_map(|root| read(root).ok());
    named.map_or_else(|| read(&recorded), Ok).or_else(|error| {
        match record.target.release.and_then(|release| find_releases(roots).remove(&release)) {
            Some(elsewhere) => read(&elsewhere),
            None => {
                let version = text::or_unknown(record.target.version.as_ref());
                Err(error
                    .about(format!("the folder of version {version} is needed; name it with --releases")))
            }
        }
    })
}
