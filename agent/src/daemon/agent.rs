//! The main loop, and what commands ask of it.

use super::event::{Event, Events};
use super::probing::{Occasion, Probing};
use super::state::{Concern, DeviceState};
use super::{device_key, disk::DiskWatch, measuring::Measuring, metrics::Exporter, scheduler::Scheduler};
use super::{status, systemd::Systemd, trust::Trust, uplink::Uplink};
use crate::base::{Result, heap};
use crate::config::{self, Config};
use crate::protocol::{command::Request, status::Status};
use crate::reconcile::{Host, orders, outcomes};
use crate::records::HistoryEvent;
use crate::socket::server::{self, Answer};
use crate::{device::identity, fetch, mqtt::link, store::gc::Goal};
use sd_notify::NotifyState;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// How long jobs get to end their children when the agent stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(12);

/// What an agent was started as.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Daemon,
    /// Stands in for the daemon during one command, and works only on what it is asked about.
    Helper,
}

/// The one process that may change the state folder.
pub struct Agent {
    role: Role,
    config_file: Option<PathBuf>,
    state: DeviceState,
    scheduler: Scheduler,
    probing: Probing,
    measuring: Measuring,
    uplink: Uplink,
    disk: DiskWatch,
    systemd: Systemd,
    exporter: Option<Exporter>,
    events: Events,
    inbox: mpsc::Receiver<Event>,
    /// Requests that are not answered yet. They may wait for a probe, or for an app to start.
    requests: Vec<(Request, Answer)>,
}

impl Agent {
    /// Fails with `busy` while another agent has the state folder.
    pub fn open(config: Arc<Config>, config_file: Option<&Path>, role: Role) -> Result<Self> {
        let (mut state, is_daemon) = (DeviceState::open(config.clone())?, role == Role::Daemon);
        // On a full disk this is tried again, so it comes before any thread is started.
        if is_daemon && config.mqtt.url.is_some() {
            let key = device_key::load_or_make(&mut state, &config);
            key.err().filter(|error| error.code.is_disk_fault()).map_or(Ok(()), Err)?;
        }
        let (events, inbox) = mpsc::sync_channel(64);
        server::listen(state.fetcher().clone(), events.clone())?;
        let mut agent = Self {
            role,
            config_file: config_file.map(Into::into),
            state,
            scheduler: Scheduler::new(events.clone(), is_daemon),
            probing: Probing::new(events.clone()),
            measuring: Measuring::new(events.clone()),
            uplink: Uplink::new(events.clone()),
            disk: DiskWatch::default(),
            systemd: Systemd::new(is_daemon),
            exporter: None,
            events,
            inbox,
            requests: Vec::new(),
        };
        if is_daemon {
            agent.start_services(Occasion::Suspicion);
        }
        Ok(agent)
    }

