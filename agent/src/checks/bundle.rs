//! One archive with what a bug report needs, and without what names a person, a site or a device.

use super::scrub::{private_names, scrub};
use crate::base::{Result, durable, process, text};
use crate::config::{Config, load::ConfigFiles};
use crate::daemon::{load, logs};
use crate::device::SystemFiles;
use crate::store::Store;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::Path;

const COMMANDS: [&[&str]; 5] =
    [&["detect"], &["doctor"], &["status"], &["list"], &["history", "--limit", "1000"]];
const SYSTEM_FILES: [&str; 6] = [
    "/proc/meminfo",
    "/proc/swaps",
    "/proc/sys/kernel/osrelease",
    "/proc/device-tree/compatible",
    "/etc/nv_tegra_release",
    "/var/lib/nvpmodel/status",
];
/// Beside these, any text in the config may be an address, a command or a secret.
const SHOWN_SECTIONS: [&str; 3] = ["idle", "limits", "switch"];
const SHOWN_SETTINGS: [&str; 10] = [
    "exclude_tactics",
    "layout",
    "models",
    "over",
    "proof",
    "runtime",
    "soak",
    "stop_for",
    "within",
    "keep_alive",
];
/// Even the keys of these are the owner's own words.
const HIDDEN_TABLES: [&str; 3] = ["labels", "env", "token_files"];
const ENGINE_FACTS: [&str; 8] =
    ["model", "version", "runtime", "origin", "class", "environment", "build", "test"];
const LOG_TAIL: usize = 256 << 10;

fn withhold(setting: Value) -> Value {
    let entry = |(key, value): (String, Value)| match &*key {
        shown if SHOWN_SETTINGS.contains(&shown) && !value.is_object() => (key, value),
        hidden if HIDDEN_TABLES.contains(&hidden) => (key, json!("…")),
        _ => (key, withhold(value)),
    };
    match setting {
        Value::Object(table) => table.into_iter().map(entry).collect(),
        Value::String(_) | Value::Array(_) => json!("…"),
        number_or_flag => number_or_flag,
    }
}

fn settings(config_file: Option<&Path>) -> Result<Value> {
    let written = json!(ConfigFiles::read(config_file)?.merged());
    let mut settings = withhold(written.clone());
    for section in SHOWN_SECTIONS {
        settings[section] = written[section].clone();
    }
    Ok(settings)
}

fn scrub_json(value: Value, names: &[String]) -> Value {
    match value {
        Value::String(text) => scrub(&text, names).into(),
        Value::Array(items) => items.into_iter().map(|item| scrub_json(item, names)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, item)| (key, scrub_json(item, names))).collect()
        }
        other => other,
    }
}

/// A command that fails has said why in its JSON, and that belongs in the report too.
fn answer_of(words: &[&str], config_file: Option<&Path>) -> Result<Value> {
    let mut command = process::command(std::env::current_exe()?);
    command.args(words).arg("--json").args(config_file.iter().flat_map(|file| [Path::new("--config"), file]));
    let output = command.output()?;
    serde_json::from_slice(&output.stdout).map_err(|_| error!(IoFailed, "it ended with {}", output.status))
}

fn engines(store: &Store) -> Result<Value> {
    let slots = load::stored_slots(store)?;
    let facts = slots.values().flat_map(|slot| &slot.engines).map(|engine| {
        let record = json!(engine);
        let mut facts: Value = ENGINE_FACTS.iter().map(|key| (*key, record[key].clone())).collect();
        facts["recipe"] = record["source"]["recipe"].clone();
        facts
    });
    Ok(facts.collect())
}

fn journal() -> Option<String> {
    let mut command = process::command("journalctl");
    let output =
        command.args(["--unit=stoker", "--lines=1000", "--output=cat", "--no-pager"]).output().ok()?;
    Some(text::decode(&output.stdout)).filter(|lines| !lines.is_empty())
}

/// Each file's name and text. What cannot be read is no reason to go without the rest.
fn gather(config: &Config, config_file: Option<&Path>) -> BTreeMap<String, String> {
    let (store, system) = (Store::at(&config.state_dir), SystemFiles::new(&config.root));
    let about = json!({"stoker": env!("CARGO_PKG_VERSION"), "arch": std::env::consts::ARCH});
    let documents = [("about", Ok(about)), ("config", settings(config_file)), ("engines", engines(&store))];
    let documents: BTreeMap<_, _> = documents
        .into_iter()
        .chain(COMMANDS.map(|words| (words[0], answer_of(words, config_file))))
        .collect();

    let mut texts = BTreeMap::new();
    let models = documents["status"].iter().flat_map(|status| status["models"].as_array()).flatten();
    for model in models.filter_map(|model| model["name"].as_str()?.parse().ok()) {
        for mut log in logs::last(config, &model).unwrap_or_default() {
            log.keep_tail(LOG_TAIL);
            texts.insert(format!("logs/{model}/{}-{}.log", log.runtime, log.kind), log.text);
        }
    }
    let read = |path: &&str| Some((format!("system{path}"), system.read(path)?.replace('\0', "\n")));
    texts.extend(SYSTEM_FILES.iter().filter_map(read));
    texts.extend(system.is_this_machine().then(journal).flatten().map(|lines| ("journal.log".into(), lines)));

    let names = private_names(config);
    let documents = documents.into_iter().map(|(name, document)| {
        let document = document.unwrap_or_else(|error| json!({"error": error}));
        (format!("{name}.json"), format!("{:#}\n", scrub_json(document, &names)))
    });
    texts.into_iter().map(|(name, text)| (name, scrub(&text, &names))).chain(documents).collect()
}

/// Writes a zip archive to `out`, and returns the names of the files in it.
pub fn write(config: &Config, config_file: Option<&Path>, out: &Path) -> Result<Vec<String>> {
    if out.symlink_metadata().is_ok() {
        fail!(BadArguments, "{} exists already; name another file with --out", out.display());
    }
    let (files, mut archive) = (gather(config, config_file), zip::ZipWriter::new(Cursor::new(Vec::new())));
    for (name, text) in &files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).map_err(std::io::Error::from)?;
        archive.write_all(text.as_bytes())?;
    }
    durable::write(out, archive.finish().map_err(std::io::Error::from)?.get_ref(), durable::PUBLIC)?;
    Ok(files.into_keys().collect())
}
