//! Older and newer Stokers in one fleet, under the sample access rules.

use super::*;

const ONLINE: &[u8] = br#"{"kind":"presence","format":1,"online":true,"instance":1}"#;

impl Site {
    /// With one real device, `cam-0`. The broker takes each client's word for its name.
    fn under_access_rules() -> Self {
        let mut site = Self::empty();
        let rules = in_repository("examples/mosquitto/acl");
        site.broker.restart_with(format!("allow_anonymous true\nuser root\nacl_file {}", rules.display()));
        site.operator.configure("mqtt.username = 'operator'");
        site.add(Device::scripted(json!({})), "mqtt.username = 'cam-0'");
        site.start_all();
        site
    }

    /// Enrolls a device that only ever sends `cam-0`'s report, changed. It answers nothing.
    fn add_report(&self, id: &str, flags: &str, change: impl FnOnce(&mut Value)) {
        let mut report = document_in(&self.broker.retained_as(Some("operator"), "devices/cam-0/state"));
        let signer = Operator::new();
        let key = read(signer.path("ops.pub")).lines().nth(1).unwrap().to_owned();
        (report["device"], report["key"]) = (json!(id), json!(key));
        change(&mut report);
        let signed = signed_by_hand(&signer, "ops.key", &report);
        self.broker.retain_as(Some(id), &format!("devices/{id}/state"), &signed);
        self.broker.retain_as(Some(id), &format!("devices/{id}/online"), ONLINE);
        self.operator
            .run(&format!("fleet enroll {id} --fingerprint {} {flags}", &sha256(key.as_bytes())[..32]));
    }
}

fn as_the_first_release(report: &mut Value) {
    report.as_object_mut().unwrap().remove("reads").unwrap();
    report["stoker"] = json!("0.1.0");
}

#[test]
fn devices_that_are_too_old_are_named_never_chosen_and_no_failure() {
    let site = Site::under_access_rules();
    site.enroll(0, "--builder");
    site.add_report("a-old", "--builder", as_the_first_release);
    site.add_report("b-old", "", |report| {
        as_the_first_release(report);
        report["runtimes"][0]["class"]["gpu"]["sm_count"] = json!(4);
    });
    assert_eq!(site.roll_out(1, "--dry-run")["too_old"], json!([]));

    site.operator.release(2, "--no-tf32");
    assert_eq!(site.roll_out(2, "--dry-run")["too_old"], json!(["a-old", "b-old"]));
    assert_has(
        site.operator.text(&site.rollout_line(2, "--dry-run")),
        "a-old, b-old (Stoker 0.1.0 lacks no_tf32",
    );
    site.roll_out_in_vain(2, "--canary a-old", "no_canary");
    let outcome = site.roll_out(2, "--canaries --max-failures 0 --timeout 2m");
    let keys = ["outcome", "too_old", "canaries", "done", "failures"];
    assert_eq!(
        json!(keys.map(|key| &outcome[key])),
        json!(["complete", ["a-old", "b-old"], ["cam-0"], ["cam-0"], []])
    );
    assert_eq!(json!([outcome["builds"][0]["builder"], outcome["builds"][1]]), json!(["cam-0", null]));
    assert_eq!(document_in(&site.broker.retained_as(Some("cam-0"), "desired"))["format"], 1);
}

#[test]
fn a_release_with_a_made_up_feature_is_refused_for_that_model_alone() {
    let site = Site::under_access_rules();
    site.operator.release(1, "");
    let mut manifest: Value = serde_json::from_str(&read(site.operator.path("www/1/release.json"))).unwrap();
    let changes = json!({"format": 2, "name": "next", "needs": ["teleport"], "destination": "moon"});
    manifest.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    signed_by_hand(&site.operator, "ops.key", &manifest);
    site.operator.write("www/next/release.json", manifest.to_string());
    site.operator.write("www/next/release.json.minisig", read(site.operator.path("document.json.minisig")));
    assert_has(site.operator.refuses("fleet rollout www/next --key ops.key", "newer_format"), "teleport");

    // As a newer operator would have recorded it.
    let (release, url) = (sha256(manifest.to_string().as_bytes()), &site.host.url);
    let target = format!("[all.models.next]\nversion = '1'\nrelease = '{release}'\nurls = ['{url}/next']\n");
    site.operator.write("fleet.toml", read(site.operator.path("fleet.toml")) + &target);
    assert_eq!(site.roll_out(1, "--wait")["done"], json!(["cam-0"]));
    let status = site.await_status(|status| status["rollouts"][1]["too_old"] == 1);
    assert_eq!(status["rollouts"][1]["failed"], 0);
    assert_has(&status["failures"][0]["message"], "teleport");
}

