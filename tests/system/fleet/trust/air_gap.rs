//! A site with no network: keys without a broker, a bundle on the way there, and reports on the way back.

use super::*;
use std::process::Command;

/// With `www/1` of `det`, and `www/cls`.
fn operator_with_two_models() -> Operator {
    let operator = Operator::new();
    operator.release(1, "");
    operator.write("cls.onnx", Onnx::new(5).bytes());
    operator.write("labels.txt", "cat\ndog\n");
    operator.run(
        "release create cls.onnx --name cls --version 5 --side-file labels.txt --key ops.key --out www/cls",
    );
    operator
}

fn set_up(operator: &Operator, device: Device, flags: &str) -> (Device, Value) {
    let joined = device.run(&format!("setup {}", flags.replace('@', operator.path("").to_str().unwrap())));
    (device, joined)
}

fn versions(device: &Device) -> Value {
    let engines = device.run("list");
    let live = engines.as_array().unwrap().iter().filter(|engine| engine["active"] == true);
    live.map(|engine| {
        format!("{} {}", engine["model"].as_str().unwrap(), engine["version"].as_str().unwrap())
    })
    .collect()
}

#[test]
fn a_bundle_goes_to_a_site_with_no_network_and_signed_reports_come_back() {
    let operator = operator_with_two_models();
    let (builder, _) = set_up(&operator, Device::real(RTX_1_7), "--trust @ops.pub --device-id lab");
    let (device, joined) = set_up(&operator, Device::real(RTX_1_7), "--trust @ops.pub --label site=mine");
    operator.run(&format!("fleet enroll cam --fingerprint {}", joined["fingerprint"]));
    builder.run(&format!("install {:?}", operator.path("www/1")));
    builder.run(&format!("export det --out {:?}", operator.path("export")));
    operator.run("release supplement www/1 export --key ops.key");
    let made = operator.run("release bundle www/1 www/cls --out stick/site.zip");
    let (bundle, stick) = (operator.path("stick/site.zip"), operator.path("stick"));
    assert_eq!(made["sha256"], sha256(&std::fs::read(&bundle).unwrap()));

    device.run(&format!("report --out {:?}", stick.join("before")));
    let installed = device.run(&format!("install {bundle:?} --sha256 {}", made["sha256"]));
    let origins = [0, 1].map(|index| &installed["models"][index]["origin"]);
    assert_eq!(json!([origins, versions(&device)]), json!([["prebuilt", "built"], ["cls 5", "det 1"]]));
    assert_eq!(read(device.path("state/models/cls/default/current/labels.txt")), "cat\ndog\n");
    let _daemon = builder.start();
    [&builder, &device].iter().for_each(|each| drop(each.run(&format!("report --out {stick:?}"))));

    // As Windows and macOS leave a stick.
    let report = read(stick.join("cam.report.json"));
    std::fs::remove_file(stick.join("cam.report.json")).unwrap();
    write(&stick.join("CAM.report (1).JSON"), format!("\u{feff}{}", report.replace('\n', "\r\n")));
    write(&stick.join("._cam.report.json"), [0, 5, 22, 7]);
    let status = operator.run("fleet status --reports stick stick/before");
    let summary = |device: &Value| {
        json!([
            device["id"],
            device["enrolled"],
            device["models"].as_array().unwrap().len(),
            device["last_seen"].is_string()
        ])
    };
    let devices = Vec::from_iter(status["devices"].as_array().unwrap().iter().map(summary));
    assert_eq!(
        json!([devices, status["warnings"]]),
        json!([[["cam", true, 2, true], ["lab", false, 1, true]], []])
    );

    let (impostor, _) = set_up(&operator, Device::bare(), "--trust @ops.pub");
    impostor.run(&format!("report --out {:?}", stick.join("impostor")));
    assert_has(
        operator.refuses("fleet status --reports stick/impostor", "bad_signature"),
        "not the enrolled one",
    );
    operator.write("edited.json", report.replace("mine", "moon"));
    operator.write("cut.json", &report[..200]);
    let status = operator.run("fleet status --reports stick/before edited.json cut.json");
    assert_eq!(status["devices"][0]["models"], json!([]));
    ["changed after it was signed", "not a whole file"]
        .iter()
        .for_each(|part| assert_has(&status["warnings"], part));
    operator.refuses("fleet status --reports www", "file_missing");
}

