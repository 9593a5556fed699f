//! Sends the device's state when it has changed in more than its progress.

use crate::base::{Error, Name, Result, document::Document};
use crate::config::{BuildPolicy, Config};
use crate::daemon::desired::Addressee;
use crate::daemon::state::{Concern, DeviceState};
use crate::device::{Board, SystemFiles, memory};
use crate::protocol::report::{Policy, Reads, Report, Runtime};
use crate::protocol::topics::{self, Leaf};
use crate::protocol::{desired::Desired, envelope, question::Question, status::ModelStatus};
use crate::release::{Manifest, Supplement, features::Feature, keys::SigningKey};
use crate::{mqtt::link::Publisher, reconcile::Host};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A poor link is spared the passing states.
const SPACING: Duration = Duration::from_secs(1);

/// Who this device is, and what it has last said.
pub(super) struct Reporter {
    fleet: Name,
    device: Name,
    key: SigningKey,
    board: Board,
    last: Option<Report>,
    not_before: Instant,
    is_holding_back: bool,
    /// When each model last changed.
    changed: BTreeMap<Name, Instant>,
}

fn newest<T: Document>() -> (String, u64) {
    (T::KIND.into(), T::FORMAT)
}

impl Reporter {
    pub fn new(config: &Config, device: Name, key: SigningKey) -> Self {
        let (fleet, board) = (config.mqtt.fleet.clone(), Board::detect(&SystemFiles::new(&config.root)));
        let (last, is_holding_back, changed) = Default::default();
        Self { fleet, device, key, board, last, not_before: Instant::now(), is_holding_back, changed }
    }

    pub fn topic(&self, leaf: Leaf) -> String {
        topics::of_device(&self.fleet, &self.device, leaf)
    }

    pub fn key(&self) -> &SigningKey {
        &self.key
    }

    pub fn sign(&self, document: &impl Document) -> Result<Vec<u8>> {
        envelope::sign(&self.key, document)
    }

    /// Returns the warning, if something had to be left out for it and `beside` more bytes to fit a message.
    pub fn fit(&self, report: &mut Report, beside: usize) -> Option<Error> {
        super::fit::fit(report, beside, &self.changed)
    }

    /// The broker may have lost the last report.
    pub fn connected(&mut self) {
        tracing::info!("connected to the broker as {}", self.device);
        (self.last, self.not_before) = (None, Instant::now());
    }

    pub fn stop_holding_back(&mut self) {
        self.not_before = Instant::now();
    }

    pub fn held_back_for(&self) -> Option<Duration> {
        self.is_holding_back.then(|| self.not_before.saturating_duration_since(Instant::now()))
    }

    pub fn send(&mut self, state: &mut DeviceState, publisher: &Publisher, report: Option<Report>) {
        let news = report
            .map(|report| (report.lasting(), report))
            .filter(|(lasting, _)| self.last.as_ref() != Some(lasting));
        let now = Instant::now();
        self.is_holding_back = news.is_some() && now < self.not_before;
        let Some((lasting, mut report)) = news.filter(|_| !self.is_holding_back) else { return };
        let before = self.last.as_ref().map_or(&[][..], |last| &last.models);
        let changed = lasting.models.iter().filter(|model| !before.contains(model));
        self.changed.extend(changed.map(|model| (model.name.clone(), now)));
        self.changed.retain(|name, _| lasting.models.iter().any(|model| model.name == *name));
        let shortened = self.fit(&mut report, 0);
        let signed = self.sign(&report).map_err(|error| error.about("cannot report"));
        state.note(Concern::Report, signed.as_ref().err().or(shortened.as_ref()));
        if signed.map_or(true, |payload| publisher.retain(&self.topic(Leaf::State), payload)) {
            (self.last, self.not_before) = (Some(lasting), Instant::now() + SPACING);
        }
    }

    pub fn make(&self, state: &DeviceState, models: Vec<ModelStatus>, warnings: Vec<Error>) -> Report {
        let (config, desired) = (state.config(), state.desired());
        let runtimes = config.runtimes.iter().map(|(name, settings)| {
            let probed = state.world().probes.get(name).map(|probe| probe.facts.as_ref());
            let facts = probed.and_then(Result::ok);
            Runtime {
                name: name.clone(),
                class: facts.map(|facts| facts.class.clone()),
                dla_cores: facts.and_then(|facts| facts.dla_cores),
                models: settings.models.clone(),
                error: probed.and_then(Result::err).cloned(),
            }
        });
        let formats =
            [newest::<Desired>(), newest::<Question>(), newest::<Manifest>(), newest::<Supplement>()];
        Report {
            fleet: self.fleet.clone(),
            device: self.device.clone(),
            key: self.key.public_base64(),
            stoker: env!("CARGO_PKG_VERSION").into(),
            board: self.board.name.clone(),
            jetpack: self.board.jetpack.clone(),
            labels: config.labels.clone(),
            trusts: desired.trust().operators(),
            trust: desired.trust().report(config),
            policy: Policy {
                builds: config.idle.build != BuildPolicy::Never,
                keeps_source: config.fetch.keep_source,
                allows_unverified: config.verify.allow_unverified,
            },
            runtimes: runtimes.collect(),
            memory: memory::capacity(config),
            generation: desired.generation(Addressee::Fleet),
            desired: desired.accepted(Addressee::Fleet).map(|accepted| accepted.id),
            device_generation: desired.generation(Addressee::Device),
            refused: desired.refusal(),
            warnings,
            models,
            models_left_out: 0,
            reads: Some(Reads {
                formats: formats.into(),
                features: Feature::KNOWN.iter().copied().collect(),
            }),
        }
    }
}
