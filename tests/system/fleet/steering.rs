//! Rollouts that outlive their command, and what an operator can say to them.

use super::*;

impl Site {
    /// Runs `fleet advance` until the rollout's state has `part` in it.
    #[track_caller]
    pub(super) fn advance_until(&self, part: &str) -> Value {
        let mut rollout = Value::Null;
        until(|| {
            rollout = self.fleet("advance")["rollouts"][0].take();
            rollout["state"].as_str().unwrap_or_else(|| panic!("it ended before {part:?}")).contains(part)
        });
        rollout
    }

    pub(super) fn record(&self) -> Value {
        toml::from_str::<Value>(&read(self.operator.path("fleet.toml"))).unwrap()["rollouts"]["det"].take()
    }

    fn running(&self, version: char) -> usize {
        self.live().matches(version).count()
    }

    fn warning_codes(&self) -> Vec<Value> {
        let status = self.operator.run("fleet status");
        status["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].clone()).collect()
    }
}

#[test]
fn a_detached_rollout_moves_with_advance_and_heeds_an_approval_and_a_pause() {
    let site = Site::scripted(3);
    let flags = "--detach --canary cam-0 --waves 50 --approve --upload 'touch uploaded'";
    assert_eq!(site.roll_out(1, flags)["outcome"], "detached");
    assert!(!read(site.operator.path("fleet.toml")).contains("touch"));
    assert_eq!(site.warning_codes(), ["stalled"]);
    site.operator.refuses("fleet promote det --key ops.key", "busy");

    site.advance_until("promote");
    assert_eq!((site.live(), site.warning_codes()), ("1--".into(), vec![]));
    assert_has(site.operator.text("fleet status"), "awaiting approval");
    site.operator.refuses("fleet wait det --timeout 0s", "timed_out");
    site.fleet("promote det");
    site.fleet("pause det");
    site.advance_until("paused");
    assert_eq!(site.record()["step"], "canaries");

    let mut waiting = site.operator.spawn(site.operator.command("fleet wait det --version 1"));
    site.fleet("resume det");
    site.advance_until("complete");
    assert!(waiting.0.wait().unwrap().success());
    assert_eq!((site.live(), site.fleet("advance")), ("111".into(), json!({"rollouts": []})));
    assert_has(read(site.operator.path("fleet.toml")), "format = 1");
    assert_eq!(site.operator.run("fleet wait det")["outcome"], "complete");
    site.operator.refuses("fleet wait det --version 2", "cancelled");
    site.operator.refuses("fleet pause det --key ops.key", "unknown_model");
}

#[test]
#[ignore = "run by `make test-controller`"]
fn a_soak_outlives_its_command_and_an_aborted_rollout_resumes_with_no_flags() {
    let site = Site::scripted(2);
    site.roll_out(1, "--wait");
    let line = site.rollout_line(2, "--canary cam-0 --soak 1h");
    let attended = site.operator.spawn(site.operator.command(&line));
    until(|| site.record()["progress"]["phase"] == "soaking");
    drop(attended);
    let since = site.record()["progress"]["since"].take();
    site.roll_out(2, "--canary cam-0 --soak 1h --detach");
    site.advance_until("soaking");
    assert_eq!(site.record()["progress"]["since"], since);

    (0..2).for_each(|_| drop(site.fleet("abort det")));
    assert_has(site.operator.refuses("fleet wait det", "halted"), "aborted");
    site.await_live("11");
    site.fleet("resume det");
    site.advance_until("soaking");
    assert_eq!(site.live(), "21");

    // As if the hour had gone by, on a machine that does not have the release's folder.
    let (path, since) = (site.operator.path("fleet.toml"), site.record()["progress"]["since"].to_string());
    write(&path, read(&path).replace(&since, "'2026-01-01T00:00:00Z'").replace("\"www/2\"", "'gone'"));
    site.advance_until("complete");
    assert_eq!(site.live(), "22");
}

#[test]
#[ignore = "run by `make test-controller`"]
fn late_devices_go_in_batches_and_their_failures_halt_the_rest() {
    let mut site = Site::scripted(6);
    site.roll_out(1, "--wait");
    (3..6).for_each(|number| site.stop(number));
    site.roll_out(2, "--detach --waves 10");
    site.advance_until("3 done, and --min-done asks for 4");

    site.start(3);
    site.devices[3].await_state("staged");
    assert_eq!(site.advance_until("2 late")["step"], "late");
    let waited = site.operator.run("fleet wait det");
    assert_eq!(json!([waited["outcome"], waited["late"]]), json!(["complete", ["cam-4", "cam-5"]]));

    // New links let nobody in.
    site.roll_out(2, &format!("--url {}/2?renewed", site.host.url));
    for number in 4..6 {
        site.devices[number].write("refuses", "2");
        site.start(number);
        site.devices[number].await_state("staged");
    }
    site.advance_until("halted");
    site.await_settled();
    assert_eq!((site.live(), site.devices[5].count("activated")), ("222211".into(), 1));
    site.operator.refuses("fleet wait det", "halted");
}

#[test]
fn an_attended_rollout_leaves_a_record_by_which_a_late_failure_halts_it() {
    let mut site = Site::scripted(3);
    site.roll_out(1, "--wait");
    (1..3).for_each(|number| site.stop(number));
    assert_has(&site.roll_out_in_vain(2, "--min-done 2 --timeout 2s", "timed_out")["offline"], "cam-1");
    let outcome = site.roll_out(2, "--min-done 1");
    assert_eq!(json!([outcome["outcome"], outcome["offline"]]), json!(["complete", ["cam-1", "cam-2"]]));
    assert_eq!(site.warning_codes(), ["stalled"]);

    site.devices[1].write("refuses", "2");
    site.start(1);
    site.advance_until("halted");
    site.start(2);
    site.await_settled();
    assert_eq!((site.live(), site.devices[2].count("activated")), ("211".into(), 1));
}

#[test]
#[ignore = "run by `make test-controller`"]
fn a_wave_is_a_share_of_the_whole_fleet_and_a_device_that_cannot_be_seen_is_not_well() {
    let site = Site::scripted(5);
    site.roll_out(1, "--wait");
    // The devices hear the broker and take what it says, but the operator hears only cam-0.
    site.operator.configure(&relay(&site.broker, || {
        |packet: &mut Packet| {
            !(1..5).any(|number| {
                ["state", "online", "reply"].iter().any(|leaf| {
                    packet.kind() == relay::PUBLISH && packet.is_on(&format!("cam-{number}/{leaf}"))
                })
            })
        }
    }));
    site.roll_out(2, "--waves 40 --soak 1h --min-done 1 --hold-late --detach");
    site.advance_until("soaking");
    site.await_settled();
    assert_eq!(site.live(), "21111");
    site.fleet("rollback det");

    let outcome = site.roll_out_in_vain(3, "--waves 40 --timeout 3s", "timed_out");
    site.await_settled();
    assert_eq!((site.running('3'), numbers(&outcome["unfinished"]).last() > Some(&0)), (2, true));
    site.fleet("promote det --force");
    site.await_settled();
    assert_has(site.advance_until("wave 100%")["state"].take(), "waiting for");
}

#[test]
fn a_release_that_passes_its_samples_but_lowers_an_apps_number_halts_at_the_canaries() {
    let site = Site::scripted(3);
    for device in &site.devices {
        let people = "$(case $STOKER_VERSION in 2) echo 9;; *) echo 40;; esac)";
        device
            .write("confirm", format!(r#"echo "{{\"sha256\": \"$STOKER_SHA256\", \"people\": {people}}}""#));
    }
    site.operator.write("in.npy", npy("1, 4", &[0.0; 4]));
    site.operator.write("out.npy", npy("1, 2", &[1.0, 2.0]));
    site.operator.release(2, "--sample in.npy --expect out.npy");
    site.roll_out(1, "--require 'people>=40'");

    let flags = "--canary cam-0 --waves 50 --require 'people>=0.8*before'";
    let outcome = site.roll_out_in_vain(2, flags, "halted");
    let failure = &outcome["failures"][0];
    assert_eq!(
        json!([outcome["outcome"], failure["code"], failure["devices"]]),
        json!(["withdrawn", "requirement_unmet", ["cam-0"]])
    );
    assert_has(&failure["message"], "people is 9, and was 40");
    site.await_live("111");
    let tried = site.devices[0]
        .run("list")
        .as_array()
        .unwrap()
        .iter()
        .any(|it| it["version"] == "2" && it["verified"] == true);
    assert_eq!(
        (tried, site.devices[1].pids("build").len(), site.devices[2].pids("build").len()),
        (true, 1, 1)
    );

    site.roll_out(3, "--detach --canary cam-0 --require 'fps>=28' --timeout 1s");
    assert_has(site.advance_until("withdrawn")["state"].take(), "number_missing");
    assert_eq!(site.roll_out(4, flags)["outcome"], "complete");
}

#[test]
fn a_rollback_to_a_version_or_for_one_site_can_be_run_again() {
    let mut site = Site::empty();
    ["a", "b"]
        .iter()
        .for_each(|name| site.add(Device::scripted(json!({})), &format!("labels.site = '{name}'")));
    site.start_all();
    (1..=3).for_each(|version| drop(site.roll_out(version, "")));
    site.await_live("33");
    let file = || read(site.operator.path("fleet.toml"));
    let twice = |flags: &str, live: &str| {
        site.fleet(&format!("rollback det {flags}"));
        let once = file();
        site.fleet(&format!("rollback det {flags}"));
        assert_eq!(file(), once, "{flags}");
        site.await_live(live);
    };
    let before = file();
    let moves = site.operator.run("fleet rollback det --label site=a --dry-run")["moves"].take();
    assert_eq!((moves, file()), (json!([{"from": "3", "to": "2", "devices": ["cam-0"]}]), before));
    twice("--label site=a", "23");
    twice("--to 2", "22");
    for version in [3, 9] {
        let line = format!("fleet rollback det --to {version} --key ops.key");
        assert_has(site.operator.refuses(&line, "no_previous_engine"), "[1, 2]");
    }

    // A rollout goes on without the site that was taken out of it, and does not undo that at its end.
    site.roll_out(4, "--detach --canary cam-0 --approve");
    site.advance_until("promote");
    twice("--label site=b --to 1", "41");
    site.fleet("promote det");
    site.advance_until("complete");
    site.await_settled();
    assert_eq!(site.live(), "41");
}

#[test]
fn flags_that_would_do_nothing_are_refused() {
    let site = Site::empty();
    for (flags, cause) in [
        ("--approve", "--canaries or --waves"),
        ("--waves 10,50 --approve canaries", "10%, 50%"),
        ("--waves 50,100 --approve 100", "50%"),
        ("--canaries --approve soon", "neither"),
        ("--require 'fps>=28' --stage", "--stage"),
        ("--detach --serve", "--serve"),
        ("--min-done most", "number of devices"),
    ] {
        assert_has(site.operator.refuses(&site.rollout_line(1, flags), "bad_arguments"), cause);
    }
    assert!(!site.operator.path("fleet.toml").exists());
}
