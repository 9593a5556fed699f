//! Answers requests for chunks of releases, for devices that reach nothing but the broker.

use crate::base::{Digest, Name, Result, durable, lock};
use crate::config::Mqtt;
use crate::mqtt::link::LinkEvent;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::chunks::ChunkRequest;
use crate::protocol::topics;
use crate::protocol::topics::Leaf;
use crate::release::folder::{self, Folder};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const RESCAN_EVERY: Duration = Duration::from_secs(1);

/// The releases in each of `roots`, or one or two folders below.
pub fn find_releases(roots: &[PathBuf]) -> BTreeMap<Digest, PathBuf> {
    search(roots, 2).into_iter().flatten().collect()
}

fn search(paths: &[PathBuf], depth: usize) -> Vec<Result<(Digest, PathBuf)>> {
    let below = |path: &PathBuf| match Folder::at(path) {
        Some(folder) => vec![folder.documents().map(|documents| (documents.manifest.id(), folder.0))],
        None if path.is_file() => Vec::new(),
        None => match durable::list(path) {
            Ok(entries) => depth.checked_sub(1).map_or(Vec::new(), |depth| search(&entries, depth)),
            Err(error) => vec![Err(error)],
        },
    };
    paths.iter().flat_map(below).collect()
}

/// Only the names that a release's own files have, so that nothing else in the folder leaks.
fn is_served(path: &str) -> bool {
    let document = path.strip_suffix(".minisig").unwrap_or(path);
    let hash = |text: &str| text.rsplit('/').next()?.trim_end_matches(".json").parse::<Digest>().ok();
    [folder::MANIFEST, folder::PATCHES].contains(&document)
        || hash(document).is_some_and(|hash| {
            path == folder::file_path(&hash) || document == folder::supplement_path(&hash)
        })
}

/// The folders that a server searches, to which another thread may add.
#[derive(Clone, Default)]
pub struct Roots(Arc<Mutex<BTreeSet<PathBuf>>>);

impl Roots {
    pub fn add(&self, root: PathBuf) {
        lock(&self.0).insert(root);
    }

    fn releases(&self) -> BTreeMap<Digest, PathBuf> {
        let roots = Vec::from_iter(lock(&self.0).iter().cloned());
        find_releases(&roots)
    }
}

impl FromIterator<PathBuf> for Roots {
    fn from_iter<I: IntoIterator<Item = PathBuf>>(roots: I) -> Self {
        Self(Arc::new(Mutex::new(roots.into_iter().collect())))
    }
}

/// What `fleet serve` runs.
pub struct Server {
    link: OperatorLink,
    fleet: Name,
    roots: Roots,
    releases: BTreeMap<Digest, PathBuf>,
    scanned_at: Instant,
}

impl Server {
    pub fn open(settings: &Mqtt, roots: Vec<PathBuf>) -> Result<Self> {
        let (mut releases, mut unreadable) = (BTreeMap::new(), Vec::new());
        for found in search(&roots, 2) {
            match found {
                Ok(release) => releases.extend([release]),
                Err(error) => unreadable.push(error),
            }
        }
        if releases.is_empty() {
            return Err(unreadable.pop().unwrap_or_else(|| {
                error!(
                    FileMissing,
                    "there is no release in the folders given; make one with `stoker release create`"
                )
            }));
        }
        unreadable.iter().for_each(|error| tracing::warn!("not served: {error}"));
        tracing::info!("serving {} release(s) to the fleet {}", releases.len(), settings.fleet);
        Self::of_roots(settings, roots.into_iter().collect())
    }

    /// The folders may hold no release yet.
    pub fn of_roots(settings: &Mqtt, roots: Roots) -> Result<Self> {
        let link = OperatorLink::open(settings, vec![topics::of_all_devices(&settings.fleet, Leaf::Fetch)])?;
        let releases = roots.releases();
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
            (self.releases, self.scanned_at) = (self.roots.releases(), Instant::now());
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
