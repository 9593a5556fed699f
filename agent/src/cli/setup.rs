//! `setup`: joins a fleet. It copies keys and credentials beside the config, and writes one drop-in.

use super::{Context, Output, queries};
use crate::base::{AtPath, Name, Result, durable, text};
use crate::config::{self, Config};
use crate::mqtt::link;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::command::Request;
use crate::protocol::topics;
use crate::release::keys::{TrustedKeys, key_line};
use clap::Args;
use serde_json::json;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

const DROP_IN: &str = "50-fleet.toml";
const FILE_LIMIT: u64 = 4 << 20;

#[derive(Args)]
pub struct Setup {
    /// Such as mqtts://broker.example.com:8883
    #[arg(long, value_name = "URL")]
    broker: String,
    /// The operator's public key, as a .pub file or its second line; can be repeated
    #[arg(long, value_name = "KEY", required = true)]
    trust: Vec<String>,
    #[arg(long, default_value = "default")]
    fleet: Name,
    /// For rollouts to select this device by; can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::fleet::args::label)]
    label: Vec<(Name, String)>,
    /// [default: from the module's serial number]
    #[arg(long, value_name = "ID")]
    device_id: Option<Name>,
    #[arg(long)]
    username: Option<String>,
    /// /dev/stdin reads it from a pipe
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    /// The broker's private CA
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// This device's client certificate
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// x-amzn-mqtt-ca for AWS IoT on port 443
    #[arg(long, value_name = "PROTOCOL")]
    alpn: Option<String>,
    /// [default: stoker-FLEET-DEVICE]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Do not try the broker first
    #[arg(long)]
    offline: bool,
}

/// Paths start at the config's folder.
struct Files {
    drop_in: String,
    keys: Vec<(String, String)>,
    credentials: Vec<(String, Vec<u8>)>,
}

fn trusted_key(given: &String) -> Result<(String, String)> {
    let path = Path::new(given);
    let line = if TrustedKeys::one(given.trim()).is_ok() { given.trim().into() } else { key_line(path)? };
    let id = TrustedKeys::one(&line).at(path)?.ids().concat();
    Ok((format!("keys/{id}.pub"), format!("untrusted comment: minisign public key {id}\n{line}\n")))
}

/// TOML has no null.
fn without_nulls(value: &mut serde_json::Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(without_nulls);
        fields.retain(|_, field| !field.is_null() && *field != json!({}));
    }
}

impl Files {
    fn gather(args: &Setup) -> Result<Self> {
        let keys: Vec<_> = args.trust.iter().map(trusted_key).collect::<Result<_>>()?;
        let mut credentials = Vec::new();
        let mut copy = |source: &Option<PathBuf>, name: &str| -> Result<Option<String>> {
            let Some(source) = source else { return Ok(None) };
            credentials.push((format!("credentials/{name}"), text::read_bytes(source, FILE_LIMIT)?));
            Ok(Some(format!("credentials/{name}")))
        };
        let mut settings = json!({
            "device_id": args.device_id,
            "labels": args.label.iter().cloned().collect::<std::collections::BTreeMap<_, _>>(),
            "trust": {"keys": keys.iter().map(|(path, _)| path).collect::<Vec<_>>()},
            "mqtt": {
                "url": args.broker.trim(), "fleet": args.fleet, "alpn": args.alpn, "client_id": args.client_id,
                "username": args.username.as_deref().map(str::trim), "password_file": copy(&args.password_file, "mqtt.password")?,
                "tls": {
                    "ca_file": copy(&args.ca_file, "mqtt-ca.pem")?,
                    "cert_file": copy(&args.cert_file, "mqtt-cert.pem")?,
                    "key_file": copy(&args.key_file, "mqtt-key.pem")?,
                },
            },
        });
        without_nulls(&mut settings);
        let settings = toml::to_string(&settings).map_err(|cause| error!(BadArguments, "{cause}"))?;
        Ok(Self {
            drop_in: format!(
                "# `stoker setup` wrote this file, and replaces it when it is run again.\n{settings}"
            ),
            keys,
            credentials,
        })
    }

    /// The drop-in goes last, so that it never names a file that is not there.
    fn write(&self, main: &Path, service: Option<(u32, u32)>) -> Result<PathBuf> {
        let place = |path: PathBuf| {
            durable::create_folder(durable::parent(&path), durable::PUBLIC_FOLDER).map(|()| path)
        };
        let beside = |name: &str| place(durable::parent(main).join(name));
        self.keys
            .iter()
            .try_for_each(|(name, key)| durable::write(&beside(name)?, key.as_bytes(), durable::PUBLIC))?;
        for (name, bytes) in &self.credentials {
            durable::write_with(&beside(name)?, durable::SECRET, |file| {
                service.map(|(user, group)| fchown(&*file, Some(user), Some(group))).transpose()?;
                file.write_all(bytes)
            })?;
        }
        let drop_in = place(main.with_extension("d").join(DROP_IN))?;
        durable::write(&drop_in, self.drop_in.as_bytes(), durable::PUBLIC).map(|()| drop_in)
    }

    /// In a scratch folder, so that a mistake cannot cut off a device that is in a fleet already.
    fn try_out(&self, offline: bool) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let main = scratch.path().join("config.toml");
        durable::scratch::write(&main, b"")?;
        self.write(&main, None)?;
        let tried = config::load::load(Some(&main)).and_then(|Config { mqtt, .. }| {
            link::check_settings(&mqtt)?;
            let connected = (!offline)
                .then(|| OperatorLink::open(&mqtt, vec![topics::desired(&mqtt.fleet, None)]))
                .transpose();
            connected
                .map(drop)
                .map_err(|error| error.about("nothing was changed, and --offline skips this check"))
        });
        tried.map_err(|mut error| {
            error.message = error
                .message
                .replace(&format!("{}: ", main.display()), "")
                .replace(&format!("{}/credentials/", scratch.path().display()), "the file for ");
            error
        })
    }
}

pub fn setup(context: &Context, args: &Setup) -> Result<Output> {
    let files = Files::gather(args)?;
    files.try_out(args.offline)?;
    let main =
        std::path::absolute(context.config_file.as_deref().unwrap_or(Path::new(config::load::DEFAULT_PATH)))?;
    let service = context.config.state_dir.metadata().ok().filter(|_| nix::unistd::geteuid().is_root());
    let drop_in = files.write(&main, service.map(|folder| (folder.uid(), folder.gid())))?;
    if config::load::load(Some(&main))?.mqtt.url.as_deref() != Some(args.broker.trim()) {
        fail!(
            BadConfig,
            "{} is written, but a later drop-in names another broker; remove that",
            drop_in.display()
        );
    }
    let reloaded = context.ask::<bool>(&Request::Reload)?.is_some();
    let daemon = if reloaded { "the daemon has taken it" } else { "no daemon is running yet" };
    let (identity, how_to_enroll) = queries::read_identity(context)?;
    let json = json!({"config": drop_in.display().to_string(), "reloaded": reloaded, "device_id": identity.device_id, "fingerprint": identity.fingerprint});
    Output::new(json, format!("wrote {}; {daemon}\n{how_to_enroll}", drop_in.display()))
}
