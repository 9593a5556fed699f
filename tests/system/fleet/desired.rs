//! One device and its desired state.

use super::*;
use std::process::Command;

struct Fleet {
    broker: Broker,
    operator: Operator,
    host: Host,
    device: Device,
}

impl Fleet {
    /// These tests sync many times, and each sync would probe a real TensorRT again.
    fn new() -> Self {
        Self::with(Device::scripted(json!({})))
    }

    fn with(device: Device) -> Self {
        let broker = Broker::start();
        let operator = Operator::on(&broker);
        Self { host: operator.host(), device: operator.enrol(device, &broker), operator, broker }
    }

    fn publish(&self, version: u8, flags: &str) -> Value {
        self.operator.release(version, "");
        self.operator.roll_out(version, &self.host, flags)
    }

    fn synced_version(&self) -> Value {
        self.device.run("sync")["models"][0]["version"].take()
    }

    fn signed_by_hand(&self, signer: &Operator, changes: Value) -> Vec<u8> {
        let mut document = json!({"kind": "desired_state", "format": 1, "fleet": "default", "generation": 50, "models": {"det": {"remove": true}}});
        document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        signed_by_hand(signer, "ops.key", &document)
    }
}

#[test]
fn a_published_release_is_pulled_built_activated_recorded_and_reported() {
    let fleet = Fleet::with(Device::real(RTX_1_7));
    let daemon = fleet.device.start();
    fleet.device.refuses("run", "busy");
    assert_eq!(fleet.publish(1, "")["generation"], 1);
    let report = fleet.operator.await_report(|report| report["models"][0]["state"] == "installed");
    let model = ["name", "version", "runtime", "class", "verified"].map(|key| &report["models"][0][key]);
    let class = format!("nogpu-{}-rtx{RTX_1_7}", std::env::consts::ARCH);
    assert_eq!(
        json!([report["id"], report["online"], model]),
        json!(["cam", true, ["det", "1", "default", class, false]])
    );
    assert_eq!(
        fleet.device.run("list")[0]["sha256"],
        sha256(&std::fs::read(fleet.device.current("model.plan")).unwrap())
    );
    let verified = Command::new("minisign")
        .args(["-V", "-p", "ops.pub", "-m", "www/1/release.json"])
        .current_dir(fleet.operator.path(""))
        .output();
    assert!(verified.unwrap().status.success());
    drop(daemon);
    fleet.operator.await_report(|report| report["online"] == false);
}

#[test]
fn a_device_that_was_away_goes_straight_to_the_newest_and_reports_before_it_leaves() {
    let fleet = Fleet::with(Device::real(RTX_1_7));
    (1..=3).for_each(|version| drop(fleet.publish(version, "")));
    assert_eq!((fleet.synced_version(), fleet.device.count("built")), (json!("3"), 1));
    let report = &fleet.operator.run("fleet status")["devices"][0];
    assert_eq!(
        json!([report["online"], report["generation"], report["models"][0]["state"]]),
        json!([false, 3, "installed"])
    );
}

#[test]
fn nothing_forged_replayed_misaddressed_or_malformed_changes_what_is_live() {
    let fleet = Fleet::new();
    fleet.publish(1, "");
    let first = fleet.broker.retained("desired");
    fleet.publish(2, "");
    fleet.device.run("sync");
    let ours = |changes| fleet.signed_by_hand(&fleet.operator, changes);
    let cases = [
        (first.clone(), "stale_generation"),
        (ours(json!({"generation": 2})), "fork"),
        (fleet.signed_by_hand(&Operator::new(), json!({})), "bad_signature"),
        (
            String::from_utf8(first).unwrap().replace("\"generation\":1", "\"generation\":9").into(),
            "bad_signature",
        ),
        (ours(json!({"fleet": "other"})), "bad_signature"),
        (ours(json!({"device": "cam"})), "bad_signature"),
        (ours(json!({"kind": "release"})), "bad_document"),
        (ours(json!({"models": {"../det": {"remove": true}}})), "bad_document"),
        (ours(json!({"format": 2})), "newer_format"),
        (vec![0xff; 20], "bad_signature"),
        (vec![b'['; 200_000], "too_large"),
    ];
    for (payload, code) in cases {
        fleet.broker.retain("desired", &payload);
        let status = fleet.device.attempt("sync").1;
        assert_eq!(
            json!([status["refused"]["code"], status["generation"], fleet.device.live()["version"]]),
            json!([code, 2, "2"])
        );
    }
    fleet.broker.retain("desired", &ours(json!({"models": {}})));
    assert_eq!(fleet.synced_version(), "2", "absence never deletes");
    fleet.broker.retain("desired", &ours(json!({"generation": 51})));
    fleet.device.run("sync");
    assert_eq!(fleet.device.run("list"), json!([]));
}

