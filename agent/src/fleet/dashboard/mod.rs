//! The controller's live page and metrics. They are served from a snapshot, on a thread of their own, so that
//! neither a reader holds up a rollout nor an upload a reader.

mod device;
mod devices;
mod front;
mod layout;
mod metrics;
mod server;
mod snapshot;
mod steps;

pub(crate) use snapshot::View;

use crate::base::Result;
use server::Shared;
use snapshot::Snapshot;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8470));
/// Without a reader, a snapshot is only taken for one who comes while the controller is busy.
const UNREAD_FOR: Duration = Duration::from_secs(30);

/// The controller's end of the server.
pub(crate) struct Dashboard(Arc<Shared>);

impl Dashboard {
    /// Rollouts matter more than the page, so only an address that was asked for has to be free.
    pub fn start(asked: Option<SocketAddr>) -> Result<Option<Self>> {
        let address = asked.unwrap_or(DEFAULT_ADDRESS);
        let listener = match TcpListener::bind(address) {
            Ok(listener) => listener,
            Err(cause) => {
                let error = error!(
                    BadArguments,
                    "cannot serve the page on {address}: {cause}; give another with --listen"
                );
                tracing::warn!("{error}");
                return asked.map_or(Ok(None), |_| Err(error));
            }
        };
        let address = listener.local_addr()?;
        tracing::info!("the page is at http://{address}/");
        if !address.ip().is_loopback() {
            tracing::warn!("the page has no password, so whoever reaches {address} can read about the fleet");
        }
        Ok(Some(Self(server::spawn(listener)?)))
    }

    /// Whether `show` should be called now.
    pub fn is_due(&self) -> bool {
        let is_old = self.0.snapshot.borrow().as_ref().is_none_or(|it| it.taken.elapsed() > UNREAD_FOR);
        self.0.is_awaited.load(Relaxed) || is_old
    }

    pub fn show(&self, view: View) {
        let earlier = self.0.snapshot.borrow().clone();
        let snapshot = Arc::new(Snapshot::take(view, earlier.as_deref()));
        self.0.is_awaited.store(false, Relaxed);
        self.0.snapshot.send_replace(Some(snapshot));
    }
}
