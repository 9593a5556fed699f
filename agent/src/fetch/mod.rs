//! Downloads that survive a bad link: resumed by content hash, from whichever source answers.

pub mod broker;
mod encoding;
mod http;
pub mod meter;
mod patching;
mod sink;

use crate::base::control::Control;
use crate::base::url::{Url, below, parse_url};
use crate::base::{Bytes, Code, Digest, Error, FileRef, Result, Span};
use crate::config::{Config, Transport};
pub use crate::records::Sources;
use crate::release::{folder, keys::Signed};
use crate::store::{Store, blobs::Lease};
use sink::{Download, InMemory, Sink};
use std::sync::Arc;
use std::time::Duration;

/// Most fleets that have a file host run no `fleet serve`, so it is not waited for long.
const FALLBACK_PATIENCE: Span = Span::seconds(10);

/// A failure, and how long the server asked to be left alone.
#[derive(Clone, Debug)]
pub struct Setback {
    pub error: Error,
    pub retry_after: Span,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { error, retry_after: Span(0) }
    }
}

/// The way to the file is at fault, so another way or another time may do.
pub fn is_connection_fault(code: Code) -> bool {
    use Code::*;
    matches!(code, Unreachable | WebPage | AccessDenied | TlsFailed | ClockWrong | DownloadFailed)
}

enum Source<'a> {
    Http(Url),
    Broker { line: &'a broker::BrokerSource, release: Digest, path: String },
}

/// Downloads into a store, within the config's limits.
#[derive(Clone)]
pub struct Fetcher {
    pub config: Arc<Config>,
    pub store: Store,
    pub meter: Arc<meter::Meter>,
    pub broker: Option<broker::BrokerSource>,
}

