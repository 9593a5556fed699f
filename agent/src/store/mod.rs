//! The state folder. Its files are the truth; `inventory.db` repeats them for people who query.

pub mod blobs;
pub mod engines;
pub mod gc;
pub mod inventory;
mod ledger_file;
mod ownership;
mod sets;
pub mod timings;

pub use blobs::Blobs;

use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::durable::{self, GROUP_FOLDER, PUBLIC_FOLDER};
use crate::base::{AtPath, Code, Digest, FileRef, Name, Result, text};
pub use crate::records::Slot;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const PRIVATE_FOLDERS: [&str; 9] =
    ["blobs", "partial", "release", "supplement", "desired", "timings", "probes", "logs", "work"];

fn remove_if_stray(path: &Path) -> Result<()> {
    if durable::is_temporary(path) { durable::remove(path) } else { Ok(()) }
}

/// Removes the strays at any depth. An agent that was killed may also have left names that are not on
/// the disk yet, and what is built on those would be lost with them in a power cut.
fn tidy(folder: &Path, was_killed: bool) -> Result<()> {
    for entry in std::fs::read_dir(folder).at(folder)?.flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !durable::is_temporary(&path) {
            tidy(&path, was_killed)?;
        }
        remove_if_stray(&path)?;
    }
    if was_killed { durable::sync(folder) } else { Ok(()) }
}

/// One state folder.
#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    pub blobs: Blobs,
}

impl Store {
    pub fn at(root: &Path) -> Self {
        Self { root: root.into(), blobs: Blobs::at(root) }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Makes the folders, and clears what an earlier crash left. Needs the lock.
    pub fn prepare(&self) -> Result<()> {
        self.refuse_others_files()?;
        durable::create_folder(&self.path("models"), PUBLIC_FOLDER)?;
        PRIVATE_FOLDERS.iter().try_for_each(|name| durable::create_folder(&self.path(name), GROUP_FOLDER))?;
        durable::sync(&self.root)?;
        // An orderly stop removes the socket.
        let was_killed = self.path("control.sock").exists();
        let work = durable::entries(&self.path("work"));
        let tidied = (work
            .iter()
            .filter(|left| ownership::is_work_folder(left))
            .map(|left| durable::remove(left)))
        .chain(PRIVATE_FOLDERS.iter().chain(&["models"]).map(|name| tidy(&self.path(name), was_killed)))
        .chain(durable::entries(&self.root).iter().map(|path| remove_if_stray(path)))
        .chain([inventory::Inventory::of(self).set_aside_if_damaged()])
        .collect::<Vec<_>>();
        tidied.into_iter().filter_map(Result::err).for_each(|error| tracing::warn!("{error}"));
        Ok(())
    }

    /// Fails if the disk takes no more data, whatever it says about its free space.
    pub fn check_writable(&self) -> Result<()> {
        let (_pending, mut file) = durable::Pending::file(&self.root)?;
        std::io::Write::write_all(&mut file, &[1; 64 << 10]).at(&self.root)
    }

    pub fn new_work_folder(&self) -> PathBuf {
        self.path(format!("work/{:016x}", fastrand::u64(..)))
    }

    pub fn log_path(&self, slot: &Slot, kind: &str) -> PathBuf {
        self.path(format!("logs/{}/{}.{kind}.log", slot.model, slot.runtime))
    }

    pub fn probe_path(&self, runtime: &Name) -> PathBuf {
        self.path(format!("probes/{runtime}.json"))
    }

    fn document_path<T: Document>(&self, id: &Digest) -> PathBuf {
        self.path(format!("{}/{id}.json", T::KIND))
    }

    /// Keeps a release or supplement that has been accepted. It stays valid if its key is removed.
    pub fn accept<T: Document>(&self, text: &str) -> Result<Digest> {
        let id = Digest::of(text.as_bytes());
        durable::write(&self.document_path::<T>(&id), text.as_bytes(), durable::GROUP).map(|()| id)
    }

    pub fn forget<T: Document>(&self, id: &Digest) -> Result<()> {
        durable::remove(&self.document_path::<T>(id))
    }

    /// Fails if the document is there but `accepted` could not read it.
    fn check_document<T: Document>(&self, id: &Digest) -> Result<()> {
        let path = self.document_path::<T>(id);
        match T::load(&path) {
            Err(error) if error.code == Code::FileMissing => Ok(()),
            Err(error) => Err(error),
            Ok(_) if FileRef::of_file(&path)?.sha256 == *id => Ok(()),
            Ok(_) => Err(error!(HashMismatch, "it is damaged")).at(&path),
        }
    }

    /// A document that cannot be read is left out, and is fetched again if it is needed.
    pub fn accepted<T: Document>(&self) -> BTreeMap<Digest, T> {
        let load = |path: PathBuf| {
            let bytes = text::read_bytes(&path, SIZE_LIMIT).ok()?;
            let id = Digest::of(&bytes);
            Some((id, T::parse(&bytes).ok().filter(|_| path == self.document_path::<T>(&id))?))
        };
        durable::entries(&self.path(T::KIND)).into_iter().filter_map(load).collect()
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let existing = self.root.ancestors().find(|folder| folder.exists()).unwrap_or(&self.root);
        let disk = nix::sys::statvfs::statvfs(existing).map_err(std::io::Error::from).at(existing)?;
        Ok(disk.blocks_available().saturating_mul(disk.fragment_size()))
    }
}

old_paths!(store);