#[test]
fn with_no_key_nothing_is_obeyed_and_removing_a_key_removes_its_generations() {
    let fleet = Fleet::new();
    fleet.publish(1, "");
    fleet.device.run("sync");
    fleet.broker.retain("desired", &fleet.signed_by_hand(&fleet.operator, json!({"models": {}})));
    assert_eq!(fleet.device.run("sync")["generation"], 50);
    fleet.device.configure("trust.keys = []");
    fleet.device.refuses("sync", "bad_signature");
    fleet.device.run("rebuild det");

    let successor = Operator::on(&fleet.broker);
    let device = successor.trusted_by(fleet.device);
    successor.release(2, "");
    successor.roll_out(2, &successor.host(), "");
    assert_eq!(device.run("sync")["models"][0]["version"], "2");
}

#[test]
fn a_change_on_the_device_wins_until_unpin_and_is_reported() {
    let fleet = Fleet::new();
    for version in [1, 2] {
        fleet.publish(version, "");
        fleet.device.run("sync");
    }
    fleet.device.run("rollback det");
    fleet.publish(3, "");
    assert_eq!(fleet.synced_version(), "1");
    assert_eq!(fleet.operator.run("fleet status")["devices"][0]["models"][0]["pinned"], true);
    assert_has(&fleet.device.run("why det")["notes"], "the fleet wants version 3");
    fleet.device.run("unpin det");
    assert_eq!(fleet.synced_version(), "3");
    fleet.device.run("remove det");
    assert_eq!(fleet.synced_version(), Value::Null);
}

#[test]
fn a_devices_own_document_outranks_the_fleets_and_a_staged_release_waits() {
    let fleet = Fleet::new();
    fleet.publish(1, "--device cam");
    fleet.publish(2, "");
    assert_eq!(fleet.synced_version(), "1");
    fleet.publish(3, "--device cam --stage");
    assert_eq!(
        (&fleet.device.run("sync")["models"][0]["state"], &fleet.device.live()["version"]),
        (&json!("staged"), &json!("1"))
    );
    fleet.publish(3, "--device cam");
    assert_eq!(fleet.synced_version(), "3");
}

#[test]
fn the_fleet_file_keeps_its_comments_and_a_stale_copy_is_refused() {
    let fleet = Fleet::new();
    fleet.publish(1, "");
    let path = fleet.operator.path("fleet.toml");
    let stale = read(&path).replace("[all.models.det]", "# Approved on Monday\n[all.models.det]");
    write(&path, format!("\u{feff}{}", stale.replace('\n', "\r\n")));
    fleet.publish(2, "");
    assert_has(read(&path), "# Approved on Monday\r\n[all.models.det]\r\nversion = \"2\"");
    fleet
        .operator
        .run("release create model.onnx --name det --version 2 --key ops.key --out other --workspace 64");
    fleet.operator.refuses("fleet rollout other --key ops.key", "version_conflict");
    write(&path, stale);
    fleet.operator.refuses("fleet rollout www/1 --key ops.key", "stale_generation");
}

#[test]
fn a_wiped_broker_gets_the_devices_state_again() {
    let mut fleet = Fleet::new();
    let _daemon = fleet.device.start();
    fleet.publish(1, "");
    fleet.device.await_live("1");
    fleet.broker.restart();
    fleet.operator.await_report(|report| report["online"] == true && report["models"][0]["version"] == "1");
}

#[test]
fn the_link_runs_over_tls_with_a_client_certificate_and_a_password() {
    let operator = Operator::new();
    certificates::issue(&operator);
    let mut add_user = Command::new("mosquitto_passwd");
    add_user.args(["-c", "-b", "server/users", "cam", "open sesame"]).current_dir(operator.path(""));
    assert!(add_user.status().unwrap().success());
    let server = operator.path("server").display().to_string();
    let broker = Broker::with(format!(
        "cafile {server}/ca.pem\ncertfile {server}/cert.pem\nkeyfile {server}/key.pem\nrequire_certificate true\n\
         password_file {server}/users\nuser root"
    ));
    operator.write("password", "wrong");
    operator.configure(&broker.config().replace("mqtt://", "mqtts://"));
    operator.refuses("fleet status", "tls_failed");
    operator.configure("[mqtt]\nusername = 'cam'\npassword_file = 'password'");
    operator
        .configure("mqtt.tls = { ca_file = 'ca.pem', cert_file = 'client.pem', key_file = 'client.key' }");
    operator.refuses("fleet status", "access_denied");
    operator.write("password", "open sesame\r\n");
    operator.release(1, "");
    assert_eq!(operator.roll_out(1, &operator.host(), "")["generation"], 1);
}
