//! Files by content hash. A file is here only if it was whole and had its hash when it came.

use crate::base::durable::{self, Pending};
use crate::base::{AtPath, Digest, FileRef, Result, digest, lock};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The folders `blobs/` and `partial/`.
#[derive(Clone)]
pub struct Blobs {
    whole: PathBuf,
    partial: PathBuf,
    leases: Arc<Mutex<BTreeMap<Digest, usize>>>,
}

/// Keeps a file from being collected before anything on disk refers to it.
pub struct Lease {
    blobs: Blobs,
    sha256: Digest,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut leases = lock(&self.blobs.leases);
        leases.entry(self.sha256).and_modify(|count| *count -= 1);
        leases.retain(|_, count| *count > 0);
    }
}

fn named_by_hash(folder: &Path) -> impl Iterator<Item = (Digest, PathBuf)> + use<> {
    durable::entries(folder)
        .into_iter()
        .filter_map(|path| Some((path.file_name()?.to_str()?.parse::<Digest>().ok()?, path)))
        .filter(|(sha256, path)| path.ends_with(sha256.to_string()) && !path.is_dir())
}

impl Blobs {
    pub(super) fn at(state: &Path) -> Self {
        Self { whole: state.join("blobs"), partial: state.join("partial"), leases: Arc::default() }
    }

    pub fn path(&self, sha256: &Digest) -> PathBuf {
        self.whole.join(sha256.to_string())
    }

    pub fn partial_path(&self, name: &Digest) -> PathBuf {
        self.partial.join(name.to_string())
    }

    pub fn held(&self) -> BTreeSet<Digest> {
        named_by_hash(&self.whole).map(|(sha256, _)| sha256).collect()
    }

    pub fn holds(&self, file: &FileRef) -> bool {
        self.path(&file.sha256).metadata().is_ok_and(|found| found.len() == file.size)
    }

    /// How much of `files` is here, whole or in part.
    pub fn bytes_held(&self, files: &[FileRef]) -> u64 {
        let size = |file: &FileRef| {
            self.path(&file.sha256).metadata().or_else(|_| self.partial_path(&file.sha256).metadata())
        };
        files.iter().map(|file| size(file).map_or(0, |found| found.len().min(file.size))).sum()
    }

    /// Every file, whole or in part.
    pub fn all(&self) -> impl Iterator<Item = (Digest, PathBuf)> + use<> {
        named_by_hash(&self.partial).chain(named_by_hash(&self.whole))
    }

    pub fn lease(&self, sha256: Digest) -> Lease {
        *lock(&self.leases).entry(sha256).or_default() += 1;
        Lease { blobs: self.clone(), sha256 }
    }

    /// Returns whether it was removed.
    pub fn remove_unless_leased(&self, sha256: &Digest, path: &Path) -> Result<bool> {
        let leases = lock(&self.leases);
        if leases.contains_key(sha256) { Ok(false) } else { durable::remove(path).map(|()| true) }
    }

    pub fn add(&self, content: impl Read, expected: Option<&FileRef>) -> Result<(FileRef, Lease)> {
        let (pending, target) = Pending::file(&self.whole)?;
        let file = digest::copy_hashing(content, target).at(&self.whole)?;
        if let Some(expected) = expected.filter(|expected| **expected != file) {
            fail!(HashMismatch, "its hash is {}, not {}", file.sha256, expected.sha256);
        }
        let lease = self.lease(file.sha256);
        // Engines link to the copy that is here, and a second one would double the space.
        if !self.holds(&file) || self.verify(&file).is_err() {
            pending.commit(&self.path(&file.sha256), durable::READ_ONLY)?;
        }
        Ok((file, lease))
    }

    /// Flash can rot. A damaged file is dropped, so that it is fetched again.
    pub fn verify(&self, file: &FileRef) -> Result<PathBuf> {
        let path = self.path(&file.sha256);
        if FileRef::of_file(&path)? != *file {
            durable::remove(&path)?;
            fail!(HashMismatch, "the stored file {} was damaged on disk", file.sha256.short());
        }
        Ok(path)
    }
}
