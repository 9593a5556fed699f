//! Downloads over MQTT alone, from `stoker fleet serve`.
//!
//! Several requests are in flight at once. Nothing is acknowledged: what does not come is asked for again.

use super::sink::Sink;
use crate::base::control::{Control, Progress};
use crate::base::{Digest, Result, Span, document::Document, lock};
use crate::mqtt::link::Publisher;
use crate::protocol::chunks::{CHUNK_SIZE, Chunk, ChunkRequest};
use std::collections::BTreeMap;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const ADVICE: &str = "run `stoker fleet serve`, or roll out with --url";
const LARGEST_WINDOW: usize = 24;
/// The window shrinks beyond this, so that a slow link still carries keep-alives and desired state.
const LONGEST_QUEUE: Duration = Duration::from_secs(2);
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// After this long without an answer, the progress says why.
const NOTABLE_SILENCE: Duration = Duration::from_secs(3);

/// Hands chunks from the link's thread to the transfers that are running.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<BTreeMap<u32, SyncSender<Vec<u8>>>>>);

impl Mailbox {
    pub fn deliver(&self, payload: Vec<u8>) {
        let transfers = lock(&self.0);
        if let Some(sender) = Chunk::split(&payload).and_then(|(chunk, _)| transfers.get(&chunk.transfer)) {
            let _ = sender.try_send(payload);
        }
    }
}

/// Takes a transfer out of the mailbox, however it ends.
struct Registration<'a>(&'a Mailbox, u32);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

/// The broker as a source of files: where to ask, and where the answers come.
#[derive(Clone)]
pub struct BrokerSource {
    pub publisher: Publisher,
    pub topic: String,
    pub mailbox: Mailbox,
}

impl BrokerSource {
    pub(super) fn pull(
        &self,
        release: Digest,
        path: &str,
        sink: &mut dyn Sink,
        stall_after: Span,
        control: &Control,
    ) -> Result<()> {
        let (sender, inbox) = mpsc::sync_channel(2 * LARGEST_WINDOW);
        let transfer = fastrand::u32(..);
        lock(&self.mailbox.0).insert(transfer, sender);
        let _registration = Registration(&self.mailbox, transfer);
        let ask = |offset| {
            let request = ChunkRequest { transfer, release, path: path.into(), offset };
            self.publisher.send_once(&self.topic, request.to_compact());
            (offset, Instant::now())
        };
        let (mut asked, mut arrived) = (BTreeMap::new(), BTreeMap::<u64, Vec<u8>>::new());
        let (mut next, mut size) = (sink.offset(), sink.size());
        let (mut window, mut patience) = (2, FIRST_PATIENCE);
        let (mut heard_at, mut repeated_at) = (Instant::now(), Instant::now());

        while size != Some(sink.offset()) {
            while asked.len() + arrived.len() < window && next < size.unwrap_or(sink.offset() + 1) {
                asked.extend([ask(next)]);
                next += CHUNK_SIZE;
            }
            control.check()?;
            if heard_at.elapsed() > stall_after.duration() {
                fail!(Unreachable, "nobody answers over MQTT for {path}; {ADVICE}");
            } else if heard_at.elapsed() > NOTABLE_SILENCE {
                let Progress { done, total, .. } = control.progress();
                control.report(&format!("downloading, but nobody answers over MQTT; {ADVICE}"), done, total);
            }
            let payload = inbox.recv_timeout(Duration::from_millis(100)).unwrap_or_default();
            if let Some((chunk, bytes)) = Chunk::split(&payload) {
                sink.count(bytes.len() as u64)?;
                let Some(asked_at) = asked.remove(&chunk.offset) else { continue };
                let Some(whole) = chunk.size else {
                    fail!(FileMissing, "`stoker fleet serve` has no {path}")
                };
                sink.expect_size(whole)?;
                if whole != *size.get_or_insert(whole)
                    || Some(bytes.len() as u64)
                        != whole.checked_sub(chunk.offset).map(|left| left.min(CHUNK_SIZE))
                {
                    fail!(DownloadFailed, "a chunk of {path} has the wrong length");
                }
                window = if asked_at.elapsed() < LONGEST_QUEUE {
                    (window + 1).min(LARGEST_WINDOW)
                } else {
                    (window - 1).max(1)
                };
                patience = FIRST_PATIENCE + 2 * asked_at.elapsed().min(stall_after.duration() / 8);
                arrived.insert(chunk.offset, bytes.into());
                while let Some(bytes) = arrived.remove(&sink.offset()) {
                    sink.append(&bytes)?;
                }
                (heard_at, repeated_at) = (Instant::now(), Instant::now());
            } else if repeated_at.elapsed() > patience {
                // Only the first gap is asked for again; the rest is asked for anew as the window reopens.
                (window, patience, repeated_at) =
                    (1, (2 * patience).min(stall_after.duration() / 4), Instant::now());
                arrived.clear();
                asked.retain(|offset, _| *offset == sink.offset());
                let (offset, now) = ask(sink.offset());
                asked.entry(offset).or_insert(now);
                next = offset + CHUNK_SIZE;
            }
        }
        Ok(())
    }
}

old_paths!(fetch::broker);
