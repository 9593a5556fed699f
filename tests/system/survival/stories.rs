//! The things that a device does to its disk, each with where it must end and what it vouches for on the way.

use super::disk::Fault;
use super::promise::{self, NOTHING};
use super::stage::Stage;
use super::tree::Tree;
use crate::support::*;

/// What must stay true once the agent has said a phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vow {
    /// The device goes on without hearing from the broker again.
    Remembers,
    /// The order is carried out.
    Obeys,
    Live(&'static str),
    /// The members' own paths may lag behind this.
    SetLive(&'static str),
}

pub struct Story {
    pub name: &'static str,
    /// Leaves the device stopped, with any news waiting at the broker.
    prepare: fn(&Stage),
    pub orders: &'static [&'static str],
    /// The old engine and the new one.
    pub may_be_live: &'static [&'static str],
    /// Its goal; and where there are orders, how it ends if they never arrived.
    ends: fn() -> Vec<Value>,
    pub vows: &'static [(&'static str, Vow)],
}

const PINNED: &str = r#""pinned":true"#;

pub const FIRST_ROLLOUT: Story = Story {
    name: "the first rollout",
    prepare: |stage| stage.roll_out(1),
    orders: &[],
    may_be_live: &[NOTHING, "1"],
    ends: || vec![json!({"generation": 1, "version": "1", "state": "serving"})],
    vows: &[("generation 1 for the fleet", Vow::Remembers), ("activated: 1-", Vow::Live("1"))],
};

pub const UPDATE: Story = Story {
    name: "an update with a broken download and a clean-up",
    prepare: |stage| {
        stage.serve_up_to(2);
        stage.device.configure("limits.disk_quota = '1B'");
        stage.roll_out(3);
        let labels = sha256(promise::labels("3").as_bytes());
        stage.host.script(move |request| match request.header("range") {
            None if request.target.ends_with(&labels) => Answer::CutAfter(1000),
            _ => Answer::File,
        });
    },
    orders: &[],
    may_be_live: &["2", "3"],
    ends: || vec![json!({"generation": 3, "version": "3", "state": "serving"})],
    vows: &[("generation 3 for the fleet", Vow::Remembers), ("activated: 3-", Vow::Live("3"))],
};

pub const FAILED_TRIAL: Story = Story {
    name: "an update that the app does not confirm",
    prepare: |stage| {
        stage.serve_up_to(1);
        stage.device.write("refuse-2", "");
        stage.roll_out(2);
    },
    orders: &[],
    may_be_live: &["1", "2"],
    ends: || vec![json!({"generation": 2, "version": "1", "state": "failed", "code": "not_confirmed"})],
    vows: &[("generation 2 for the fleet", Vow::Remembers), ("rolled_back: from", Vow::Live("1"))],
};

pub const TRITON: Story = Story {
    name: "an update of a Triton repository",
    prepare: |stage| {
        let app = "[apps.triton]\nmodels = ['det']\nlayout = 'triton'\ntriton_repository = 'state/triton'";
        stage.device.configure(app);
        stage.serve_up_to(2);
        stage.roll_out(3);
    },
    ends: || vec![json!({"generation": 3, "version": "3", "state": "installed"})],
    ..UPDATE
};

pub const ROLLBACK: Story = Story {
    name: "a rollback",
    prepare: |stage| stage.serve_up_to(3),
    orders: &["rollback det"],
    may_be_live: &["3", "2"],
    ends: || {
        let end = |version, pinned| json!({"generation": 3, "version": version, "state": "serving", "pinned": pinned});
        vec![end("2", true), end("3", false)]
    },
    vows: &[(PINNED, Vow::Obeys), ("rolled_back: from", Vow::Obeys), ("rolled_back: from", Vow::Live("2"))],
};

pub const ROLLBACK_ON_A_FULL_DISK: Story = Story {
    name: "a rollback on a full disk",
    prepare: |stage| {
        stage.serve_up_to(3);
        stage.disk.fail_now(Fault::Full);
    },
    // The runtime cannot be probed, and the state says so.
    ends: || vec![json!({"version": "2", "pinned": true}), json!({"version": "3", "pinned": false})],
    ..ROLLBACK
};

