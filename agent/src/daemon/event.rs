//! What other threads tell the main loop.

use crate::base::{Name, Result};
use crate::reconcile::outcomes::Done;
use crate::socket::server::Answer;
use crate::{fetch::Setback, mqtt::link::LinkEvent, protocol::command::Request};
use crate::{records::Slot, records::numbers::Numbers, runtime::probe::Probe};

/// Something that the main loop must act on.
pub enum Event {
    Request(Request, Answer),
    JobEnded(Slot, Box<Result<Done, Setback>>),
    Probed(Name, Box<Probe>),
    HookEnded(Name, Result<()>),
    /// What the apps said of the engine with this id.
    Measured(Slot, String, Option<Numbers>),
    /// With the number of its connection, since a reload makes a new one.
    Link(u64, LinkEvent),
    Reload,
    Stop,
}

impl From<(Request, Answer)> for Event {
    fn from((request, answer): (Request, Answer)) -> Self {
        Self::Request(request, answer)
    }
}

/// The way into the main loop's inbox.
pub(super) type Events = std::sync::mpsc::SyncSender<Event>;

/// Runs `work` on a thread of its own, and hears back from it.
pub(super) fn spawn(events: &Events, work: impl FnOnce() -> Event + Send + 'static) {
    let events = events.clone();
    std::thread::spawn(move || events.send(work()).is_ok());
}
