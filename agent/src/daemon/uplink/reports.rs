//! Sends the device's state when it has changed in more than its progress.

use super::{Agent, Connection};
use crate::base::{Error, Name, document::Document};
use crate::config::BuildPolicy;
use crate::protocol::envelope;
use crate::protocol::report::{Policy, Reads, Report, Runtime};
use crate::protocol::topics::Leaf;
use crate::protocol::{desired::Desired, question::Question};
use crate::release::{Manifest, Supplement, features::Feature};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// AWS IoT takes one retained message a second on a topic, and a poor link is spared the passing states.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Reporter {
    last: Option<(Report, Instant)>,
    is_holding_back: bool,
    sent: u64,
    /// For each model, how many reports had been sent when it last changed.
    pub changed: BTreeMap<Name, u64>,
    /// What the last report left out, or why it was not sent.
    pub warning: Option<Error>,
}

impl Reporter {
    pub fn held_back_for(&self) -> Option<Duration> {
        self.last
            .as_ref()
            .filter(|_| self.is_holding_back)
            .map(|(_, sent_at)| SPACING.saturating_sub(sent_at.elapsed()))
    }
}

fn newest<T: Document>() -> (String, u64) {
    (T::KIND.into(), T::FORMAT)
}

impl Agent {
    pub(in crate::daemon) fn report(&mut self) {
        self.send_report(SPACING);
    }

    pub(super) fn report_now(&mut self) {
        self.send_report(Duration::ZERO);
    }

    fn send_report(&mut self, spacing: Duration) {
        let connected =
            self.uplink.connection.as_ref().filter(|connection| matches!(connection.state, Some(Ok(_))));
        // Until then, the report from before the restart says more.
        let is_probed =
            self.world.config.runtimes.keys().all(|runtime| self.world.probes.contains_key(runtime));
        let report = connected.filter(|_| is_probed).map(|connection| self.make_report(connection));
        let Some(connection) = &mut self.uplink.connection else { return };
        connection.reporter.is_holding_back = false;
        let Some(mut report) = report else { return };
        let lasting = report.lasting();
        match &connection.reporter.last {
            Some((last, _)) if *last == lasting => return,
            Some((_, sent_at)) if sent_at.elapsed() < spacing => {
                return connection.reporter.is_holding_back = true;
            }
            _ => {}
        }
        let reporter = &mut connection.reporter;
        let before = reporter.last.as_ref().map_or(&[][..], |(last, _)| &last.models);
        for model in lasting.models.iter().filter(|model| !before.contains(model)) {
            reporter.changed.insert(model.name.clone(), reporter.sent);
        }
        reporter.changed.retain(|name, _| lasting.models.iter().any(|model| model.name == *name));
        reporter.sent += 1;
        let shortened = super::fit::fit(&mut report, 0, &reporter.changed);
        let signed = envelope::sign(&connection.key, &report).map_err(|error| error.about("cannot report"));
        let warning = signed.as_ref().err().cloned().or(shortened);
        warning.iter().filter(|_| reporter.warning.is_none()).for_each(|warning| tracing::warn!("{warning}"));
        reporter.warning = warning;
        let done = signed
            .map_or(true, |payload| connection.publisher.retain(&connection.topic(Leaf::State), payload));
        if done {
            connection.reporter.last = Some((lasting, Instant::now()));
        }
    }

    pub(super) fn make_report(&self, connection: &Connection) -> Report {
        let config = &self.world.config;
        let runtimes = config.runtimes.iter().map(|(name, settings)| {
            let probed = self.world.probes.get(name).map(|probe| probe.facts.as_ref());
            let facts = probed.and_then(Result::ok);
            Runtime {
                name: name.clone(),
                class: facts.map(|facts| facts.class.clone()),
                dla_cores: facts.and_then(|facts| facts.dla_cores),
                models: settings.models.clone(),
                error: probed.and_then(Result::err).cloned(),
            }
        });
        Report {
            fleet: connection.fleet.clone(),
            device: connection.device.clone(),
            key: connection.key.public_base64(),
            stoker: env!("CARGO_PKG_VERSION").into(),
            board: connection.board.name.clone(),
            jetpack: connection.board.jetpack.clone(),
            labels: config.labels.clone(),
            trusts: self.trust.keys.ids(),
            policy: Policy {
                builds: config.idle.build != BuildPolicy::Never,
                keeps_source: config.fetch.keep_source,
                allows_unverified: config.verify.allow_unverified,
            },
            runtimes: runtimes.collect(),
            generation: self.uplink.generation(false),
            desired: self.uplink.accepted[0].as_ref().map(|accepted| accepted.id),
            device_generation: self.uplink.generation(true),
            refused: self.uplink.refusal(),
            warnings: self.warnings(),
            models: self.model_statuses(),
            models_left_out: 0,
            reads: Some(Reads {
                formats: [
                    newest::<Desired>(),
                    newest::<Question>(),
                    newest::<Manifest>(),
                    newest::<Supplement>(),
                ]
                .into(),
                features: Feature::KNOWN.iter().copied().collect(),
            }),
        }
    }
}
