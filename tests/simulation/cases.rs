//! Histories too rare for the usual sample, written out.

use crate::device::Device;
use crate::history::Curse;
use crate::operator::{Change, Nature, name};
use std::sync::Arc;
use stoker::base::Digest;
use stoker::config::Config;
use stoker::decide::Task;
use stoker::protocol::command::Request;
use stoker::records::{Engine, Slot};

fn slot() -> Slot {
    Slot { model: name("det"), runtime: name("default") }
}

fn config(more: &str) -> Arc<Config> {
    Arc::new(toml::from_str(&format!("runtimes.default = {{}}\n{more}")).unwrap())
}

impl Device {
    fn serving() -> Self {
        let mut device = Self::new(1);
        device.restart(config(""), true);
        device.update();
        device.run_until_rest(None);
        device
    }

    /// Without supplements, so that the engine is built here.
    fn update(&mut self) -> Digest {
        let release = self.operator.release(&slot().model, true, &mut self.random);
        self.operator.releases.get_mut(&release).unwrap().supplements.clear();
        self.publish(Change::Everyone(Some(self.operator.target(Some(release), false))));
        release
    }

    fn publish(&mut self, change: Change) {
        let message = self.operator.publish(false, &slot().model, change);
        self.receive(&message);
    }

    fn live(&self) -> &Engine {
        self.board.disk.stored_slots[&slot()].live().unwrap()
    }

    fn upgrade_cudnn(&mut self) {
        let probe = self.board.runtimes.get_mut(&slot().runtime).unwrap();
        probe.facts.as_mut().unwrap().environment.cudnn = "10.0".parse().ok();
    }
}

#[test]
fn an_audit_that_keeps_failing_is_given_up_until_the_next_one_is_due() {
    let mut device = Device::serving();
    device.world.audited.clear();
    device.run_until_rest(Some(Curse::Fails { verb: "audit", way: 0 }));
    assert_eq!(device.witness.counts["audit_failed"], 2);
    device.board.disk.rot(device.live().sha256, false);
    device.world.audited.clear();
    device.run_until_rest(None);
    device.check_converged(true);
}

#[test]
fn a_plan_that_is_damaged_before_its_test_is_built_again() {
    let mut device = Device::serving();
    let release = device.update();
    device.reconcile();
    while !matches!(device.running[&slot()].task, Task::Test { .. }) {
        device.advance_job(&slot(), None);
        device.reconcile();
    }
    device.board.disk.rot(device.world.stored_slots[&slot()].engines[1].sha256, false);
    device.run_until_rest(None);
    assert_eq!(device.live().release, release);
}

#[test]
fn a_live_engine_that_cannot_be_replaced_is_tested_again_even_if_that_takes_a_download() {
    let mut device = Device::serving();
    let samples = &device.operator.releases[&device.live().release].manifest.samples;
    assert!(device.board.disk.blobs.remove(&samples[0].files().next().unwrap().sha256));
    device.upgrade_cudnn();
    device.restart(config("idle.build = 'never'"), true);
    device.run_until_rest(None);
    assert_eq!(device.witness.passed.len(), 2);
}

#[test]
fn retry_also_reaches_a_live_engine_that_is_no_longer_wanted() {
    let mut device = Device::serving();
    let release = device.update();
    device.operator.releases.get_mut(&release).unwrap().nature = Nature::Unbuildable;
    device.upgrade_cudnn();
    device.run_until_rest(Some(Curse::Fails { verb: "test", way: 1 }));
    assert!(!device.live().is_verified());
    device.order(Request::Retry { model: slot().model, now: false });
    device.run_until_rest(None);
    assert!(device.live().is_verified());
}

#[test]
fn a_withdrawal_takes_effect_once_the_pin_that_stood_in_its_way_is_gone() {
    let mut device = Device::serving();
    let first = device.live().release;
    let withdrawn = device.update();
    device.run_until_rest(None);
    let entry = device.world.ledger.models.get_mut(&slot().model).unwrap();
    entry.local = entry.fleet.clone();
    device.publish(Change::Withdrawal(None));
    device.run_until_rest(None);
    assert_eq!(device.live().release, withdrawn);
    device.order(Request::Unpin { model: slot().model });
    device.run_until_rest(None);
    assert_eq!(device.live().release, first);
}

#[test]
fn a_withdrawn_release_with_no_other_behind_it_keeps_its_rebuilt_engine() {
    let mut device = Device::serving();
    device.builds_reproducibly = false;
    device.publish(Change::Withdrawal(None));
    device.upgrade_cudnn();
    device.run_until_rest(None);
    assert_eq!((device.live().sequence, device.witness.counts.get("rolled_back")), (2, None));
}
