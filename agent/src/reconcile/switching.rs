//! The changes to what apps open. Each is one rename, made on the main loop.

use super::Host;
use super::outcomes::{mark_damaged, reload_slot, task_succeeded};
use crate::base::{Result, text};
use crate::decide::Task;
use crate::records::ledger::SlotEntry;
use crate::records::{Engine, HistoryEvent, Slot};

pub(super) fn change_link(host: &mut impl Host, slot: &Slot, task: &Task, key: &str) -> Result<()> {
    match task {
        Task::Switch { engine } => switch(host, slot, engine)?,
        Task::Revert { .. } => revert(host, slot)?,
        Task::Follow { engine } => follow_set(host, slot, engine)?,
        _ => return remove(host, slot),
    }
    task_succeeded(host, slot, task, key);
    Ok(())
}

fn follow_link(host: &mut impl Host, slot: &Slot) -> Result<()> {
    reload_slot(host, slot)?;
    let current = host.world().view(slot).stored.current.clone();
    host.world_mut().entry_mut(slot).follow_link(current.as_ref());
    Ok(())
}

fn switch(host: &mut impl Host, slot: &Slot, id: &str) -> Result<()> {
    let view = host.world().view(slot);
    let Some(engine) = view.stored.get(id).cloned() else { return Ok(()) };
    let has_apps = !view.apps().is_empty();
    let baseline =
        view.baseline_of(engine.members.keys()).filter(|_| view.stored.live().is_none()).map(Engine::id);
    // The trial is on disk before the switch, so that a power cut cannot skip it.
    let entry = host.world_mut().entry_mut(slot);
    baseline.into_iter().for_each(|baseline| entry.append_to_lineage(baseline));
    entry.append_to_lineage(id.into());
    entry.on_trial = has_apps.then(|| id.into());
    let told = entry.announced.take();
    let switched = host.save_ledger().and_then(|()| host.activate(&engine));
    follow_link(host, slot)?;
    if host.world().view(slot).stored.current.as_deref() != Some(id) {
        // Nothing changed for the apps, so they must not be reloaded after each attempt.
        host.world_mut().entry_mut(slot).announced = told;
    }
    switched?;
    let detail = if engine.is_verified() { "verified" } else { "unverified" };
    host.record(
        Some(slot),
        Some(&engine.version),
        HistoryEvent::Activated,
        format!("{} ({detail})", engine.id()),
    );
    Ok(())
}

/// The set's link is the record of this, so a full disk does not stop it.
fn follow_set(host: &mut impl Host, slot: &Slot, id: &str) -> Result<()> {
    let view = host.world().view(slot);
    let (Some(engine), Some(set)) = (view.stored.get(id).cloned(), view.set_slot()) else { return Ok(()) };
    let has_moved = view.stored.current.as_deref() != Some(id);
    host.activate(&engine)?;
    let entry = host.world_mut().entry_mut(slot);
    if !entry.lineage.contains(&engine.id()) {
        entry.append_to_lineage(engine.id());
    }
    (entry.on_trial, entry.announced) = (None, None);
    follow_link(host, slot)?;
    if has_moved {
        host.record(
            Some(slot),
            Some(&engine.version),
            HistoryEvent::Activated,
            format!("{id}, with the set {}", set.model),
        );
    }
    Ok(())
}

/// The fallback, after ruling out any whose file shows signs of damage.
pub(super) fn sound_fallback(host: &mut impl Host, slot: &Slot) -> Result<Option<Engine>> {
    while let Some(fallback) = host.world().view(slot).fallback().cloned() {
        if !host.is_visibly_damaged(&fallback) {
            return Ok(Some(fallback));
        }
        mark_damaged(host, slot, &fallback.id())?;
    }
    Ok(None)
}

fn revert(host: &mut impl Host, slot: &Slot) -> Result<()> {
    let Some(fallback) = sound_fallback(host, slot)? else { return Ok(()) };
    let view = host.world().view(slot);
    let (event, detail) = match (&view.stored.current, view.stored.live()) {
        (_, Some(live)) if !view.link_is_astray() => {
            (HistoryEvent::RolledBack, format!("from version {}", live.version))
        }
        (Some(target), _) => (
            HistoryEvent::Restored,
            format!("the link led to {}, which is no tested engine that loads here", text::excerpt(target)),
        ),
        (None, _) => (HistoryEvent::Restored, "the link was gone".into()),
    };
    host.world_mut().entry_mut(slot).announced = None;
    // The reason goes to disk first, but a full disk must not keep a bad engine live.
    host.save_ledger_if_possible();
    host.activate(&fallback)?;
    follow_link(host, slot)?;
    host.record(Some(slot), Some(&fallback.version), event, detail);
    Ok(())
}

fn remove(host: &mut impl Host, slot: &Slot) -> Result<()> {
    host.remove_slot(slot)?;
    host.world_mut().stored_slots.remove(slot);
    *host.world_mut().entry_mut(slot) = SlotEntry::default();
    host.record(Some(slot), None, HistoryEvent::Removed, "all its engines".into());
    // The wish to remove it is needed only to overrule the fleet.
    if host.world().stored_slots.keys().all(|other| other.model != slot.model) {
        host.world_mut().ledger.models.retain(|name, model| *name != slot.model || model.fleet.is_some());
    }
    Ok(())
}
