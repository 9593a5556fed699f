//! Stoker deletes only what it made, and takes nothing that it cannot read for absent.

use crate::support::*;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const SLOT: &str = "state/models/det/default";

fn with_versions(count: u8) -> Device {
    let device = Device::scripted(json!({}));
    (1..=count).for_each(|version| drop(device.install(version, "")));
    device
}

fn engine_folder(device: &Device, version: u8) -> PathBuf {
    let list = device.run("list");
    let engine =
        list.as_array().unwrap().iter().find(|engine| engine["version"] == format!("{version}").as_str());
    device.path(SLOT).join(engine.unwrap()["engine"].as_str().unwrap())
}

fn onnx_blob(device: &Device, version: u8) -> PathBuf {
    device.path(&format!("state/blobs/{}", sha256(&Onnx::new(version).bytes())))
}

#[test]
fn a_state_folder_that_is_also_the_users_loses_none_of_their_files() {
    let device = Device::scripted(json!({}));
    device.configure("state_dir = '.'");
    let theirs = [
        "work/notes.txt",
        "work/run-1/weights.pt",
        "work/0123456789abcdef/result.csv",
        "models/det/best.pt",
        "models/det/runs/last.pt",
        "models/det/default/README",
        "logs/det/training.log",
        "blobs/logo.png",
        "release/notes.json",
    ];
    let caches = (0..20).map(|number| format!("timings/yolo-trt{number}.cache"));
    let theirs: Vec<_> = theirs.map(String::from).into_iter().chain(caches).collect();
    theirs.iter().for_each(|name| device.write(name, "mine"));
    let left_by_a_crash = ["work/fedcba9876543210/supervise.sh", "work/.tmpAb12Cd/config.toml"];
    left_by_a_crash.iter().for_each(|name| device.write(name, ""));

    device.run("identity");
    device.write("pins.json", r#"{"led": 7}"#);
    device.install(1, "");
    assert_eq!(device.run("status")["models"].as_array().unwrap().len(), 1);
    device.run("remove det");
    device.run("gc");

    theirs.iter().for_each(|name| assert_eq!(read(device.path(name)), "mine", "{name}"));
    assert_eq!(read(device.path("pins.json")), r#"{"led": 7}"#);
    assert!(left_by_a_crash.iter().all(|name| !device.path(name).exists()));
    assert_eq!(std::fs::read_dir(device.path("models/det/default")).unwrap().count(), 1);
    assert!(!device.path("logs/det/default.build.log").exists());
    assert_eq!((device.run("list"), &device.run("status")["models"]), (json!([]), &json!([])));
}

#[test]
fn a_new_state_folder_with_a_file_that_stoker_would_replace_is_refused() {
    for name in ["ledger.json", "device.key", "inventory.db", "owner.json"] {
        let device = Device::bare();
        device.write(&format!("state/{name}"), "mine");
        assert_has(device.refuses("identity", "bad_config"), name);
        assert_eq!(read(device.path("state").join(name)), "mine");
    }
}

#[test]
fn gc_keeps_what_current_leads_to_however_the_link_is_spelt() {
    let spellings: [fn(&Path) -> PathBuf; 3] = [
        |folder| Path::new(folder.file_name().unwrap()).join(""),
        |folder| folder.into(),
        |folder| Path::new("../default").join(folder.file_name().unwrap()),
    ];
    for spell in spellings {
        let device = with_versions(3);
        let (first, link) = (engine_folder(&device, 1), device.path(SLOT).join("current"));
        std::fs::remove_file(&link).unwrap();
        symlink(spell(&first), &link).unwrap();
        assert_eq!(device.run("path det")["version"], "1");
        device.run("gc");
        assert!(first.join("model.plan").exists() && onnx_blob(&device, 1).exists());
    }
}

#[test]
fn gc_keeps_what_a_record_that_it_cannot_read_refers_to() {
    let breakages: [fn(&Path); 2] =
        [|path| write(path, "{\"kind\": \"eng"), |path| symlink(path, path).unwrap()];
    for break_it in breakages {
        let device = with_versions(2);
        let release = format!("state/release/{}.json", device.live()["release"].as_str().unwrap());
        for record in [engine_folder(&device, 1).join("engine.json"), device.path(&release)] {
            let whole = read(&record);
            std::fs::remove_file(&record).unwrap();
            break_it(&record);
            let (succeeded, answer) = device.attempt("gc");
            assert!(onnx_blob(&device, 1).exists() && onnx_blob(&device, 2).exists(), "{record:?}");
            if !record.ends_with("engine.json") {
                assert!(!succeeded);
                assert_has(answer, &release);
            }
            write(&record, whole);
        }
        assert_eq!(device.run("rollback det")["version"], "1");
    }
}

#[test]
fn a_stored_file_is_checked_before_it_stands_in_for_a_download() {
    let device = Device::scripted(json!({}));
    let (right, wrong) = (Onnx::new(1).bytes(), Onnx::new(2).bytes());
    device.write("www/det.onnx", &right);
    write(&onnx_blob(&device, 1), wrong);
    let host = Host::serving(&device.path("www"));
    device.run(&format!("install {}/det.onnx --sha256 {}", host.url, sha256(&right)));
    assert_eq!(device.live()["source"]["onnx"], sha256(&right));
}

#[test]
fn a_probe_or_a_count_in_a_newer_format_is_left_as_it_is() {
    let device = with_versions(1);
    let newer =
        [(device.path("state/probes/default.json"), "probe"), (device.path("state/traffic.json"), "traffic")];
    let content = |kind| format!("{{\"kind\":\"{kind}\",\"format\":99}}\n");
    newer.iter().for_each(|(path, kind)| write(path, content(kind)));
    device.write("www/det.onnx", Onnx::new(2).bytes());
    let host = Host::serving(&device.path("www"));
    device.run(&format!("install {}/det.onnx", host.url));
    newer.iter().for_each(|(path, kind)| assert_eq!(read(path), content(kind)));
}
