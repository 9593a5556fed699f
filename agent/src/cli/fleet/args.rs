//! The `fleet` commands and their flags. The comments are the `--help` text.

use crate::base::{Name, Result, Span};
use crate::config::CommandLine;
use crate::fleet::rollout::Allowance;
use crate::protocol::selector::Selector;
use crate::release::keys::Fingerprint;
use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Subcommand)]
pub enum Fleet {
    /// Take a release to the fleet; the same command resumes an interrupted rollout
    Rollout(Box<Rollout>),
    /// Show what runs where, the rollouts, and failures by cause
    Status {
        /// Keep showing it as it changes
        #[arg(long)]
        watch: bool,
        /// Write it as one self-contained page [default: standard output]
        #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
        html: Option<PathBuf>,
    },
    /// List the classes of devices that can share an engine
    Classes,
    /// Ask a device why its models are as they are; without --key, show its last report
    Why {
        device: Name,
        model: Option<Name>,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: Option<PathBuf>,
    },
    /// Ask a device for the end of its builder's last output
    Logs {
        device: Name,
        model: Name,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
    },
    /// Undo the rollout that is under way, or else the last one
    Rollback {
        model: Name,
        #[command(flatten)]
        key: Key,
    },
    /// Keep a device on one version, whatever is rolled out
    Pin {
        device: Name,
        model: Name,
        /// One that the fleet file knows [default: the one that is live there]
        #[arg(long)]
        version: Option<Name>,
        #[command(flatten)]
        key: Key,
    },
    /// Let a device follow the rollouts again
    Unpin {
        device: Name,
        model: Name,
        #[command(flatten)]
        key: Key,
    },
    /// Delete a model's engines from the devices, the live one too
    Remove {
        model: Name,
        #[command(flatten)]
        select: Select,
        #[command(flatten)]
        key: Key,
    },
    /// Have devices try again what failed, was rolled back or was cancelled
    Retry(Order),
    /// Have devices build their engine again
    Rebuild(Order),
    /// Have devices build without waiting for idle time
    BuildNow(Order),
    /// Have devices stop work on a release that is not live yet
    Cancel(Order),
    /// Send the fleet file again: after editing it, a broker wipe, or a change of key
    Publish {
        /// Overrule what another fleet file has published
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        key: Key,
    },
    /// Record a device's key, so that it can be a builder or a canary
    Enroll {
        device: Name,
        /// As `stoker identity` shows it on the device
        #[arg(long)]
        fingerprint: Fingerprint,
        /// Let it build for its class; whoever controls it can then run code on the others
        #[arg(long)]
        builder: bool,
    },
    /// Drop a device that is gone from the fleet file and the broker
    Forget { device: Name },
    /// Serve releases through the broker, for devices that reach nothing else
    Serve {
        /// Releases, or folders of releases
        #[arg(required = true, value_name = "DIR")]
        folders: Vec<PathBuf>,
    },
}

#[derive(Args)]
pub struct Key {
    /// The operator's secret key
    #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
    pub key: PathBuf,
    /// Publish even if no device trusts the key
    #[arg(long)]
    pub skip_checks: bool,
}

#[derive(Args)]
pub struct Order {
    pub model: Name,
    /// Only this device; can be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub device: Vec<Name>,
    #[command(flatten)]
    pub key: Key,
}

pub fn label(text: &str) -> Result<(Name, String)> {
    let (key, value) =
        text.split_once('=').ok_or_else(|| error!(BadArguments, "a label is like site=berlin"))?;
    Ok((key.parse()?, value.trim().into()))
}

#[derive(Args)]
#[command(next_help_heading = "Which devices (default: all)")]
pub struct Select {
    /// Only devices with this label; with several, all of them
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(Name, String)>,
    /// Only this class, where * stands for any text; with several, any of them
    #[arg(long, value_name = "CLASS")]
    class: Vec<String>,
    /// Only these devices, until the next rollout to all
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    id: Vec<Name>,
}

