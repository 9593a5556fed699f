//! Where downloaded bytes go.

use super::Fetcher;
use super::meter::Pace;
use crate::base::control::Control;
use crate::base::digest::Hashing;
use crate::base::{AtPath, Bytes, Digest, FileRef, Result, durable};
use crate::release::manifest::FILE_SIZE_LIMIT;
use crate::store::blobs::Lease;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The most that a power cut costs.
const SYNC_EVERY: Duration = Duration::from_secs(5);

/// A file or document that is being received.
pub trait Sink {
    fn offset(&self) -> u64;

    fn size(&self) -> Option<u64>;

    /// Whether a wrong byte would be noticed at the end.
    fn knows_hash(&self) -> bool {
        false
    }

    /// Takes the size that a source states, or refuses it.
    fn expect_size(&mut self, size: u64) -> Result<()>;

    fn restart(&mut self) -> Result<()>;

    /// Accounts for bytes that crossed the link, whether or not they are kept.
    fn count(&mut self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A small document.
pub struct InMemory {
    pub bytes: Vec<u8>,
    limit: u64,
}

impl InMemory {
    pub fn new(limit: u64) -> Self {
        Self { bytes: Vec::new(), limit }
    }
}

impl Sink for InMemory {
    fn offset(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn size(&self) -> Option<u64> {
        None
    }

    fn expect_size(&mut self, size: u64) -> Result<()> {
        if size > self.limit {
            fail!(TooLarge, "it is larger than the limit of {}", Bytes(self.limit));
        }
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.bytes.clear();
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.expect_size(self.offset() + bytes.len() as u64).map(|()| self.bytes.extend(bytes))
    }
}

/// A file in `partial/`, which moves to `blobs/` once it is whole and has its hash.
pub struct Download<'a> {
    fetcher: &'a Fetcher,
    control: &'a Control,
    path: PathBuf,
    file: Hashing<File>,
    sha256: Option<Digest>,
    /// From a signed manifest, and so beyond doubt.
    signed_size: Option<u64>,
    stated_size: Option<u64>,
    synced_at: Instant,
    pace: Pace,
    lease: Lease,
    /// The bytes of earlier files, and of all files together.
    pub progress: (u64, Option<u64>),
}

impl<'a> Download<'a> {
    pub fn open(
        fetcher: &'a Fetcher,
        name: Digest,
        sha256: Option<Digest>,
        size: Option<u64>,
        control: &'a Control,
    ) -> Result<Self> {
        let blobs = &fetcher.store.blobs;
        let (path, lease) = (blobs.partial_path(&name), blobs.lease(name));
        // A crash may have come between making it read-only and moving it.
        let _ = std::fs::set_permissions(&path, Permissions::from_mode(durable::GROUP));
        let file = File::options().read(true).append(true).create(true).open(&path).at(&path)?;
        file.try_lock().map_err(|_| error!(Busy, "this file is being downloaded already"))?;
        let mut so_far = Hashing::new(io::sink());
        so_far.absorb(&file).at(&path)?;
        let mut download = Self {
            fetcher,
            control,
            path,
            file: so_far.redirect(file),
            sha256,
            signed_size: size,
            stated_size: None,
            synced_at: Instant::now(),
            pace: Pace::new(fetcher.config.fetch.rate_per_second),
            lease,
            progress: (0, None),
        };
        if size.is_some_and(|size| download.offset() > size) {
            download.restart()?;
        }
        Ok(download)
    }

    pub fn into_blob(self) -> (FileRef, Lease) {
        let file = self.file.so_far();
        (file, self.fetcher.store.blobs.lease(file.sha256))
    }
}

impl Sink for Download<'_> {
    fn offset(&self) -> u64 {
        self.file.size()
    }

    fn size(&self) -> Option<u64> {
        self.signed_size.or(self.stated_size)
    }

    fn knows_hash(&self) -> bool {
        self.sha256.is_some()
    }

    fn expect_size(&mut self, size: u64) -> Result<()> {
        match self.signed_size {
            Some(signed) if signed != size => {
                fail!(HashMismatch, "it has {size} bytes, but the release says {signed}")
            }
            Some(_) => return Ok(()),
            None if size > FILE_SIZE_LIMIT => fail!(TooLarge, "it is larger than {}", Bytes(FILE_SIZE_LIMIT)),
            None => self.stated_size = Some(size),
        }
        self.fetcher.check_room(size.saturating_sub(self.offset()))
    }

    fn restart(&mut self) -> Result<()> {
        self.file.inner.set_len(0).at(&self.path)?;
        self.file = Hashing::new(self.file.inner.try_clone()?);
        self.stated_size = None;
        Ok(())
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        self.fetcher.meter.add(bytes)?;
        self.control.sleep(self.pace.delay_after(bytes))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.offset() + bytes.len() as u64 > self.size().unwrap_or(FILE_SIZE_LIMIT) {
            self.restart()?;
            fail!(HashMismatch, "more bytes came than the file has");
        }
        self.file.write_all(bytes).at(&self.path)?;
        if self.synced_at.elapsed() > SYNC_EVERY {
            self.file.inner.sync_data().at(&self.path)?;
            self.fetcher.meter.save();
            self.fetcher.check_room(self.size().map_or(1, |size| size - self.offset()))?;
            self.synced_at = Instant::now();
        }
        self.control.report("downloading", self.progress.0 + self.offset(), self.progress.1.or(self.size()));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let found = self.file.so_far();
        if self.size().is_some_and(|size| found.size < size) {
            fail!(Unreachable, "the connection ended after {}", Bytes(found.size));
        }
        if let Some(expected) = self.sha256.filter(|expected| *expected != found.sha256) {
            self.restart()?;
            fail!(HashMismatch, "the download has the hash {}, not {expected}", found.sha256);
        }
        let blobs = &self.fetcher.store.blobs;
        self.lease = blobs.lease(found.sha256);
        self.fetcher.meter.save();
        durable::move_into_place(&self.path, &blobs.path(&found.sha256), durable::READ_ONLY)
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        self.fetcher.meter.save();
        if self.sha256.is_none() || self.offset() == 0 {
            let _ = durable::remove(&self.path);
        }
    }
}
