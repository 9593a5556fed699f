//! One device with the real builder, and no broker or key.

use crate::support::*;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn a_model_is_built_once_and_again_only_when_a_weight_changes() {
    let device = Device::real(RTX_1_7);
    device.write("model.onnx", Onnx::new(1).bytes());
    let first = device.run("install model.onnx --name det");
    assert_eq!(device.run("install model.onnx --name det")["sha256"], first["sha256"]);
    assert_eq!(device.count("built"), 1);
    device.write("model.onnx", Onnx::new(2).bytes());
    assert_ne!(device.run("install model.onnx --name det")["sha256"], first["sha256"]);
    assert_eq!(device.count("built"), 2);

    let printed = String::from_utf8(device.command("path det").output().unwrap().stdout).unwrap();
    assert_eq!(printed.trim(), device.current("model.plan").to_str().unwrap());
    let plan = std::fs::read(printed.trim()).unwrap();
    let list = device.run("list");
    let summary =
        ["model", "runtime", "active", "verified", "origin", "tensorrt", "sha256"].map(|key| &list[1][key]);
    assert_eq!(json!(summary), json!(["det", "default", true, false, "built", RTX_1_7, sha256(&plan)]));
    assert!(plan.starts_with(b"vtrt") && list[0]["active"] == false);

    let database = rusqlite::Connection::open(device.path("state/inventory.db")).unwrap();
    let query = "SELECT sha256, size, test, onnx_sha256, build_seconds > 0 FROM engines WHERE active";
    let row: (String, u32, String, String, bool) =
        database.query_row(query, [], |row| row.try_into()).unwrap();
    assert_eq!(
        row,
        (sha256(&plan), plan.len() as u32, "unverified".into(), sha256(&Onnx::new(2).bytes()), true)
    );
}

#[test]
fn the_key_covers_shapes_and_external_weights_but_not_names() {
    let device = Device::real(RTX_1_7);
    let model = |weight| {
        Onnx::new(weight).with(|model| (model.open_batch, model.external_data) = (true, Some("data/w 1.bin")))
    };
    device.write("m.onnx", model(1).bytes());
    device.write("data/w 1.bin", model(1).weights());
    device.run("install m.onnx --name det --shape images=1..4x4");
    device.run("install m.onnx --name twin --version 7 --minShapes=images:1x4 --optShapes=images:4x4 --maxShapes=images:4x4");
    assert_eq!((device.count("built"), device.count("reused")), (1, 1));
    device.run("install m.onnx --name det --shape images=1..8x4");
    device.write("data/w 1.bin", model(2).weights());
    device.run("install m.onnx --name det --shape images=1..8x4");
    assert_eq!(device.count("built"), 3);
}

#[test]
fn an_engine_that_no_gpu_has_run_goes_live_only_where_allowed() {
    let device = Device::real(RTX_1_7);
    device.configure("verify.allow_unverified = false");
    assert_has(device.refuses(&device.install_line(1, ""), "unverified"), "allow_unverified");
    assert!(!device.current("model.plan").exists());
    device.configure("verify.allow_unverified = true");
    assert_has(&device.install(1, "")["reason"], "unverified");
    assert_eq!(device.count("built"), 1);
}

#[test]
fn a_failed_build_leaves_the_old_engine_and_names_the_operator() {
    let device = Device::real(RTX_1_7);
    device.install(1, "");
    device.write("bad.onnx", Onnx::new(2).with(|model| model.operator = "MyOwnNms").bytes());
    assert_has(device.refuses("install bad.onnx --name det", "plugin_missing"), "MyOwnNms");
    assert_has(device.run("logs det"), "MyOwnNms");
    device.write("plugin.so", "not a library");
    assert_has(device.refuses("install 1.onnx --name det --plugin plugin.so", "plugin_missing"), "plugin.so");
    let without_converter = "install 1.onnx --name det --precision fp16 --reference-python /nowhere";
    device.refuses(without_converter, "precision_unavailable");
    assert_eq!(device.live()["version"], "1");
}

#[test]
fn a_version_never_means_other_bytes_and_an_interface_changes_only_when_declared() {
    let device = Device::real(RTX_1_7);
    device.install(1, "");
    device.write("wider.onnx", Onnx::new(2).with(|model| model.classes = 3).bytes());
    device.refuses("install wider.onnx --name det --version 1", "version_conflict");
    assert_has(
        device.refuses("install wider.onnx --name det --version 2", "interface_changed"),
        "[1, 2] becomes scores float32[1, 3]",
    );
    assert_eq!(device.live()["version"], "1");
    device.run("install wider.onnx --name det --version 2 --interface-change");
    assert_eq!(device.run("rollback det")["version"], "1");
}

#[test]
fn rollback_walks_back_and_what_it_left_stays_out_until_asked_for() {
    let device = Device::real(RTX_1_7);
    (1..=3).for_each(|version| drop(device.install(version, "")));
    assert_eq!(device.run("rollback det")["version"], "2");
    assert_eq!(device.run("sync")["models"][0]["version"], "2");
    assert_eq!(device.run("rollback det")["version"], "1");
    device.refuses("rollback det", "no_previous_engine");
    assert_eq!(device.install(3, "")["version"], "3");
    assert_eq!(device.count("built"), 3);
    device.run("rebuild det");
    assert_eq!(device.count("built"), 4);
    device.run("remove det");
    assert!(device.run("list") == json!([]) && !device.path("state/models/det").exists());
    device.refuses("rollback det", "unknown_model");
}

