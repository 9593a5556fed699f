//! From `[mqtt]` to rumqttc's options.

use super::Session;
use crate::base::{Result, text};
use crate::config::{Mqtt, parse_broker_url};
use crate::net::tls;
use rumqttc::{LastWill, MqttOptions, QoS, TlsConfiguration, Transport};
use std::sync::Arc;

pub(super) fn options(settings: &Mqtt, session: &Session) -> Result<MqttOptions> {
    let url = parse_broker_url(
        settings
            .url
            .as_ref()
            .ok_or_else(|| error!(BadConfig, "no broker is configured; set url under [mqtt]"))?,
    )?;
    let secure = url.scheme() == "mqtts";
    let mut options = MqttOptions::new(
        session.client_id.trim(),
        // TLS takes an IPv6 address without its brackets.
        url.host_str().unwrap_or_default().trim_matches(['[', ']']),
        url.port().unwrap_or(if secure { 8883 } else { 1883 }),
    );
    options
        .set_keep_alive(settings.keep_alive.duration())
        .set_max_packet_size(session.packet_limit, super::PACKET_LIMIT);
    if secure {
        let mut tls = tls::client_config(&settings.tls)?;
        tls.alpn_protocols = settings.alpn.iter().map(|protocol| protocol.trim().into()).collect();
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(tls))));
    }
    if let Some(username) = &settings.username {
        let password = settings.password_file.as_deref().map(text::read_secret).transpose()?;
        options.set_credentials(username, password.unwrap_or_default());
    }
    if let Some((topic, payload)) = &session.last_will {
        options.set_last_will(LastWill::new(topic, payload.clone(), QoS::AtLeastOnce, true));
    }
    Ok(options)
}

/// Reads the files that `settings` name, and connects to nothing.
pub fn check_settings(settings: &Mqtt) -> Result<()> {
    options(
        settings,
        &Session { client_id: "check".into(), subscriptions: Vec::new(), last_will: None, packet_limit: 0 },
    )
    .map(drop)
}
