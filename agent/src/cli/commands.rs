//! The list of commands. The comments are the `--help` text.

use super::args::{Hold, Install, Key, Pace, Release};
use super::fleet::args::Fleet;
use crate::base::{Name, Version};
use clap::{Parser, Subcommand};
use std::path::PathBuf;

/// Keeps the right TensorRT engine on every NVIDIA Jetson of a fleet
#[derive(Parser)]
#[command(name = "stoker", version, max_term_width = 110)]
pub struct Cli {
    /// [default: /etc/stoker/config.toml]
    #[arg(long, global = true, env = "STOKER_CONFIG", value_name = "FILE", help_heading = "Every command")]
    pub config: Option<PathBuf>,
    /// Print one JSON value
    #[arg(long, global = true, help_heading = "Every command")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show which board, JetPack and TensorRT this is
    Detect {
        /// Read proc/, sys/ and etc/ under this folder
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
    },
    /// Describe an ONNX model, a plan or a release, and whether a plan fits this device
    Inspect {
        /// An ONNX model, a plan, a release or an export
        file: PathBuf,
    },
    /// Judge an engine's outputs against a reference, as a device would
    Compare(super::compare::Args),
    /// Name the cause of the failure in a builder's log ("-" reads standard input)
    Diagnose {
        /// A builder's output
        log: PathBuf,
    },
    /// Build or take an engine, test it, and make it live
    Install(Box<Install>),
    /// List the engines on this device
    List,
    /// Print the path that apps open
    Path {
        /// The model's name
        model: Name,
        /// One of the config's runtimes [default: default]
        #[arg(long)]
        runtime: Option<Name>,
    },
    /// Show what is live, and what is going on
    Status,
    /// Say in a sentence why a model is as it is
    Why {
        /// The model's name
        model: Name,
    },
    /// Print the builder's last output for a model
    Logs {
        /// The model's name
        model: Name,
    },
    /// List what has happened
    History {
        /// The model's name
        model: Option<Name>,
        /// How many of the latest events
        #[arg(long, default_value_t = 100)]
        limit: u32,
    },
    /// Check the runtimes, GPU, clock, disk, memory, keys, broker and apps
    Doctor {
        /// Also find the models that an upgrade to this TensorRT would strand
        #[arg(long, value_name = "VERSION")]
        tensorrt: Option<Version>,
    },
    /// Add an app that loads the engines, or try its hooks
    #[command(subcommand)]
    App(super::app::Command),
    /// Go back to the previous engine, and stay there until `unpin`
    Rollback {
        /// The model's name
        model: Name,
        /// The runtime whose previous engine decides the version
        #[arg(long)]
        runtime: Option<Name>,
    },
    /// Build a model's engine again
    Rebuild {
        /// The model's name
        model: Name,
        #[command(flatten)]
        pace: Pace,
    },
    /// Try again what failed or was rolled back
    Retry {
        /// The model's name
        model: Name,
        #[command(flatten)]
        pace: Pace,
    },
    /// Switch now to an engine that is staged or waits for a window
    Activate {
        /// The model's name
        model: Name,
    },
    /// Delete a model's engines, the live one too
    Remove {
        /// The model's name
        model: Name,
    },
    /// Let the fleet decide about a model again
    Unpin {
        /// The model's name
        model: Name,
    },
    /// Delete all that is not live, previous, wanted, or needed to rebuild those
    Gc,
    /// Keep builds, tests and switches away for a while
    Hold(Hold),
    /// Write a tested engine, its class and its timing cache to a folder
    Export {
        /// The model's name
        model: Name,
        /// One of the config's runtimes [default: default]
        #[arg(long)]
        runtime: Option<Name>,
        /// The folder to write
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Do all that can be done now, then exit
    Sync,
    /// Join a fleet, or change the broker, credentials, trusted keys or labels
    Setup(Box<crate::setup::SetupFlags>),
    /// Build, test and switch a built-in model in a scratch folder, and print a report fit for a bug
    Selftest,
    /// Write one archive to attach to a bug report, without names, addresses or secrets
    SupportBundle {
        /// The zip file to write
        #[arg(long, value_name = "FILE", default_value = "stoker-support.zip")]
        out: PathBuf,
    },
    /// Show this device's id, and the fingerprint that `fleet enroll` takes
    Identity,
    /// Write a signed report, to carry back from a site with no network
    Report {
        /// The folder to write ID.report.json into
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Run the daemon
    Run,
    /// Have the daemon read its config again, as SIGHUP does, and say whether it took it
    Reload,
    #[command(name = crate::socket::client::HELPER_COMMAND, hide = true)]
    Helper,
    /// Make signing keys
    #[command(subcommand)]
    Key(Key),
    /// Make and extend signed releases
    #[command(subcommand)]
    Release(Box<Release>),
    /// Run a fleet through its broker
    #[command(subcommand)]
    Fleet(Fleet),
}
