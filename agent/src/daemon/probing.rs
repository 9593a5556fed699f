//! Keeps what is known about each runtime current.

use super::event::{self, Event, Events};
use super::state::DeviceState;
use crate::base::control::Control;
use crate::base::{Name, Span, clock, document::Document, durable};
use crate::builder::probe::Prober;
use crate::config::Config;
use crate::runtime::probe::Probe;
use crate::store::Store;
use crate::{reconcile::Host, records::HistoryEvent};
use nix::unistd::{AccessFlags, access, geteuid};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::{sync::Arc, time::Duration};

const LONGEST_PAUSE_AFTER_FAILURE: Span = Span::minutes(30);

/// Why the runtimes are checked, which decides how much of what is known still counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Routine,
    /// Someone may just have repaired a runtime that failed.
    Command,
    /// Nothing known counts: a runtime can change in ways that its files do not show.
    Suspicion,
}

/// The checks of runtimes that are under way, and when the next is due.
pub(super) struct Probing {
    events: Events,
    checking: BTreeMap<Name, Arc<Control>>,
    /// A runtime came under suspicion during a check, which may have missed the change.
    doubted: bool,
    started_at: u64,
    checked_at: Option<u64>,
}

impl Probing {
    pub fn new(events: Events) -> Self {
        let (checking, doubted, checked_at) = Default::default();
        Self { events, checking, doubted, started_at: clock::since_boot(), checked_at }
    }

    pub fn is_busy(&self) -> bool {
        !self.checking.is_empty()
    }

    pub fn is_checking(&self, runtime: &Name) -> bool {
        self.checking.contains_key(runtime)
    }

    pub fn forget(&mut self, runtime: &Name) {
        self.checking.remove(runtime);
    }

    pub fn cancel(&self) {
        self.checking.values().for_each(|control| control.cancel());
    }

    pub fn next_check_in(&self, state: &DeviceState) -> Option<Duration> {
        let due = self.checked_at? + state.config().check_runtimes_every.0;
        Some(Duration::from_millis(due.saturating_sub(clock::since_boot())))
    }

    pub fn check_if_due(&mut self, state: &DeviceState) {
        if self.next_check_in(state) == Some(Duration::ZERO) {
            self.check(state, Occasion::Routine);
        }
    }

    pub fn check(&mut self, state: &DeviceState, occasion: Occasion) {
        let now = clock::since_boot();
        self.checked_at = Some(now);
        let watched_since = self.started_at;
        // A GPU that comes up late is noticed soon, and a runtime that stays broken is asked seldom.
        let pause = ((now - watched_since) / 2).min(LONGEST_PAUSE_AFTER_FAILURE.0);
        let retry_before = if occasion == Occasion::Routine { now - pause } else { now };
        for (name, runtime) in state.config().runtimes.clone() {
            if self.is_checking(&name) {
                self.doubted |= occasion == Occasion::Suspicion;
                continue;
            }
            let control = self.checking.entry(name.clone()).or_default().clone();
            let (config, store) = (state.config().clone(), state.store().clone());
            let known = state.world().probes.get(&name).cloned();
            event::spawn(&self.events, move || {
                let prober = Prober { config: &config, runtime: &runtime, control: &control };
                let holds = |known: &Probe| {
                    occasion != Occasion::Suspicion
                        && (known.facts.is_ok() || known.since_boot_ms > retry_before)
                        && prober.still_holds(known, watched_since)
                };
                let probe = current(&prober, &name, known, holds, &store);
                Event::Probed(name, probe.into())
            });
        }
    }

    pub fn probed(&mut self, state: &mut DeviceState, runtime: Name, probe: Probe) {
        self.forget(&runtime);
        let before = state.world().probes.get(&runtime).cloned();
        if before.as_ref() != Some(&probe) {
            state.world_mut().probes.insert(runtime.clone(), probe.clone());
        }
        if before.as_ref().map(|before| &before.facts) != Some(&probe.facts) {
            let found = probe.facts.map_or_else(|error| error.message, |facts| facts.class.name());
            state.adopt_wishes();
            match before {
                Some(_) => state.record(
                    None,
                    None,
                    HistoryEvent::RuntimeChanged,
                    format!("{runtime} is now {found}"),
                ),
                None => tracing::info!("runtime {runtime}: {found}"),
            }
        }
        if !self.is_busy() && std::mem::take(&mut self.doubted) {
            self.check(state, Occasion::Suspicion);
        }
    }
}

/// The known result if it `holds`, or else a new one.
fn current(
    prober: &Prober,
    name: &Name,
    known: Option<Probe>,
    holds: impl Fn(&Probe) -> bool,
    workplace: &Store,
) -> Probe {
    let path = Store::at(&prober.config.state_dir).probe_path(name);
    let known = known.or_else(|| Probe::load(&path).ok());
    known.clone().filter(holds).unwrap_or_else(|| {
        let mut probe = prober.probe(|| workplace.new_work_folder());
        if let Err(error) = &mut probe.facts
            && let Some(fault) = workplace.check_writable().err().filter(|fault| fault.code.is_disk_fault())
        {
            *error = fault.about("the runtime cannot be probed");
        }
        let is_owner =
            durable::parent(&path).metadata().is_ok_and(|folder| folder.uid() == geteuid().as_raw());
        let is_news =
            known.is_none_or(|known| Probe { since_boot_ms: probe.since_boot_ms, ..known } != probe);
        // A blind runtime is probed at every start anyway, and a cache is not worth a failure.
        if is_owner && is_news && probe.facts.is_ok() && !prober.is_blind() {
            let _ = probe.save(&path, durable::GROUP);
        }
        probe
    })
}

/// Every runtime, for a command that runs without a daemon. The cache is keyed by `config.root` too.
pub fn probe_all(config: &Config) -> BTreeMap<Name, Probe> {
    let (store, control) = (Store::at(&config.state_dir), Control::default());
    let is_safe = super::owner::give_up_root(&config.state_dir).is_ok();
    // A container sees the work folder, but a plain user may not write there.
    let may_work_there = is_safe && access(&store.path("work"), AccessFlags::W_OK).is_ok();
    let scratch = (!may_work_there).then(tempfile::tempdir).and_then(Result::ok);
    let workplace = scratch.as_ref().map_or(store, |scratch| Store::at(scratch.path()));
    let probe = |(name, runtime): (&Name, _)| {
        let prober = Prober { config, runtime, control: &control };
        (
            name.clone(),
            current(&prober, name, None, |known| prober.still_holds(known, clock::since_boot()), &workplace),
        )
    };
    config.runtimes.iter().map(probe).collect()
}
