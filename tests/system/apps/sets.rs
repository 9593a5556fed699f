//! Models that switch together.

use crate::support::*;
use std::path::PathBuf;

const MEMBERS: [&str; 2] = ["det", "cls"];

/// Signs `det` and `cls` in one version, and returns their folders.
pub fn releases(operator: &Operator, version: u8) -> String {
    let release = |(model, weight): (&str, u8)| {
        operator.write("model.onnx", Onnx::new(weight).bytes());
        let folder = operator.path(&format!("www/{model}-{version}")).display().to_string();
        operator.run(&format!(
            "release create model.onnx --name {model} --version {version} --key ops.key --out {folder}"
        ));
        folder
    };
    MEMBERS.into_iter().zip([version, 100 + version]).map(release).collect::<Vec<_>>().join(" ")
}

fn version_at(device: &Device, folder: &str) -> String {
    let record = read(device.path(&format!("state/models/{folder}/engine.json")));
    serde_json::from_str::<Value>(&record).unwrap_or_default()["version"].as_str().unwrap_or("-").into()
}

fn own_versions(device: &Device) -> [String; 2] {
    MEMBERS.map(|model| version_at(device, &format!("{model}/default/current")))
}

#[track_caller]
pub fn assert_live(device: &Device, version: &str) {
    let in_set = MEMBERS.map(|model| version_at(device, &format!("pair/default/current/{model}")));
    assert_eq!([in_set, own_versions(device)], [[version; 2]; 2]);
}

/// With an app that uses both models by their own paths, and refuses a set while `refuse-VERSION` exists.
fn with_app(device: Device) -> Device {
    let plans = "state/models/det/default/current/model.plan state/models/cls/default/current/model.plan";
    let reload = "echo $STOKER_MODEL $STOKER_VERSION >>reloads; [ -e refuse-$STOKER_VERSION ] ||";
    device.write("reload", format!("{reload} sha256sum {plans} >serving || true"));
    device.configure(
        "[apps.cam]\nmodels = ['det', 'cls']\nreload.command = 'sh reload'\nconfirm = { file = 'serving', within = '300ms' }",
    );
    device
}

fn install(operator: &Operator, version: u8, flags: &str) -> String {
    format!("install {} --together pair --version {version} {flags}", releases(operator, version))
}

#[test]
fn a_set_switches_is_confirmed_and_goes_back_as_one() {
    let operator = Operator::new();
    let device = with_app(operator.trusted_by(Device::real(RTX_1_7)));
    assert_eq!(device.run(&install(&operator, 1, ""))["state"], "serving");
    device.write("refuse-2", "");
    device.refuses(&install(&operator, 2, ""), "not_confirmed");
    assert_live(&device, "1");
    assert_has(&device.run("why cls")["reason"], "with the set pair: failed");

    std::fs::remove_file(device.path("refuse-2")).unwrap();
    assert_eq!(device.run("retry det")["state"], "serving");
    assert_live(&device, "2");
    assert_has(&device.run("why pair")["reason"], "(cls 2, det 2)");
    device.run("gc");
    let status = device.run("rollback cls");
    assert_eq!(
        (&status["set"], &status["state"], &status["pinned"]),
        (&json!("pair"), &json!("serving"), &json!(true))
    );
    assert_live(&device, "1");
    assert_eq!(read(device.path("reloads")), "pair 1\npair 2\npair 1\npair 2\npair 1\n");

    // All lies inside the folder that a container mounts.
    let folder = PathBuf::from(device.run("path pair")["path"].as_str().unwrap());
    let plan = folder.join("det/model.plan").canonicalize().unwrap();
    assert!(plan.starts_with(folder.parent().unwrap().canonicalize().unwrap()));
    assert_eq!(sha256(&std::fs::read(plan).unwrap()), device.live()["sha256"]);
}

