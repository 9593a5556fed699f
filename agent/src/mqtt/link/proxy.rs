//! Picks the HTTP proxy that tunnels to the broker, by the rules that downloads follow.

use crate::base::{Result, url::parse_url};
use crate::config::{BrokerAddress, Mqtt, Tls};
use crate::net::tls;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rumqttc::{Proxy, ProxyAuth, ProxyType, TlsConfiguration};
use std::sync::Arc;

pub(super) fn choose(settings: &Mqtt, broker: &BrokerAddress) -> Result<Option<Proxy>> {
    let matcher = match &settings.proxy {
        Some(proxy) => {
            let exceptions = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
            Matcher::builder().all(parse_url(proxy)?.as_str()).no(exceptions.unwrap_or_default()).build()
        }
        None if broker.is_websocket => Matcher::from_env(),
        None => return Ok(None),
    };
    let scheme = if broker.is_encrypted { "https" } else { "http" };
    let target = format!("{scheme}://{}:{}", broker.host, broker.port).parse();
    let target = target.map_err(|_| error!(BadConfig, "[mqtt] url has no valid host"))?;
    let Some(chosen) = matcher.intercept(&target) else { return Ok(None) };
    let (ty, usual_port) = match chosen.uri().scheme_str() {
        Some("http") => (ProxyType::Http, 80),
        Some("https") => {
            // The device's certificate is for the broker alone.
            let tls = tls::client_config(&Tls { ca_file: settings.tls.ca_file.clone(), ..Tls::default() })?;
            (ProxyType::Https(TlsConfiguration::Rustls(Arc::new(tls))), 443)
        }
        _ => fail!(
            BadConfig,
            "the environment names a SOCKS proxy; set an HTTP proxy under [mqtt], or NO_PROXY"
        ),
    };
    Ok(Some(Proxy {
        ty,
        auth: credentials(&chosen).unwrap_or(ProxyAuth::None),
        addr: chosen.uri().host().unwrap_or_default().into(),
        port: chosen.uri().port_u16().unwrap_or(usual_port),
    }))
}

/// The matcher hands them over as a finished header.
fn credentials(proxy: &Intercept) -> Option<ProxyAuth> {
    let encoded = proxy.basic_auth()?.as_bytes().strip_prefix(b"Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (username, password) = pair.split_once(':')?;
    Some(ProxyAuth::Basic { username: username.into(), password: password.into() })
}
