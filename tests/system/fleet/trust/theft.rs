//! What a controller's key can do, and what it cannot, even in the wrong hands.

use super::*;
use stoker::base::document::Document;
use stoker::release::keys::Signed;
use stoker::release::{NamedFile, Supplement, supplement::Export};

/// `cam-0` is a builder that the root key has vouched for, and `cam-1` never builds.
fn site_with_a_controller() -> Site {
    let site = Site::under_root(&["", "idle.build = 'never'"]);
    site.grant("controller", "rollout", "root");
    site.enroll(0, "--builder");
    assert_has(&site.await_trust()["warnings"], "nobody has vouched for the builder cam-0");
    let vouch = |number: usize| {
        let fingerprint = site.devices[number].run("identity")["fingerprint"].take();
        format!("fleet trust add --builder cam-0 --fingerprint {fingerprint} --key root.key")
    };
    site.operator.refuses(&vouch(1), "bad_key");
    site.operator.run(&vouch(0));
    let status = site.await_trust();
    assert_eq!(json!([status["exposed"], status["warnings"]]), json!([{}, []]));
    site.operator.run(&site.rollout_line(1, "--wait").replace("ops.key", "controller.key"));
    assert_eq!((site.live(), site.devices[1].live()["origin"].take()), ("11".into(), json!("prebuilt")));
    site
}

/// Orders a release with none of the checks that the operator's commands make.
fn order(site: &Site, generation: u64, version: u8, supplement: Option<&Signed>) {
    let folder = format!("www/{version}");
    if let Some(signed) = supplement {
        let path = format!("{folder}/supplements/{}.json", signed.id());
        site.operator.write(&path, &signed.text);
        site.operator.write(&format!("{path}.minisig"), &signed.signature);
    }
    let target = json!({
        "release": sha256(read(site.operator.path(&format!("{folder}/release.json"))).as_bytes()),
        "urls": [format!("{}/{version}", site.host.url)],
        "supplements": Vec::from_iter(supplement.map(Signed::id)),
    });
    let desired = json!({
        "kind": "desired_state", "format": 1, "fleet": "default", "generation": generation, "models": {"det": target},
    });
    site.broker.retain("desired", &signed_by_hand(&site.operator, "controller.key", &desired));
    until(|| site.devices[1].run("status")["generation"] == generation);
}

#[track_caller]
fn await_refusal(device: &Device, part: &str) {
    device.await_status(|status| {
        status["error"]["code"] == "bad_signature"
            && status["error"]["message"].as_str().unwrap().contains(part)
    });
}

#[test]
fn a_stolen_controller_key_runs_no_model_and_is_removed_from_afar() {
    let site = site_with_a_controller();
    site.operator.write("own.onnx", Onnx::new(9).bytes());
    site.operator.run("release create own.onnx --name det --version 9 --key controller.key --out www/9");
    let line = site.rollout_line(9, "").replace("ops.key", "controller.key");
    assert_has(site.operator.refuses(&line, "bad_signature"), "as a release key");

    // The highest generation there is would shut the operator out for good, if it outlived its key.
    order(&site, u64::MAX, 9, None);
    site.devices.iter().for_each(|device| await_refusal(device, "does not have the release role"));
    let promotion = update_by_hand(&site, "controller", 9, &[("controller", &["root", "release"])]);
    site.broker.retain("desired", &promotion);
    site.devices.iter().for_each(|device| await_warning(device, "bad_signature", "root role"));
    assert_eq!(site.live(), "11");
    assert_eq!(site.devices[0].pids("build").len(), 1);

    site.operator.run("fleet trust remove controller --successor ops.key --force --key root.key");
    site.await_settled();
    site.roll_out(2, "--wait");
    assert_eq!(site.live(), "22");
}

#[test]
fn a_stolen_controller_key_runs_no_plan_that_a_vouched_builder_did_not_sign() {
    let mut site = site_with_a_controller();
    site.stop(0);
    let thief = Device::scripted(json!({}));
    thief.install(9, "");
    thief.run("export det --out export");
    let plan = Export::load(&thief.path("export/export.json")).unwrap().plan;
    site.operator.release(2, "");
    let file = site.operator.path(&format!("www/2/files/{}", plan.file.sha256));
    std::fs::copy(thief.path("export/model.plan"), file).unwrap();
    let release = sha256(read(site.operator.path("www/2/release.json")).as_bytes()).parse().unwrap();
    let class = plan.class.clone().unwrap();
    let supplement = Supplement { release, class, plan: Some(plan.clone()), timing_cache: None };
    // A device remembers a refusal by the document's hash, so each case has other bytes.
    let text = |case: usize| supplement.to_pretty() + &"\n".repeat(case);

    let controller = site.key("controller");
    let [builder, other_device] =
        [0, 1].map(|number| load_key(&site.devices[number].path("state/device.key")));
    let passed_on = |by: &SigningKey, text: String| controller.countersign(&by.sign(text).unwrap()).unwrap();
    let borrowed = Signed { text: text(4), ..builder.sign(text(0)).unwrap() };
    let mut with_plugin = supplement.clone();
    let plugin = NamedFile { path: "libown.so".parse().unwrap(), file: plan.file };
    with_plugin.plan.as_mut().unwrap().plugins.push(plugin);
    let cases = [
        (controller.sign(text(1)).unwrap(), "neither a release key nor a builder"),
        (passed_on(&controller, text(2)), "by the same key"),
        (passed_on(&other_device, text(3)), "which is not trusted"),
        (controller.countersign(&borrowed).unwrap(), "changed after it was signed"),
        (builder.sign(text(5)).unwrap(), "does not have the release role"),
        (passed_on(&builder, with_plugin.to_pretty()), "no plugins but those of its release"),
    ];
    for (generation, (signed, refusal)) in (100..).zip(&cases) {
        order(&site, generation, 2, Some(signed));
        await_refusal(&site.devices[1], refusal);
        assert_eq!(site.live(), "11");
    }
    assert!(!site.devices[1].path(&format!("state/blobs/{}", plan.file.sha256)).exists());

    // So it is the signatures alone that kept this plan out.
    order(&site, 200, 2, Some(&passed_on(&builder, text(0))));
    assert_eq!(site.devices[1].await_live("2")["sha256"], plan.file.sha256.to_string());
}

#[test]
fn status_names_the_devices_where_a_controllers_key_can_do_everything() {
    let mut site = Site::under_root(&[""]);
    site.grant("controller", "rollout", "root");
    site.add(
        Device::scripted(json!({})),
        &format!("trust.keys = [{:?}]", site.operator.path("controller.pub")),
    );
    site.start(1);
    site.await_ready();
    site.enroll(1, "--builder");
    let id = site.key("controller").id();
    assert_eq!(site.operator.run("fleet trust status")["exposed"], json!({&id: ["cam-1"]}));
    assert_has(site.operator.text("fleet trust status"), &format!("{id} can do everything on cam-1"));
    site.operator.refuses("fleet trust add --builder cam-1 --key root.key", "bad_config");
    site.operator.refuses("fleet trust add --builder cam-0 --key root.key", "unknown_device");
}
