//! What was ordered and what ran where, kept on the operator's side so that it outlasts a reflash.
//!
//! Nothing is decided from it, so a history that cannot be written only warns, and never holds up a rollback.

mod entry;
mod files;
mod orders;
mod query;
mod sightings;
mod state;

pub(crate) use entry::{Cause, Entry, Event};
pub(crate) use query::{Excerpt, Running};
pub(crate) use state::Totals;

use super::census::Census;
use super::file::{Contents, FleetFile, Section};
use crate::advance::Time;
use crate::base::{Error, Name, Result, Span};
use crate::config::Config;
use files::{Log, Notes};
use state::State;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

const SAVE_NOTES_EVERY: Span = Span::minutes(1);

static PURPOSE: OnceLock<Cause> = OnceLock::new();

/// Names the command that this process runs, and its `--message`, for all that it will record.
pub(crate) fn set_purpose(command: String, message: Option<String>) {
    let _ = PURPOSE.set(Cause { command: Some(command), message, ..Cause::default() });
}

fn cause(key: Option<String>) -> Cause {
    Cause { at: jiff::Timestamp::now().into(), key, ..PURPOSE.get().cloned().unwrap_or_default() }
}

/// Records what an operator did to some devices, each with a detail of its own.
pub(crate) fn note(file: &FleetFile, event: Event, devices: impl IntoIterator<Item = (Name, String)>) {
    let (cause, mut by_detail) = (cause(None), BTreeMap::<_, Vec<_>>::new());
    devices.into_iter().for_each(|(id, detail)| by_detail.entry(detail).or_default().push(id));
    let entry = |(detail, devices)| Entry {
        detail,
        devices,
        cause: Some(cause.clone()),
        ..Entry::new(cause.at, event)
    };
    append_once(file, &Vec::from_iter(by_detail.into_iter().map(entry)));
}

/// Records what an operator did to the whole fleet, other than an order for a model.
pub(crate) fn note_for_all(file: &FleetFile, event: Event, key: Option<String>, detail: String) {
    let cause = cause(key);
    append_once(file, &[Entry { detail, cause: Some(cause.clone()), ..Entry::new(cause.at, event) }]);
}

fn append_once(file: &FleetFile, entries: &[Entry]) {
    if file.path.exists()
        && let Err(error) = Log::beside(&file.path).append(entries)
    {
        tracing::warn!("the history was not written: {error}");
    }
}

/// Keeps the history of one fleet file current.
pub(crate) struct Recorder {
    pub fleet_file: PathBuf,
    log: Log,
    pub state: State,
    /// When each device was last known to be connected.
    pub last_seen: BTreeMap<Name, Time>,
    /// A command that only reads leaves the files in git alone.
    writes_log: bool,
    saved_at: Option<Time>,
    has_ordered: bool,
    /// Why the last thing could not be recorded.
    pub fault: Option<Error>,
}

impl Recorder {
    pub fn for_reading(config: &Config) -> Result<Self> {
        let fleet_file = FleetFile::path(config)?;
        Ok(Self {
            log: Log::beside(&fleet_file),
            fleet_file,
            state: State::default(),
            last_seen: BTreeMap::new(),
            writes_log: false,
            saved_at: None,
            has_ordered: false,
            fault: None,
        })
    }

    pub fn for_writing(config: &Config) -> Result<Self> {
        Ok(Self { writes_log: true, ..Self::for_reading(config)? })
    }

    fn catch_up(&mut self) -> Result<()> {
        if self.log.rewind_if_changed() {
            self.state = State::default();
        }
        self.log.read_on("", |entry| drop(self.state.take(entry)))
    }

    fn append(&mut self, entries: &[Entry]) -> Result<()> {
        self.log.append(entries).and_then(|()| self.catch_up())
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        let done = self.catch_up().and_then(|()| work(self));
        let fault = done.err().map(|error| error.about("the history was not written"));
        if let Some(error) = fault.as_ref().filter(|_| self.writes_log && fault != self.fault) {
            tracing::warn!("{error}");
        }
        self.fault = fault;
    }

    /// Records what the devices report now. The census must be current.
    pub fn look(&mut self, census: &Census, file: &Contents) {
        self.attempt(|this| this.try_to_look(census, file));
    }

    fn try_to_look(&mut self, census: &Census, file: &Contents) -> Result<()> {
        let now = Time::from(jiff::Timestamp::now());
        let is_due = self.saved_at.is_none_or(|saved| now < saved || saved + SAVE_NOTES_EVERY < now);
        let mut unfiled = Vec::new();
        if is_due || !self.writes_log {
            let notes = Notes::read(&self.fleet_file)?;
            for (id, time) in notes.last_seen {
                self.last_seen.entry(id).and_modify(|ours| *ours = time.max(*ours)).or_insert(time);
            }
            unfiled = notes.unfiled;
        }
        if self.writes_log {
            self.append(&std::mem::take(&mut unfiled))?;
        }
        unfiled.iter().for_each(|entry| drop(self.state.take(entry.clone())));
        let news = sightings::news(&self.state, (census, file), &self.last_seen, now);
        for id in census.devices.iter().filter(|(_, device)| device.online).map(|(id, _)| id) {
            match self.last_seen.get_mut(id) {
                Some(time) => *time = now,
                None => drop(self.last_seen.insert(id.clone(), now)),
            }
        }
        // A look from just any folder leaves nothing in it.
        if !self.fleet_file.exists() {
            return Ok(());
        } else if self.writes_log {
            self.append(&news)?;
        } else {
            unfiled.extend(news.iter().cloned());
        }
        if is_due || !(self.writes_log || news.is_empty()) {
            self.saved_at = Some(now);
            self.last_seen.retain(|id, _| census.devices.contains_key(id) || file.devices.contains_key(id));
            Notes { last_seen: self.last_seen.clone(), unfiled }.write(&self.fleet_file)?;
        }
        Ok(())
    }

    /// Records what was published unrecorded, as by 0.1.0, so that the next command does not get the blame for it.
    /// The fleet file must be locked.
    pub fn find_orders(&mut self, file: &Contents) {
        let at = jiff::Timestamp::now().into();
        let found = |device: Option<&Name>, section: &Section| {
            file.is_published(device).then(|| Cause { at, key: section.signer.clone(), ..Cause::default() })
        };
        self.attempt(|this| this.append(&orders::news(&this.state, file, found)));
    }

    /// Records what `key` has just signed. The fleet file must be locked.
    pub fn note_orders(&mut self, file: &Contents, key: String) {
        let cause = cause(Some(key));
        self.attempt(|this| {
            let mut news = orders::news(&this.state, file, |_, _| Some(cause.clone()));
            if news.is_empty() && cause.message.is_some() && !this.has_ordered {
                let (detail, generation) = ("no model's versions change".into(), Some(file.all.generation));
                news.push(Entry {
                    detail,
                    generation,
                    cause: Some(cause.clone()),
                    ..Entry::new(cause.at, Event::Ordered)
                });
            }
            this.has_ordered = true;
            this.append(&news)
        });
    }
}
