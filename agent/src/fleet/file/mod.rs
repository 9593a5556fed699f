//! The fleet file: the operator's record of what should run where. The broker holds only copies.

mod contents;
mod encoding;
mod labels;
mod pieces;
mod rewrite;

pub use crate::advance::{Record, Step};
pub use contents::{Contents, Placement, Section};

use crate::base::{AtPath, Bytes, Code, Error, Name, Result, document, durable, text};
use crate::config::{
    Config,
    load::{parse_toml, read_toml},
};
use encoding::Style;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const FORMAT: i64 = 2;
const SIZE_LIMIT: u64 = 4 * document::SIZE_LIMIT;
const HEADING: &str =
    "# What should run where. `stoker fleet` updates and publishes this file; keep it in git.\n";

/// The fleet file as it was read, which can be saved with changes.
pub struct FleetFile {
    /// Behind any links, so that a link into a git checkout stays one.
    pub path: PathBuf,
    pub contents: Contents,
    /// What was on the disk, if anything.
    bytes: Option<Vec<u8>>,
    text: String,
    style: Style,
    /// The devices of `text`, if it was read in pieces and is to be changed.
    devices: Option<BTreeMap<Name, Section>>,
    _lock: Option<File>,
}

/// Differs once the file was changed, and is cheaper than reading it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// Where `path` leads. A file may be new, but a link that leads nowhere is a mistake or a missing mount.
pub(crate) fn follow_links(path: &Path) -> Result<PathBuf> {
    match path.canonicalize().at(path) {
        Err(error) if error.code == Code::FileMissing => {
            if let Some(link) = path.ancestors().find(|link| link.is_symlink() && !link.exists()) {
                fail!(
                    FileMissing,
                    "{} is a link to something that is not there; restore that, or remove the link",
                    link.display()
                );
            }
            Ok(path.into())
        }
        found => found,
    }
}

pub(super) fn unknown_model(model: &Name) -> Error {
    error!(UnknownModel, "the fleet file has no model called {model}")
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    path.try_exists().at(path)?.then(|| text::read_bytes(path, SIZE_LIMIT)).transpose()
}

/// The one upgrade path. The format is read alone first, since it explains any key that is not known.
fn parse(text: &str) -> Result<Contents> {
    #[derive(serde::Deserialize)]
    struct Head {
        format: i64,
    }
    match parse_toml::<Head>(text)?.format {
        1..=FORMAT => parse_toml(text),
        format if format > FORMAT => fail!(NewerFormat, "it has format {format}; upgrade Stoker to read it"),
        _ => fail!(BadConfig, "it states no known format"),
    }
}

impl FleetFile {
    pub(super) fn path(config: &Config) -> Result<PathBuf> {
        follow_links(config.fleet_file.as_deref().unwrap_or(Path::new("fleet.toml")))
    }

    pub(crate) fn stamp(config: &Config) -> Result<Stamp> {
        let path = Self::path(config)?;
        match path.metadata().at(&path) {
            Ok(it) => Ok(Stamp { inode: it.ino(), size: it.size(), changed: (it.ctime(), it.ctime_nsec()) }),
            Err(error) if error.code == Code::FileMissing => Ok(Stamp::default()),
            Err(error) => Err(error),
        }
    }

    /// A file that does not exist is an empty one.
    pub fn read(config: &Config) -> Result<Self> {
        Self::open(config, false)
    }

    fn open(config: &Config, is_to_change: bool) -> Result<Self> {
        let (path, fleet) = (&Self::path(config)?, &config.mqtt.fleet);
        let bytes = read_if_present(path)?;
        let (style, text) = match &bytes {
            // Comments are written back, so not even they may be garbled.
            Some(bytes) => {
                (Style::of(bytes, &text::read_exactly(path, SIZE_LIMIT)?), read_toml(path, SIZE_LIMIT)?)
            }
            None => (Style::of(&[], ""), format!("{HEADING}format = 1\nfleet = \"{fleet}\"\n")),
        };
        let in_pieces = pieces::read(&text).filter(|contents| (1..=FORMAT).contains(&contents.format));
        let devices = in_pieces.as_ref().filter(|_| is_to_change).map(|contents| contents.devices.clone());
        let contents = in_pieces.map_or_else(|| parse(&text), Ok).at(path)?;
        if contents.fleet != *fleet {
            fail!(BadConfig, "{} is not a fleet file for {fleet}, the fleet in the config", path.display());
        }
        Ok(Self { path: path.into(), contents, bytes, text, style, devices, _lock: None })
    }

    /// Keeps other commands from changing it until this is dropped. Its folder is what is locked,
    /// because saving replaces the file.
    pub fn read_to_change(config: &Config) -> Result<Self> {
        let path = Self::path(config)?;
        let folder = durable::parent(&path);
        let lock = File::open(folder).at(folder)?;
        // Some network file systems cannot lock a folder; the check in `save` still applies.
        let lock = lock.lock().ok().map(|()| lock);
        Ok(Self { _lock: lock, ..Self::open(config, true)? })
    }

    pub fn save(&mut self) -> Result<()> {
        self.contents.format = self.contents.oldest_format();
        let text = match self.devices.take() {
            Some(before) => pieces::rewrite(&self.text, &before, &mut self.contents),
            None => rewrite::keeping_comments(&self.text, &self.contents),
        };
        let text = text.at(&self.path)?;
        if text == self.text {
            return Ok(());
        }
        let (path, bytes) = (self.path.display(), self.style.encode(&text));
        if bytes.len() as u64 > SIZE_LIMIT {
            fail!(TooLarge, "{path} would grow beyond {}", Bytes(SIZE_LIMIT));
        }
        // Editors and git heed no lock.
        if read_if_present(&self.path)? != self.bytes {
            fail!(Busy, "{path} was changed while this command ran, so nothing was done; run it again");
        }
        durable::replace_keeping_access(&self.path, &bytes, durable::GROUP)?;
        (self.bytes, self.text) = (Some(bytes), text);
        Ok(())
    }
}
