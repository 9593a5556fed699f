//! `fleet trust`: its flags, whose comments are the `--help` text, and what it prints.

use crate::base::{AtPath, Error, Name, Result, text};
use crate::cli::output::{or_dash, table};
use crate::cli::{Output, operator::signing_key};
use crate::config::Config;
use crate::fleet::trust::{self, Change, Options, Overview};
use crate::protocol::trust::Grant;
use crate::release::Role;
use crate::release::keys::{Fingerprint, TrustedKeys, key_line};
use clap::{Args, Subcommand};
use std::path::{Path, PathBuf};

#[derive(Subcommand)]
pub enum Trust {
    /// Have the devices that have a root key trust another key, or a builder
    Add {
        /// A .pub file, or its second line
        #[arg(value_name = "KEY", required_unless_present = "builder", requires = "role")]
        public_key: Option<String>,
        /// release (sign code), rollout (say what runs where) or root (change trust); can be repeated
        #[arg(long, value_delimiter = ',')]
        role: Vec<Role>,
        /// What to call the key [default: the file's name]
        #[arg(long)]
        name: Option<Name>,
        /// Vouch for this enrolled builder, so that a controller can pass its plans on
        #[arg(long, value_name = "ID", conflicts_with_all = ["public_key", "role", "name"])]
        builder: Option<Name>,
        /// What `stoker identity` shows on that builder, to check the fleet file against
        #[arg(long, requires = "builder", conflicts_with = "public_key")]
        fingerprint: Option<Fingerprint>,
        #[command(flatten)]
        root: Root,
    },
    /// Have them stop trusting a key that was added
    Remove {
        /// Its name or id, as `fleet trust status` lists them, or its .pub file
        #[arg(value_name = "KEY")]
        public_key: String,
        /// Take only this role from it; can be repeated
        #[arg(long, value_delimiter = ',')]
        role: Vec<Role>,
        /// The secret key that signs the desired state from now on
        #[arg(long, value_name = "FILE")]
        successor: Option<PathBuf>,
        #[command(flatten)]
        root: Root,
    },
    /// Show the keys, which update each device has, and where a controller's key can do everything
    Status,
}

#[derive(Args)]
pub struct Root {
    /// A secret key with the root role
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Overrule what others have published, as after a theft
    #[arg(long)]
    force: bool,
    /// Go on even if no device would take the update
    #[arg(long)]
    skip_checks: bool,
}

fn grant(given: &str, roles: Vec<Role>, name: Option<Name>) -> Result<Grant> {
    if roles.contains(&Role::Builder) {
        fail!(BadArguments, "a builder is added with --builder ID, which checks that it is fit for that");
    }
    let (path, is_line) = (Path::new(given), TrustedKeys::one(given).is_ok());
    let key = if is_line { given.trim().into() } else { key_line(path)? };
    let id = TrustedKeys::one(&key).at(path)?.ids().concat();
    let of_file = path.file_stem().filter(|_| !is_line).and_then(|stem| stem.to_str()?.parse().ok());
    Ok(Grant {
        name: name.or(of_file).map_or_else(|| id.parse(), Ok)?,
        key,
        roles: roles.into_iter().collect(),
    })
}

fn lines(warnings: &[Error]) -> String {
    warnings.iter().map(|warning| format!("warning: {warning}\n")).collect()
}

pub fn trust(config: &Config, command: Trust) -> Result<Output> {
    let (change, root, successor) = match command {
        Trust::Status => return status(&trust::overview(config)?),
        Trust::Add { builder: Some(device), fingerprint, root, .. } => {
            (Change::AddBuilder(device, fingerprint), root, None)
        }
        Trust::Add { public_key, role, name, root, .. } => {
            (Change::Add(grant(&public_key.unwrap_or_default(), role, name)?), root, None)
        }
        Trust::Remove { public_key, role, successor, root } => {
            let path = Path::new(&public_key);
            let key = if path.is_file() { key_line(path)? } else { public_key };
            (Change::Remove { key, roles: role }, root, successor)
        }
    };
    let (key, successor) = (signing_key(&root.key)?, successor.as_deref().map(signing_key).transpose()?);
    let options = Options {
        root: &key,
        successor: successor.as_ref(),
        force: root.force,
        skip_checks: root.skip_checks,
    };
    let changed = trust::change(config, &change, &options)?;
    let (done, next) = match changed.sent {
        true => ("sent", ""),
        false => {
            ("recorded", "No broker is configured, so it reaches the devices only in the next bundle.\n")
        }
    };
    let text = format!(
        "{done} trust update {}: {}\n{next}{}",
        changed.update,
        changed.message,
        lines(&changed.warnings)
    );
    Output::new(changed, text)
}

fn status(overview: &Overview) -> Result<Output> {
    let keys = overview.keys.iter().map(|key| {
        let roles =
            if key.roles.is_empty() { "not listed here".into() } else { text::join(&key.roles, ", ") };
        [key.id.clone(), or_dash(key.name.as_ref()), roles, or_dash(key.devices)]
    });
    let devices = overview.devices.iter().map(|device| {
        let online = if device.online { "online" } else { "offline" };
        [
            device.id.to_string(),
            online.into(),
            or_dash(device.update),
            device.state.to_string().replace('_', " "),
        ]
    });
    let mut text = match overview.update {
        0 => "There has been no trust update.\n\n".into(),
        number => format!("The last trust update is number {number}.\n\n"),
    };
    text += &(table(["KEY", "NAME", "ROLES", "DEVICES"], keys) + "\n");
    text += &(table(["DEVICE", "LINK", "UPDATE", "STATE"], devices) + "\n");
    for (key, devices) in &overview.exposed {
        text += &format!("The controller's key {key} can do everything on {}.\n", text::join(devices, ", "));
    }
    Output::new(overview, text + &lines(&overview.warnings))
}
