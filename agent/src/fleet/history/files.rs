//! The two files beside the fleet file: the history, which belongs in git, and this machine's notes, which do not.

use super::entry::Entry;
use crate::advance::Time;
use crate::base::{AtPath, Code, Name, Result, document::Document, durable, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const NOTES_LIMIT: u64 = 64 << 20;
const UNFILED_KEPT: usize = 5000;
const TAIL: u64 = 256;

/// The history, as a file of JSON lines that only grows.
pub(super) struct Log {
    pub path: PathBuf,
    fleet_file: PathBuf,
    offset: u64,
    /// What was read last, which shows whether git or an editor has changed what lies before it.
    tail: Vec<u8>,
    /// Such as git's conflict markers, or the lines of a newer Stoker.
    pub unreadable: usize,
}

fn bytes_before(file: &File, offset: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; offset.min(TAIL) as usize];
    file.read_exact_at(&mut bytes, offset.saturating_sub(TAIL)).ok().map(|()| bytes)
}

impl Log {
    pub fn beside(fleet_file: &Path) -> Self {
        let path = fleet_file.with_extension("history.jsonl");
        Self { path, fleet_file: fleet_file.into(), offset: 0, tail: Vec::new(), unreadable: 0 }
    }

    /// Starts again from the top if the file is no longer the one that was read. Returns whether it does.
    pub fn rewind_if_changed(&mut self) -> bool {
        let tail = File::open(&self.path).ok().and_then(|file| bytes_before(&file, self.offset));
        let has_changed = self.offset > 0 && tail.as_ref() != Some(&self.tail);
        if has_changed {
            *self = Self::beside(&self.fleet_file);
        }
        has_changed
    }

    /// Hands over the entries that have not been read yet, of the lines that hold the text `about`.
    pub fn read_on(&mut self, about: &str, mut take: impl FnMut(Entry)) -> Result<()> {
        let mut file = match File::open(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            opened => BufReader::new(opened.at(&self.path)?),
        };
        file.seek(SeekFrom::Start(self.offset)).at(&self.path)?;
        let mut bytes = Vec::new();
        while file.read_until(b'\n', &mut bytes).at(&self.path)? > 0 {
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            match (!line.is_empty() && line.contains(about)).then(|| Entry::parse(line.as_bytes())) {
                Some(Ok(entry)) => take(entry),
                // Another process may be writing it.
                _ if !bytes.ends_with(b"\n") => break,
                Some(Err(_)) => self.unreadable += 1,
                None => {}
            }
            self.offset += bytes.len() as u64;
            bytes.clear();
        }
        self.tail = bytes_before(file.get_ref(), self.offset).unwrap_or_default();
        Ok(())
    }

    pub fn append(&self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let lines: Vec<_> =
            entries.iter().flat_map(|entry| entry.to_compact().into_iter().chain([b'\n'])).collect();
        durable::create_like(&self.path, &self.fleet_file)?;
        durable::append_lines(&self.path, &lines)
    }
}

/// What changes too often for git. Losing it loses no order.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Notes {
    pub last_seen: BTreeMap<Name, Time>,
    /// What commands that only read have seen, until one that writes files it in the history.
    pub unfiled: Vec<Entry>,
}

impl Document for Notes {
    const KIND: &'static str = "seen";
}

impl Notes {
    fn path(fleet_file: &Path) -> PathBuf {
        fleet_file.with_added_extension("seen")
    }

    pub fn read(fleet_file: &Path) -> Result<Self> {
        let path = Self::path(fleet_file);
        match text::read_bytes(&path, NOTES_LIMIT).and_then(|bytes| Self::parse(&bytes).at(&path)) {
            Err(error) if error.code != Code::NewerFormat => Ok(Self::default()),
            read => read,
        }
    }

    pub fn write(&mut self, fleet_file: &Path) -> Result<()> {
        self.unfiled.drain(..self.unfiled.len().saturating_sub(UNFILED_KEPT));
        let path = Self::path(fleet_file);
        durable::create_like(&path, fleet_file)?;
        durable::replace_keeping_access(&path, &self.to_compact(), durable::GROUP)
    }
}
