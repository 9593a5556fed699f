//! Records each story once, and then starts the real binary on the states that a power cut could have left.

use super::replay::{Call, Replay};
use super::stage::Stage;
use super::stories::*;
use super::tree::Tree;
use super::{Case, each_story, sample, seeded};
use crate::support::*;
use std::collections::BTreeSet;

const READ_AT_BOOT: [&str; 3] = ["./models", "./triton", "./desired"];

/// How a state differs from all earlier ones under the same vows.
#[derive(Clone, Copy, PartialEq)]
enum Novelty {
    /// In the database or its journal alone. Nothing is decided from those.
    Database,
    Elsewhere,
    /// In what `check_at_boot` reads.
    AtBoot,
}

struct Crash {
    moment: String,
    state: Tree,
    vows: Vec<Vow>,
    novelty: Novelty,
}

fn record(story: &Story) -> (Stage, Tree, Vec<Call>) {
    let (stage, start) = story.set_up();
    stage.disk.start_recording();
    story.play_undisturbed(&stage);
    stage.disk.heal();
    let calls = Call::parse_all(&stage.disk.take_record());

    let mut replay = Replay::from(&start);
    calls.iter().for_each(|call| replay.play(call));
    let real = Tree::read(&stage.device.path("state"));
    assert_eq!(replay.seen.listing(), real.listing(), "some change was not recorded");
    assert_eq!(replay.at_risk(), BTreeSet::new(), "{} left this unsynced", story.name);
    for (phrase, _) in story.vows {
        assert!(calls.iter().any(|call| call.says(phrase)), "the agent never said {phrase:?}");
    }
    (stage, start, calls)
}

/// Whatever a cut between two syncs leaves, a cut just before the second can leave too.
fn crashes(story: &Story, start: &Tree, calls: &[Call], is_left_out: impl Fn(&Call) -> bool) -> Vec<Crash> {
    let (mut replay, mut random) = (Replay::from(start), seeded());
    let (mut vows, mut crashes) = (BTreeSet::new(), Vec::new());
    let (mut known, mut known_parts) = (BTreeSet::new(), BTreeSet::new());
    for (number, call) in calls.iter().map(Some).chain([None]).enumerate() {
        if call.is_none_or(Call::is_sync) {
            for (fates, state) in replay.crash_states(&mut random) {
                let mut listing = state.listing();
                if known.insert((vows.clone(), listing.clone())) {
                    let mut novelty = Novelty::Database;
                    listing.retain(|line| !line.starts_with("./inventory.db"));
                    if known_parts.insert((vows.clone(), listing.clone())) {
                        novelty = Novelty::Elsewhere;
                    }
                    listing.retain(|line| READ_AT_BOOT.iter().any(|folder| line.starts_with(folder)));
                    if known_parts.insert((vows.clone(), listing)) {
                        novelty = Novelty::AtBoot;
                    }
                    let next = call.map(|call| (&call.name, &call.path));
                    let moment =
                        format!("{}, cut before call {number}, {next:?}, with {fates:?}", story.name);
                    crashes.push(Crash { moment, state, vows: vows.iter().copied().collect(), novelty });
                }
            }
        }
        if let Some(call) = call.filter(|call| !is_left_out(call)) {
            vows.extend(story.vows.iter().filter(|(phrase, _)| call.says(phrase)).map(|(_, vow)| *vow));
            replay.play(call);
        }
    }
    crashes
}

fn check_at_boot(story: &Story, stage: &Stage, crash: &Crash) -> Result<(), String> {
    crash.state.write(&stage.device.path("state"));
    story.check_promise(stage, &crash.vows)?;
    let desired = "state/desired/fleet.json";
    let is_forgotten = crash.vows.contains(&Vow::Remembers) && read(stage.device.path(desired)).is_empty();
    if is_forgotten { Err("the desired state is gone".into()) } else { Ok(()) }
}

