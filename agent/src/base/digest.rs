//! SHA-256, which names every file, release and engine.

use super::{AtPath, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::io::{self, BufReader, Read, Write};
use std::{fmt, fs::File, path::Path, str::FromStr};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(&super::document::compact(value))
    }

    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim().to_lowercase().trim_start_matches("sha256:"), &mut bytes)
            .map_err(|_| error!(BadArguments, "a SHA-256 hash is 64 hexadecimal digits"))?;
        Ok(Self(bytes))
    }
}
serde_as_text!(Digest, "pattern": "^[0-9a-f]{64}$");

/// A file, by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileRef {
    pub sha256: Digest,
    pub size: u64,
}

impl FileRef {
    pub fn of(bytes: &[u8]) -> Self {
        Self { sha256: Digest::of(bytes), size: bytes.len() as u64 }
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        File::open(path).and_then(|file| copy_hashing(file, io::sink())).at(path)
    }
}

/// Hashes whatever is written through it.
pub struct Hashing<W> {
    pub inner: W,
    hasher: Sha256,
    size: u64,
}

impl<W> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new(), size: 0 }
    }

    /// Goes on hashing into another writer.
    pub fn redirect<T>(self, inner: T) -> Hashing<T> {
        Hashing { inner, hasher: self.hasher, size: self.size }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn so_far(&self) -> FileRef {
        FileRef { sha256: Digest(self.hasher.clone().finalize().into()), size: self.size }
    }
}

impl<W: Write> Hashing<W> {
    pub fn absorb(&mut self, from: impl Read) -> io::Result<u64> {
        io::copy(&mut BufReader::with_capacity(256 << 10, from), self)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub fn copy_hashing(from: impl Read, to: impl Write) -> io::Result<FileRef> {
    let mut hashing = Hashing::new(to);
    hashing.absorb(from)?;
    Ok(hashing.so_far())
}
