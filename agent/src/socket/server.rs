//! The agent's side of the socket. Files are handled on each connection's own thread, and orders
//! are passed to the main loop.

use crate::base::control::Control;
use crate::base::url::parse_url;
use crate::base::{AtPath, Bytes, Code, Digest, Error, FileRef, Result, durable, lock};
use crate::decide::gate::SHORT_WAIT;
use crate::fetch::{Fetcher, Setback};
use crate::protocol::command::{self, Reply, Request};
use crate::records::Sources;
use crate::release::folder::{self, Documents};
use crate::store::{Store, blobs::Lease};
use serde_json::{Value, json};
use std::fs::Permissions;
use std::io::{BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

/// Someone is waiting at a terminal, so a dead host is not tried for long.
const ATTEMPTS: u32 = 4;

/// Shared while an order's reply is on its way, so that no order is carried out and then unanswered.
static REPLYING: RwLock<()> = RwLock::new(());

/// Where the main loop sends its reply to a request.
pub type Answer = mpsc::Sender<Result<Value>>;

pub fn listen<E>(fetcher: Arc<Mutex<Fetcher>>, events: SyncSender<E>) -> Result<()>
where
    E: From<(Request, Answer)> + Send + 'static,
{
    let path = lock(&fetcher).store.path(super::FILE);
    durable::remove(&path)?;
    let listener =
        super::with_address(durable::parent(&path), |address| UnixListener::bind(address)).at(&path)?;
    std::fs::set_permissions(&path, Permissions::from_mode(0o660)).at(&path)?;
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            let connection = Connection {
                stream: BufReader::new(stream),
                fetcher: lock(&fetcher).clone(),
                events: events.clone(),
                leases: Vec::new(),
            };
            let _ = std::thread::Builder::new().spawn(|| connection.serve());
        }
    });
    Ok(())
}

/// Waits for the main loop's answer. `None` if it is stopping.
pub(crate) fn ask_agent<E: From<(Request, Answer)>>(
    events: &SyncSender<E>,
    request: Request,
) -> Option<Result<Value>> {
    let (answer, answered) = mpsc::channel();
    events.send((request, answer).into()).ok()?;
    answered.recv().ok()
}

pub fn stop_listening(store: &Store) {
    let _ = std::fs::remove_file(store.path(super::FILE));
}

/// Called once the main loop's inbox is gone, which ends every wait for an answer.
pub fn finish_replies() {
    drop(REPLYING.write());
}

struct Connection<E> {
    stream: BufReader<UnixStream>,
    fetcher: Fetcher,
    events: SyncSender<E>,
    /// Files that were handed over are kept at least until the client goes.
    leases: Vec<Lease>,
}

impl<E: From<(Request, Answer)> + Send> Connection<E> {
    fn serve(mut self) {
        self.answer_requests();
        if !std::mem::take(&mut self.leases).is_empty() {
            ask_agent(&self.events, Request::MakeRoom);
        }
    }

    fn answer_requests(&mut self) -> Option<()> {
        self.stream.get_ref().set_write_timeout(Some(Duration::from_secs(5))).ok()?;
        loop {
            let answer = match command::receive(&mut self.stream)? {
                Ok(Request::Put { file }) => self.put(&file),
                Ok(Request::Download { url, sha256 }) => self.download(&url, sha256),
                Ok(Request::Documents { url }) => self.documents(url),
                Ok(order) => {
                    let _replying = REPLYING.read();
                    self.reply(ask_agent(&self.events, order)?)?;
                    continue;
                }
                Err(error) => Err(error),
            };
            self.reply(answer)?;
        }
    }

    fn reply(&self, answer: Result<Value>) -> Option<()> {
        command::send(self.stream.get_ref(), &answer.map_or_else(Reply::Error, Reply::Ok)).ok()
    }

    fn put(&mut self, file: &FileRef) -> Result<Value> {
        let store = self.fetcher.store.clone();
        self.leases.push(store.blobs.lease(file.sha256));
        if store.blobs.holds(file) && store.blobs.verify(file).is_ok() {
            return Ok(json!(false));
        }
        let (free, reserve) = (store.free_bytes()?, self.fetcher.config.limits.disk_reserve);
        if free < file.size.saturating_add(reserve.0) {
            fail!(
                DiskFull,
                "it needs {} and disk_reserve {reserve}, but {} is free; try `stoker gc`",
                Bytes(file.size),
                Bytes(free)
            );
        }
        self.reply(Ok(json!(true)));
        let mut bytes = (&mut self.stream).take(file.size);
        let added = store.blobs.add(&mut bytes, Some(file));
        // What is left after a failure must not be read as requests.
        std::io::copy(&mut bytes, &mut std::io::sink())?;
        added.map(|_| json!(true))
    }

    fn download(&mut self, url: &str, sha256: Option<Digest>) -> Result<Value> {
        let url = parse_url(url)?;
        let (file, lease) = self.with_progress(|control| self.fetcher.url(&url, sha256, control))?;
        self.leases.push(lease);
        Ok(json!(file))
    }

    fn documents(&self, url: String) -> Result<Value> {
        let sources = Sources { urls: vec![url], ..Sources::default() };
        // Only the broker needs the release's hash, which is not known yet.
        let unknown = Digest::of(&[]);
        let fetch = |path: &str, limit| {
            self.with_progress(|control| {
                match self.fetcher.document(&sources, unknown, path, limit, control) {
                    // The manifest has just come from there, so this is how S3 says that a file is missing.
                    Err(setback) if path == folder::INDEX && setback.error.code == Code::AccessDenied => {
                        Err(setback.error.with_code(Code::FileMissing).into())
                    }
                    fetched => fetched,
                }
            })
        };
        Documents::read(fetch).map(|documents| json!(documents))
    }

    /// Retries `fetch`, tells the client how far it is, and cancels it when the client goes.
    fn with_progress<T: Send>(&self, fetch: impl Fn(&Control) -> Result<T, Setback> + Sync) -> Result<T> {
        let control = Control::default();
        let (sender, outcome) = mpsc::channel();
        let persist = || {
            for attempt in 1..ATTEMPTS {
                match fetch(&control) {
                    Err(Setback { error, retry_after })
                        if matches!(error.code, Code::Unreachable | Code::DownloadFailed) =>
                    {
                        if retry_after > SHORT_WAIT {
                            return Err(Error::new(
                                error.code,
                                format!("{error}; the host asks to try again in {retry_after}"),
                            ));
                        }
                        control.report(&format!("trying again after: {error}"), 0, None);
                        control.sleep(retry_after.duration().max(Duration::from_millis(250 << attempt)))?;
                    }
                    ended => return ended.map_err(|setback| setback.error),
                }
            }
            fetch(&control).map_err(|setback| setback.error)
        };
        std::thread::scope(|scope| {
            scope.spawn(|| sender.send(persist()).is_ok());
            loop {
                if let Ok(ended) = outcome.recv_timeout(Duration::from_millis(200)) {
                    return ended;
                }
                if command::send(self.stream.get_ref(), &Reply::Progress(control.progress())).is_err() {
                    control.cancel();
                }
            }
        })
    }
}
