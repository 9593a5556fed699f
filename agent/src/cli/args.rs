//! The flags of the commands that have many. The comments are the `--help` text.

use crate::base::{Digest, Name, Span};
use crate::pack::flags::PackFlags;
use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Args)]
pub struct Pace {
    /// Do not wait for idle time or a window
    #[arg(long)]
    pub now: bool,
    /// Leave the work to the daemon
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Args)]
pub struct Install {
    /// An ONNX model or a plan (file or URL), a release (folder, or URL that ends in /), a bundle, or an export
    #[arg(required = true, value_name = "SOURCE")]
    pub sources: Vec<PathBuf>,
    /// Switch the sources as one set of this name. Each is a file or a folder, and may be given as MODEL=PATH
    #[arg(long, value_name = "NAME", conflicts_with_all = ["name", "sha256"])]
    pub together: Option<Name>,
    /// [default: the release's name, or the file's]
    #[arg(long)]
    pub name: Option<Name>,
    /// [default: made from the content]
    #[arg(long)]
    pub version: Option<Name>,
    /// The hash that the file, or the release's manifest, must have
    #[arg(long, value_name = "HASH")]
    pub sha256: Option<Digest>,
    /// Stop before the switch, until `stoker activate`
    #[arg(long)]
    pub stage: bool,
    #[command(flatten)]
    pub pace: Pace,
    #[command(flatten)]
    pub flags: PackFlags,
}

#[derive(Args)]
pub struct Hold {
    /// How long, up to 24h
    #[arg(long = "for", value_name = "TIME", default_value = "10m")]
    pub length: Span,
    /// Whose hold this is; taking it again extends it [default: default]
    #[arg(long)]
    pub name: Option<Name>,
    /// End the named hold, or every hold
    #[arg(long, conflicts_with = "length")]
    pub release: bool,
}

#[derive(Subcommand)]
pub enum Key {
    /// Write PATH.key and PATH.pub. The password comes from the terminal or STOKER_KEY_PASSWORD
    New {
        /// The files' path, without an ending
        path: PathBuf,
        /// For CI, where nobody can type one
        #[arg(long)]
        no_password: bool,
    },
}

#[derive(Subcommand)]
pub enum Release {
    /// Write a signed release as a folder that any static host can serve
    Create {
        /// An ONNX model, a plan, or a folder from `stoker export`
        file: PathBuf,
        /// The model's name on the devices
        #[arg(long)]
        name: Name,
        /// Names this release; other content needs another version
        #[arg(long)]
        version: Name,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
        /// The folder to write
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        flags: Box<PackFlags>,
    },
    /// Write several releases as one set, whose models switch together
    Together {
        /// Folders from `stoker release create`
        #[arg(required = true)]
        releases: Vec<PathBuf>,
        /// The set's name on the devices
        #[arg(long)]
        name: Name,
        /// [default: made from the members]
        #[arg(long)]
        version: Option<Name>,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
        /// The folder to write
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Sign a release and its supplements with a new key; the old one must be under [trust] keys
    Sign {
        /// A folder from `stoker release create`
        release: PathBuf,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
    },
    /// Add patches, so that devices that hold an earlier release fetch only what has changed
    Patch {
        /// A folder from `stoker release create`
        release: PathBuf,
        /// The folder of an earlier release; can be repeated
        #[arg(long, value_name = "DIR", required = true)]
        from: Vec<PathBuf>,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
    },
    /// Put several releases into one file that `stoker install` takes, for a site with no network
    Bundle {
        /// Folders from `stoker release create`, one for each model
        #[arg(required = true)]
        releases: Vec<PathBuf>,
        /// The file to write, such as site.zip
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Sign an exported engine and timing cache, and add them to a release
    Supplement {
        /// A folder from `stoker release create`
        release: PathBuf,
        /// A folder from `stoker export`
        export: PathBuf,
        /// The operator's secret key
        #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
        key: PathBuf,
        /// Add only the timing cache, so that devices build for themselves, but faster
        #[arg(long)]
        timings_only: bool,
    },
}
