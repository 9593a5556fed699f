//! The handle through which the main loop steers a job on another thread, and sees how far it is.

use super::{Error, Result, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::{fs::File, io::Write, time::Duration};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub stage: String,
    pub done: u64,
    pub total: Option<u64>,
}

#[derive(Default)]
struct State {
    stopped: Option<Error>,
    paused: bool,
    /// The pipe that `supervise.sh` reads; closing it kills the child.
    orders: Option<File>,
    progress: Progress,
}

impl State {
    fn send_order(&mut self) {
        if let Some(orders) = &mut self.orders {
            let _ = orders.write_all(if self.paused { b"pause\n" } else { b"resume\n" });
        }
    }
}

#[derive(Default)]
pub struct Control {
    state: Mutex<State>,
    stopping: Condvar,
    contended: AtomicBool,
}

impl Control {
    /// Ends the job, which then fails with `reason`.
    pub fn stop(&self, reason: Error) {
        let mut state = lock(&self.state);
        state.stopped.get_or_insert(reason);
        state.orders = None;
        self.stopping.notify_all();
    }

    pub fn cancel(&self) {
        self.stop(error!(Cancelled, "cancelled"));
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.state).stopped.clone().map_or(Ok(()), Err)
    }

    pub fn sleep(&self, time: Duration) -> Result<()> {
        drop(self.stopping.wait_timeout_while(lock(&self.state), time, |state| state.stopped.is_none()));
        self.check()
    }

    pub fn set_paused(&self, paused: bool) {
        let mut state = lock(&self.state);
        if state.paused != paused {
            state.paused = paused;
            state.send_order();
        }
    }

    pub fn is_paused(&self) -> bool {
        lock(&self.state).paused
    }

    pub fn attach(&self, orders: Option<File>) {
        let mut state = lock(&self.state);
        state.orders = orders.filter(|_| state.stopped.is_none());
        if state.paused {
            state.send_order();
        }
    }

    /// The app used the GPU while the builder was timing kernels on it.
    pub fn mark_contended(&self) {
        self.contended.store(true, Relaxed);
    }

    pub fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    pub fn report(&self, stage: &str, done: u64, total: Option<u64>) {
        lock(&self.state).progress = Progress { stage: stage.into(), done, total };
    }

    pub fn progress(&self) -> Progress {
        lock(&self.state).progress.clone()
    }
}
