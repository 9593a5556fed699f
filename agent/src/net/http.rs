//! HTTP for threads that block. Every wait has a limit and can be cancelled, and no error holds a URL.

use super::tls;
use crate::base::control::Control;
pub use crate::base::url::{Url, parse_url};
use crate::base::{Result, Span};
use crate::config::Tls;
use reqwest::{Method, RequestBuilder, Response, redirect::Policy};
use std::time::Duration;
use tokio::runtime::Runtime;

pub enum Route<'a> {
    /// For apps on this device.
    Direct,
    /// Through this proxy, or else any that the environment names.
    Outward(Option<&'a str>),
}

pub struct Client<'a> {
    client: reqwest::Client,
    runtime: Option<Runtime>,
    control: &'a Control,
}

impl<'a> Client<'a> {
    pub fn new(tls: &Tls, route: Route, patience: Span, control: &'a Control) -> Result<Self> {
        let redirects = Policy::custom(|attempt| {
            let downgrades = attempt.url().scheme() != "https"
                && attempt.previous().iter().any(|url| url.scheme() == "https");
            match attempt.previous().len() {
                _ if downgrades => attempt.error("a redirect leads from HTTPS to HTTP"),
                10.. => attempt.error("too many redirects"),
                _ => attempt.follow(),
            }
        });
        #[allow(clippy::disallowed_methods)]
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(tls)?)
            .user_agent(concat!("stoker/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(patience.duration())
            .read_timeout(patience.duration())
            .redirect(redirects)
            // A Referer would carry a presigned query on to the next host.
            .referer(false)
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate();
        let builder = match route {
            Route::Direct => builder.no_proxy(),
            Route::Outward(None) => builder,
            Route::Outward(Some(proxy)) => {
                builder.proxy(reqwest::Proxy::all(parse_url(proxy)?).map_err(explain)?)
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: builder.build().map_err(explain)?, runtime: Some(runtime), control })
    }

    pub fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        self.client.request(method, url.clone())
    }

    fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let runtime = self.runtime.as_ref().ok_or_else(|| error!(Cancelled, "cancelled"))?;
        runtime.block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                self.control.check()?;
                if let Ok(done) = tokio::time::timeout(Duration::from_millis(200), &mut work).await {
                    return done.map_err(explain);
                }
            }
        })
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.wait(async { request.send().await })
    }

    /// The next piece of a body.
    pub fn chunk(&self, response: &mut Response) -> Result<Option<impl AsRef<[u8]> + use<>>> {
        self.wait(response.chunk())
    }
}

impl Drop for Client<'_> {
    /// A name lookup cannot be interrupted, so it is not waited for.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn explain(error: reqwest::Error) -> crate::base::Error {
    if error.is_timeout() {
        error!(Unreachable, "the connection stalled")
    } else {
        tls::explain(&error.without_url())
    }
}

old_paths!(net::http);
