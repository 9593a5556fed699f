//! Reads the config file and its drop-ins, strictly.

use super::{Config, broker, paths, rules};
use crate::base::{AtPath, Code, Name, Result, durable, text};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use toml::{Table, Value};

pub const DEFAULT_PATH: &str = "/etc/stoker/config.toml";
const SIZE_LIMIT: u64 = 1 << 20;

/// Reads `NAME.toml`, then `NAME.d/*.toml` in name order. Only the default file may be absent.
pub fn load(explicit: Option<&Path>) -> Result<Config> {
    ConfigFiles::read(explicit)?.merge()
}

/// The main file and its drop-ins, each checked by itself.
pub(crate) struct ConfigFiles {
    pub main: PathBuf,
    settings: Table,
    /// In the order in which they count.
    pub drop_ins: BTreeMap<PathBuf, Table>,
}

impl ConfigFiles {
    pub fn read(explicit: Option<&Path>) -> Result<Self> {
        let main = std::path::absolute(explicit.unwrap_or(Path::new(DEFAULT_PATH)))?;
        if main.to_str().is_none() {
            fail!(BadConfig, "the path {} is not valid UTF-8; rename its folder", main.display());
        }
        let settings = match read_settings(&main) {
            Err(error) if error.code == Code::FileMissing && explicit.is_none() && !main.is_symlink() => {
                Table::new()
            }
            settings => settings?,
        };
        let is_drop_in = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
                && path.file_name().is_some_and(|name| !name.to_string_lossy().starts_with('.'))
        };
        let folder = main.with_extension("d");
        let paths = if folder.is_file() { Vec::new() } else { durable::list(&folder)? };
        let drop_ins =
            paths.into_iter().filter(is_drop_in).map(|path| Ok((path.clone(), read_settings(&path)?)));
        Ok(Self { drop_ins: drop_ins.collect::<Result<_>>()?, main, settings })
    }

    /// The settings as they are written, without defaults.
    pub fn merged(&self) -> Table {
        let mut merged = self.settings.clone();
        self.drop_ins.values().for_each(|drop_in| merge(&mut merged, drop_in.clone()));
        merged
    }

    pub fn merge(&self) -> Result<Config> {
        let mut config: Config =
            self.merged().try_into().map_err(|cause| error!(BadConfig, "{cause}")).at(&self.main)?;
        if config.runtimes.is_empty() {
            config.runtimes.insert(Name::default_name(), Default::default());
        }
        broker::inherit_proxy(&mut config);
        let checked = paths::anchor(&mut config, &self.main).and_then(|()| rules::check(&config));
        checked.map(|()| config).map_err(|error| error.with_code(Code::BadConfig)).at(&self.main)
    }
}

/// Each file is checked alone, while its line numbers are still known.
fn read_settings(path: &Path) -> Result<Table> {
    let text = read_toml(path, SIZE_LIMIT)?;
    parse_toml::<Config>(&text).and_then(|_| parse_toml(&text)).at(path)
}

/// Bytes that are not UTF-8 are let pass in comments, and nowhere else.
pub fn read_toml(path: &Path, limit: u64) -> Result<String> {
    let mut text = text::read(path, limit)?;
    // What is pasted from a web page has no-break spaces, which TOML allows only inside strings.
    if text.contains('\u{a0}') && parse_toml::<Table>(&text).is_err() {
        text = text.replace('\u{a0}', " ");
    }
    let is_garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    if is_garbled(&text)
        && let Err(error) = text::read_exactly(path, limit)
    {
        let before_comment = text.lines().position(|line| line.split('#').next().is_some_and(is_garbled));
        match (before_comment, parse_toml::<Table>(&text)) {
            (Some(index), _) => return Err(text::not_utf8().about(format!("line {}", index + 1))).at(path),
            (None, Ok(values)) if is_garbled(&values.to_string()) => return Err(error),
            _ => {}
        }
    }
    Ok(text)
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
