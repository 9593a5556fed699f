//! Joins a fleet: copies keys and credentials beside the config, and writes one drop-in.

pub(crate) mod advice;
pub(crate) mod app;
mod drop_in;
mod flags;

pub use flags::{Setting, SetupFlags};

use crate::base::{AtPath, Result, durable};
use crate::config::load::ConfigFiles;
use crate::config::{BrokerAddress, Config, parse_broker_url};
use crate::device::identity;
use crate::mqtt::link;
use crate::mqtt::operator_link::{OperatorLink, session};
use crate::protocol::topics;
use drop_in::{DropIn, look_up};
use flags::Clear;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

const DROP_IN: &str = "50-fleet.toml";
const HEADING: &str =
    "# `stoker setup` wrote this file. Run it again to change a value; comments are not kept.";

/// What `setup` did.
pub struct Joined {
    pub drop_in: PathBuf,
    /// The old broker's settings, which the new one does not get.
    pub dropped: Vec<Setting>,
    pub has_broker: bool,
}

/// All is checked before anything is written, so that a mistake cannot cut off a device that is in a fleet.
pub fn join(config_file: Option<&Path>, flags: &SetupFlags) -> Result<Joined> {
    let mut files = ConfigFiles::read(config_file)?;
    let (before, path) = (files.merge()?, files.main.with_extension("d").join(DROP_IN));
    let broker = flags.broker.as_deref().map(parse_broker_url).transpose()?;
    let is_new_broker =
        before.mqtt.address().zip(broker).is_some_and(|(old, new)| old != BrokerAddress::of(&new));
    let drop_in = DropIn::new(files.drop_ins.remove(&path).unwrap_or_default(), flags, is_new_broker)?;
    refuse_overruled(&files, &path, &drop_in)?;
    files.drop_ins.insert(path.clone(), drop_in.settings.clone());
    let after = files.merge()?;
    refuse_incomplete(&after, flags)?;
    refuse_leftovers(&after, flags, is_new_broker)?;
    after.mqtt.unused_tls_files().map_or(Ok(()), Err)?;

    let folder = durable::parent(&files.main);
    let has_broker = after.mqtt.url.is_some();
    if has_broker {
        try_broker(&after, folder, &drop_in, flags.offline)?;
    }
    let service = before.state_dir.metadata().ok().filter(|_| nix::unistd::geteuid().is_root());
    write_files(folder, &drop_in, service.map(|state| (state.uid(), state.gid())))?;
    // The drop-in goes last, so that it never names a file that is not there.
    durable::create_folder(durable::parent(&path), durable::PUBLIC_FOLDER)?;
    durable::write(&path, format!("{HEADING}\n{}", drop_in.settings).as_bytes(), durable::PUBLIC)?;
    Ok(Joined { drop_in: path, dropped: drop_in.dropped, has_broker })
}

/// A site with no network needs keys alone.
fn refuse_incomplete(config: &Config, flags: &SetupFlags) -> Result<()> {
    let has_broker = config.mqtt.url.is_some();
    if config.trust.lists_no_key() {
        let broker = if has_broker { "" } else { ", and --broker unless it has no network" };
        fail!(BadArguments, "this device would trust no key, so it needs --trust or --trust-root{broker}");
    }
    let files = [&flags.password_file, &flags.ca_file, &flags.cert_file].map(Option::is_some);
    let words = [&flags.username, &flags.alpn, &flags.client_id].map(Option::is_some);
    if !has_broker && (files.contains(&true) || words.contains(&true)) {
        fail!(BadArguments, "these settings are for a broker, and this device has none; add --broker");
    }
    Ok(())
}

fn refuse_overruled(files: &ConfigFiles, own: &Path, drop_in: &DropIn) -> Result<()> {
    for (path, later) in files.drop_ins.iter().filter(|(path, _)| path.as_path() > own) {
        let differs = |key: &&Vec<String>| {
            look_up(later, key).is_some_and(|value| Some(value) != look_up(&drop_in.settings, key))
        };
        if let Some(key) = drop_in.named.iter().find(differs) {
            return Err(error!(
                BadConfig,
                "it sets {}, and would overrule `setup`; remove that",
                key.join(".")
            ))
            .at(path);
        }
    }
    Ok(())
}

