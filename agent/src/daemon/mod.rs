//! The main loop. It alone changes the ledger and the `current` links; slow work runs on other
//! threads and comes back as an `Event`.

pub mod device_key;
mod disk;
mod guard;
mod host;
mod jobs;
pub mod load;
pub mod logs;
mod metrics;
mod orders;
pub mod owner;
pub mod probing;
mod reload;
mod schedule;
pub mod sharing;
pub mod status;
mod stopped_apps;
mod systemd;
pub(crate) mod trust;
mod uplink;

use crate::base::{AtPath, Error, Name, Result, clock, durable};
use crate::config::Config;
use crate::decide::gate::Now;
use crate::decide::{Step, World};
use crate::fetch::{Fetcher, Setback, meter::Meter};
use crate::idle::monitor::Monitor;
use crate::mqtt::link::LinkEvent;
use crate::protocol::command::Request;
use crate::reconcile::outcomes::Done;
use crate::records::{Ledger, Slot};

use crate::runtime::probe::Probe;
use crate::socket;
pub use crate::socket::server::Answer;
use crate::store::Store;
use crate::store::inventory::{self, Inventory};
use sd_notify::NotifyState;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long jobs get to end their children when the agent stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(12);
const UNRECORDED_LIMIT: usize = 1000;

pub enum Event {
    Request(Request, Answer),
    JobEnded(Slot, Box<Result<Done, Setback>>),
    Probed(Name, Box<Probe>),
    HookEnded(Name, Result<()>),
    /// With the number of its connection, since a reload makes a new one.
    Link(u64, LinkEvent),
    Reload,
    Stop,
}

impl From<(Request, Answer)> for Event {
    fn from((request, answer): (Request, Answer)) -> Self {
        Self::Request(request, answer)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Daemon,
    /// Stands in for the daemon during one command, and works only on what it is asked about.
    Helper,
}

pub struct Agent {
    role: Role,
    config_file: Option<PathBuf>,
    refused_config: Option<Error>,
    unreadable_engines: Option<Error>,
    systemd: Option<systemd::Systemd>,
    exporter: Option<Result<metrics::Exporter>>,
    store: Store,
    world: World,
    saved_ledger: Ledger,
    trust: trust::Trust,
    fetcher: Fetcher,
    socket_fetcher: Arc<Mutex<Fetcher>>,
    events: SyncSender<Event>,
    inbox: Receiver<Event>,
    /// `None` is every model.
    scope: Option<BTreeSet<Name>>,
    /// Something changed that deciding depends on.
    stale: bool,
    steps: BTreeMap<Slot, Step>,
    waits: BTreeMap<Slot, status::Wait>,
    running: BTreeMap<Slot, schedule::Running>,
    monitor: Option<Monitor>,
    probing: probing::Probing,
    app_stops: stopped_apps::AppStops,
    uplink: uplink::Uplink,
    disk: disk::Watch,
    /// Requests that wait for a probe.
    parked: Vec<(Request, Answer)>,
    /// Reloads that wait until an app has been started.
    reloads: Vec<Answer>,
    /// History that the database has not taken yet; `Some` while the database is behind.
    unrecorded: Option<Vec<inventory::Event>>,
    _lock: std::fs::File,
}

impl Agent {
    /// Fails with `busy` while another agent has the state folder.
    pub fn open(config: Arc<Config>, config_file: Option<&Path>, role: Role) -> Result<Self> {
        let store = Store::at(&config.state_dir);
        durable::create_folder(&config.state_dir, durable::PUBLIC_FOLDER)?;
        let lock = take_lock(&store)?;
        Inventory::of(&store).refuse_if_newer()?;
        let world = load::world(config.clone(), &store)?;
        store.prepare()?;
        let meter = Arc::new(Meter::open(store.path("traffic.json"), config.fetch.monthly_budget));
        let (events, inbox) = mpsc::sync_channel(64);
        let trust = trust::Trust::load(&config);
        trust.faults.iter().for_each(|fault| tracing::warn!("{fault}"));
        let fetcher = Fetcher { config, store: store.clone(), meter, broker: None };
        let mut agent = Self {
            role,
            config_file: config_file.map(Into::into),
            refused_config: None,
            unreadable_engines: store.check_readable().err(),
            exporter: None,
            systemd: systemd::Systemd::listening().filter(|_| role == Role::Daemon),
            saved_ledger: world.ledger.clone(),
            trust,
            socket_fetcher: Arc::new(Mutex::new(fetcher.clone())),
            fetcher,
            store,
            world,
            events,
            inbox,
            scope: (role == Role::Helper).then(BTreeSet::new),
            stale: true,
            steps: BTreeMap::new(),
            waits: BTreeMap::new(),
            running: BTreeMap::new(),
            monitor: None,
            probing: probing::Probing::new(),
            app_stops: stopped_apps::AppStops::default(),
            uplink: uplink::Uplink::default(),
            disk: disk::Watch::new(),
            parked: Vec::new(),
            reloads: Vec::new(),
            unrecorded: Some(Vec::new()),
            _lock: lock,
        };
        agent.load_desired_state();
        // This may be a newer Stoker than the one that could not read a release.
        agent.world.ledger.retry_downloads(|code| code == crate::base::Code::NewerFormat);
        if role == Role::Daemon && agent.world.config.mqtt.url.is_some() {
            // On a full disk this fails and is tried again, so it comes before any thread is started.
            if let Err(error) = agent.device_key(&agent.world.config.clone())
                && error.code.is_disk_fault()
            {
                return Err(error);
            }
        }
        socket::server::listen(agent.socket_fetcher.clone(), agent.events.clone())?;
        if role == Role::Daemon {
            // Engines matter more than the broker and the metrics.
            let _ = agent.connect();
            agent.export_metrics();
            agent.check_runtimes(probing::Occasion::Suspicion);
        }
        Ok(agent)
    }