#[test]
fn a_bundle_that_is_damaged_repacked_or_not_trusted_is_refused_with_its_cause() {
    let operator = operator_with_two_models();
    let (device, _) = set_up(&operator, Device::scripted(json!({})), "--trust @ops.pub");
    operator.run("key new other --no-password");
    operator.run("release create cls.onnx --name foreign --version 1 --key other.key --out www/foreign");
    operator.release(2, "");
    operator.refuses("release bundle www/1 www/2 --out site.zip", "version_conflict");
    operator.configure("trust.keys = ['ops.pub']");
    assert_has(&operator.run("release bundle www/1 www/foreign --out mixed.zip")["warnings"], "foreign");
    assert_has(
        device.refuses(&format!("install {:?}", operator.path("mixed.zip")), "bad_signature"),
        "foreign",
    );

    operator.run("release bundle www/1 www/cls --out site.zip");
    let mut bytes = std::fs::read(operator.path("site.zip")).unwrap();
    device.write("whole.zip", &bytes);
    assert_eq!(device.run("inspect whole.zip")["releases"][1]["name"], "cls");
    device.write("cut.zip", &bytes[..bytes.len() / 2]);
    assert_has(device.refuses("install cut.zip", "bad_document"), "copy it again");
    device.refuses(&format!("install whole.zip --sha256 {}", sha256(b"")), "hash_mismatch");
    assert_has(device.refuses("install whole.zip --name seg", "unknown_model"), "det, cls");
    for arguments in [&["-e", "whole.zip", "unpacked"], &["-c", "repacked.zip", "unpacked"]] {
        let mut zipfile = Command::new(tool("dev/bin/python"));
        assert!(
            zipfile
                .args(["-m", "zipfile"])
                .args(arguments)
                .current_dir(device.path(""))
                .status()
                .unwrap()
                .success()
        );
    }
    assert_has(device.refuses("install repacked.zip", "bad_document"), "unpack it");
    assert_eq!(device.run("status")["models"], json!([]));

    // One wrong bit costs one release, and no other.
    let model = Onnx::new(1).bytes();
    let at = bytes.windows(model.len()).position(|window| window == model).unwrap();
    bytes[at + 9] ^= 1;
    device.write("flipped.zip", &bytes);
    assert_has(device.refuses("install flipped.zip", "hash_mismatch"), "det");
    assert_eq!(versions(&device), json!(["cls 5"]));
    assert_eq!(device.run("install whole.zip --name det --stage")["models"][0]["state"], "staged");
    device.run("install unpacked/det");
    assert_eq!(versions(&device), json!(["cls 5", "det 1"]));

    operator.run("release together www/2 www/cls --name camera --version 7 --key ops.key --out www/camera");
    operator.run("release bundle www/camera --out set.zip");
    device.run(&format!("install {:?}", operator.path("set.zip")));
    assert_eq!(versions(&device), json!(["cls 5", "det 2"]));

    operator.write(&format!("www/1/files/{}", sha256(&model)), "damaged");
    operator.refuses("release bundle www/1 --out bad.zip", "hash_mismatch");
    assert!(!operator.path("bad.zip").exists());
}

#[test]
fn a_bundle_carries_a_change_of_key_that_an_older_bundle_cannot_undo() {
    let operator = operator_with_two_models();
    for key in ["root", "next"] {
        operator.run(&format!("key new {key} --no-password"));
    }
    operator.configure("trust.root_keys = ['root.pub']");
    let (device, _) = set_up(&operator, Device::scripted(json!({})), "--trust @ops.pub");
    device.refuses("setup --clear trust", "bad_arguments");
    assert_has(device.refuses("setup --username cam", "bad_arguments"), "--broker");
    let (device, _) = set_up(&operator, device, "--trust-root @root.pub --clear trust");
    let install = |name: &str| format!("install {:?}", operator.path(name));
    operator.run("fleet trust add ops.pub --role release --key root.key");
    operator.run("release bundle www/1 --out old.zip");
    device.run(&install("old.zip"));

    operator.run("fleet trust add next.pub --role release --key root.key");
    operator.run("release sign www/cls --key next.key");
    operator.run("fleet trust remove ops --key root.key");
    assert_eq!(operator.run("release bundle www/cls --out new.zip")["warnings"], json!([]));
    let _daemon = device.start();
    device.run(&install("new.zip"));
    assert_eq!(versions(&device), json!(["cls 5", "det 1"]));
    device.refuses(&install("old.zip"), "bad_signature");
    assert_eq!(device.run("status")["warnings"], json!([]));
    assert_eq!(operator.run("fleet trust status")["update"], 3);
}

#[test]
fn the_samples_of_a_bundle_a_trust_file_and_a_carried_report_still_open() {
    let samples = in_repository("tests/golden/2/air-gap");
    let device = Device::scripted(json!({}));
    device.configure(&format!("trust.root_keys = [{:?}]", samples.join("root.pub")));
    device.run(&format!("install {:?}", samples.join("site.zip")));
    assert_eq!(versions(&device), json!(["det 1"]));
    let status = device.run(&format!("fleet status --reports {samples:?}"));
    assert_eq!(json!([status["devices"][0]["id"], status["warnings"]]), json!(["cam", []]));
    device.write("fleet.trust.json", read(samples.join("fleet.trust.json")));
    device.configure("fleet_file = 'fleet.toml'");
    let status = device.run("fleet trust status");
    assert_eq!(json!([status["update"], status["warnings"]]), json!([1, []]));
}