#[test]
fn a_reader_never_finds_the_live_path_missing_or_partial_through_200_switches() {
    let device = Device::real(RTX_1_7);
    let _daemon = device.start();
    let install = |version: u8| {
        device.write("labels.txt", version.to_string());
        device.install(version, "--side-file labels.txt")
    };
    let plans = [1, 2].map(|version| {
        install(version);
        std::fs::read(device.current("model.plan")).unwrap()
    });
    let (done, current) = (std::sync::Arc::new(AtomicBool::new(false)), device.current(""));
    let stop = done.clone();
    let reader = std::thread::spawn(move || {
        let mut seen = [0; 2];
        while !stop.load(Relaxed) {
            assert!(plans.contains(&std::fs::read(current.join("model.plan")).unwrap()));
            let folder = current.canonicalize().unwrap();
            let index = read(folder.join("labels.txt")).parse::<usize>().unwrap() - 1;
            assert!(std::fs::read(folder.join("model.plan")).unwrap() == plans[index]);
            seen[index] += 1;
        }
        seen
    });
    for _ in 0..100 {
        assert_eq!(device.run("rollback det")["version"], "1");
        assert_eq!(install(2)["version"], "2");
    }
    done.store(true, Relaxed);
    assert!(reader.join().unwrap().iter().all(|count| *count > 0));
    assert!(device.current("").components().as_path().read_link().unwrap().is_relative());
}

#[test]
fn commands_at_once_all_finish() {
    let device = Device::real(RTX_1_7);
    let start = |number| {
        device.write(&format!("m{number}.onnx"), Onnx::new(number).bytes());
        device.spawn(device.command(&format!("install m{number}.onnx")))
    };
    for mut install in [1, 2, 3].map(start) {
        assert!(install.0.wait().unwrap().success());
    }
    assert_eq!(
        device.run("list").as_array().unwrap().iter().filter(|engine| engine["active"] == true).count(),
        3
    );
}

#[test]
fn expected_outputs_come_from_onnxruntime_and_from_npz_files() {
    let operator = Operator::new();
    operator.write("in.npy", npy("1, 4", &[1.0, 1.0, 1.0, 1.0]));
    let script = "import numpy as n; n.savez_compressed('both.npz', images=n.ones((1, 4)), scores=n.float32([[7, 8]]))";
    assert!(
        std::process::Command::new(tool("dev/bin/python"))
            .args(["-c", script])
            .current_dir(operator.path(""))
            .status()
            .unwrap()
            .success()
    );
    let samples = &operator
        .run(&format!("inspect {}", operator.release(9, "--sample in.npy --sample both.npz")))["samples"];
    for (index, scores) in [[21f32, 16.0], [7.0, 8.0]].into_iter().enumerate() {
        assert_eq!(
            samples[index]["outputs"]["scores"]["tensor"]["file"]["sha256"],
            sha256(scores.map(f32::to_le_bytes).as_flattened())
        );
    }
    assert_eq!(samples[0]["inputs"], samples[1]["inputs"]);
}

#[test]
fn a_daemon_under_nohup_outlives_the_terminal() {
    let device = Device::real(RTX_1_7);
    let mut nohup = std::process::Command::new("nohup");
    nohup.args([env!("CARGO_BIN_EXE_stoker"), "--config", "config.toml", "run"]).current_dir(device.path(""));
    let daemon = device.spawn(nohup);
    until(|| read(device.path("daemon.log")).contains("is ready"));
    daemon.signal(nix::sys::signal::SIGHUP);
    device.install(1, "");
    assert_eq!(device.run("status")["daemon"], true);
}

#[test]
fn a_plugin_reaches_build_test_and_app_and_a_changed_one_builds_again() {
    let device = Device::scripted(json!({}));
    for (version, plugin) in [("a", "old"), ("b", "old"), ("c", "new")] {
        device.write("m.onnx", Onnx::new(1).bytes());
        device.write("nms.so", plugin);
        device.run(&format!("install m.onnx --name det --version {version} --plugin nms.so"));
        assert_eq!(read(device.current("plugins/nms.so")), plugin);
    }
    assert_eq!(
        read(device.path("builder/plugins")),
        "build ['old']\nverify ['old']\nverify ['old']\nbuild ['new']\nverify ['new']\n"
    );
}

#[test]
fn without_a_terminal_each_stage_of_a_build_gets_one_line_however_its_count_moves() {
    let device = Device::scripted(json!({"build": "checkpoint"}));
    let mut install = device.spawn(device.command(&device.install_line(1, "")));
    until(|| read(device.path("daemon.log")).contains("det: building, 1 timings made\n"));
    device.script(json!({"build": "count"}));
    let is_past_99 = |why: &Value| why["reason"].to_string().matches(char::is_numeric).count() >= 3;
    device.await_status(is_past_99);
    device.script(json!({}));
    assert!(install.0.wait().unwrap().success());
    assert_eq!(read(device.path("daemon.log")).matches("det: building, ").count(), 1);
}
