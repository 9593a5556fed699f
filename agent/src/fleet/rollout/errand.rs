//! Slow work on a thread of its own. A plan can take an hour to cross a poor link, and meanwhile another rollout
//! may have to halt.

use crate::advance::Next;
use crate::base::{Digest, Error, Result};
use crate::protocol::desired::Target;
use std::thread::JoinHandle;

/// What an errand brings back.
pub(super) enum Yield {
    /// An error is the builder's.
    Plan(Result<()>),
    Upload {
        target: Target,
        warnings: Vec<Error>,
    },
}

/// What it was sent for. Once the steps no longer ask for that, its result is dropped.
pub(super) type Purpose = (Next, Option<Digest>, u32);

/// At most one at a time, since they work in the same folder.
#[derive(Default)]
pub(super) struct Errand(Option<(Purpose, JoinHandle<Result<Yield>>)>);

impl Errand {
    /// Starts the work that `prepare` gives, unless it is running. `None` until it has ended, which `waits` waits for.
    pub fn pursue<Work: FnOnce() -> Result<Yield> + Send + 'static>(
        &mut self,
        purpose: Purpose,
        waits: bool,
        prepare: impl FnOnce() -> Work,
    ) -> Result<Option<Yield>> {
        let is_over = |thread: &JoinHandle<_>| waits || thread.is_finished();
        if let Some((_, other)) = self.0.take_if(|(its, thread)| *its != purpose && is_over(thread)) {
            drop(other.join());
        }
        if self.0.is_none() {
            self.0 = Some((purpose.clone(), std::thread::Builder::new().spawn(prepare())?));
        }
        match self.0.take_if(|(its, thread)| *its == purpose && is_over(thread)) {
            Some((_, thread)) => thread.join().map_err(|_| error!(Unknown, "a transfer crashed"))?.map(Some),
            None => Ok(None),
        }
    }
}
