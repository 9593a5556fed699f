//! File transfer over MQTT. Chunks are not signed: the file's hash is.

use crate::base::Digest;
use crate::base::document::Document;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

pub const CHUNK_SIZE: u64 = 64 << 10;

/// Asks for up to 64 KiB of a file of a release.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ChunkRequest {
    /// Echoed, so that late answers to an earlier transfer are ignored.
    pub transfer: u32,
    pub release: Digest,
    pub path: String,
    pub offset: u64,
}

impl Document for ChunkRequest {
    const KIND: &'static str = "chunk_request";
}

impl ChunkRequest {
    pub fn from_message(payload: &[u8]) -> Option<Self> {
        (payload.len() <= 1024).then(|| Self::parse(payload).ok())?
    }

    /// `file` is where the path that was asked for lies, if it may be had.
    pub fn answer_from(&self, file: Option<&Path>) -> Vec<u8> {
        let read = |path| -> std::io::Result<(u64, Vec<u8>)> {
            let mut file = std::fs::File::open(path)?;
            let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
            file.seek(SeekFrom::Start(self.offset.min(size)))?;
            file.take(CHUNK_SIZE).read_to_end(&mut bytes)?;
            Ok((size, bytes))
        };
        let (size, bytes) = file.and_then(|path| read(path).ok()).unzip();
        Chunk { transfer: self.transfer, offset: self.offset, size }.with_bytes(&bytes.unwrap_or_default())
    }
}

/// Tells other servers that one is answering the requests for a file.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    /// Random for each process. Where two claim a file, the lower number has it.
    pub server: u32,
    pub release: Digest,
    pub path: String,
}

impl Document for Claim {
    const KIND: &'static str = "claim";
}

impl Claim {
    pub(crate) fn from_message(payload: &[u8]) -> Option<Self> {
        (payload.len() <= 1024).then(|| Self::parse(payload).ok())?
    }
}

/// One JSON line, followed by the bytes.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    pub transfer: u32,
    pub offset: u64,
    /// Of the whole file; `None` if there is no such file.
    pub size: Option<u64>,
}

impl Document for Chunk {
    const KIND: &'static str = "chunk";
}

impl Chunk {
    pub fn with_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        [&self.to_compact(), &b"\n"[..], bytes].concat()
    }

    pub fn split(payload: &[u8]) -> Option<(Self, &[u8])> {
        let end = payload.iter().take(1024).position(|byte| *byte == b'\n')?;
        Some((Self::parse(&payload[..end]).ok()?, &payload[end + 1..]))
    }
}
