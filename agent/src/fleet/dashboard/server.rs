//! Answers requests for the page and the metrics. Nothing here can change the fleet.

use super::snapshot::Snapshot;
use super::{device, devices, front, layout, metrics};
use crate::base::Result;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

const FRESH_FOR: Duration = Duration::from_secs(2);
/// After this, a reader gets the last snapshot, and is told its age.
const AWAIT_SNAPSHOT: Duration = Duration::from_secs(1);
const CONNECTIONS: usize = 64;
const REQUEST_LIMIT: usize = 32 << 10;
const REQUEST_WITHIN: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const STYLE: &str = concat!(include_str!("../page.css"), include_str!("live.css"));
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What the controller and the server have in common.
pub(super) struct Shared {
    pub snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    pub is_awaited: AtomicBool,
    is_loopback: bool,
}

/// Any web site can point a name of its own at 127.0.0.1, and would then be allowed to read the answers.
fn is_own_name(host: &str) -> bool {
    let url = url::Url::parse(&format!("http://{host}"));
    url.is_ok_and(|url| url.domain().is_none_or(|name| name.trim_end_matches('.') == "localhost"))
}

impl Shared {
    async fn current(&self) -> Option<Arc<Snapshot>> {
        let mut snapshots = self.snapshot.subscribe();
        let is_fresh = snapshots.borrow().as_ref().is_some_and(|it| it.taken.elapsed() < FRESH_FOR);
        if !is_fresh {
            self.is_awaited.store(true, Relaxed);
            let _ = timeout(AWAIT_SNAPSHOT, snapshots.changed()).await;
        }
        self.snapshot.borrow().clone()
    }

    async fn answer<B>(&self, request: Request<B>) -> (StatusCode, &'static str, String) {
        let host = request.headers().get(header::HOST).map(|host| host.to_str().unwrap_or_default());
        if self.is_loopback && host.is_some_and(|host| !is_own_name(host)) {
            let advice =
                "ask for this page as localhost or by its address; a proxy must send that as the Host\n";
            return (StatusCode::MISDIRECTED_REQUEST, TEXT, advice.into());
        } else if ![Method::GET, Method::HEAD].contains(request.method()) {
            return (StatusCode::METHOD_NOT_ALLOWED, TEXT, "this page is read-only\n".into());
        }
        match request.uri().path() {
            "/style.css" => return (StatusCode::OK, "text/css; charset=utf-8", STYLE.into()),
            "/live.js" => {
                return (StatusCode::OK, "text/javascript; charset=utf-8", include_str!("live.js").into());
            }
            _ => {}
        }
        let Some(snapshot) = self.current().await else {
            return (StatusCode::SERVICE_UNAVAILABLE, HTML, layout::starting());
        };
        let pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let query = BTreeMap::from_iter(pairs.into_owned().filter(|(_, value)| !value.trim().is_empty()));
        let page = match request.uri().path() {
            "/metrics" => {
                return (
                    StatusCode::OK,
                    "text/plain; version=0.0.4; charset=utf-8",
                    metrics::render(&snapshot),
                );
            }
            "/" => Ok(front::render(&snapshot)),
            "/devices" => {
                devices::render(&snapshot, &query).map_err(|error| (StatusCode::BAD_REQUEST, error.message))
            }
            "/device" => {
                device::render(&snapshot, &query).map_err(|error| (StatusCode::NOT_FOUND, error.message))
            }
            _ => Err((StatusCode::NOT_FOUND, "there is no such page".into())),
        };
        match page {
            Ok(page) => (StatusCode::OK, HTML, page),
            Err((status, message)) => (status, HTML, layout::refusal(&snapshot, &message)),
        }
    }

    async fn respond<B>(&self, request: Request<B>) -> Result<Response<String>, Infallible> {
        let (status, kind, body) = self.answer(request).await;
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
            (header::ALLOW, "GET, HEAD"),
        ];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(response)
    }
}

async fn serve(listener: tokio::net::TcpListener, shared: Arc<Shared>) {
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let shared = shared.clone();
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.keep_alive(false).half_close(true).max_buf_size(REQUEST_LIMIT);
            http.timer(TokioTimer::new()).header_read_timeout(REQUEST_WITHIN);
            let connection =
                http.serve_connection(TokioIo::new(stream), service_fn(|request| shared.respond(request)));
            let _ = timeout(ANSWER_WITHIN, connection).await;
            drop(place);
        });
    }
}

/// Serves until the process ends.
pub(super) fn spawn(listener: TcpListener) -> Result<Arc<Shared>> {
    let is_loopback = listener.local_addr()?.ip().is_loopback();
    let shared =
        Arc::new(Shared { snapshot: watch::Sender::new(None), is_awaited: false.into(), is_loopback });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let serving =
        serve(runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?, shared.clone());
    std::thread::spawn(move || runtime.block_on(serving));
    Ok(shared)
}
