//! HTTP for threads that block. Every wait has a limit and can be cancelled, and no error holds a URL.

use super::tls;
use crate::base::control::Control;
pub use crate::base::url::{Url, parse_url};
use crate::base::{Result, Span};
use crate::config::Tls;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Method, Request, RequestBuilder, Response, redirect::Policy};
use std::time::Duration;
use tokio::runtime::Runtime;

const MOST_REDIRECTS: usize = 10;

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
        #[allow(clippy::disallowed_methods)]
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(tls)?)
            .user_agent(concat!("stoker/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(patience.duration())
            .read_timeout(patience.duration())
            // reqwest would bring the first request's credentials back on a redirect within the second host.
            .redirect(Policy::none())
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate();
        let builder = match route {
            Route::Direct => builder.no_proxy(),
            Route::Outward(None) => builder,
            Route::Outward(Some(proxy)) => {
                let proxy = reqwest::Proxy::all(parse_url(proxy)?).map_err(explain)?;
                builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_env()))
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
        self.send_with_tokens(request, |_| Ok(None))
    }

    /// Follows redirects. `token_for` gives the bearer token for each URL on the way.
    pub(crate) fn send_with_tokens(
        &self,
        request: RequestBuilder,
        token_for: impl Fn(&Url) -> Result<Option<String>>,
    ) -> Result<Response> {
        let mut request = request.build().map_err(explain)?;
        for _ in 0..MOST_REDIRECTS {
            let copy = request.try_clone().ok_or_else(|| error!(BadArguments, "a request is a stream"))?;
            let mut step = RequestBuilder::from_parts(self.client.clone(), copy);
            if let Some(token) = token_for(request.url())? {
                step = step.bearer_auth(token);
            }
            let response = self.wait(async { step.send().await })?;
            if !redirect(&mut request, &response)? {
                return Ok(response);
            }
        }
        fail!(Unreachable, "too many redirects")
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

/// Points `request` to where `response` leads, if it leads anywhere.
fn redirect(request: &mut Request, response: &Response) -> Result<bool> {
    let status = response.status().as_u16();
    let location = response.headers().get(LOCATION).filter(|_| matches!(status, 301..=303 | 307 | 308));
    let Some(location) = location else { return Ok(false) };
    let next = request.url().join(&String::from_utf8_lossy(location.as_bytes())).ok();
    let next = next.filter(|next| next.scheme() == "https" || next.scheme() == request.url().scheme());
    let next =
        next.ok_or_else(|| error!(Unreachable, "a redirect leads from HTTPS to HTTP, or to no web address"))?;
    if next.origin() != request.url().origin() {
        request.headers_mut().remove(AUTHORIZATION);
    }
    if status <= 303 {
        (*request.method_mut(), *request.body_mut()) = (Method::GET, None);
        request.headers_mut().remove(CONTENT_TYPE);
    }
    *request.url_mut() = next;
    Ok(true)
}

fn explain(error: reqwest::Error) -> crate::base::Error {
    if error.is_timeout() {
        error!(Unreachable, "the connection stalled")
    } else {
        tls::explain(&error.without_url())
    }
}

old_paths!(net::http);
