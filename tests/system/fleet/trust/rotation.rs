//! Trust updates on their way to real daemons.

use super::*;

#[test]
fn keys_are_rotated_with_no_command_on_any_device_and_one_that_was_away_catches_up() {
    let mut site = Site::under_root(&["", ""]);
    site.roll_out(1, "--wait");
    let first_message = site.broker.retained("desired");
    site.fleet("pin cam-1 det");
    until(|| document_in(&site.broker.retained("devices/cam-1/state"))["device_generation"] == 1);
    site.stop(1);

    site.grant("next", "release,rollout", "root");
    site.operator.run("release sign www/1 --key next.key");
    assert_has(site.operator.refuses("fleet trust remove ops --key root.key", "locked_out"), "--successor");
    site.operator.run("fleet trust remove ops.pub --successor next.key --key root.key");
    for (old, new) in [("root", "second"), ("second", "third")] {
        site.grant(new, "root", old);
        site.operator.refuses(&format!("fleet trust remove {old} --key {old}.key"), "locked_out");
        site.operator.run(&format!("fleet trust remove {old} --key {new}.key"));
    }
    let status = site.await_trust();
    assert_eq!(json!([status["update"], status["devices"][1]["state"]]), json!([7, "behind"]));
    site.operator.refuses("fleet trust add ops.pub --role release --key root.key", "bad_signature");
    site.operator.refuses(&site.rollout_line(2, ""), "bad_signature");

    // The broker loses everything, and a board comes out of its box with the first root key.
    site.broker.restart();
    site.operator.run("fleet publish --key next.key");
    site.operator.run("release create model.onnx --name det --version 3 --key next.key --out www/3");
    site.operator.run(&format!("fleet rollout www/3 --key next.key --url {}/3 --skip-checks", site.host.url));
    site.add_under_root("");
    (1..=2).for_each(|number| site.start(number));
    site.await_live("313");
    site.await_trust();
    site.await_settled();
    assert_eq!(site.devices[1].pids("build").len(), 1, "its pin has outlived the key that signed it");
    site.operator.run("fleet unpin cam-1 det --key next.key");
    site.await_live("333");
    assert_eq!(site.count("config_reloaded"), 0);

    // The old message holds the first update, and desired state from the key that it brought.
    site.stop(0);
    site.broker.retain("desired", &first_message);
    site.start(0);
    for device in &site.devices {
        until(|| device.run("status")["refused"]["code"] == "bad_signature");
        assert_ne!(device.run("status")["warnings"], json!([]));
    }
    assert_eq!(site.live(), "333");
    assert_eq!(site.await_trust()["update"], 7);
}

#[test]
fn a_device_refuses_an_update_that_is_replayed_forked_or_would_lock_everyone_out() {
    let site = Site::under_root(&[""]);
    let first = site.broker.retained("desired");
    site.grant("ci", "release", "root");
    site.await_trust();
    let message = |topic: &str| serde_json::from_slice::<Value>(&site.broker.retained(topic)).unwrap();
    let messages = json!([["desired", message("desired")], ["state", message("devices/cam-0/state")]]);
    let schema = in_repository("docs/protocol.schema.json");
    let checked = python("tests/check_messages.py", &[schema.to_str().unwrap()], &messages.to_string());
    assert_eq!(checked["problems"], json!([]));

    let root: (_, &[_]) = ("root", &["root"]);
    for (message, code, part) in [
        (first, "stale_generation", "older than update 2"),
        (update_by_hand(&site, "root", 2, &[root]), "fork", "other content"),
        (update_by_hand(&site, "root", 3, &[("ops", &["root"])]), "locked_out", "lock everyone"),
        (update_by_hand(&site, "ops", 3, &[("ops", &["root"])]), "bad_signature", "root role"),
    ] {
        site.broker.retain("desired", &message);
        await_warning(&site.devices[0], code, part);
    }
    assert_eq!(site.count("trust"), 2);

    site.broker.retain("desired", &update_by_hand(&site, "root", 3, &[root]));
    until(|| site.count("trust") == 3);
    assert_eq!(site.devices[0].run("status")["warnings"], json!([]));
    site.devices[0].refuses(&format!("install {}", site.operator.release(1, "")), "bad_signature");
}

#[test]
fn no_update_touches_a_configs_own_keys_or_a_device_without_a_root_key() {
    let mut site = Site::under_root(&[""]);
    site.operator.run("key new ci --no-password");
    let (ops, root) = (site.operator.path("ops.pub"), site.operator.path("root.pub"));
    site.add(Device::scripted(json!({})), &format!("trust.root_keys = [{root:?}]"));
    site.add(Device::scripted(json!({})), "");
    (1..=2).for_each(|number| site.start(number));
    site.await_ready();
    assert_has(&site.grant("ci", "release,rollout", "root")["warnings"], "cam-2");
    site.operator.run(&format!("fleet trust remove {ops:?} --key root.key"));
    until(|| site.operator.run("fleet trust status")["devices"][0]["update"] == 3);
    assert_eq!(site.operator.run("fleet trust status")["devices"][2]["state"], "no_root");

    site.roll_out(1, "");
    site.await_live("-11");
    until(|| site.devices[0].run("status")["refused"]["code"] == "bad_signature");
    // A device that uses no roles reports no more than it did before there were any.
    assert!(document_in(&site.broker.retained("devices/cam-2/state")).get("trust").is_none());

    // Taking the root key from a config takes all that it has vouched for.
    site.operator.run("release create model.onnx --name other --version 1 --key ci.key --out www/other");
    let line = format!("install {:?}", site.operator.path("www/other"));
    site.devices[2].refuses(&line, "bad_signature");
    site.devices[0].run(&line);
    site.devices[1].configure("trust.root_keys = []");
    site.devices[1].run("reload");
    site.devices[1].refuses(&line, "bad_signature");
}

#[test]
fn a_checkout_that_lacks_an_update_neither_hides_nor_undoes_it() {
    let mut site = Site::under_root(&[""]);
    site.grant("ci", "release", "root");
    site.roll_out(1, "--wait");
    let behind = read(site.operator.path("fleet.trust.json"));
    site.stop(0);
    site.operator.run("fleet trust remove ci --key root.key");

    // As git on Windows leaves it.
    site.operator.write("fleet.trust.json", format!("\u{feff}{}", behind.replace('\n', "\r\n")));
    assert_has(&site.operator.run("fleet trust status")["warnings"], "trust update 3");
    site.roll_out(2, "");
    site.start(0);
    site.await_live("2");
    assert_eq!(site.await_trust()["devices"][0]["update"], 3);
    assert_eq!(site.grant("other", "rollout", "root")["update"], 4);
    assert_eq!(site.grant("other", "rollout", "root")["update"], 4, "a retried step adds nothing");
    assert!(!site.await_trust()["keys"].to_string().contains(&site.key("ci").id()));

    // Nor does a broker that comes back from a backup, with today's desired state and yesterday's keys.
    let backup = site.broker.retained("desired");
    site.stop(0);
    site.operator.run("fleet trust remove other --key root.key");
    site.broker.retain("desired", &backup);
    site.fleet("advance");
    site.start(0);
    assert_eq!(site.await_trust()["devices"][0]["update"], 5);
}
