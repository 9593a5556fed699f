//! What is going on, for `status`, `why` and the fleet.

mod describe;

use super::{Agent, Role, load, probing};
use crate::base::{Error, Name, Result, clock};
use crate::config::Config;
use crate::decide::gate::{Admission, Now};
use crate::device::identity;
use crate::idle::monitor::Monitor;
use crate::protocol::status::{ModelStatus, Status};
use crate::store::{Store, inventory::Inventory};
use describe::{Activity, describe};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Wait {
    pub reason: String,
    pub brief: bool,
}

fn holds(ledger: &crate::records::Ledger, now: &Now) -> BTreeMap<Name, u64> {
    let left =
        |(name, until): (&Name, &u64)| Some((name.clone(), until.checked_sub(now.moment)?.div_ceil(1000)));
    ledger.holds.iter().filter_map(left).collect()
}

impl Agent {
    pub(super) fn model_statuses(&self) -> Vec<ModelStatus> {
        let now = self.now();
        let describe = |slot| {
            let view = self.world.view(&slot);
            let Some(step) = self.steps.get(&slot) else {
                return describe(&view, &view.decide(), Activity::Unattended, &now);
            };
            let activity = match (self.running.get(&slot), self.waits.get(&slot)) {
                (Some(job), _) => match job.governor.as_ref().and_then(|governor| governor.pause_reason()) {
                    Some(reason) if job.control.check().is_ok() => Activity::Paused(reason.into()),
                    _ => {
                        let mut progress = job.control.progress();
                        progress.stage +=
                            if job.control.is_contended() { " (beside a busy app)" } else { "" };
                        if let Some(silence) = job.stalled_for() {
                            let stage = Some(&*progress.stage).filter(|stage| !stage.is_empty());
                            progress.stage =
                                format!("{}; nothing has come for {silence}", stage.unwrap_or("downloading"));
                        }
                        Activity::Working(progress)
                    }
                },
                (None, Some(wait)) => Activity::Waiting(wait.clone()),
                (None, None) => Activity::Unattended,
            };
            describe(&view, step, activity, &now)
        };
        self.world.slots().into_iter().map(describe).collect()
    }

    pub(super) fn warnings(&self) -> Vec<Error> {
        let metrics = self.exporter.as_ref().and_then(|exporter| exporter.as_ref().err());
        let own = self.trust.faults.iter().chain(metrics).chain(&self.unreadable_engines).cloned();
        own.chain(self.uplink.warnings()).chain(self.app_stops.warnings()).collect()
    }

    pub(super) fn status(&self) -> Status {
        let models = self.model_statuses();
        Status {
            daemon: self.role == Role::Daemon,
            device_id: identity::device_id(&self.world.config).ok(),
            broker: self.uplink.broker(),
            generation: self.uplink.generation(false),
            refused: self.uplink.refusal(),
            warnings: self.warnings().into_iter().chain(self.uplink.report_warning()).collect(),
            holds: holds(&self.world.ledger, &self.now()),
            busy: models.iter().any(|model| model.busy) || self.uplink.is_busy() || self.app_stops.is_busy(),
            models,
        }
    }
}

/// The status from the state folder and one look at the sensors.
pub fn without_daemon(config: Arc<Config>) -> Result<Status> {
    let store = Store::at(&config.state_dir);
    Inventory::of(&store).refuse_if_newer()?;
    let mut world = load::world(config.clone(), &store)?;
    if !world.slots().is_empty() {
        world.probes = probing::probe_all(&config);
    }
    world.adopt_links();
    // Hashing every plan is the daemon's job; a status must be quick.
    let engines = world
        .stored_slots
        .iter()
        .flat_map(|(slot, stored)| stored.engines.iter().map(|engine| (slot.clone(), engine.id())));
    world.audited = engines.collect();
    let now = load::now(&world);
    let describe = |slot| {
        let view = world.view(&slot);
        let step = view.decide();
        let admission = step.task().map(|task| {
            let facts = view.facts().filter(|_| task.uses_gpu());
            let readings = facts.map(|facts| {
                Monitor::new(config.clone()).read(&slot.runtime, facts, clock::since_boot(), false)
            });
            view.admit(task, &now, &readings.unwrap_or_default())
        });
        let activity = match admission {
            Some(Admission::Wait { reason, brief: false }) => {
                Activity::Waiting(Wait { reason, brief: false })
            }
            _ => Activity::Unattended,
        };
        describe(&view, &step, activity, &now)
    };
    let trust = super::trust::Trust::load(&config);
    let [fleet, own] =
        [false, true].map(|own| super::uplink::read_stored(&config, &store, &trust, own).unwrap_or_default());
    let unreadable = [fleet.unreadable(), own.unreadable()].into_iter().flatten();
    let stopped = world.ledger.stopped_apps.keys().map(|app| {
        error!(
            HookFailed,
            "{app} was stopped by Stoker, and not started again; start the service, or run `stoker sync`"
        )
    });
    Ok(Status {
        daemon: false,
        device_id: identity::device_id(&config).ok(),
        broker: None,
        generation: fleet.accepted.as_ref().map(|accepted| accepted.desired.generation),
        refused: None,
        warnings: trust
            .faults
            .into_iter()
            .chain(unreadable)
            .chain(store.check_readable().err())
            .chain(stopped)
            .collect(),
        holds: holds(&world.ledger, &now),
        models: world.slots().into_iter().map(describe).collect(),
        busy: false,
    })
}
