//! Answers requests for chunks of releases, for devices that reach nothing but the broker.

use crate::base::{Digest, Name, Result, durable};
use crate::config::Mqtt;
use crate::mqtt::link::LinkEvent;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::chunks::ChunkRequest;
use crate::protocol::topics;
use crate::protocol::topics::Leaf;
use crate::release::folder::{self, Folder};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const RESCAN_EVERY: Duration = Duration::from_secs(1);

/// The releases in each of `roots`, or one or two folders below.
pub fn find_releases(roots: &[PathBuf]) -> BTreeMap<Digest, PathBuf> {
    fn below(path: &Path, depth: usize) -> Vec<Folder> {
        match Folder::at(path) {
            Some(folder) => vec![folder],
            None if depth > 0 => {
                durable::entries(path).iter().flat_map(|entry| below(entry, depth - 1)).collect()
            }
            None => Vec::new(),
        }
    }
    let folders = roots.iter().flat_map(|root| below(root, 2));
    folders.filter_map(|folder| Some((folder.documents().ok()?.manifest.id(), folder.0))).collect()
}

/// Only the names that a release's own files have, so that nothing else in the folder leaks.
fn is_served(path: &str) -> bool {
    let document = path.strip_suffix(".minisig").unwrap_or(path);
    let hash = |text: &str| text.rsplit('/').next()?.trim_end_matches(".json").parse::<Digest>().ok();
    document == folder::MANIFEST
        || hash(document).is_some_and(|hash| {
            path == folder::file_path(&hash) || document == folder::supplement_path(&hash)
        })
}

pub struct Server {
    link: OperatorLink,
    fleet: Name,
    roots: Vec<PathBuf>,
    releases: BTreeMap<Digest, PathBuf>,
    scanned_at: Instant,
}

impl Server {
    pub fn open(settings: &Mqtt, roots: Vec<PathBuf>) -> Result<Self> {
        let releases = find_releases(&roots);
        if releases.is_empty() {
            fail!(
                FileMissing,
                "there is no release in the folders given; make one with `stoker release create`"
            );
        }
        let link = OperatorLink::open(settings, vec![topics::of_all_devices(&settings.fleet, Leaf::Fetch)])?;
        tracing::info!("serving {} release(s) to the fleet {}", releases.len(), settings.fleet);
        Ok(Self { link, fleet: settings.fleet.clone(), roots, releases, scanned_at: Instant::now() })
    }

    /// Runs until the process is ended.
    pub fn run(mut self) -> Result<()> {
        while let Ok(event) = self.link.inbox.recv() {
            match event {
                LinkEvent::Message { topic, payload } => drop(self.answer(&topic, &payload)),
                LinkEvent::Down(error) => tracing::warn!("{error}"),
                _ => {}
            }
        }
        fail!(Unreachable, "the link to the broker has ended")
    }

    fn answer(&mut self, topic: &str, payload: &[u8]) -> Option<()> {
        let (device, _) = topics::split(topic)?;
        let request = ChunkRequest::from_message(payload)?;
        if !self.releases.contains_key(&request.release) && self.scanned_at.elapsed() > RESCAN_EVERY {
            (self.releases, self.scanned_at) = (find_releases(&self.roots), Instant::now());
        }
        // Another server may have the releases that this one lacks.
        let folder = self.releases.get(&request.release)?;
        let file = is_served(&request.path).then(|| folder.join(&request.path));
        self.link.publisher.send_once(
            &topics::of_device(&self.fleet, &device, Leaf::Chunk),
            request.answer_from(file.as_deref()),
        );
        Some(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_but_a_releases_own_files_is_served() {
        let hash = "ab".repeat(32);
        for path in [
            "release.json",
            "release.json.minisig",
            &format!("files/{hash}"),
            &format!("supplements/{hash}.json.minisig"),
        ] {
            assert!(super::is_served(path), "{path}");
        }
        for path in [
            "ops.key",
            "../release.json",
            "/etc/passwd",
            &format!("files/../../{hash}"),
            &format!("/files/{hash}"),
            "",
        ] {
            assert!(!super::is_served(path), "{path}");
        }
    }
}
