//! Decisions that depend on clocks and reboots, which system tests cannot set.

use super::gate::{Admission, Now};
use super::readings::{Quiet, Readings};
use super::*;
use crate::base::{Digest, Span};
use crate::config::Config;
use crate::records::Slot;
use crate::records::ledger::{Attempts, SlotEntry, Wish};
use crate::release::Manifest;
use crate::runtime::{BuilderKind, Facts, probe::Probe};
use crate::testing::{class, variant};

const HOUR: u64 = Span::minutes(60).0;

fn slot() -> Slot {
    Slot { model: "det".parse().unwrap(), runtime: "default".parse().unwrap() }
}

/// A device that holds all that it needs to build.
fn ready_to_build(config: &str) -> (World, Task) {
    let config: Config = toml::from_str(&format!("runtimes.default = {{}}\n{config}")).unwrap();
    let mut world = World { config: config.into(), ..World::default() };
    let release = Digest::of(b"release");
    let manifest = Manifest {
        name: slot().model,
        version: "1".parse().unwrap(),
        variants: vec![variant(1)],
        plans: vec![],
        side_files: vec![],
        samples: vec![],
        max_latency_ms: None,
        interface_change: false,
        needs: Default::default(),
        members: Default::default(),
    };
    let facts = Facts {
        builder: BuilderKind::Python,
        program: "python3".into(),
        class: class("10.3.0.30"),
        environment: Default::default(),
        dla_cores: None,
        gpu_uuid: None,
    };
    world.probes.insert(
        slot().runtime,
        Probe { facts: Ok(facts), stamp: release, watched: vec![], boot_id: "1".into(), since_boot_ms: 0 },
    );
    world.held.insert(variant(1).onnx.sha256);
    world.releases.insert(release, manifest);
    world.ledger.models.entry(slot().model).or_default().fleet =
        Some(Wish { release: Some(release), ..Wish::default() });
    world.entry_mut(&slot()).waiting_since = Some(0);
    let build = Task::Build { release, seed: None };
    assert_eq!(world.view(&slot()).decide(), Step::Do(build.clone()));
    (world, build)
}

/// The reason to wait on a busy board, `hours` of uptime after the build was first wanted.
fn wait_when_busy(config: &str, hours: u64, clock_is_set: bool) -> Option<String> {
    let (world, build) = ready_to_build(config);
    let thursday_evening =
        jiff::civil::date(2026, 12, 24).at(20, 0, 0, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let now = Now { moment: hours * HOUR, local: thursday_evening.ok().filter(|_| clock_is_set) };
    let readings = Readings { quiet: Quiet::Busy("busy".into()), ..Readings::default() };
    match world.view(&slot()).admit(&build, &now, &readings) {
        Admission::Wait { reason, .. } => Some(reason),
        Admission::Start { .. } => None,
    }
}

#[test]
fn a_busy_board_never_builds_unless_it_opted_in() {
    assert_eq!(wait_when_busy("", 10_000, true).as_deref(), Some("busy"));
}

#[test]
fn a_quiet_board_says_how_long_it_must_stay_so() {
    let (world, build) = ready_to_build("");
    for (left, expected) in
        [(30_000, "the board must stay idle for 30 s more"), (0, "the board's load is being measured")]
    {
        let readings = Readings { quiet: Quiet::Listening(crate::base::Span(left)), ..Readings::default() };
        let admission = world.view(&slot()).admit(&build, &Now { moment: 0, local: None }, &readings);
        let Admission::Wait { reason, brief } = admission else { panic!("it started") };
        assert_eq!((reason.as_str(), brief), (expected, true));
    }
}

#[test]
fn a_deadline_counts_uptime_and_needs_no_clock() {
    let config = "idle.deadline = '12h'";
    assert_eq!(wait_when_busy(config, 6, true).as_deref(), Some("busy, deadline Friday 02:00"));
    assert_eq!(wait_when_busy(config, 6, false).as_deref(), Some("busy, deadline in 6 h"));
    assert_eq!(wait_when_busy(config, 12, false), None);
}

#[test]
fn a_window_opens_only_on_a_synchronised_clock() {
    let config = "idle.windows = ['00:00-24:00']";
    assert_eq!(wait_when_busy(config, 0, true), None);
    assert!(wait_when_busy(config, 0, false).unwrap().contains("synchronised clock"));
}

#[test]
fn a_count_outlasts_a_reboot_and_not_a_change_of_runtime() {
    let (mut world, build) = ready_to_build("");
    let key = world.view(&slot()).attempts_key(&build);
    let attempts = world.entry_mut(&slot()).attempts.entry(key).or_default();
    while attempts.begin(&build, 0).is_ok() {}
    world.probes.values_mut().for_each(|probe| probe.boot_id = "2".into());
    assert!(matches!(world.view(&slot()).decide(), Step::Failed(_)));
    world.probes.values_mut().for_each(|probe| probe.stamp = Digest::of(b"repaired"));
    assert_eq!(world.view(&slot()).decide(), Step::Do(build));
}

#[test]
fn only_attempts_without_progress_count_and_pauses_stay_bounded() {
    let fetch = Task::Fetch { release: Digest::of(b""), files: vec![], spare: false };
    let mut attempts = Attempts::default();
    let mut tries = 0;
    while attempts.begin(&fetch, tries.min(500)).is_ok() {
        attempts.fail(&fetch, error!(Unreachable, "cut"), 0, Span(u64::MAX));
        assert_eq!(attempts.not_before, HOUR);
        tries += 1;
    }
    assert_eq!(tries, 500 + 36);
}

#[test]
fn a_switch_that_was_recorded_but_not_made_is_forgotten() {
    let mut entry = SlotEntry {
        lineage: ["a", "b", "a"].map(Into::into).into(),
        on_trial: Some("a".into()),
        ..SlotEntry::default()
    };
    entry.follow_link(Some(&"b".into()));
    assert_eq!((entry.lineage, entry.on_trial), (vec!["a".into(), "b".into()], None));
}
