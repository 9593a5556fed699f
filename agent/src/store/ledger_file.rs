//! Keeps the ledger on disk, also where the disk is full or the file gets damaged.

use super::Store;
use crate::base::durable::{self, GROUP};
use crate::base::{
    Code, Result,
    document::{Document, SIZE_LIMIT},
    text,
};
use crate::records::ledger;
use crate::records::ledger::{Ledger, ModelEntry};

/// A second copy of the changes made on the device, which nothing else could bring back.
const PINS: &str = "pins.json";
/// Room for the ledger on a full disk. There are two, because the first one used is traded for a
/// ledger that has no room to grow.
const SPARES: [&str; 2] = ["ledger.spare-a", "ledger.spare-b"];
const SMALLEST_SPARE: usize = 32 << 10;

fn pins_of(ledger: &Ledger) -> Ledger {
    let pinned = ledger.models.iter().filter(|(_, model)| model.local.is_some());
    let models = pinned.map(|(name, model)| {
        (name.clone(), ModelEntry { local: model.local.clone(), ..ModelEntry::default() })
    });
    Ledger { models: models.collect(), ..Ledger::default() }
}

impl Store {
    /// `None` if it is damaged, and no pins are known.
    pub fn load_ledger(&self) -> Result<Option<Ledger>> {
        use Code::*;
        let error = match Ledger::load(&self.path(ledger::FILE)) {
            Err(error) if matches!(error.code, FileMissing | BadDocument | TooLarge | IoFailed) => error,
            loaded => return loaded.map(Some),
        };
        let pins = match Ledger::load(&self.path(PINS)) {
            Err(error) if matches!(error.code, PermissionDenied | NewerFormat) => return Err(error),
            loaded => loaded.ok(),
        };
        if pins.is_some() {
            tracing::warn!(
                "{error}; what is live stays live and local overrides are kept, but holds are lost"
            );
        }
        Ok(pins.or_else(|| (error.code == FileMissing).then(Ledger::default)))
    }

    pub fn save_ledger(&self, ledger: &Ledger) -> Result<()> {
        let (path, text) = (self.path(ledger::FILE), ledger.to_pretty());
        match durable::write(&path, text.as_bytes(), GROUP) {
            Ok(()) => self.keep_spares(SMALLEST_SPARE.max(2 * text.len())),
            Err(error) if error.code == Code::DiskFull => {
                let spare = SPARES.into_iter().max_by_key(|spare| self.size_of(spare)).unwrap_or_default();
                // JSON may end in spaces.
                durable::write_into_spare(&self.path(spare), &path, text.as_bytes(), b' ')
                    .map_err(|_| error)?;
            }
            Err(error) => return Err(error),
        }
        self.copy_pins(pins_of(ledger))
    }

    fn size_of(&self, name: &str) -> usize {
        self.path(name).metadata().map_or(0, |file| file.len() as usize)
    }

    fn keep_spares(&self, size: usize) {
        for spare in SPARES.into_iter().filter(|spare| self.size_of(spare) < size) {
            // The next save tries again.
            let _ = durable::write(&self.path(spare), &vec![b' '; size.next_power_of_two()], GROUP);
        }
    }

    /// No copy is better than an outdated one.
    fn copy_pins(&self, pins: Ledger) -> Result<()> {
        let path = self.path(PINS);
        let found =
            text::read_bytes(&path, SIZE_LIMIT).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if found.is_some_and(|json: serde_json::Value| json["kind"] != Ledger::KIND) {
            // The name is a likely one for a file of the user's own.
            return Ok(());
        }
        let is_copied = !pins.models.is_empty()
            && (Ledger::load(&path).is_ok_and(|copy| copy == pins) || pins.save(&path, GROUP).is_ok());
        if is_copied { Ok(()) } else { durable::remove(&path) }
    }
}
