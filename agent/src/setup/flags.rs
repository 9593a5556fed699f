//! What `setup` can be told. The comments are the `--help` text.

use crate::base::{Error, Name, Result};
use std::path::PathBuf;

/// The flags of `setup`. What they do not name stays as it is.
#[derive(clap::Args)]
pub struct SetupFlags {
    /// Such as mqtts://broker.example.com:8883 or wss://example.com/mqtt; a new one gets none of the old credentials
    #[arg(long, value_name = "URL")]
    pub broker: Option<String>,
    /// The operator's public key, as a .pub file or its second line; can be repeated, and replaces the list
    #[arg(long, value_name = "KEY")]
    pub trust: Vec<String>,
    /// A public key that may change the other keys from afar; can be repeated, and replaces the list
    #[arg(long, value_name = "KEY")]
    pub trust_root: Vec<String>,
    /// The fleet's name in its topics [default: default]
    #[arg(long)]
    pub fleet: Option<Name>,
    /// For rollouts to select this device by; can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = crate::config::parse_label)]
    pub label: Vec<(Name, String)>,
    /// This device's name in the fleet [default: from the module's serial number]
    #[arg(long, value_name = "ID")]
    pub device_id: Option<Name>,
    /// This device's user name at the broker
    #[arg(long)]
    pub username: Option<String>,
    /// Holds that user's password; /dev/stdin reads it from a pipe
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// The broker's private CA
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// This device's client certificate
    #[arg(long, value_name = "FILE", requires = "key_file")]
    pub cert_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
    /// x-amzn-mqtt-ca for AWS IoT on port 443
    #[arg(long, value_name = "PROTOCOL")]
    pub alpn: Option<String>,
    /// The MQTT client id [default: stoker-FLEET-DEVICE]
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// The HTTP proxy for the broker and for downloads, such as http://proxy:3128
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,
    /// Forget a value: labels.KEY, labels, device-id, fleet, trust, trust-root, username, password-file, ca-file, cert-file, alpn, client-id or proxy
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clearable)]
    pub clear: Vec<Clear>,
    /// Do not try the broker first
    #[arg(long)]
    pub offline: bool,
}

keywords!(
    /// A value that `setup` writes, by the name of its flag.
    Setting {
        Labels = "labels",
        DeviceId = "device_id",
        Fleet = "fleet",
        Trust = "trust",
        TrustRoot = "trust_root",
        Username = "username",
        PasswordFile = "password_file",
        CaFile = "ca_file",
        CertFile = "cert_file",
        KeyFile = "key_file",
        Alpn = "alpn",
        ClientId = "client_id",
        Proxy = "proxy",
        FetchProxy = "fetch_proxy",
    }
);

impl Setting {
    /// Its place in the config.
    pub fn key(self) -> &'static [&'static str] {
        match self {
            Self::Labels => &["labels"],
            Self::DeviceId => &["device_id"],
            Self::Fleet => &["mqtt", "fleet"],
            Self::Trust => &["trust", "keys"],
            Self::TrustRoot => &["trust", "root_keys"],
            Self::Username => &["mqtt", "username"],
            Self::PasswordFile => &["mqtt", "password_file"],
            Self::CaFile => &["mqtt", "tls", "ca_file"],
            Self::CertFile => &["mqtt", "tls", "cert_file"],
            Self::KeyFile => &["mqtt", "tls", "key_file"],
            Self::Alpn => &["mqtt", "alpn"],
            Self::ClientId => &["mqtt", "client_id"],
            Self::Proxy => &["mqtt", "proxy"],
            Self::FetchProxy => &["fetch", "proxy"],
        }
    }

    /// What goes when it does.
    pub fn dependant(self) -> Option<Self> {
        match self {
            Self::Username => Some(Self::PasswordFile),
            Self::Proxy => Some(Self::FetchProxy),
            Self::CertFile => Some(Self::KeyFile),
            Self::KeyFile => Some(Self::CertFile),
            _ => None,
        }
    }
}

/// What `--clear` names.
#[derive(Clone)]
pub enum Clear {
    Label(Name),
    Setting(Setting),
}

fn clearable(text: &str) -> Result<Clear> {
    match text.trim().split_once(['.', ':', '=']) {
        Some(("labels" | "label", key)) => key.parse().map(Clear::Label),
        _ => text.parse().map(Clear::Setting).map_err(|error: Error| error.about("labels.KEY aside")),
    }
}
