//! Serves Prometheus metrics, one scrape at a time.

mod exposition;

use super::{Agent, Event};
use crate::base::Result;
use crate::protocol::command::Request;
use crate::protocol::status::Status;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

const REQUEST_LIMIT: usize = 8 << 10;
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Exporter {
    address: SocketAddr,
    listener: Arc<TcpListener>,
}

impl Drop for Exporter {
    /// Frees the port at once, and ends the thread's `accept`.
    fn drop(&mut self) {
        let _ = nix::sys::socket::shutdown(self.listener.as_raw_fd(), nix::sys::socket::Shutdown::Both);
    }
}

fn scrape(mut stream: TcpStream, events: &SyncSender<Event>) -> Option<()> {
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).ok()?;
    let (mut request, mut length, started) = ([0; REQUEST_LIMIT], 0, Instant::now());
    while !request[..length].windows(4).any(|end| end == b"\r\n\r\n") {
        length += stream
            .read(&mut request[length..])
            .ok()
            .filter(|read| *read > 0 && started.elapsed() < PATIENCE)?;
    }
    let (outcome, body) = if request.starts_with(b"GET /metrics ") || request.starts_with(b"GET /metrics?") {
        let (answer, answered) = mpsc::channel();
        events.send(Event::Request(Request::Status, answer)).ok()?;
        let status: Status = serde_json::from_value(answered.recv().ok()?.ok()?).ok()?;
        ("200 OK", exposition::render(&status))
    } else {
        ("404 Not Found", "only /metrics is here\n".into())
    };
    let headers = format!(
        "Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    stream.write_all(format!("HTTP/1.1 {outcome}\r\n{headers}\r\n\r\n{body}").as_bytes()).ok()
}

impl Agent {
    pub(super) fn export_metrics(&mut self) {
        let wanted = self.world.config.metrics.listen;
        self.exporter
            .take_if(|exporter| !exporter.as_ref().is_ok_and(|exporter| Some(exporter.address) == wanted));
        if let Some(address) = wanted.filter(|_| self.exporter.is_none()) {
            self.exporter = Some(self.listen(address).inspect_err(|error| tracing::error!("{error}")));
        }
    }

    fn listen(&self, address: SocketAddr) -> Result<Exporter> {
        let listener = TcpListener::bind(address)
            .map_err(|cause| error!(BadConfig, "cannot serve metrics on {address}: {cause}"))?;
        let (listener, events) = (Arc::new(listener), self.events.clone());
        let exporter = Exporter { address, listener: listener.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) => drop(scrape(stream, &events)),
                    Err(cause) if cause.kind() == ErrorKind::InvalidInput => return,
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        });
        Ok(exporter)
    }
}
