//! What follows from the broker's URL.

use super::{Config, Mqtt};
use crate::base::{Error, Name, Result, url::Url};

pub fn parse_broker_url(text: &str) -> Result<Url> {
    let is_broker = |url: &Url| matches!(url.scheme(), "mqtt" | "mqtts" | "ws" | "wss") && url.has_host();
    let url = Url::parse(text.trim()).ok().filter(is_broker).ok_or_else(|| {
        error!(BadConfig, "[mqtt] url must be like mqtt://host:1883, mqtts://host:8883 or wss://host/mqtt")
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        fail!(BadConfig, "[mqtt] url must not hold credentials; use username and password_file");
    }
    Ok(url)
}

/// Where a broker listens, and how it is spoken to. The same for any spelling of its URL.
#[derive(Clone, PartialEq)]
pub(crate) struct BrokerAddress {
    /// An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    pub is_encrypted: bool,
    pub is_websocket: bool,
}

impl BrokerAddress {
    pub fn of(url: &Url) -> Self {
        let is_encrypted = matches!(url.scheme(), "mqtts" | "wss");
        Self {
            host: url.host_str().unwrap_or_default().to_lowercase(),
            port: url.port_or_known_default().unwrap_or(if is_encrypted { 8883 } else { 1883 }),
            is_encrypted,
            is_websocket: matches!(url.scheme(), "ws" | "wss"),
        }
    }
}

impl Mqtt {
    pub(crate) fn address(&self) -> Option<BrokerAddress> {
        Some(BrokerAddress::of(&parse_broker_url(self.url.as_ref()?).ok()?))
    }

    pub(crate) fn client_id_of(&self, device: &Name) -> String {
        self.client_id.clone().unwrap_or_else(|| format!("stoker-{}-{device}", self.fleet))
    }

    /// Whoever names TLS files believes that the connection is encrypted.
    pub(crate) fn unused_tls_files(&self) -> Option<Error> {
        let has_files = self.tls.ca_file.is_some() || self.tls.cert_file.is_some();
        let address = self.address().filter(|address| has_files && !address.is_encrypted)?;
        let (plain, secure) = if address.is_websocket { ("ws", "wss") } else { ("mqtt", "mqtts") };
        let exposed =
            if self.password_file.is_some() { "the password and all messages" } else { "all messages" };
        Some(error!(
            BadConfig,
            "the TLS files under [mqtt] are not used with a {plain}:// url, so {exposed} go in the clear; \
             use {secure}://, or remove the files"
        ))
    }
}

/// A WebSocket goes where HTTP goes. Plain MQTT does not, since few proxies let it through.
pub(super) fn inherit_proxy(config: &mut Config) {
    if config.mqtt.proxy.is_none() && config.mqtt.address().is_some_and(|address| address.is_websocket) {
        config.mqtt.proxy = config.fetch.proxy.clone();
    }
}
