//! What is going on, for `status`, `why`, systemd and the fleet.

pub(super) mod describe;
pub(super) mod sets;

use super::desired::{Addressee, DesiredState};
use super::state::{Concern, DeviceState};
use super::{load, probing, trust::Trust};
use crate::base::{Name, Result, clock, text};
use crate::decide::{World, gate::Admission};
pub use crate::protocol::status::{Broker, ModelStatus, Status};
use crate::store::{Store, inventory::Inventory};
use crate::{config::Config, device::identity, idle::monitor::Monitor};
use describe::{Activity, describe};
use std::sync::Arc;

/// The part of a status that needs no running agent.
pub(super) fn of(world: &World, desired: &DesiredState, models: Vec<ModelStatus>) -> Status {
    let now = world.ledger.uptime.now();
    let left = |(name, until): (&Name, &u64)| Some((name.clone(), until.checked_sub(now)?.div_ceil(1000)));
    Status {
        daemon: false,
        device_id: identity::device_id(&world.config).ok(),
        broker: None,
        generation: desired.generation(Addressee::Fleet),
        refused: desired.refusal(),
        warnings: desired.warnings().cloned().collect(),
        holds: world.ledger.holds.iter().filter_map(left).collect(),
        models,
        busy: false,
    }
}

/// One line, for `systemctl status`.
pub(super) fn summary(state: &DeviceState, models: &[ModelStatus], broker: Option<Broker>) -> String {
    let describe = |model: &ModelStatus| {
        let version = model.wanted.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        format!("{}{version} {}", model.name, model.state)
    };
    let parts =
        (state.fault(&Concern::Config).map(|error| format!("new config refused: {error}")).into_iter())
            .chain(broker.map(|broker| {
                if broker.connected { "broker connected" } else { "broker unreachable" }.into()
            }))
            .chain(models.is_empty().then(|| "no models".into()))
            .chain(models.iter().map(describe));
    text::excerpt(&text::join(parts, "; "))
}

/// The status from the state folder and one look at the sensors.
pub fn without_daemon(config: Arc<Config>) -> Result<Status> {
    let (store, mut desired) = (Store::at(&config.state_dir), DesiredState::default());
    Inventory::of(&store).refuse_if_newer()?;
    let mut world = load::world(config.clone(), &store)?;
    if !world.slots().is_empty() {
        world.probes = probing::probe_all(&config);
    }
    desired.load(&config, &store, Trust::load(&config));
    world.adopt_links();
    world.bind_members();
    // Hashing every plan is the daemon's job; a status must be quick.
    let engines = world.stored_slots.values().flat_map(|stored| &stored.engines);
    world.audited = engines.map(|engine| (crate::records::Slot::of(engine), engine.id())).collect();
    let now = load::now(&world);
    let describe = |slot| {
        let view = world.view(&slot);
        let step = view.decide();
        let admission = step.task().map(|task| {
            let read =
                |facts| Monitor::new(config.clone()).read(&slot.runtime, facts, clock::since_boot(), false);
            view.admit(task, &now, &view.facts().filter(|_| task.uses_gpu()).map(read).unwrap_or_default())
        });
        let activity = match admission {
            Some(Admission::Wait { reason, brief: false }) => Activity::Waiting { reason, brief: false },
            _ => Activity::Unattended,
        };
        describe(&view, &step, activity, &now)
    };
    let models = sets::relate(&world, world.slots().into_iter().map(describe).collect());
    let mut status = of(&world, &desired, models);
    let stopped = world.ledger.stopped_apps.keys().map(|app| {
        error!(
            HookFailed,
            "{app} was stopped by Stoker, and not started again; start the service, or run `stoker sync`"
        )
    });
    status.warnings.extend(store.check_readable().err().into_iter().chain(stopped));
    Ok(status)
}

old_paths!(daemon::status);
