//! Keys, credentials and stored desired state that cannot be read. They are not taken for removed.

use super::*;

#[test]
fn local_commands_and_the_daemon_need_no_trusted_key() {
    let (operator, stranger, device) = (Operator::new(), Operator::new(), serving_up_to(4));
    device.write("empty.pub", "");
    std::fs::create_dir(device.path("folder.pub")).unwrap();
    for (key, version) in [("absent.pub", "3"), ("empty.pub", "2"), ("folder.pub", "1")] {
        device.configure(&format!("trust.keys = ['{key}', '{}']", operator.path("ops.pub").display()));
        assert_eq!(device.run("rollback det")["version"], version);
        assert_has(&device.run("status")["warnings"], key);
    }
    let _daemon = device.start();
    assert_has(&device.run("status")["warnings"], "folder.pub");
    assert_eq!(device.run(&format!("install {}", operator.release(5, "")))["version"], "5");
    assert_has(device.refuses(&format!("install {}", stranger.release(6, "")), "io_failed"), "folder.pub");
}

#[test]
fn while_a_key_is_away_nothing_new_is_obeyed_and_nothing_is_forgotten() {
    let (_broker, operator, device) = in_a_fleet();
    let host = operator.host();
    std::fs::copy(operator.path("ops.pub"), device.path("ops.pub")).unwrap();
    device.configure("trust.keys = ['ops.pub']");
    (1..=2).for_each(|version| drop(operator.release(version, "")));
    operator.roll_out(1, &host, "--stage");
    device.run("sync");
    operator.roll_out(2, &host, "");

    device.write("ops.pub", "");
    let _daemon = device.start();
    assert_has(&operator.await_report(|device| device["error"]["code"] == "bad_key")["warnings"], "ops.pub");
    device.run("gc");
    assert_eq!(device.await_state("staged")["wanted"], "1");

    std::fs::copy(operator.path("ops.pub"), device.path("ops.pub")).unwrap();
    device.run("sync");
    device.await_live("2");
    assert_eq!(device.run("status")["warnings"], json!([]));
}

#[test]
fn stored_desired_state_that_cannot_be_read_lets_no_replay_in() {
    let (broker, operator, device) = in_a_fleet();
    let host = operator.host();
    (1..=2).for_each(|version| drop(operator.release(version, "")));
    operator.roll_out(1, &host, "");
    let old = broker.retained("desired");
    operator.roll_out(2, &host, "");
    device.run("sync");
    broker.retain("desired", &old);

    // A link to itself cannot be read, but could be replaced.
    let stored = device.path("state/desired/fleet.json");
    std::fs::rename(&stored, device.path("kept")).unwrap();
    std::os::unix::fs::symlink("fleet.json", &stored).unwrap();
    assert_has(device.refuses("sync", "io_failed"), "fleet.json");
    assert_eq!(device.run("why det")["wanted"], "2");
    std::fs::rename(device.path("kept"), &stored).unwrap();
    assert_eq!(device.run("sync")["generation"], 2);
}

#[test]
fn a_missing_password_file_keeps_the_daemon_from_the_broker_and_from_nothing_else() {
    let (_broker, _operator, device) = in_a_fleet();
    device.configure("mqtt.username = 'cam'\nmqtt.password_file = 'password'");
    let _daemon = device.start();
    assert_has(&device.run("status")["broker"]["error"], "password");
    device.install(1, "");
    device.write("password", "secret");
    assert_eq!(device.run("sync")["broker"]["connected"], true);
}

#[test]
fn an_owner_record_that_cannot_be_read_does_not_pass_a_cloned_key() {
    let device = Device::bare();
    let original = device.run("identity")["fingerprint"].take();
    let record = device.path("state/owner.json");
    std::fs::rename(&record, device.path("kept")).unwrap();
    std::os::unix::fs::symlink("owner.json", &record).unwrap();
    device.configure("device_id = 'clone'");
    assert_has(device.refuses("identity", "io_failed"), "owner.json");
    std::fs::rename(device.path("kept"), &record).unwrap();
    assert_ne!(device.run("identity")["fingerprint"], original);
}

#[test]
fn an_engine_that_cannot_be_read_is_not_taken_for_none() {
    let device = serving_up_to(1);
    let mend = make_unreadable(device.current("engine.json"));
    for line in ["list", "path det"] {
        assert_has(device.refuses(line, "io_failed"), "engine.json");
    }
    assert_has(&device.run("status")["warnings"], "engine.json");
    mend();
    assert_eq!(device.run("path det")["version"], "1");
}
