//! From accepted desired state to this device's wishes and orders.

use super::World;
use crate::base::{Digest, Name};
use crate::protocol::desired::{Accepted, Desired};
use crate::protocol::orders::Order;
use crate::protocol::selector::Candidate;
use std::collections::BTreeSet;

impl World {
    /// `documents` are the fleet's and the device's own, which outranks it model by model. Returns
    /// the orders that are now due; they count as obeyed. Doing this again changes nothing.
    pub fn adopt(&mut self, documents: &[Option<Accepted>; 2], device: &Name) -> Vec<(Name, Order)> {
        let held = || documents.iter().flatten().map(|accepted| &accepted.desired);
        let named = held().flat_map(|desired| desired.models.keys().chain(desired.rules.keys()));
        let models: BTreeSet<_> = named.chain(self.ledger.models.keys()).cloned().collect();
        let withdrawn: Vec<_> = held().flat_map(|desired| &desired.withdrawn).copied().collect();
        let mut due = Vec::new();
        for model in models {
            let classes = self.classes_for(&model);
            let is_probed = classes.is_some();
            if !is_probed && held().any(|desired| desired.selects_by_class(&model)) {
                continue;
            }
            let config = self.config.clone();
            let candidate =
                Candidate { id: device, labels: &config.labels, classes: classes.unwrap_or_default() };
            match held().rev().find_map(|desired| desired.target_for(&model, &candidate)) {
                Some(target) => self.change_model(&model, |entry| entry.fleet = Some(target.to_wish())),
                None if documents[0].is_some() => self.stop_pursuing(&model, &withdrawn),
                None => {}
            }
            if is_probed {
                self.leave_withdrawn(&model, &withdrawn);
                for (index, accepted) in documents.iter().enumerate() {
                    let orders =
                        accepted.iter().flat_map(|held| self.take_orders(&model, &held.desired, index));
                    due.extend(orders.map(|order| (model.clone(), order)));
                }
            }
        }
        due
    }

    /// `None` until every runtime has been probed. A broken one keeps its live engine's class, so that a
    /// passing fault does not change what is wanted.
    fn classes_for(&self, model: &Name) -> Option<Vec<String>> {
        let mut classes = Vec::new();
        for slot in self.slots_for(model) {
            let view = self.view(&slot);
            let probed = view.probe?.facts.as_ref().ok().map(|facts| &facts.class);
            classes.extend(probed.or(view.stored.live().map(|live| &live.class)).map(|class| class.name()));
        }
        Some(classes)
    }

    /// Absence never deletes: what is live stays wished for, with its sources. Other work ends.
    fn stop_pursuing(&mut self, model: &Name, withdrawn: &[Digest]) {
        let slots = self.slots_for(model);
        let live: Vec<_> =
            slots.iter().filter_map(|slot| Some(self.view(slot).stored.live()?.release)).collect();
        let stays = |release: Digest| live.contains(&release) && !withdrawn.contains(&release);
        if let Some(entry) = self.ledger.models.get_mut(model) {
            entry.change(|entry| drop(entry.fleet.take_if(|wish| !wish.release.is_some_and(stays))));
        }
    }

    /// The way back needs no network, and works even where what the fleet now wants cannot be had.
    fn leave_withdrawn(&mut self, model: &Name, withdrawn: &[Digest]) {
        for slot in self.slots_for(model) {
            let view = self.view(&slot);
            let Some(live) = view.stored.live().filter(|live| withdrawn.contains(&live.release)) else {
                continue;
            };
            if view.wish_for(live.release).is_none()
                && view.fallbacks().any(|earlier| !withdrawn.contains(&earlier.release))
                && view.entry.rejection_of(&live.id()).is_none()
            {
                let error = error!(RolledBack, "version {} was withdrawn by the operator", live.version);
                let live = live.clone();
                self.entry_mut(&slot).reject_engine(&live, error);
            }
        }
    }

    fn take_orders(&mut self, model: &Name, desired: &Desired, index: usize) -> Vec<Order> {
        let Some((orders, entry)) = desired.orders.get(model).zip(self.ledger.models.get_mut(model)) else {
            return Vec::new();
        };
        let names = |wanted: Digest| orders.releases.contains(&wanted);
        let is_meant =
            entry.wish().is_some_and(|wish| wish.release.map_or(orders.releases.is_empty(), names));
        // An override that has gone by now is not waited for, or the order would hit a later one.
        if !is_meant && !orders.given.contains_key(&Order::ClearOverride) {
            return Vec::new();
        }
        // Generations start again once the key that set them is removed.
        let obeyed = Some(entry.obeyed[index]).filter(|obeyed| *obeyed <= desired.generation).unwrap_or(0);
        entry.obeyed[index] = obeyed.max(orders.latest());
        if is_meant { orders.since(obeyed) } else { Vec::new() }
    }
}