/// `setup` changes its own drop-in alone, so what was to go may stand in another file.
fn refuse_leftovers(config: &Config, flags: &SetupFlags, is_new_broker: bool) -> Result<()> {
    let credentials = [
        ("mqtt.username", config.mqtt.username.is_some() && flags.username.is_none()),
        ("mqtt.password_file", config.mqtt.password_file.is_some() && flags.password_file.is_none()),
        ("mqtt.tls.cert_file", config.mqtt.tls.cert_file.is_some() && flags.cert_file.is_none()),
    ];
    if let Some((key, _)) = credentials.iter().find(|(_, is_old)| *is_old && is_new_broker) {
        fail!(
            BadConfig,
            "another config file sets {key}, which would go to the new broker; remove it, or give it again"
        );
    }
    let lists = [
        (Setting::Trust, &config.trust.keys, &flags.trust),
        (Setting::TrustRoot, &config.trust.root_keys, &flags.trust_root),
    ];
    for (setting, kept, given) in lists {
        let is_cleared =
            flags.clear.iter().any(|clear| matches!(clear, Clear::Setting(its) if *its == setting));
        if is_cleared && given.is_empty() && !kept.is_empty() {
            fail!(BadConfig, "another config file sets {}; remove it there", setting.key().join("."));
        }
    }
    let is_cleared = |key: &str| {
        let clears = |clear: &Clear| match clear {
            Clear::Label(label) => label.eq_ignore_ascii_case(key),
            Clear::Setting(setting) => *setting == Setting::Labels,
        };
        flags.clear.iter().any(clears) && !flags.label.iter().any(|(given, _)| **given == *key)
    };
    if let Some(key) = config.labels.keys().find(|key| is_cleared(key)) {
        fail!(BadConfig, "another config file sets the label {key}; remove it there");
    }
    Ok(())
}

/// With the new credentials in a scratch folder, and those that are kept where they are.
fn try_broker(config: &Config, folder: &Path, drop_in: &DropIn, offline: bool) -> Result<()> {
    let (mut mqtt, scratch) = (config.mqtt.clone(), tempfile::tempdir()?);
    write_files(scratch.path(), drop_in, None)?;
    let tls = &mut mqtt.tls;
    for path in [&mut mqtt.password_file, &mut tls.ca_file, &mut tls.cert_file, &mut tls.key_file]
        .into_iter()
        .flatten()
    {
        if let Some((name, _)) = drop_in.credentials.iter().find(|(name, _)| folder.join(name) == *path) {
            *path = scratch.path().join(name);
        }
    }
    link::check_settings(&mqtt).map_err(|mut error| {
        error.message =
            error.message.replace(&format!("{}/credentials/", scratch.path().display()), "the file for ");
        error
    })?;
    if !offline {
        // As the daemon will, since access rules may allow nothing else. A daemon that is on this broker
        // already is pushed off, and may push back.
        let device = identity::device_id(config)?;
        let session = || session(mqtt.client_id_of(&device), topics::heard_by(&mqtt.fleet, &device));
        let connect = || OperatorLink::open_as(&mqtt, session());
        connect()
            .or_else(|_| connect())
            .map_err(|error| error.about("nothing was changed, and --offline skips this check"))?;
    }
    Ok(())
}

/// `service` is the user and group that must be able to read the credentials.
fn write_files(folder: &Path, drop_in: &DropIn, service: Option<(u32, u32)>) -> Result<()> {
    let place = |name: &str| {
        let path = folder.join(name);
        durable::create_folder(durable::parent(&path), durable::PUBLIC_FOLDER).map(|()| path)
    };
    for (name, key) in &drop_in.keys {
        durable::write(&place(name)?, key.as_bytes(), durable::PUBLIC)?;
    }
    for (name, bytes) in &drop_in.credentials {
        durable::write_with(&place(name)?, durable::SECRET, |file| {
            service.map(|(user, group)| fchown(&*file, Some(user), Some(group))).transpose()?;
            file.write_all(bytes)
        })?;
    }
    Ok(())
}