    /// Engines matter more than the broker and the metrics, so a failure of those only shows in the status.
    fn start_services(&mut self, occasion: Occasion) {
        let _ = self.uplink.connect(&mut self.state);
        let address = self.state.config().metrics.listen;
        let exporter = address.map(|address| Exporter::at(address, self.exporter.take(), &self.events));
        self.state.note(Concern::Metrics, exporter.as_ref().and_then(|exporter| exporter.as_ref().err()));
        self.exporter = exporter.and_then(Result::ok);
        self.probing.check(&self.state, occasion);
    }

    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// Returns after `Event::Stop`.
    pub fn run(mut self) {
        self.systemd.notify(NotifyState::Ready);
        loop {
            if self.disk.look(&mut self.state, self.scheduler.is_idle()) && self.role == Role::Daemon {
                let _ = self.uplink.recover(&mut self.state);
            }
            self.probing.check_if_due(&self.state);
            if self.role == Role::Daemon && self.scheduler.is_idle() {
                self.measuring.ask_if_due(&self.state);
            }
            self.answer_requests();
            self.reconcile();
            let (state, scheduler, uplink) = (&self.state, &self.scheduler, &self.uplink);
            self.systemd
                .keep_informed(|| status::summary(state, &scheduler.models(state), uplink.broker(state)));
            let work = [scheduler.next_look_in(state), self.probing.next_check_in(state)];
            let timers = work.into_iter().chain([self.systemd.next_feed_in(), uplink.next_report_in()]);
            match self.inbox.recv_timeout(timers.flatten().fold(DiskWatch::PACE, Duration::min)) {
                Ok(Event::Stop) => return self.shut_down(),
                Ok(event) => self.handle(event),
                Err(_) => {}
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let state = &mut self.state;
        match event {
            Event::Request(request, answer) => {
                if request.needs_runtimes() {
                    let is_sync = matches!(request, Request::Sync);
                    self.probing.check(state, if is_sync { Occasion::Suspicion } else { Occasion::Command });
                }
                self.requests.push((request, answer));
            }
            Event::JobEnded(slot, outcome) => {
                let Some((task, key)) = self.scheduler.take_ended(&slot) else { return };
                state.count_blobs();
                if outcomes::casts_doubt_on_runtime(&task, &outcome) {
                    self.probing.check(state, Occasion::Suspicion);
                }
                outcomes::job_ended(state, &slot, &task, &key, *outcome);
            }
            Event::Probed(runtime, probe) => self.probing.probed(state, runtime, *probe),
            Event::HookEnded(app, outcome) => self.scheduler.apps().hook_ended(state, &app, outcome),
            Event::Measured(slot, engine, numbers) => self.measuring.heard(state, &slot, &engine, numbers),
            Event::Link(number, event) => self.uplink.hear(state, &self.scheduler, number, event),
            Event::Reload => self.requests.push((Request::Reload, mpsc::channel().0)),
            Event::Stop => {}
        }
    }

    /// Decides and starts work until nothing changes any more, and then stores and reports where that has led.
    fn reconcile(&mut self) {
        if self.scheduler.run(&mut self.state, &self.probing) {
            self.state.persist();
            if self.scheduler.is_idle() {
                heap::trim();
            }
        }
        self.uplink.report(&mut self.state, &self.scheduler);
    }

    fn answer_requests(&mut self) {
        for (request, answer) in std::mem::take(&mut self.requests) {
            // A rollback goes by what is known, and does not wait for a slow probe to say the same.
            let knows_enough = matches!(request, Request::Rollback { .. }) && self.state.is_probed();
            let outcome = match request {
                _ if request.needs_runtimes() && self.probing.is_busy() && !knows_enough => None,
                Request::Reload => self.reload(),
                _ => Some(self.carry_out(request.clone())),
            };
            match outcome {
                Some(outcome) => drop(answer.send(outcome)),
                None => self.requests.push((request, answer)),
            }
        }
    }

    fn carry_out(&mut self, request: Request) -> Result<Value> {
        self.disk.read_links(&mut self.state);
        if self.state.is_stale() {
            self.reconcile();
        }
        self.scheduler.attend_to(&request);
        let state = &mut self.state;
        match request {
            Request::Status => return Ok(json!(self.status())),
            Request::Runtimes => return Ok(json!(state.world().probes)),
            Request::Identity => return Ok(json!(device_key::identity(state)?)),
            Request::Report => return Ok(json!(self.uplink.report_to_carry(state, &self.scheduler)?)),
            Request::Trust { updates } => Uplink::take_carried_trust(state, &updates)?,
            Request::MakeRoom => return Ok(json!(state.collect(Goal::RoomFor(0))?)),
            Request::Gc => return Ok(json!(state.collect(Goal::Everything)?)),
            Request::Sync => {
                state.world_mut().ledger.retry_downloads(fetch::is_connection_fault);
                self.uplink.recover(state)?;
            }
            Request::Attend { .. } => {}
            order => {
                let is_hold = matches!(order, Request::Hold { .. });
                state.count_blobs();
                orders::obey(state, &state.desired().trust().keys.clone(), order)?;
                // The app should not have to wait for the disk.
                if is_hold {
                    self.scheduler.pause_gpu_jobs();
                }
            }
        }
        self.state.mark_stale();
        let saved = self.state.save_ledger();
        self.reconcile();
        let caveat = "the order was taken, but could not be recorded, so a restart would undo it";
        saved.map(|()| json!(self.status())).map_err(|error| error.about(caveat))
    }

    fn status(&self) -> Status {
        let (state, models) = (&self.state, self.scheduler.models(&self.state));
        Status {
            daemon: self.role == Role::Daemon,
            broker: self.uplink.broker(state),
            warnings: [self.uplink.warnings(state), Vec::from_iter(state.fault(&Concern::Report))].concat(),
            busy: models.iter().any(|model| model.busy)
                || self.uplink.is_busy()
                || self.scheduler.runs_a_hook(),
            ..status::of(state.world(), state.desired(), models)
        }
    }

    /// Takes a new config whole, or not at all. A build that is still wanted runs on. `None` is not yet.
    fn reload(&mut self) -> Option<Result<Value>> {
        self.systemd.notify(NotifyState::Reloading);
        let read = self.read_config();
        if self.scheduler.must_start_apps_before(&self.state, read.as_ref().ok().map(|(config, _)| config)) {
            return None;
        }
        let outcome = read.and_then(|(config, trust)| {
            // The last thing that can fail, since a new device_id costs the old key.
            config
                .mqtt
                .url
                .as_ref()
                .map(|_| device_key::load_or_make(&mut self.state, &config))
                .transpose()?;
            // Certificates and passwords can change without the config, so the link always starts afresh.
            self.uplink.leave(&mut self.state, &self.scheduler);
            self.state.take_config(config.into(), trust);
            self.scheduler.config_changed();
            self.start_services(Occasion::Command);
            Ok(json!(true))
        });
        let (event, detail) = match &outcome {
            Ok(_) => (HistoryEvent::ConfigReloaded, "the new config is in force".into()),
            Err(error) => (HistoryEvent::ConfigRefused, format!("{error}; the old one stays")),
        };
        self.state.record(None, None, event, detail);
        self.state.note(Concern::Config, outcome.as_ref().err());
        self.systemd.notify(NotifyState::Ready);
        Some(outcome)
    }

    fn read_config(&self) -> Result<(Config, Trust)> {
        let config = config::load::load(self.config_file.as_deref())?;
        if config.state_dir != self.state.config().state_dir {
            fail!(BadConfig, "a new state_dir needs a restart");
        }
        if config.mqtt.url.is_some() {
            identity::device_id(&config)?;
            link::check_settings(&config.mqtt)?;
        }
        crate::net::tls::client_config(&config.fetch.tls)?;
        Trust::load_whole(&config).map(|trust| (config, trust))
    }

    fn shut_down(mut self) {
        self.systemd.notify(NotifyState::Stopping);
        server::stop_listening(self.state.store());
        self.requests.clear();
        self.probing.cancel();
        let (started, hook_time) = (Instant::now(), self.state.config().limits.hook_time.duration());
        while (self.scheduler.wind_down(&mut self.state) || self.probing.is_busy())
            && started.elapsed() < SHUTDOWN_GRACE + hook_time * u32::from(self.scheduler.runs_a_hook())
        {
            match self.inbox.recv_timeout(Duration::from_millis(100)) {
                Ok(event @ (Event::JobEnded(..) | Event::HookEnded(..))) => self.handle(event),
                Ok(Event::Probed(runtime, _)) => self.probing.forget(&runtime),
                _ => {}
            }
        }
        self.state.persist();
        self.uplink.leave(&mut self.state, &self.scheduler);
        drop(self.inbox);
        server::finish_replies();
    }
}