pub const REMOVAL: Story = Story {
    name: "a removal and gc",
    prepare: |stage| stage.serve_up_to(2),
    orders: &["remove det", "gc"],
    may_be_live: &["2", NOTHING],
    ends: || vec![json!({"state": "removed"}), json!({"version": "2", "state": "serving", "pinned": false})],
    vows: &[("removed: all", Vow::Obeys), ("removed: all", Vow::Live(NOTHING))],
};

pub const DAMAGED_DATABASE: Story = Story {
    name: "the rebuilding of a damaged database",
    prepare: |stage| {
        stage.serve_up_to(2);
        stage.device.write("state/inventory.db", "garbage ".repeat(999));
    },
    orders: &[],
    may_be_live: &["2"],
    ends: || vec![json!({"generation": 2, "version": "2", "state": "serving"})],
    vows: &[("is damaged", Vow::Remembers)],
};

pub const FIRST_SET: Story = Story {
    name: "a first set",
    prepare: |stage| {
        stage.serve_up_to(1);
        stage.roll_out_set(2);
    },
    orders: &[],
    may_be_live: &["1", "2"],
    ends: || vec![json!({"generation": 2, "version": "2", "state": "serving", "set": "pair"})],
    vows: &[
        ("generation 2 for the fleet", Vow::Remembers),
        ("pair on default: activated: 2-", Vow::SetLive("2")),
    ],
};

pub const FAILED_SET: Story = Story {
    name: "a set that the app does not confirm",
    prepare: |stage| {
        let daemon = stage.start();
        stage.roll_out_set(1);
        stage.settle(&[json!({"version": "1", "state": "serving"})], || ());
        daemon.terminate();
        stage.device.write("refuse-2", "");
        stage.roll_out_set(2);
    },
    vows: &[("generation 2 for the fleet", Vow::Remembers), ("rolled_back: from", Vow::SetLive("1"))],
    ..FAILED_TRIAL
};

/// Those that begin on a sound disk.
pub const STORIES: [&Story; 7] =
    [&FIRST_ROLLOUT, &UPDATE, &FAILED_TRIAL, &TRITON, &ROLLBACK, &REMOVAL, &DAMAGED_DATABASE];

impl Story {
    /// Returns the state folder from which the story starts.
    pub fn set_up(&self) -> (Stage, Tree) {
        let stage = Stage::new(Device::scripted(json!({})));
        (self.prepare)(&stage);
        let start = Tree::read(&stage.device.path("state"));
        (stage, start)
    }

    pub fn ends(&self, must_obey: bool) -> Vec<Value> {
        (self.ends)().into_iter().take(if must_obey { 1 } else { 2 }).collect()
    }

    pub fn play_undisturbed(&self, stage: &Stage) {
        let daemon = stage.start();
        for order in self.orders {
            let output = stage.command(order);
            assert!(output.status.success(), "{order}: {output:?}");
        }
        stage.settle(&self.ends(true), || ());
        daemon.terminate();
    }

    pub fn check_promise(&self, stage: &Stage, vows: &[Vow]) -> Result<(), String> {
        let live = promise::live_version(&stage.device)?;
        let is_vowed = |vow: &Vow| !matches!(vow, Vow::Live(vowed) if *vowed != live);
        if !self.may_be_live.contains(&&*live) || !vows.iter().all(is_vowed) {
            return Err(format!("{live} is live"));
        }
        let set = promise::set_version(&stage.device)?;
        if vows.iter().any(|vow| matches!(vow, Vow::SetLive(vowed) if *vowed != set)) {
            return Err(format!("the set {set} is live"));
        }
        promise::triton_engine(&stage.device).map(drop)
    }

    pub fn assert_ended_well(&self, stage: &Stage) {
        self.check_promise(stage, &[]).unwrap();
        promise::assert_in_order(&stage.device);
        self.assert_database_survived(stage);
    }

    pub fn assert_database_survived(&self, stage: &Stage) {
        promise::assert_inventory_agrees(&stage.device);
        let was_rebuilt = stage.device.path("state/inventory.db.damaged").exists();
        assert_eq!(was_rebuilt, self.name == DAMAGED_DATABASE.name, "the database was damaged");
    }
}
