//! Tells systemd that the daemon is ready, what it is doing, and that its main loop still turns.

use sd_notify::NotifyState;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::{linux::net::SocketAddrExt, unix::ffi::OsStrExt};
use std::time::{Duration, Instant};

/// Does nothing unless systemd is listening.
pub(super) struct Systemd {
    address: Option<SocketAddr>,
    feed_every: Option<Duration>,
    fed_at: Instant,
    status_line: String,
}

impl Systemd {
    pub fn new(is_daemon: bool) -> Self {
        // Not through the crate, which lacks the abstract addresses that systemd may give, starting with `@`.
        let address = std::env::var_os("NOTIFY_SOCKET").filter(|_| is_daemon).and_then(|name| {
            let hidden = name.as_bytes().strip_prefix(b"@");
            hidden.map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name).ok()
        });
        let feed_every = address.as_ref().and(sd_notify::watchdog_enabled()).map(|limit| limit / 4);
        Self { address, feed_every, fed_at: Instant::now(), status_line: String::new() }
    }

    pub fn notify(&self, state: NotifyState) {
        let send = |address| UnixDatagram::unbound()?.send_to_addr(format!("{state}\n").as_bytes(), address);
        if let Some(Err(cause)) = self.address.as_ref().map(send) {
            tracing::debug!("cannot notify systemd: {cause}");
        }
    }

    pub fn next_feed_in(&self) -> Option<Duration> {
        Some(self.feed_every?.saturating_sub(self.fed_at.elapsed()))
    }

    pub fn keep_informed(&mut self, status_line: impl FnOnce() -> String) {
        if self.next_feed_in() == Some(Duration::ZERO) {
            self.notify(NotifyState::Watchdog);
            self.fed_at = Instant::now();
        }
        if let Some(line) = self.address.is_some().then(status_line).filter(|line| *line != self.status_line)
        {
            self.notify(NotifyState::Status(&line));
            self.status_line = line;
        }
    }
}
