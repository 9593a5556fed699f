//! The simulated board: its disk, clocks and runtimes, which outlast the agent.

use crate::operator::{any_class, one_in};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use stoker::base::{Code, Digest, Error, Name, Result, clock::Moment};
use stoker::records::{Ledger, Slot, StoredSlot};
use stoker::runtime::{BuilderKind, Environment, Facts, probe::Probe};

/// Marks the errors that the simulation made up, as opposed to those that follow from the facts.
pub const INJECTED: &str = "injected fault";

#[derive(Default)]
pub struct Disk {
    pub ledger: Ledger,
    /// The uptime that the ledger holds.
    pub uptime: Moment,
    pub desired: [Option<Vec<u8>>; 2],
    pub documents: BTreeMap<Digest, String>,
    pub blobs: BTreeSet<Digest>,
    pub stored_slots: BTreeMap<Slot, StoredSlot>,
    pub rotten_blobs: BTreeSet<Digest>,
    /// Each damaged engine, and whether its size or time shows it.
    pub rotten_engines: BTreeMap<(Slot, String), bool>,
    pub is_full: bool,
    /// The power fails at the write after this many.
    pub writes_left: Option<u32>,
    pub is_off: bool,
}

impl Disk {
    /// Comes before each write that is synced on its own.
    pub fn write(&mut self, needs_room: bool) -> Result<()> {
        self.is_off |= self.writes_left == Some(0);
        self.writes_left = self.writes_left.and_then(|left| left.checked_sub(1));
        match (self.is_off, self.is_full && needs_room) {
            (true, _) => Err(Error::new(Code::IoFailed, "the power is off")),
            (_, true) => Err(Error::new(Code::DiskFull, INJECTED)),
            _ => Ok(()),
        }
    }

    pub fn add_blob(&mut self, sha256: Digest) -> Result<()> {
        self.write(true)?;
        self.rotten_blobs.remove(&sha256);
        self.blobs.insert(sha256);
        Ok(())
    }

    /// As the store does, it drops a blob that has lost its hash.
    pub fn verify(&mut self, sha256: Digest) -> Result<()> {
        if self.rotten_blobs.remove(&sha256) && self.blobs.remove(&sha256) {
            return Err(Error::new(Code::HashMismatch, format!("{INJECTED}: a blob is damaged")));
        }
        if !self.blobs.contains(&sha256) {
            return Err(Error::new(Code::FileMissing, "a blob is gone"));
        }
        Ok(())
    }

    /// Engines are hard links to their blob, so they rot with it.
    pub fn rot(&mut self, sha256: Digest, visibly: bool) {
        self.rotten_blobs.insert(sha256);
        for (slot, stored) in &self.stored_slots {
            let linked = stored.engines.iter().filter(|engine| engine.sha256 == sha256);
            self.rotten_engines.extend(linked.map(|engine| ((slot.clone(), engine.id()), visibly)));
        }
    }

    pub fn is_rotten(&self, slot: &Slot, engine: &str) -> bool {
        self.rotten_engines.contains_key(&(slot.clone(), engine.into()))
    }
}

#[derive(Default)]
pub struct Board {
    pub disk: Disk,
    pub uptime: Moment,
    /// Seconds since 1970, if the clock is synchronised.
    pub wall_clock: Option<i64>,
    /// What a probe would find now.
    pub runtimes: BTreeMap<Name, Probe>,
}

impl Board {
    pub fn pass(&mut self, seconds: u32) {
        self.uptime += u64::from(seconds) * 1000;
        self.wall_clock.iter_mut().for_each(|clock| *clock += i64::from(seconds));
    }

    /// Unless it must be `whole`, the new one may be broken or see no GPU.
    pub fn replace_runtime(&mut self, runtime: &Name, whole: bool, random: &mut Rng) {
        let mut class = any_class(random);
        class.gpu.take_if(|_| !whole && one_in(6, random));
        let cudnn = if one_in(4, random) { "9.3" } else { "8.9" }.parse().ok();
        let facts = Facts {
            builder: BuilderKind::Python,
            program: "python3".into(),
            class,
            environment: Environment { cudnn, ..Environment::default() },
            dla_cores: None,
            gpu_uuid: None,
        };
        let is_broken = !whole && one_in(6, random);
        let probe = Probe {
            facts: if is_broken { Err(Error::new(Code::RuntimeBroken, INJECTED)) } else { Ok(facts) },
            stamp: Digest::of(&random.u64(..).to_le_bytes()),
            watched: vec![],
            boot_id: String::new(),
            since_boot_ms: 0,
        };
        self.runtimes.insert(runtime.clone(), probe);
    }
}
