//! What the types alone do not rule out in a config.

use super::{BuildPolicy, Config, Tls, parse_broker_url};
use crate::base::{Result, url::parse_url};

/// The keys that stand before any table. Written further down, they land in the table above them.
const TOP_KEYS: [&str; 5] = ["state_dir", "root", "device_id", "fleet_file", "check_runtimes_every"];

pub(super) fn check(config: &Config) -> Result<()> {
    let Config { idle, fetch, mqtt, .. } = config;
    let half_given = |tls: &Tls| tls.cert_file.is_some() != tls.key_file.is_some();
    let positive = |limit: f64| limit > 0.0 && limit.is_finite();
    let rules = [
        (
            ![idle.gpu_below_percent, idle.cpu_below_percent, idle.temperature_below_celsius]
                .into_iter()
                .all(positive),
            "[idle] limits must be above zero, or nothing is ever idle",
        ),
        (idle.build == BuildPolicy::Window && idle.windows.is_empty(), "build = \"window\" needs windows"),
        (half_given(&fetch.tls) || half_given(&mqtt.tls), "cert_file and key_file go together"),
        (fetch.rate_per_second.is_some_and(|rate| rate.0 == 0), "rate_per_second must be above zero"),
        (
            fetch.stall_after.0 == 0 || config.check_runtimes_every.0 == 0,
            "stall_after and check_runtimes_every must be above zero",
        ),
        (!(5000..=65_535_000).contains(&mqtt.keep_alive.0), "keep_alive must be from 5 s to 18 h"),
        (
            [&mqtt.alpn, &mqtt.client_id]
                .into_iter()
                .flatten()
                .any(|text| !(1..=128).contains(&text.trim().len())),
            "alpn and client_id take 1 to 128 characters",
        ),
        (
            mqtt.alpn.is_some() && mqtt.address().is_some_and(|address| !address.is_encrypted),
            "alpn needs an mqtts:// or wss:// url",
        ),
        (
            config.labels.len() > 32 || config.labels.values().any(|value| value.len() > 128),
            "there can be 32 labels, each of up to 128 bytes",
        ),
        (mqtt.password_file.is_some() && mqtt.username.is_none(), "password_file needs a username"),
    ];
    if let Some((_, rule)) = rules.iter().find(|(broken, _)| *broken) {
        fail!(BadConfig, "{rule}");
    }
    for url in fetch.mirrors.iter().chain(&fetch.proxy).chain(fetch.token_files.keys()) {
        parse_url(url).map_err(|error| error.about("[fetch]"))?;
    }
    mqtt.proxy.as_deref().map(parse_url).transpose().map_err(|error| error.about("[mqtt] proxy"))?;
    mqtt.url.as_deref().map(parse_broker_url).transpose()?;
    for (name, app) in &config.apps {
        app.check().map_err(|error| error.about(format!("[apps.{name}]")))?;
        if !config.runtimes.contains_key(&app.runtime) {
            fail!(BadConfig, "[apps.{name}]: there is no [runtimes.{}]", app.runtime);
        }
    }
    Ok(())
}

impl Config {
    /// What is allowed, but is unlikely to be meant.
    pub fn warnings(&self) -> Vec<String> {
        let labels = self.labels.keys().map(|key| ("labels".to_owned(), &**key));
        let variables = self.runtimes.iter().flat_map(|(name, runtime)| {
            runtime.env.keys().map(move |key| (format!("runtimes.{name}.env"), key.as_str()))
        });
        let misplaced = labels.chain(variables).filter(|(_, key)| TOP_KEYS.contains(key));
        let mut warnings: Vec<_> = misplaced
            .map(|(table, key)| {
                format!("{key} stands under [{table}], so it is no setting; move it above the first table")
            })
            .collect();
        if self.state_dir.iter().any(|folder| folder == "~") {
            warnings.push(format!(
                "the state is in a folder named ~, {}; move it, and give its full path",
                self.state_dir.display()
            ));
        }
        warnings
    }
}
