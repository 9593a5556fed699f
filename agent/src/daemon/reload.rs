//! Takes a new config without a restart. A build that is still wanted runs on.

use super::{Agent, probing::Occasion};
use crate::base::{Result, lock};
use crate::config::{self, Config};
use crate::fetch::meter::Meter;
use crate::mqtt::link;
use crate::release::keys::TrustedKeys;
use sd_notify::NotifyState;
use std::sync::Arc;

impl Agent {
    pub(super) fn reload(&mut self) -> Result<()> {
        self.notify(NotifyState::Reloading);
        let outcome = self.read_config().and_then(|(config, keys)| self.take_config(config.into(), keys));
        match &outcome {
            Ok(()) => self.record(None, None, "config_reloaded", "the new config is in force".into()),
            Err(error) => self.record(None, None, "config_refused", format!("{error}; the old one stays")),
        }
        self.refused_config = outcome.clone().err();
        self.stale = true;
        self.notify(NotifyState::Ready);
        outcome
    }

    /// Everything that can be refused is tried here, before anything changes.
    fn read_config(&self) -> Result<(Config, TrustedKeys)> {
        let config = config::load::load(self.config_file.as_deref())?;
        if config.state_dir != self.world.config.state_dir {
            fail!(BadConfig, "a new state_dir needs a restart");
        }
        if config.mqtt.url.is_some() {
            crate::device::identity::device_id(&config)?;
            link::check_settings(&config.mqtt)?;
        }
        crate::net::tls::client_config(&config.fetch.tls)?;
        let keys = TrustedKeys::load(&config.trust.keys)?;
        Ok((config, keys))
    }

    fn take_config(&mut self, config: Arc<Config>, keys: TrustedKeys) -> Result<()> {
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
        (self.keys, self.monitor) = (keys, None);
        *lock(&self.socket_fetcher) = self.fetcher.clone();
        self.load_desired_state();
        self.check_runtimes(Occasion::Command);
        self.export_metrics().unwrap_or_else(|error| tracing::error!("{error}"));
        self.connect()
    }
}
