//! What the agent knows, and the state folder that keeps it.

use super::{app_files, desired::DesiredState, load, trust::Trust};
use crate::base::{AtPath, Code, Digest, Error, Name, Result, clock, document::Document, durable, lock};
use crate::decide::{World, gate::Now};
use crate::fetch::{Fetcher, meter::Meter};
use crate::reconcile::{Host, orders};
use crate::records::{Engine, HistoryEvent, Ledger, Slot, StoredSlot};
use crate::store::inventory::{self, Inventory};
use crate::store::{Store, gc};
use crate::{config::Config, device::identity};
use std::sync::{Arc, Mutex};
use std::{collections::BTreeMap, fs::File, os::unix::fs::OpenOptionsExt};

const UNRECORDED_LIMIT: usize = 1000;

/// Something that can fail for a while, without being any model's failure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Concern {
    Ledger,
    Inventory,
    CleanUp,
    Link,
    Config,
    Broker,
    Report,
    Metrics,
    Engines,
    App(Name),
}

/// The `World`, kept on disk. Whoever changes it makes it stale, so that it is decided on again.
pub(super) struct DeviceState {
    store: Store,
    /// Shared with the socket's threads.
    fetcher: Arc<Mutex<Fetcher>>,
    world: World,
    desired: DesiredState,
    is_stale: bool,
    saved_ledger: Ledger,
    /// History that the database has not taken yet; `Some` while the database is behind.
    unrecorded: Option<Vec<inventory::Event>>,
    faults: BTreeMap<Concern, Error>,
    _lock: File,
}

fn open_meter(store: &Store, config: &Config) -> Arc<Meter> {
    Arc::new(Meter::open(store.path("traffic.json"), config.fetch.monthly_budget))
}

