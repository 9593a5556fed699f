//! Tells what Stoker made from what it did not. A state folder may be one that its user works in too.

use super::Store;
use crate::base::{AtPath, Result, durable};
use std::io::Read;
use std::path::Path;

/// The files that Stoker replaces at the top of the state folder, and how each of its own begins.
const OWN_FILES: [(&str, &str); 7] = [
    ("ledger.json", "{\n  \"kind\": \"ledger\""),
    ("pins.json", "{\n  \"kind\": \"ledger\""),
    ("owner.json", "{\n  \"kind\": \"owner\""),
    ("traffic.json", "{\n  \"kind\": \"traffic\""),
    ("device.key", "untrusted comment:"),
    ("device.pub", "untrusted comment:"),
    ("inventory.db", "SQLite format 3"),
];

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_hexadecimal(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn begins_with(path: &Path, start: &str) -> bool {
    let mut head = vec![0; start.len()];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head == start.as_bytes()
}

/// The version in a name such as `1.2-56a5e1094730`, which only an engine's folder has.
pub(super) fn engine_version(folder: &Path) -> Option<&str> {
    name_of(folder).rsplit_once('-').filter(|(_, hash)| is_hexadecimal(hash, 12)).map(|(version, _)| version)
}

/// The folder of a job, or of `selftest`.
pub(super) fn is_work_folder(path: &Path) -> bool {
    let name = name_of(path);
    let first_file = match name.strip_prefix(".tmp") {
        Some(random) if random.len() == 6 => "config.toml",
        None if is_hexadecimal(name, 16) => "supervise.sh",
        _ => return false,
    };
    path.join(first_file).exists() || durable::list(path).is_ok_and(|entries| entries.is_empty())
}

impl Store {
    /// Once Stoker has used the folder, such a file is its own, however damaged.
    pub(super) fn refuse_others_files(&self) -> Result<()> {
        if ["blobs", "probes"].iter().all(|name| self.path(name).is_dir()) {
            return Ok(());
        }
        for (name, start) in OWN_FILES {
            let path = self.path(name);
            if path.try_exists().at(&path)? && !begins_with(&path, start) {
                fail!(
                    BadConfig,
                    "{} is not Stoker's, and Stoker would replace it; give state_dir a folder of its own",
                    path.display()
                );
            }
        }
        Ok(())
    }
}