impl Fetcher {
    fn sources(&self, sources: &Sources, release: Digest, path: &str) -> Result<Vec<Source<'_>>> {
        let fetch = &self.config.fetch;
        let mut found = Vec::new();
        if fetch.over != Transport::Mqtt {
            // Mirrors hold the files of many releases, which only their hashes keep apart.
            for mirror in fetch.mirrors.iter().filter(|_| path.starts_with("files/")) {
                found.push(Source::Http(below(&parse_url(mirror)?, path)));
            }
            found.extend(sources.files.get(path).map(|url| parse_url(url)).transpose()?.map(Source::Http));
            for base in &sources.urls {
                found.push(Source::Http(below(&parse_url(base)?, path)));
            }
        }
        let line = self.broker.as_ref().filter(|_| sources.broker && fetch.over != Transport::Http);
        found.extend(line.map(|line| Source::Broker { line, release, path: path.into() }));
        Ok(found)
    }

    /// Tries each source in turn, and stays with one for as long as it brings new bytes.
    fn pull(&self, sources: &[Source], sink: &mut dyn Sink, control: &Control) -> Result<(), Setback> {
        let mut client = None;
        let mut telling: Option<Setback> = None;
        for source in sources {
            let is_fallback = matches!(source, Source::Broker { .. }) && telling.is_some();
            if is_fallback && telling.as_ref().is_some_and(|setback| !is_connection_fault(setback.error.code))
            {
                continue;
            }
            let mut furthest = sink.offset();
            let failed = loop {
                let pulled = match source {
                    _ if sink.size() == Some(sink.offset()) => Ok(()),
                    Source::Http(url) => match &mut client {
                        Some(client) => client,
                        none => none.insert(http::Puller::new(&self.config.fetch, control)?),
                    }
                    .pull(url, sink),
                    Source::Broker { line, release, path } => {
                        let stall_after = self.config.fetch.stall_after;
                        let patience =
                            if is_fallback { stall_after.min(FALLBACK_PATIENCE) } else { stall_after };
                        line.pull(*release, path, sink, patience, control).map_err(Setback::from)
                    }
                };
                let Err(failed) = pulled.and_then(|()| Ok(sink.finish()?)) else { return Ok(()) };
                let code = failed.error.code;
                if code.is_disk_fault()
                    || matches!(code, Code::Cancelled | Code::BudgetExceeded | Code::IoFailed)
                {
                    return Err(failed);
                }
                if sink.offset() <= furthest || failed.retry_after.0 > 0 {
                    break failed;
                }
                furthest = sink.offset();
                tracing::info!("resuming at {}: {}", Bytes(furthest), failed.error);
                control.sleep(Duration::from_millis(100))?;
            };
            // The release's own host explains more than a mirror before it or the broker after it.
            if !is_fallback {
                telling = Some(failed);
            }
        }
        let advice = "a file of this release is missing and has no source; install or roll it out again";
        Err(telling.unwrap_or_else(|| error!(NoSource, "{advice}").into()))
    }

    /// A power cut can leave wrong bytes in what was held, so the first wrong hash is no source's fault.
    fn complete(&self, sources: &[Source], sink: &mut Download, control: &Control) -> Result<(), Setback> {
        let was_begun = sink.offset() > 0;
        match self.pull(sources, sink, control) {
            Err(failed) if was_begun && failed.error.code == Code::HashMismatch && sink.offset() == 0 => {
                tracing::info!("starting over: {}", failed.error);
                self.pull(sources, sink, control)
            }
            pulled => pulled,
        }
    }

    /// A small file of a release. Documents are exempt from the budget, so that a device can always be told.
    pub fn document(
        &self,
        sources: &Sources,
        release: Digest,
        path: &str,
        limit: u64,
        control: &Control,
    ) -> Result<Vec<u8>, Setback> {
        let mut sink = InMemory::new(limit);
        self.pull(&self.sources(sources, release, path)?, &mut sink, control).map(|()| sink.bytes)
    }

    /// A document of a release with its signature, which is not checked yet.
    pub(crate) fn signed(
        &self,
        sources: &Sources,
        release: Digest,
        path: &str,
        control: &Control,
    ) -> Result<Signed, Setback> {
        let mut retry_after = Span(0);
        let signed = folder::read_signed(path, |path, limit| {
            let fetched = self.document(sources, release, path, limit, control);
            fetched.inspect_err(|setback| retry_after = setback.retry_after).map_err(|setback| setback.error)
        });
        signed.map_err(|error| Setback { error, retry_after })
    }

    pub fn files(
        &self,
        sources: &Sources,
        release: Digest,
        files: &[FileRef],
        control: &Control,
    ) -> Result<(), Setback> {
        let total = files.iter().map(|file| file.size).sum();
        self.check_room(total - self.store.blobs.bytes_held(files))?;
        let mut before = 0;
        for file in files {
            if !self.store.blobs.holds(file) {
                let mut sink =
                    Download::open(self, file.sha256, Some(file.sha256), Some(file.size), control)?;
                sink.progress = (before, Some(total));
                let sources = self.sources(sources, release, &folder::file_path(&file.sha256))?;
                self.complete(&sources, &mut sink, control)?;
            }
            before += file.size;
        }
        Ok(())
    }

    /// A file whose size is unknown, and perhaps its hash.
    pub fn url(
        &self,
        url: &Url,
        sha256: Option<Digest>,
        control: &Control,
    ) -> Result<(FileRef, Lease), Setback> {
        let blobs = &self.store.blobs;
        if let Some(sha256) = sha256 {
            let lease = blobs.lease(sha256);
            let held = blobs.path(&sha256).metadata().map(|found| FileRef { sha256, size: found.len() });
            if let Some(file) = held.ok().filter(|file| blobs.verify(file).is_ok()) {
                return Ok((file, lease));
            }
        }
        // Without a hash, nothing would show that the file changed between two runs.
        let name = sha256.unwrap_or_else(|| Digest::of(&fastrand::u128(..).to_le_bytes()));
        let mut sink = Download::open(self, name, sha256, None, control)?;
        self.complete(&[Source::Http(url.clone())], &mut sink, control)?;
        Ok(sink.into_blob())
    }

    fn check_room(&self, needed: u64) -> Result<()> {
        self.check_disk(needed).and_then(|()| self.meter.check_budget(needed))
    }

    fn check_disk(&self, needed: u64) -> Result<()> {
        let (free, reserve) = (self.store.free_bytes()?, self.config.limits.disk_reserve);
        if needed > 0 && free < needed + reserve.0 {
            fail!(
                DiskFull,
                "the download needs {} and disk_reserve {reserve}, but {} is free",
                Bytes(needed),
                Bytes(free)
            );
        }
        Ok(())
    }
}