fn recover(story: &Story, stage: &Stage, crash: &Crash) {
    let _case = Case(crash.moment.clone());
    let state = stage.device.path("state");
    if story.name != DAMAGED_DATABASE.name && crash.state.lookup("./inventory.db-journal".as_ref()).is_some()
    {
        crash.state.write(&state);
        stage.device.run("history");
    }
    crash.state.write(&state);
    stage.disk.reboot();
    if crash.novelty == Novelty::Database {
        // Any order starts an agent, which must bring the database in line.
        let output = stage.command("hold --release");
        assert!(output.status.success(), "{output:?}");
        return story.assert_database_survived(stage);
    }
    stage.connect(!crash.vows.contains(&Vow::Remembers));
    let daemon = stage.start();
    let ends = story.ends(crash.vows.contains(&Vow::Obeys));
    stage.settle(&ends, || story.check_promise(stage, &crash.vows).unwrap());
    daemon.terminate();
    story.assert_ended_well(stage);
}

fn cut_the_power(stories: impl IntoIterator<Item = &'static Story>, recoveries_per_story: usize) {
    each_story(stories, |story| {
        let (stage, start, calls) = record(story);
        let crashes = crashes(story, &start, &calls, |_| false);
        for crash in crashes.iter().filter(|crash| crash.novelty == Novelty::AtBoot) {
            assert_eq!(check_at_boot(story, &stage, crash), Ok(()), "{}", crash.moment);
        }
        let kinds: (Vec<_>, Vec<_>) = crashes.iter().partition(|crash| crash.novelty == Novelty::Database);
        let [of_database, others] = [kinds.0, kinds.1].map(|kind| sample(kind, recoveries_per_story));
        of_database.iter().chain(&others).for_each(|crash| recover(story, &stage, crash));
        let syncs = calls.iter().filter(|call| call.is_sync()).count();
        let (states, of_database, others) = (crashes.len(), of_database.len(), others.len());
        format!("{syncs} syncs, {states} crash states; recovered {others}, and {of_database} of the database")
    });
}

#[test]
fn a_power_cut_leaves_a_whole_engine_and_the_device_converges() {
    cut_the_power(STORIES.into_iter().chain([&ROLLBACK_ON_A_FULL_DISK]), 3);
}

#[test]
fn a_power_cut_leaves_a_whole_set() {
    cut_the_power([&FAILED_SET], 2);
}

#[test]
#[ignore = "takes minutes"]
fn from_every_crash_state_of_a_set() {
    cut_the_power([&FIRST_SET, &FAILED_SET], usize::MAX);
}

#[test]
#[ignore = "takes minutes"]
fn from_every_crash_state() {
    cut_the_power(STORIES.into_iter().chain([&ROLLBACK_ON_A_FULL_DISK]), usize::MAX);
}

#[test]
fn a_missing_fsync_is_caught() {
    let (stage, start, calls) = record(&FAILED_TRIAL);
    let cases = [
        ("sync_file", "./blobs/", "has no whole plan"),
        ("sync_file", "./partial/", "has no whole side file"),
        ("sync_file", "./models/", "has no whole record"),
        ("sync_file", "./desired/", "the desired state is gone"),
        ("sync_folder", "./models/det/default/2-", "is not tested"),
        ("sync_folder", "./models/det/default", "2 is live"),
    ];
    for (sync, below, harm) in cases {
        // The last case leaves out the syncs of one folder, and not those of what it holds.
        let is_left_out = |call: &Call| {
            let path = call.path.to_str().unwrap();
            call.name == sync
                && if below.ends_with("default") { path == below } else { path.starts_with(below) }
        };
        let crashes = crashes(&FAILED_TRIAL, &start, &calls, is_left_out);
        let mut found = crashes
            .iter()
            .filter(|crash| crash.novelty == Novelty::AtBoot)
            .filter_map(|crash| check_at_boot(&FAILED_TRIAL, &stage, crash).err());
        assert!(found.any(|found| found.contains(harm)), "{sync} of {below} was not missed");
    }
}
