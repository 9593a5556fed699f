//! Answers requests for chunks of releases, for devices that reach nothing but the broker.

mod claims;

use crate::base::{Digest, Name, Result, document::Document, durable, lock};
use crate::config::Mqtt;
use crate::mqtt::link::LinkEvent;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::chunks::{ChunkRequest, Claim};
use crate::protocol::topics;
use crate::protocol::topics::{Leaf, Optional};
use crate::release::folder::{self, Folder};
use claims::{Claims, Turn};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc::RecvTimeoutError};
use std::time::{Duration, Instant};

const RESCAN_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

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

/// A request, until it is clear which server answers it.
struct Waiting {
    device: Name,
    request: ChunkRequest,
    file: claims::File,
    /// Where the file is, if this server has it.
    path: Option<PathBuf>,
    since: Instant,
}

/// What `fleet serve` runs.
pub struct Server {
    link: OperatorLink,
    fleet: Name,
    roots: Roots,
    releases: BTreeMap<Digest, PathBuf>,
    scanned_at: Instant,
    claims_topic: String,
    claims: Claims,
    waiting: Vec<Waiting>,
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
        let fleet = settings.fleet.clone();
        let claims_topic = topics::optional(&fleet, Optional::Claims);
        let requests = topics::of_all_devices(&fleet, Leaf::Fetch);
        Ok(Self {
            link: OperatorLink::open(settings, vec![requests, claims_topic.clone()])?,
            fleet,
            releases: roots.releases(),
            roots,
            scanned_at: Instant::now(),
            claims_topic,
            claims: Claims::new(fastrand::u32(..)),
            waiting: Vec::new(),
        })
    }

    /// Runs until the process is ended.
    pub fn run(mut self) -> Result<()> {
        loop {
            let patience = if self.waiting.is_empty() { Duration::MAX } else { LOOK_EVERY };
            match self.link.inbox.recv_timeout(patience) {
                Ok(LinkEvent::Message { topic, payload }) => drop(self.hear(&topic, &payload)),
                Ok(LinkEvent::Down(error)) => tracing::warn!("{error}"),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => fail!(Unreachable, "the link to the broker has ended"),
            }
            self.answer_in_turn();
        }
    }

    fn hear(&mut self, topic: &str, payload: &[u8]) -> Option<()> {
        let now = Instant::now();
        if topic == self.claims_topic {
            return Claim::from_message(payload).map(|claim| self.claims.hear(claim, now));
        }
        let (device, _) = topics::split(topic)?;
        let request = ChunkRequest::from_message(payload)?;
        if !self.releases.contains_key(&request.release) && self.scanned_at.elapsed() > RESCAN_EVERY {
            (self.releases, self.scanned_at) = (self.roots.releases(), now);
        }
        // Another server may have the releases that this one lacks, or a copy with more files.
        let folder = self.releases.get(&request.release)?;
        let path = Some(folder.join(&request.path)).filter(|path| is_served(&request.path) && path.is_file());
        let (file, publisher) = ((request.release, request.path.clone()), &self.link.publisher);
        let waiting = Waiting { device, request, file, path, since: now };
        if !publisher.is_granted(&self.claims_topic) {
            self.answer(&waiting);
            return Some(());
        }
        if let Some(claim) = waiting.path.as_ref().and_then(|_| self.claims.claim(&waiting.file, now)) {
            publisher.send_once(&self.claims_topic, claim.to_compact());
        }
        self.waiting.push(waiting);
        Some(())
    }

    fn answer_in_turn(&mut self) {
        let now = Instant::now();
        for waiting in std::mem::take(&mut self.waiting) {
            match self.claims.turn(&waiting.file, waiting.since, now) {
                Turn::Answer => self.answer(&waiting),
                Turn::Wait => self.waiting.push(waiting),
                Turn::Ignore => {}
            }
        }
    }

    fn answer(&self, Waiting { device, request, path, .. }: &Waiting) {
        let topic = topics::of_device(&self.fleet, device, Leaf::Chunk);
        self.link.publisher.send_once(&topic, request.answer_from(path.as_deref()));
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
