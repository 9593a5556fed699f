//! What `fleet rollout` checks before it publishes.

use super::*;

impl Site {
    /// Refused by the dry run and the real one alike, and nothing changes.
    #[track_caller]
    fn refuses_to_widen(&self, version: u8, flags: &str, advice: &str) {
        let before = read(self.operator.path("fleet.toml"));
        for dry_run in ["", "--dry-run"] {
            let line = self.rollout_line(version, &format!("{flags} --timeout 0s {dry_run}"));
            let message = self.operator.refuses(&line, "halted");
            assert!(message.contains(advice) && message.contains("--force"), "{line}: {message}");
        }
        assert_eq!(read(self.operator.path("fleet.toml")), before);
    }
}

#[test]
fn a_withdrawn_release_goes_out_again_only_with_its_steps_or_by_force() {
    let site = Site::scripted(2);
    site.roll_out(1, "--wait");
    site.devices[0].write("refuses", "2");
    site.roll_out_in_vain(2, "--canary cam-0", "halted");
    for flags in ["", "--wait", "--stage", "--id cam-1"] {
        site.refuses_to_widen(2, flags, "--canaries");
    }
    site.fleet("rollback det");
    site.refuses_to_widen(2, "", "withdrawn");
    site.devices[0].write("refuses", "");
    site.roll_out(2, "--force");
    site.await_live("22");
}

#[test]
fn a_halted_rollout_is_not_widened_by_leaving_out_its_waves_or_its_selection() {
    let site = Site::scripted(3);
    site.roll_out(1, "--wait");
    site.devices.iter().for_each(|device| device.write("refuses", "2"));
    site.roll_out_in_vain(2, "--id cam-0,cam-1 --waves 50", "halted");
    site.refuses_to_widen(2, "--id cam-0,cam-1 --wait", "--waves 50");
    site.refuses_to_widen(2, "--waves 50", "--id cam-0,cam-1");

    // Renewing the links of the release before it ends it, and does not make it a new one.
    assert_has(&site.roll_out(1, "")["warnings"], "det 2");
    site.refuses_to_widen(2, "", "withdrawn");
    site.await_live("111");
}

#[test]
fn an_interrupted_rollout_is_not_widened_and_links_and_stages_need_no_flags() {
    let site = Site::scripted(2);
    site.devices[0].script(json!({"build": "hang"}));
    let line = site.rollout_line(1, "--builder cam-0 --canary cam-1 --waves 50 --soak 1h");
    let interrupted = site.operator.spawn(site.operator.command(&line));
    site.devices[0].await_process("build", 1);
    drop(interrupted);
    site.refuses_to_widen(1, "", "--canaries");

    site.devices[0].script(json!({}));
    let interrupted = site.operator.spawn(site.operator.command(&line));
    until(|| read(site.operator.path("daemon.log")).contains("soaking"));
    drop(interrupted);
    site.refuses_to_widen(1, "--canaries", "--waves");
    assert_eq!(site.live(), "-1");

    site.roll_out(1, "--canaries --waves 50");
    site.roll_out(1, &format!("--url {}/1?renewed", site.host.url));
    site.roll_out(2, "--stage --wait");
    site.roll_out(2, "");
    site.await_live("22");
}

#[test]
fn a_host_that_lacks_any_part_of_the_release_is_refused_and_one_out_of_reach_is_a_warning() {
    let site = Site::empty();
    (1..=2).for_each(|version| drop(site.operator.release(version, "")));
    let line = |folder: &str, flags: &str| {
        format!("fleet rollout www/1 --key ops.key --url {}/{folder} {flags}", site.host.url)
    };
    let refusal = |folder, flags| site.operator.refuses(&line(folder, flags), "no_source");
    assert_has(refusal("typo", ""), "--skip-checks");
    assert_has(refusal("typo", "--device cam"), "404");
    assert_has(refusal("2", ""), "other content");
    assert_has(
        refusal("copy", "--upload 'install -D -t www/copy www/1/release.json www/1/release.json.minisig'"),
        "files/",
    );
    site.operator.write("links.txt", format!("release.json {}/typo/release.json", site.host.url));
    site.operator.refuses("fleet rollout www/1 --key ops.key --file-urls links.txt", "no_source");
    assert!(!site.operator.path("fleet.toml").exists());

    let warnings = |line: &str| site.operator.run(line)["warnings"].to_string();
    assert_has(warnings(&line("typo", "--dry-run")), "404");
    assert!(!warnings(&line("copy", "--upload 'cp -r www/1/. www/copy'")).contains("no_source"));
    assert_has(warnings(&line("typo", &format!("--url {}/1", site.host.url))), "404");
    assert_has(warnings("fleet rollout www/1 --key ops.key --url http://127.0.0.1:1/1"), "unreachable");
    site.operator.run(&line("typo", "--skip-checks"));
    site.host.script(|_| Answer::status("403 For devices only"));
    assert_has(warnings(&line("1", "")), "access_denied");
}

#[test]
fn a_key_that_no_device_trusts_is_refused_by_every_command_that_signs() {
    let mut site = Site::empty();
    assert_has(&site.roll_out(1, "")["warnings"], "no device has reported");
    site.add(Device::scripted(json!({})), "");
    site.start_all();
    site.operator.run("key new other --no-password");
    site.operator.run("release create model.onnx --name det --version 2 --key other.key --out www/2");
    let before = read(site.operator.path("fleet.toml"));
    site.roll_out_in_vain(2, "", "bad_signature");
    for command in ["rollout www/1", "publish", "rollback det", "remove det", "retry det --device cam-0"] {
        let line = format!("fleet {command} --key other.key");
        assert_has(site.operator.refuses(&line, "bad_signature"), "--skip-checks");
    }
    assert_eq!(read(site.operator.path("fleet.toml")), before);
    site.roll_out(2, "--skip-checks");
    site.operator.run("fleet publish --key other.key --skip-checks");
}

#[test]
fn a_rollout_to_all_names_the_rules_that_it_clears() {
    let site = Site::empty();
    site.roll_out(1, "--label site=lab");
    let dry_run = site.roll_out(2, "--dry-run");
    assert_eq!(dry_run["cleared_rules"][0]["select"], json!({"labels": {"site": "lab"}}));
    assert_has(site.operator.text(&site.rollout_line(2, "")), "cleared the rule for site=lab (version 1)");
    assert_eq!(site.roll_out(2, "")["cleared_rules"], json!([]));
}
