//! Serves Prometheus metrics, one scrape at a time.

mod exposition;

use super::event::Events;
use crate::base::Result;
use crate::{protocol::command::Request, socket::server::ask_agent};
use hyper::{Method, Response, StatusCode, server::conn::http1, service::service_fn};
use nix::sys::socket::{Shutdown, shutdown};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{io::ErrorKind, os::fd::AsRawFd, sync::Arc, time::Duration};

const REQUEST_LIMIT: usize = 8 << 10;
/// For the request to come, and once more for the answer to be taken.
const PATIENCE: Duration = Duration::from_secs(2);

/// Serves for as long as it is kept.
pub(super) struct Exporter(SocketAddr, Arc<TcpListener>);

impl Drop for Exporter {
    /// Frees the port at once, and ends the thread's `accept`.
    fn drop(&mut self) {
        let _ = shutdown(self.1.as_raw_fd(), Shutdown::Both);
    }
}

async fn scrape(stream: TcpStream, events: &Events) -> Option<()> {
    let respond = service_fn(async |request: hyper::Request<_>| {
        let (status, body) = if (request.method(), request.uri().path()) == (&Method::GET, "/metrics") {
            let status = ask_agent(events, Request::Status)
                .and_then(|status| serde_json::from_value(status.ok()?).ok());
            (StatusCode::OK, exposition::render(&status.ok_or("the agent is stopping")?))
        } else {
            (StatusCode::NOT_FOUND, "only /metrics is here\n".into())
        };
        let response = Response::builder().status(status).header("Content-Type", "text/plain; version=0.0.4");
        response.body(body).map_err(|_| "not a response")
    });
    let stream = stream.set_nonblocking(true).and_then(|()| tokio::net::TcpStream::from_std(stream)).ok()?;
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(REQUEST_LIMIT);
    http.timer(hyper_util::rt::TokioTimer::new()).header_read_timeout(PATIENCE);
    let connection = http.serve_connection(hyper_util::rt::TokioIo::new(stream), respond);
    tokio::time::timeout(2 * PATIENCE, connection).await.ok()?.ok()
}

impl Exporter {
    /// Keeps `earlier` if that serves `address` already.
    pub fn at(address: SocketAddr, earlier: Option<Self>, events: &Events) -> Result<Self> {
        if let Some(same) = earlier.filter(|earlier| earlier.0 == address) {
            return Ok(same);
        }
        let listener = TcpListener::bind(address)
            .map_err(|cause| error!(BadConfig, "cannot serve metrics on {address}: {cause}"))?;
        let (listener, events) = (Arc::new(listener), events.clone());
        let (exporter, runtime) = (
            Self(address, listener.clone()),
            tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        );
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) => drop(runtime.block_on(scrape(stream, &events))),
                    Err(cause) if cause.kind() == ErrorKind::InvalidInput => return,
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        });
        Ok(exporter)
    }
}
