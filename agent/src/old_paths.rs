//! The paths that 0.1.0 made public, for what has moved or been renamed since. Nothing in Stoker uses them.
//!
//! A re-export must stand in the module that it belongs to, so each of those ends in `old_paths!(…)`. Where a
//! module still imports the item itself, that import is public in place of an entry here.

use crate::apps::{announce::Announcer, layout::arrange_for};
use crate::base::{Name, Result};
use crate::records::{Engine, Slot, StoredSlot, TaskKind};
use crate::{config::App, decide::Audience};
use crate::{decide::Task, release::NamedFile, store::Store};
use std::path::Path;

/// Unit tests are built without them, which shows that nothing here depends on one.
macro_rules! hidden {
    ($($item:item)+) => { $(#[doc(hidden)] #[cfg(not(test))] $item)+ };
}

macro_rules! old_paths {
    (apps::layout) => { hidden! {
        pub fn file_name(layout: Layout) -> &'static str { file_for(layout, None) }
        pub fn arrange(layout: Layout, engine: &Engine, folder: &Path) -> Result<()> {
            arrange_for(&Name::default_name(), &App { layout, ..App::default() }, engine, folder)
        }
    } };
    (builder) => { hidden! {
        pub use self::{BuildResult as Built, ProbeResult as Sighting, ProbedGpu as SightedGpu, TestRun as Trial};
        pub use crate::{judge, records::PLAN};
        pub mod workshop { pub use super::work_folder::WorkFolder as Workshop; }
    } };
    (builder::settings) => { hidden! { pub use crate::release::support::check; } };
    (builder::trtexec::output) => { hidden! { pub use self::probe_result as sighting; } };
    (daemon) => { hidden! { pub mod recall { pub use super::load::{now, stored_slots as shelves, world}; } } };
    (daemon::status) => { hidden! { pub use crate::protocol::status::{State, unknown_model}; } };
    (decide) => { hidden! {
        pub use crate::reconcile::{Assignment, Host, open_document};
        pub mod orders { pub use crate::{protocol::status::unknown_model, reconcile::orders::*}; }
        pub mod outcomes { pub use crate::reconcile::outcomes::{reload_slot as reload_shelf, *}; }
    } };
    (decide::schedule) => { hidden! { pub use crate::reconcile::schedule::{decide_again, start}; } };
    (fetch::broker) => { hidden! { pub use self::BrokerSource as Line; } };
    (fleet) => { hidden! {
        pub mod desk { pub use crate::mqtt::operator_link::OperatorLink as Desk; }
        pub mod office { pub use super::editor::{Editor as Office, *}; }
    } };
    (fleet::forecast) => { hidden! { pub use self::Verdict as Way; } };
    (fleet::rollout) => { hidden! {
        impl Hosting {
            pub fn check_supplements(
                &self,
                config: &crate::config::Config,
                release: &crate::fleet::forecast::Release,
                target: &crate::protocol::desired::Target,
            ) -> crate::base::Result<()> {
                host_check::check_host(config, release, target, self.serve).map(drop)
            }
        }
    } };
    (idle) => { hidden! { pub use crate::decide::readings::{Quiet, Readings}; } };
    (mqtt) => { hidden! { pub use crate::protocol::{chunks, desired, envelope, orders, question, report, selector, topics}; } };
    (mqtt::link) => { hidden! { pub use crate::config::parse_broker_url as parse_url; } };
    (net::http) => { hidden! { pub use crate::base::url::{below, folder_of, shown}; } };
    (release) => { hidden! { pub use crate::pack::{self, flags}; } };
    (release::samples) => { hidden! { pub use crate::pack::samples::SampleFlags; } };
    (runtime::probe) => { hidden! { pub use crate::builder::probe::Prober; } };
    (socket) => { hidden! { pub use crate::protocol::command as protocol; } };
    (store) => { hidden! {
        pub use crate::records::{Engine, Ledger, StoredSlot as Shelf, engine, ledger};
        pub mod shelf { pub use super::{Shelf, Slot, engines::PlanStamp}; }
    } };
}

#[doc(hidden)]
impl Store {
    pub fn load_shelf(&self, slot: &Slot) -> Result<StoredSlot> {
        self.load_slot(slot)
    }

    pub fn shelve(
        &self,
        engine: &Engine,
        side_files: &[NamedFile],
        add_layouts: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        self.add_engine(engine, side_files, add_layouts)
    }
}

#[doc(hidden)]
impl Announcer<'_> {
    pub fn announce(&self, apps: &[(&Name, &App)]) -> Result<bool> {
        apps.iter().try_for_each(|(name, app)| arrange_for(name, app, self.engine, &self.folder))?;
        self.tell(apps, &[], &Audience::default()).map(|_| apps.iter().all(|(_, app)| app.confirms()))
    }
}

#[doc(hidden)]
impl Task {
    pub fn verb(&self) -> &'static str {
        match self.kind() {
            TaskKind::Fetch => "fetch",
            TaskKind::Build => "build",
            TaskKind::Place => "place",
            TaskKind::Audit => "audit",
            TaskKind::Test => "test",
            TaskKind::Switch => "switch",
            TaskKind::Rollback => "rollback",
            TaskKind::Confirm => "confirm",
            TaskKind::Remove => "remove",
        }
    }
}