impl Select {
    pub fn to_selector(&self) -> Result<Selector> {
        let mut selector = Selector { classes: self.class.clone(), ..Selector::of_ids(self.id.clone()) };
        for (key, value) in &self.label {
            if selector.labels.insert(key.clone(), value.clone()).is_some() {
                fail!(BadArguments, "no device has the label {key} twice; use one command for each value");
            }
        }
        Ok(selector)
    }
}

fn percent(text: &str) -> Result<u8> {
    let number = text.trim().trim_end_matches('%').parse().ok().filter(|percent| (1..=100).contains(percent));
    number.ok_or_else(|| error!(BadArguments, "a wave is a whole percentage from 1 to 100"))
}

#[derive(Args)]
pub struct Rollout {
    /// A folder from `stoker release create`
    pub release: PathBuf,
    /// The operator's secret key
    #[arg(long, value_name = "FILE", env = "STOKER_KEY", required_unless_present = "dry_run")]
    pub key: Option<PathBuf>,
    /// Say what each class would do and what would be sent, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Widen a withdrawn, halted or unfinished rollout without the steps that it had
    #[arg(long)]
    pub force: bool,
    /// Publish even if the host lacks the release's files, or no device trusts its key
    #[arg(long)]
    pub skip_checks: bool,
    /// Devices stop before the switch, until a rollout without this flag
    #[arg(long)]
    pub stage: bool,
    /// Pin this device to the release, until `fleet unpin`
    #[arg(long, value_name = "ID", conflicts_with_all = ["label", "class", "id", "builder", "canaries", "canary", "waves", "wait", "serve"])]
    pub device: Option<Name>,

    /// Where the release's folder is served; repeat for mirrors [default: through the broker]
    #[arg(long, value_name = "BASE", help_heading = "Files")]
    pub url: Vec<String>,
    /// Lines of "PATH URL", for hosts that give each file its own presigned link
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub file_urls: Option<PathBuf>,
    /// Copies $STOKER_RELEASE to the host; run at the start, and once the builders' plans are in it
    #[arg(long, value_name = "COMMAND", help_heading = "Files")]
    pub upload: Option<CommandLine>,
    /// Serve the release through the broker until the rollout is complete
    #[arg(long, help_heading = "Files")]
    pub serve: bool,

    /// Devices that build for their class [default: those enrolled with --builder]
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Steps")]
    pub builder: Vec<Name>,
    /// Every device builds for itself
    #[arg(long, conflicts_with = "builder", help_heading = "Steps")]
    pub no_builders: bool,
    /// One enrolled device of each class goes first; if it fails, the release is withdrawn
    #[arg(long, help_heading = "Steps")]
    pub canaries: bool,
    /// As --canaries, with this device for its class
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Steps")]
    pub canary: Vec<Name>,
    /// Go on if this class has no canary online
    #[arg(long, value_name = "CLASS", help_heading = "Steps")]
    pub no_canary_for: Vec<String>,
    /// Shares of the fleet to reach in turn, such as 10,50; the rest follows
    #[arg(long, value_name = "PERCENT", value_delimiter = ',', value_parser = percent, help_heading = "Steps")]
    pub waves: Vec<u8>,
    /// How long the canaries, and each wave, must stay well before the next
    #[arg(long, value_name = "TIME", default_value = "0s", help_heading = "Steps")]
    pub soak: Span,
    /// Halt once more devices than this have failed: a number, or a share of those reached
    #[arg(long, value_name = "N|N%", default_value = "5%", help_heading = "Steps")]
    pub max_failures: Allowance,
    /// How long each step may take
    #[arg(long, value_name = "TIME", default_value = "6h", help_heading = "Steps")]
    pub timeout: Span,
    /// Wait for the devices that are online, even with no canaries or waves
    #[arg(long, help_heading = "Steps")]
    pub wait: bool,

    #[command(flatten)]
    pub select: Select,
}
