//! From `[mqtt]` to rumqttc's options.

use super::proxy;
use crate::base::{Result, text};
use crate::config::{BrokerAddress, Mqtt, parse_broker_url};
use crate::net::tls;
use rumqttc::{MqttOptions, NetworkOptions, TlsConfiguration, Transport};
use std::sync::Arc;

const NETWORK_TIMEOUT_SECONDS: u64 = 30;

/// How to reach the broker, and as whom. It holds no last will.
#[derive(Clone)]
pub(super) struct Route {
    pub options: MqttOptions,
    /// For messages: the broker and any proxy, without their secrets.
    pub name: String,
}

pub(super) fn network_options() -> NetworkOptions {
    let mut options = NetworkOptions::new();
    options.set_connection_timeout(NETWORK_TIMEOUT_SECONDS);
    options.set_tcp_nodelay(true);
    options
}

pub(super) fn route(settings: &Mqtt, client_id: &str, packet_limit: usize) -> Result<Route> {
    let url = settings.url.as_ref();
    let url = parse_broker_url(
        url.ok_or_else(|| error!(BadConfig, "no broker is configured; set url under [mqtt]"))?,
    )?;
    let address = BrokerAddress::of(&url);
    // TLS takes an IPv6 address without its brackets.
    let target = if address.is_websocket { url.as_str() } else { address.host.trim_matches(['[', ']']) };
    let mut options = MqttOptions::new(client_id.trim(), target, address.port);
    options
        .set_keep_alive(settings.keep_alive.duration())
        .set_max_packet_size(packet_limit, super::PACKET_LIMIT)
        .set_transport(transport(settings, &address)?);
    if let Some(username) = &settings.username {
        let password = settings.password_file.as_deref().map(text::read_secret).transpose()?;
        options.set_credentials(username, password.unwrap_or_default());
    }
    let mut name = format!("the broker at {}:{}", address.host, address.port);
    if let Some(proxy) = proxy::choose(settings, &address)? {
        name += &format!(", through the proxy at {}:{}", proxy.addr, proxy.port);
        options.set_proxy(proxy);
    }
    Ok(Route { options, name })
}

fn transport(settings: &Mqtt, address: &BrokerAddress) -> Result<Transport> {
    if !address.is_encrypted {
        return Ok(if address.is_websocket { Transport::Ws } else { Transport::Tcp });
    }
    let mut tls = tls::client_config(&settings.tls)?;
    tls.alpn_protocols = settings.alpn.iter().map(|protocol| protocol.trim().into()).collect();
    let tls = TlsConfiguration::Rustls(Arc::new(tls));
    Ok(if address.is_websocket { Transport::Wss(tls) } else { Transport::Tls(tls) })
}

/// Reads the files that `settings` name, and connects to nothing.
pub fn check_settings(settings: &Mqtt) -> Result<()> {
    route(settings, "check", 0).map(drop)
}
