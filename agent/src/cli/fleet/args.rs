//! The `fleet` commands and their flags. The comments are the `--help` text.

pub use super::flags::{Key, Select};
use crate::base::{Name, Span};
use crate::fleet::{controller::Setup, rollout::Options};
use clap::{Arg, Args, Subcommand};
use std::path::PathBuf;

fn message() -> Arg {
    let message = Arg::new("message").long("message").value_name("TEXT").global(true);
    message
        .help("Why you do this; `fleet history` keeps it with what the command changes")
        .help_heading("Every command")
}

#[derive(Subcommand)]
#[command(arg = message())]
pub enum Fleet {
    /// Take a release to the fleet; the same command resumes an interrupted rollout
    Rollout(Box<Rollout>),
    /// Do all that is due in the recorded rollouts, and exit; for cron or CI
    Advance(Advance),
    /// Move every rollout on, serve releases and mend the broker, until stopped
    Controller {
        /// Serve the read-only page and /metrics here, with no password [default: 127.0.0.1:8470]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<std::net::SocketAddr>,
        #[command(flatten)]
        args: Advance,
    },
    /// Wait until a rollout has ended; fail unless it is complete
    Wait(Wait),
    /// Keep a rollout from reaching further devices
    Pause(Steer),
    /// Let a paused, halted or withdrawn rollout go on
    Resume(Steer),
    /// Withdraw a rollout's release; the devices that took it go back
    Abort(Steer),
    /// Give a rollout its approval, or end its soak
    Promote {
        #[command(flatten)]
        args: Steer,
        /// Do not wait for the step's devices or their numbers either
        #[arg(long)]
        force: bool,
    },
    /// Show what runs where, the rollouts, and failures by cause
    Status(super::status::Args),
    /// Show what ran where and when, which key ordered it, and why
    History(super::history::Args),
    /// List the classes of devices that can share an engine
    Classes,
    /// Ask a device why its models are as they are; without --key, show its last report
    Why {
        /// The device's id, as `fleet status` lists it
        device: Name,
        /// Only this model
        model: Option<Name>,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: Option<PathBuf>,
    },
    /// Ask a device for the end of its builder's last output
    Logs {
        /// The device's id, as `fleet status` lists it
        device: Name,
        /// The model's name
        model: Name,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
    },
    /// Undo the rollout that is under way, or else the last one
    Rollback(Rollback),
    /// Keep a device on one version, whatever is rolled out
    Pin {
        /// The device's id, as `fleet status` lists it
        device: Name,
        /// The model's name
        model: Name,
        /// One that the fleet file knows [default: the one that is live there]
        #[arg(long)]
        version: Option<Name>,
        #[command(flatten)]
        key: Key,
    },
    /// Let a device follow the rollouts again
    Unpin {
        /// The device's id, as `fleet status` lists it
        device: Name,
        /// The model's name
        model: Name,
        #[command(flatten)]
        key: Key,
    },
    /// Delete a model's engines from the devices, the live one too
    Remove {
        /// The model's name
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
    /// End a change that was made on a device itself, if its config allows that
    ClearOverride {
        /// The device's id, as `fleet status` lists it
        device: Name,
        /// The model's name
        model: Name,
        #[command(flatten)]
        key: Key,
    },
    /// Bring a fleet file that is behind up to the signed copy on the broker
    Pull(super::pull::Args),
    /// Add and remove keys from afar, and see which devices trust them
    #[command(subcommand)]
    Trust(super::trust::Trust),
    /// Send the fleet file again: after editing it, a broker wipe, or a change of key
    Publish {
        /// Overrule what another fleet file has published
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        key: Key,
    },
    /// Record the key of a device, or of many, so that they can be builders or canaries
    Enroll(super::devices::Enroll),
    /// Put a reflashed or a new board in a device's place
    Replace(super::devices::Replace),
    /// Give devices labels in the fleet file, which count beside their own
    Label(super::devices::Label),
    /// Drop a device that is gone from the fleet file and the broker
    Forget {
        /// The device's id, as `fleet status` lists it
        device: Name,
    },
    /// Serve releases through the broker, for devices that reach nothing else
    Serve {
        /// Releases, or folders of releases
        #[arg(required = true, value_name = "DIR")]
        folders: Vec<PathBuf>,
    },
}

#[derive(Args)]
pub struct Order {
    /// The model's name
    pub model: Name,
    /// Only this device; can be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub device: Vec<Name>,
    #[command(flatten)]
    pub key: Key,
}

#[derive(Args)]
pub struct Steer {
    /// The model's name
    pub model: Name,
    #[command(flatten)]
    pub key: Key,
}

#[derive(Args)]
pub struct Advance {
    #[command(flatten)]
    pub key: Key,
    #[command(flatten)]
    pub setup: Setup,
}

#[derive(Args)]
pub struct Wait {
    /// The model's name
    pub model: Name,
    /// Fail unless it is this version's rollout [default: the latest]
    #[arg(long)]
    pub version: Option<Name>,
    /// Give up after this long, which does not stop the rollout [default: never]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,
}

#[derive(Args)]
pub struct Rollback {
    /// The model's name
    pub model: Name,
    /// Go back to this version, so that running the command again changes nothing
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Name>,
    /// Say which devices would go back to what, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The operator's secret key
    #[arg(long, value_name = "FILE", env = "STOKER_KEY", required_unless_present = "dry_run")]
    pub key: Option<PathBuf>,
    /// Publish even if no device trusts the key
    #[arg(long)]
    pub skip_checks: bool,
    #[command(flatten)]
    pub select: Select,
}

#[derive(Args)]
pub struct Rollout {
    /// A folder from `stoker release create`, or several with --together
    #[arg(required = true, value_name = "RELEASE")]
    pub releases: Vec<PathBuf>,
    /// Roll the releases out as one set of this name, whose models switch together
    #[arg(long, value_name = "NAME", help_heading = "Sets")]
    pub together: Option<Name>,
    /// The set's version [default: made from the members]
    #[arg(long, requires = "together", help_heading = "Sets")]
    pub version: Option<Name>,
    /// The set's folder, which is what --url serves [default: NAME-VERSION beside the first release]
    #[arg(long, value_name = "DIR", requires = "together", help_heading = "Sets")]
    pub out: Option<PathBuf>,
    /// The operator's secret key
    #[arg(long, value_name = "FILE", env = "STOKER_KEY", required_unless_present = "dry_run")]
    pub key: Option<PathBuf>,
    /// Say what each class would do and what would be sent, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Pin this device to the release, until `fleet unpin`
    #[arg(long, value_name = "ID", conflicts_with_all = ["label", "class", "id", "builders", "canaries", "named_canaries", "waves", "wait", "serve", "detach", "approve", "require", "min_done", "hold_late", "notify"])]
    pub device: Option<Name>,

    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub select: Select,
}