#[test]
fn a_newer_devices_words_are_shown_as_they_came() {
    let site = Site::under_access_rules();
    site.roll_out(1, "--wait");
    site.add_report("new", "", |report| {
        report["reads"]["features"] = json!(["teleport"]);
        report["mood"] = json!("fine");
        report["runtimes"][0]["class"]["flavour"] = json!("tensorrt_quantum");
        let error = json!({"code": "too_sleepy", "message": "later"});
        let changes =
            json!({"state": "hibernating", "error": error, "class": "orin-next", "origin": "patched", "judged": "mAP 0.99"});
        report["models"][0].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    });
    let status = site.operator.run("fleet status --html page.html");
    let (device, model) = (&status["devices"][1], &status["devices"][1]["models"][0]);
    assert_eq!(
        json!([device["error"], device["reads"]["features"], model["state"], model["error"]["code"]]),
        json!([null, ["teleport"], "hibernating", "too_sleepy"])
    );
    assert_eq!(model["origin"], "patched");
    assert_eq!(json!([status["rollouts"][0]["done"], status["rollouts"][0]["devices"]]), json!([1, 2]));
    let page = read(site.operator.path("page.html"));
    for word in ["hibernating", "too_sleepy", "orin-next"] {
        assert_has(&page, word);
        assert_has(site.operator.text("fleet status"), word);
    }
    assert_has(page, "mAP 0.99");
    site.add_report("tested", "", |report| report["models"][0]["judged"] = json!("top-1 agrees"));
    assert_has(site.operator.text("fleet status"), "top-1 agrees");
}

#[test]
fn a_model_that_a_report_leaves_out_is_unseen_until_a_rollout_asks_for_it() {
    let site = Site::scripted(1);
    site.roll_out(1, "--wait");
    // It is not enrolled, so that its report can be changed; its answers are its own.
    site.operator.write("fleet.toml", read(site.operator.path("fleet.toml")).replace("fingerprint =", "#"));
    site.await_settled();
    site.await_status(|status| status["rollouts"][0]["done"] == 1);
    let mut report = document_in(&site.broker.retained("devices/cam-0/state"));
    (report["models"], report["models_left_out"]) = (json!([]), json!(1));
    site.broker.retain("devices/cam-0/state", &signed_by_hand(&site.operator, "ops.key", &report));
    let progress = site.operator.run("fleet status")["rollouts"][0].take();
    assert_eq!(json!([progress["done"], progress["unseen"]]), json!([0, 1]));
    site.operator.refuses("fleet why cam-0 det", "too_large");

    site.operator.configure(&relay(&site.broker, || {
        |packet: &mut Packet| !packet.is_on("/state") || packet.is_retained()
    }));
    let outcome = site.roll_out(1, "--wait --timeout 1m");
    assert_eq!(outcome["done"], json!(["cam-0"]));
}

#[test]
fn a_fleet_file_of_a_newer_stoker_is_refused_and_left_as_it_is() {
    let site = Site::empty();
    let (rollout, enroll) = (site.rollout_line(1, ""), format!("fleet enroll cam --fingerprint {:032}", 0));
    for rest in ["fleet = 'default'\n", "[all]\nroles = ['ci']\n"] {
        site.operator.write("fleet.toml", format!("format = 3\n{rest}"));
        for line in [&rollout, &enroll, "fleet status", "fleet forget cam", "fleet publish --key ops.key"] {
            assert_has(site.operator.refuses(line, "newer_format"), "upgrade Stoker");
        }
        assert_eq!(read(site.operator.path("fleet.toml")), format!("format = 3\n{rest}"));
    }
}
