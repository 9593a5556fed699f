//! Takes a new config without a restart. A build that is still wanted runs on.

use super::{Agent, Answer, probing::Occasion, trust::Trust};
use crate::base::{Result, lock};
use crate::config::{self, Config};
use crate::fetch::meter::Meter;
use crate::mqtt::link;
use crate::release::keys::TrustedKeys;
use sd_notify::NotifyState;
use std::sync::Arc;

impl Agent {
    pub(super) fn reload(&mut self, answer: Answer) {
        self.notify(NotifyState::Reloading);
        let read = self.read_config();
        // Only the old config knows how to start an app that the new one would not have stopped.
        if read.as_ref().is_ok_and(|(config, _)| self.would_strand_an_app(config)) {
            self.running
                .values()
                .filter(|job| !job.stop_apps.is_empty())
                .for_each(|job| job.control.cancel());
            return self.reloads.push(answer);
        }
        let outcome = read.and_then(|(config, trust)| {
            // Last of all, since a new device_id costs the old key.
            config.mqtt.url.as_ref().map(|_| self.device_key(&config)).transpose()?;
            self.take_config(config.into(), trust);
            Ok(())
        });
        match &outcome {
            Ok(()) => self.record(None, None, "config_reloaded", "the new config is in force".into()),
            Err(error) => self.record(None, None, "config_refused", format!("{error}; the old one stays")),
        }
        self.refused_config = outcome.clone().err();
        self.stale = true;
        self.notify(NotifyState::Ready);
        let _ = answer.send(outcome.map(|()| true.into()));
    }

    fn would_strand_an_app(&self, new: &Config) -> bool {
        let stopping =
            |config: &Config, app| config.apps.get(app).map(|app| (app.stop_for.clone(), app.models.clone()));
        let mut stopped = self
            .world
            .ledger
            .stopped_apps
            .keys()
            .filter(|app| self.app_stops.start_failure(app, 1).is_none());
        stopped.any(|app| stopping(new, app) != stopping(&self.world.config, app))
    }

    pub(super) fn resume_reloads(&mut self) {
        if self.world.ledger.stopped_apps.keys().all(|app| self.app_stops.start_failure(app, 1).is_some()) {
            std::mem::take(&mut self.reloads).into_iter().for_each(|answer| self.reload(answer));
        }
    }

    /// Everything that can be refused is tried here, before anything changes.
    fn read_config(&self) -> Result<(Config, Trust)> {
        let config = config::load::load(self.config_file.as_deref())?;
        if config.state_dir != self.world.config.state_dir {
            fail!(BadConfig, "a new state_dir needs a restart");
        }
        if config.mqtt.url.is_some() {
            crate::device::identity::device_id(&config)?;
            link::check_settings(&config.mqtt)?;
        }
        crate::net::tls::client_config(&config.fetch.tls)?;
        let trust = Trust { keys: TrustedKeys::load(&config.trust.keys)?, faults: Vec::new() };
        Ok((config, trust))
    }

    fn take_config(&mut self, config: Arc<Config>, trust: Trust) {
        // Certificates and passwords can change without the config, so the link always starts afresh.
        self.disconnect();
        self.running.values().filter(|job| job.task.uses_network()).for_each(|job| job.control.cancel());
        if config.fetch.monthly_budget != self.world.config.fetch.monthly_budget {
            self.fetcher.meter.save();
            let path = self.store.path("traffic.json");
            self.fetcher.meter = Arc::new(Meter::open(path, config.fetch.monthly_budget));
        }
        self.world.probes.retain(|runtime, _| config.runtimes.contains_key(runtime));
        self.world.ledger.retry_downloads(|_| true);
        (self.fetcher.config, self.world.config) = (config.clone(), config);
        (self.trust, self.monitor) = (trust, None);
        self.app_stops.forget_failures();
        *lock(&self.socket_fetcher) = self.fetcher.clone();
        self.load_desired_state();
        self.check_runtimes(Occasion::Command);
        self.export_metrics();
        // The status says why, and it is tried again.
        let _ = self.connect();
    }
}