impl DeviceState {
    pub fn open(config: Arc<Config>) -> Result<Self> {
        let store = Store::at(&config.state_dir);
        durable::create_folder(&config.state_dir, durable::PUBLIC_FOLDER)?;
        let path = store.path("lock");
        // Whoever can open the file can lock it.
        let lock = File::options().create(true).append(true).mode(durable::SECRET).open(&path).at(&path)?;
        lock.try_lock()
            .map_err(|_| error!(Busy, "another stoker is using {}", config.state_dir.display()))?;
        Inventory::of(&store).refuse_if_newer()?;
        let (world, trust) = (load::world(config.clone(), &store)?, Trust::load(&config));
        store.prepare()?;
        let fetcher =
            Fetcher { meter: open_meter(&store, &config), config, store: store.clone(), broker: None };
        let mut state = Self {
            fetcher: Arc::new(fetcher.into()),
            saved_ledger: world.ledger.clone(),
            store,
            world,
            desired: DesiredState::default(),
            is_stale: true,
            unrecorded: Some(Vec::new()),
            faults: BTreeMap::new(),
            _lock: lock,
        };
        // This may be a newer Stoker than the one that could not read a release.
        state.world.ledger.retry_downloads(|code| code == Code::NewerFormat);
        trust.faults.iter().for_each(|fault| tracing::warn!("{fault}"));
        state.load_desired(trust);
        state.note(Concern::Engines, state.store.check_readable().err().as_ref());
        Ok(state)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn fetcher(&self) -> &Arc<Mutex<Fetcher>> {
        &self.fetcher
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.world.config
    }

    pub fn desired(&self) -> &DesiredState {
        &self.desired
    }

    pub fn is_probed(&self) -> bool {
        self.world.config.runtimes.keys().all(|runtime| self.world.probes.contains_key(runtime))
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn mark_decided(&mut self) {
        self.is_stale = false;
    }

    pub fn count_blobs(&mut self) {
        self.world_mut().held = self.store.blobs.held();
    }

    /// Logs when something begins to fail and when it works again, and nothing in between.
    pub fn note(&mut self, concern: Concern, fault: Option<&Error>) {
        match (self.faults.remove(&concern), fault) {
            // A command that meets one of these prints it, and only the daemon logs at this level.
            (None, Some(fault)) if matches!(concern, Concern::Broker | Concern::Config) => {
                tracing::info!("{fault}")
            }
            (None, Some(fault)) => tracing::error!("{fault}"),
            (Some(fault), None) => tracing::info!("no longer so: {fault}"),
            _ => {}
        }
        self.faults.extend(fault.map(|fault| (concern, fault.clone())));
    }

    pub fn fault(&self, concern: &Concern) -> Option<Error> {
        self.faults.get(concern).cloned()
    }

    /// What the status and the report both warn of.
    pub fn warnings(&self) -> Vec<Error> {
        let is_shown = |(concern, _): &(&Concern, _)| {
            matches!(concern, Concern::Metrics | Concern::Engines | Concern::App(_))
        };
        self.desired
            .warnings()
            .chain(self.faults.iter().filter(is_shown).map(|(_, fault)| fault))
            .cloned()
            .collect()
    }

    /// Neither failure stops the work: the app needs no ledger and no database.
    pub fn persist(&mut self) {
        self.world.ledger.keep_time();
        self.save_ledger_if_possible();
        if let Some(events) = &self.unrecorded {
            let updated = Inventory::of(&self.store).update(self.world.stored_slots.values(), events);
            self.unrecorded.take_if(|_| updated.is_ok());
            self.note(Concern::Inventory, updated.err().as_ref());
        }
    }

    pub fn inventory_changed(&mut self) {
        self.unrecorded.get_or_insert_default();
    }

    pub fn collect(&mut self, goal: gc::Goal) -> Result<gc::Collected> {
        let collected = gc::collect(&self.store, &mut self.world, goal);
        if !collected.as_ref().is_ok_and(|collected| collected.engines_removed == 0) {
            self.inventory_changed();
        }
        match goal {
            gc::Goal::Everything => self.is_stale = true,
            gc::Goal::RoomFor(_) => self.note(Concern::CleanUp, collected.as_ref().err()),
        }
        collected
    }

    pub fn take_config(&mut self, config: Arc<Config>, trust: Trust) {
        let mut fetcher = lock(&self.fetcher);
        if config.fetch.monthly_budget != fetcher.config.fetch.monthly_budget {
            fetcher.meter.save();
            fetcher.meter = open_meter(&self.store, &config);
        }
        self.world.probes.retain(|runtime, _| config.runtimes.contains_key(runtime));
        (fetcher.config, self.world.config) = (config.clone(), config);
        drop(fetcher);
        self.world.ledger.retry_downloads(|_| true);
        self.faults.retain(|concern, _| !matches!(concern, Concern::App(app) if !self.world.ledger.stopped_apps.contains_key(app)));
        self.load_desired(trust);
    }

    /// The stored documents are checked again, so that removing a key removes what it ordered.
    fn load_desired(&mut self, trust: Trust) {
        let void = self.desired.load(&self.world.config, &self.store, trust);
        self.follow_desired(void);
    }

    fn follow_desired(&mut self, void: Option<Error>) {
        if let Some(error) = void {
            tracing::warn!("the stored desired state no longer counts: {error}");
            self.world.ledger.models.values_mut().for_each(|model| model.change(|model| model.fleet = None));
        }
        self.adopt_wishes();
    }

    /// Passes what the broker has brought to the desired state, and acts on the history that comes of it.
    pub fn change_desired(
        &mut self,
        change: impl FnOnce(&mut DesiredState, &Config, &Store) -> Vec<(HistoryEvent, String)>,
    ) {
        for (event, detail) in change(&mut self.desired, &self.world.config, &self.store) {
            self.record(None, None, event, detail);
            if matches!(event, HistoryEvent::Desired | HistoryEvent::Trust) {
                self.world.ledger.retry_downloads(|_| true);
                let void = self.desired.take_voided();
                self.follow_desired(void);
            }
        }
    }
}

impl Host for DeviceState {
    fn world(&self) -> &World {
        &self.world
    }

    fn world_mut(&mut self) -> &mut World {
        self.is_stale = true;
        &mut self.world
    }

    fn now(&self) -> Now {
        load::now(&self.world)
    }

    fn adopt_wishes(&mut self) {
        self.is_stale = true;
        if let Some((documents, device)) =
            self.desired.in_force().zip(identity::device_id(&self.world.config).ok())
        {
            orders::follow_fleet(self, &documents, &device);
        }
    }

    fn record(&mut self, slot: Option<&Slot>, version: Option<&Name>, event: HistoryEvent, detail: String) {
        let subject = slot.map(|slot| format!("{} on {}: ", slot.model, slot.runtime)).unwrap_or_default();
        tracing::info!("{subject}{event}: {detail}");
        self.is_stale = true;
        let unrecorded = self.unrecorded.get_or_insert_default();
        unrecorded.drain(..unrecorded.len().saturating_sub(UNRECORDED_LIMIT));
        unrecorded.push(inventory::Event {
            at: clock::timestamp(),
            model: slot.map(|slot| slot.model.to_string()),
            runtime: slot.map(|slot| slot.runtime.to_string()),
            version: version.map(Name::to_string),
            event: event.to_string(),
            detail,
        });
    }

    fn save_ledger(&mut self) -> Result<()> {
        if self.world.ledger != self.saved_ledger {
            self.world.ledger.uptime.mark();
            self.store.save_ledger(&self.world.ledger)?;
            self.saved_ledger = self.world.ledger.clone();
        }
        Ok(())
    }

    fn save_ledger_if_possible(&mut self) {
        let fault = self.save_ledger().err();
        self.note(Concern::Ledger, fault.as_ref());
    }

    fn accept<T: Document>(&mut self, text: &str) -> Result<Digest> {
        self.store.accept::<T>(text)
    }

    fn load_slot(&mut self, slot: &Slot) -> Result<StoredSlot> {
        self.inventory_changed();
        self.store.load_slot(slot)
    }

    fn save_record(&mut self, engine: &Engine) -> Result<()> {
        self.store.save_record(engine)
    }

    fn is_visibly_damaged(&self, engine: &Engine) -> bool {
        self.store.looks_touched(engine) && !self.store.is_intact(engine)
    }

    fn activate(&mut self, engine: &Engine) -> Result<()> {
        app_files::arrange_before_switch(&self.store, &self.world, engine);
        self.store.activate(engine)
    }

    fn remove_slot(&mut self, slot: &Slot) -> Result<()> {
        self.store.remove_slot(slot)
    }
}