    pub fn events(&self) -> SyncSender<Event> {
        self.events.clone()
    }

    /// Returns after `Event::Stop`.
    pub fn run(mut self) {
        self.notify(NotifyState::Ready);
        loop {
            self.tend_disk();
            self.resume_reloads();
            self.reconcile();
            self.keep_systemd_informed();
            let feed = self.systemd.as_ref().and_then(systemd::Systemd::next_feed_in);
            let timers = [feed, self.uplink.next_report_in(), Some(disk::LINKS_EVERY.duration())];
            match self
                .inbox
                .recv_timeout(timers.into_iter().flatten().fold(self.time_to_next_look(), Duration::min))
            {
                Ok(Event::Stop) => return self.shut_down(),
                Ok(event) => self.handle(event),
                Err(_) => {}
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Request(Request::Reload, answer) => self.reload(answer),
            Event::Request(Request::Identity, answer) => {
                drop(answer.send(self.identity().map(|identity| serde_json::json!(identity))))
            }
            Event::Request(request, answer) => self.take_request(request, answer),
            Event::JobEnded(slot, outcome) => self.job_ended(&slot, *outcome),
            Event::Probed(runtime, probe) => self.probed(runtime, *probe),
            Event::HookEnded(app, outcome) => self.hook_ended(&app, outcome),
            Event::Link(number, event) => self.link_event(number, event),
            Event::Reload => self.reload(mpsc::channel().0),
            Event::Stop => {}
        }
    }

    fn shut_down(mut self) {
        self.notify(NotifyState::Stopping);
        socket::server::stop_listening(&self.store);
        self.parked.clear();
        self.reloads.clear();
        self.running.values().for_each(|job| job.control.cancel());
        self.probing.cancel();
        let started = Instant::now();
        loop {
            // Hashing cannot be interrupted, and need not be.
            self.running.retain(|_, job| !matches!(job.task, crate::decide::Task::Audit { .. }));
            if self.running.is_empty() {
                self.tend_stopped_apps(&BTreeSet::new());
            }
            let grace = SHUTDOWN_GRACE
                + self.world.config.limits.hook_time.duration() * u32::from(self.app_stops.is_busy());
            if (self.running.is_empty() && !self.app_stops.is_busy() && !self.probing.is_busy())
                || started.elapsed() > grace
            {
                break;
            }
            match self.inbox.recv_timeout(Duration::from_millis(100)) {
                Ok(event @ (Event::JobEnded(..) | Event::HookEnded(..))) => self.handle(event),
                Ok(Event::Probed(runtime, _)) => self.probing.forget(&runtime),
                _ => {}
            }
        }
        self.persist();
        self.disconnect();
        drop(self.inbox);
        socket::server::finish_replies();
    }

    fn now(&self) -> Now {
        load::now(&self.world)
    }

    fn save_ledger(&mut self) -> Result<()> {
        if self.world.ledger != self.saved_ledger {
            self.world.ledger.uptime.mark();
            self.store.save_ledger(&self.world.ledger)?;
            self.saved_ledger = self.world.ledger.clone();
        }
        Ok(())
    }

    /// For steps that a full disk must not stop.
    fn save_ledger_if_possible(&mut self) {
        let saved = self.save_ledger();
        self.disk.note("writing the ledger", &saved);
    }

    /// Neither failure stops the work: the app needs no ledger and no database.
    fn persist(&mut self) {
        self.world.ledger.keep_time();
        self.save_ledger_if_possible();
        if let Some(events) = &self.unrecorded {
            let updated = Inventory::of(&self.store).update(self.world.stored_slots.values(), events);
            self.disk.note("writing the inventory", &updated);
            self.unrecorded.take_if(|_| updated.is_ok());
        }
    }

    fn inventory_changed(&mut self) {
        self.unrecorded.get_or_insert_default();
    }

    fn record(&mut self, slot: Option<&Slot>, version: Option<&Name>, event: &str, detail: String) {
        let subject = slot.map(|slot| format!("{} on {}: ", slot.model, slot.runtime)).unwrap_or_default();
        tracing::info!("{subject}{event}: {detail}");
        let unrecorded = self.unrecorded.get_or_insert_default();
        unrecorded.drain(..unrecorded.len().saturating_sub(UNRECORDED_LIMIT));
        unrecorded.push(inventory::Event {
            at: clock::timestamp(),
            model: slot.map(|slot| slot.model.to_string()),
            runtime: slot.map(|slot| slot.runtime.to_string()),
            version: version.map(Name::to_string),
            event: event.into(),
            detail,
        });
    }

    /// Runs `work` on a thread of its own, and hears back from it.
    fn spawn(&self, work: impl FnOnce() -> Event + Send + 'static) {
        let events = self.events.clone();
        std::thread::spawn(move || events.send(work()).is_ok());
    }
}

fn take_lock(store: &Store) -> Result<std::fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    let path = store.path("lock");
    // Whoever can open the file can lock it.
    let file =
        std::fs::File::options().create(true).append(true).mode(durable::SECRET).open(&path).at(&path)?;
    file.try_lock()
        .map_err(|_| error!(Busy, "another stoker is using {}", durable::parent(&path).display()))?;
    Ok(file)
}
