//! Tells systemd that the daemon is ready, what it is doing, and that its main loop still turns.

use super::Agent;
use crate::base::text;
use crate::protocol::status::ModelStatus;
use sd_notify::NotifyState;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

pub(super) struct Systemd {
    feed_every: Option<Duration>,
    fed_at: Instant,
    status_line: String,
}

impl Systemd {
    /// `None` unless systemd is listening.
    pub fn listening() -> Option<Self> {
        std::env::var_os("NOTIFY_SOCKET").map(|_| Self {
            feed_every: sd_notify::watchdog_enabled().map(|limit| limit / 4),
            fed_at: Instant::now(),
            status_line: String::new(),
        })
    }

    pub fn next_feed_in(&self) -> Option<Duration> {
        Some(self.feed_every?.saturating_sub(self.fed_at.elapsed()))
    }
}

/// Not through the crate, which lacks the abstract addresses that systemd may give, starting with `@`.
fn try_send(state: NotifyState) -> std::io::Result<usize> {
    let name = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
    let address = name
        .as_bytes()
        .strip_prefix(b"@")
        .map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name)?;
    UnixDatagram::unbound()?.send_to_addr(format!("{state}\n").as_bytes(), &address)
}

fn send(state: NotifyState) {
    if let Err(cause) = try_send(state) {
        tracing::debug!("cannot notify systemd: {cause}");
    }
}

impl Agent {
    pub(super) fn notify(&self, state: NotifyState) {
        if self.systemd.is_some() {
            send(state);
        }
    }

    pub(super) fn keep_systemd_informed(&mut self) {
        let Some(mut systemd) = self.systemd.take() else { return };
        if systemd.next_feed_in() == Some(Duration::ZERO) {
            send(NotifyState::Watchdog);
            systemd.fed_at = Instant::now();
        }
        let line = self.status_line();
        if line != systemd.status_line {
            send(NotifyState::Status(&line));
            systemd.status_line = line;
        }
        self.systemd = Some(systemd);
    }

    fn status_line(&self) -> String {
        let models = self.model_statuses();
        let describe = |model: &ModelStatus| {
            let version = model.wanted.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
            format!("{}{version} {}", model.name, model.state)
        };
        let broker = self.uplink.broker().map(|broker| {
            if broker.connected { "broker connected" } else { "broker unreachable" }.to_owned()
        });
        let parts = (self.refused_config.iter().map(|error| format!("new config refused: {error}")))
            .chain(broker)
            .chain(models.is_empty().then(|| "no models".into()))
            .chain(models.iter().map(describe));
        text::excerpt(&text::join(parts, "; "))
    }
}
