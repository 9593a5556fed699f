//! Reads the config file and its drop-ins, strictly.

use super::{BuildPolicy, Config, Tls};
use crate::base::url::parse_url;
use crate::base::{AtPath, Code, Name, Result, durable, text};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use toml::{Table, Value};

pub const DEFAULT_PATH: &str = "/etc/stoker/config.toml";
const SIZE_LIMIT: u64 = 1 << 20;

/// Reads `NAME.toml`, then `NAME.d/*.toml` in name order. Only the default file may be absent.
pub fn load(explicit: Option<&Path>) -> Result<Config> {
    let main = std::path::absolute(explicit.unwrap_or(Path::new(DEFAULT_PATH)))?;
    if main.to_str().is_none() {
        fail!(BadConfig, "the path {} is not valid UTF-8; rename its folder", main.display());
    }
    let is_drop_in = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            && path.file_name().is_some_and(|name| !name.to_string_lossy().starts_with('.'))
    };
    let drop_ins = durable::entries(&main.with_extension("d")).into_iter().filter(is_drop_in);
    let mut merged = Table::new();
    for path in (explicit.is_some() || main.exists()).then(|| main.clone()).into_iter().chain(drop_ins) {
        let text = read_toml(&path, SIZE_LIMIT)?;
        // Each file is checked alone, while its line numbers are still known.
        parse_toml::<Config>(&text).at(&path)?;
        merge(&mut merged, parse_toml(&text).at(&path)?);
    }
    let mut config: Config = merged.try_into().map_err(|cause| error!(BadConfig, "{cause}")).at(&main)?;
    if config.runtimes.is_empty() {
        config.runtimes.insert(Name::default_name(), Default::default());
    }
    anchor_paths(&mut config, durable::parent(&main));
    check(&config).map_err(|error| error.with_code(Code::BadConfig)).at(&main)?;
    Ok(config)
}

/// What is pasted from a web page has no-break spaces, which TOML allows only inside strings.
pub fn read_toml(path: &Path, limit: u64) -> Result<String> {
    let text = text::read(path, limit)?;
    let is_broken_by_them = text.contains('\u{a0}') && parse_toml::<Table>(&text).is_err();
    Ok(if is_broken_by_them { text.replace('\u{a0}', " ") } else { text })
}

/// Errors give the line's number but not its text, which may hold a secret.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let offset = cause.span().map_or(0, |span| span.start);
        let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        error!(BadConfig, "line {line}: {}", suggestion(cause.message()).unwrap_or(cause.message().into()))
    })
}

fn suggestion(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let typed = quoted.next()?;
    let likeness = |known: &str| strsim::jaro_winkler(&typed.to_lowercase(), known);
    let nearest = quoted.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(nearest) > 0.8).then(|| format!("unknown key `{typed}`; did you mean `{nearest}`?"))
}

fn merge(base: &mut Table, overlay: Table) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(table)) => merge(inner, table),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Relative paths start at the config file, wherever the command is run from.
fn anchor_paths(config: &mut Config, folder: &Path) {
    fn tls_files(tls: &mut Tls) -> impl Iterator<Item = &mut PathBuf> {
        [&mut tls.ca_file, &mut tls.cert_file, &mut tls.key_file].into_iter().flatten()
    }
    let programs = (config.runtimes.values_mut())
        .flat_map(|runtime| [&mut runtime.python, &mut runtime.trtexec])
        .flatten()
        .filter(|program| program.components().count() > 1);
    let app_files = (config.apps.values_mut())
        .flat_map(|app| [&mut app.triton_repository, &mut app.reload.pid_file, &mut app.confirm.file])
        .flatten();
    [&mut config.state_dir, &mut config.root]
        .into_iter()
        .chain(&mut config.fleet_file)
        .chain(&mut config.trust.keys)
        .chain(&mut config.mqtt.password_file)
        .chain(config.fetch.token_files.values_mut())
        .chain(tls_files(&mut config.fetch.tls))
        .chain(tls_files(&mut config.mqtt.tls))
        .chain(programs)
        .chain(app_files)
        .for_each(|path| *path = folder.join(path.to_string_lossy().trim()));
}

fn check(config: &Config) -> Result<()> {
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
            mqtt.alpn.is_some()
                && mqtt.url.as_ref().is_some_and(|url| url.trim().to_lowercase().starts_with("mqtt:")),
            "alpn needs an mqtts:// url",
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
    mqtt.url.as_deref().map(crate::config::parse_broker_url).transpose()?;
    for (name, app) in &config.apps {
        app.check().map_err(|error| error.about(format!("[apps.{name}]")))?;
        if !config.runtimes.contains_key(&app.runtime) {
            fail!(BadConfig, "[apps.{name}]: there is no [runtimes.{}]", app.runtime);
        }
    }
    Ok(())
}