#[test]
fn no_member_goes_live_while_another_fails_or_is_staged() {
    let operator = Operator::new();
    let device = operator.trusted_by(Device::scripted(json!({})));
    device.run(&install(&operator, 1, ""));
    assert_eq!(device.run(&install(&operator, 2, "--stage"))["state"], "staged");
    assert_live(&device, "1");

    let list = device.run("list");
    let is_it = |engine: &&Value| engine["model"] == "det" && engine["version"] == "2";
    let plan = list.as_array().unwrap().iter().find(is_it).unwrap()["sha256"].clone();
    device.change_runtime(json!({"cudnn": "9.4.0", "crashes_on_plan": plan}));
    assert_has(device.refuses("activate pair", "builder_crashed"), "det");
    assert_live(&device, "1");
    device.script(json!({"cudnn": "9.4.0"}));
    device.run("retry pair");
    device.run("activate pair");
    assert_live(&device, "2");
}

#[test]
fn a_first_set_goes_back_to_what_served_before_and_guards_its_members() {
    let operator = Operator::new();
    let device = operator.trusted_by(Device::scripted(json!({})));
    releases(&operator, 1).split(' ').for_each(|folder| drop(device.run(&format!("install {folder}"))));
    let device = with_app(device);
    device.run("sync");
    device.write("refuse-2", "");
    device.refuses(&install(&operator, 2, ""), "not_confirmed");
    assert_live(&device, "1");
    device.run(&install(&operator, 3, ""));

    assert_has(
        device.refuses(&device.install_line(9, ""), "version_conflict"),
        "only together with the set pair",
    );
    device.refuses("remove det", "version_conflict");
    device.refuses("install 9.onnx --name pair", "version_conflict");
    device.refuses("install det=9.onnx --together other", "version_conflict");
    device.refuses("install 9.onnx 9.onnx --together other", "bad_arguments");
    device.refuses("install 9.onnx 9.onnx", "bad_arguments");
    let link = device.path("state/models/det/default/current");
    let earlier =
        std::fs::read_dir(link.parent().unwrap()).unwrap().map(|entry| entry.unwrap().file_name()).min();
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(earlier.unwrap(), &link).unwrap();
    device.run("sync");
    assert_live(&device, "3");

    device.run("remove pair");
    assert_eq!(own_versions(&device), ["3", "3"]);
    assert_eq!(device.install(9, "")["set"], Value::Null);
}

#[test]
fn a_new_tensorrt_or_a_damaged_member_brings_a_whole_new_set() {
    let device = Device::scripted(json!({}));
    device.write("det.onnx", Onnx::new(1).bytes());
    device.write("b.onnx", Onnx::new(2).bytes());
    device.run("install det.onnx cls=b.onnx --together pair");
    let in_set = || {
        MEMBERS.map(|model| {
            std::fs::read(device.path(&format!("state/models/pair/default/current/{model}/model.plan")))
                .unwrap()
        })
    };
    let before = in_set();
    std::fs::remove_file(device.current("model.plan")).unwrap();
    device.write("state/models/pair/default/current/det/model.plan", "damaged");
    device.run("sync");
    assert!(in_set() == before);

    device.change_runtime(json!({"tensorrt": "10.7.0.23"}));
    assert_eq!(device.run("status")["models"][2]["state"], "unloadable");
    device.run("sync");
    assert!(in_set().iter().all(|plan| plan[24..26] == [10, 7]));
    assert_eq!(
        device.run("history pair").as_array().unwrap().iter().filter(|it| it["event"] == "activated").count(),
        2
    );
}

fn copy(from: PathBuf, to: PathBuf) {
    assert!(std::process::Command::new("cp").arg("-RP").args([from, to]).status().unwrap().success());
}

#[test]
fn a_set_that_was_stored_in_format_2_opens_whole() {
    let device = Device::scripted(json!({}));
    copy(in_repository("tests/golden/2/set-state"), device.path("state"));
    device.run("sync");
    assert_live(&device, "2");
    assert_eq!(device.run("rollback pair")["members"], json!({"cls": "1", "det": "1"}));
    assert!(device.pids("build").is_empty());
}

#[test]
#[ignore = "writes a sample of format 2 to target/set-state"]
fn write_samples_of_a_set() {
    let (operator, out) = (Operator::new(), in_repository("target/set-state"));
    let device = operator.trusted_by(Device::scripted(json!({})));
    (1..=2).for_each(|version| drop(device.run(&install(&operator, version, ""))));
    let _ = std::fs::remove_dir_all(&out);
    std::fs::create_dir(&out).unwrap();
    for name in ["blobs", "release", "models", "ledger.json"] {
        copy(device.path("state").join(name), out.join(name));
    }
}
