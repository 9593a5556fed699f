//! Making keys and releases loses nothing, and garbles nothing.

use super::*;
use std::ffi::OsStr;
use std::os::unix::{ffi::OsStrExt, fs::symlink};

#[test]
fn a_new_key_replaces_no_file_of_either_name() {
    let device = Device::bare();
    device.write("id.pub", "ssh-ed25519 AAAA");
    assert_has(device.refuses("key new id --no-password", "bad_arguments"), "id.pub");
    assert_eq!(read(device.path("id.pub")), "ssh-ed25519 AAAA");
    symlink("/unmounted/ops.key", device.path("ops.key")).unwrap();
    assert_has(device.refuses("key new ops --no-password", "bad_arguments"), "ops.key");
    assert!(device.path("ops.key").is_symlink());
}

#[test]
fn a_manifest_or_an_index_that_cannot_be_read_is_not_written_over() {
    for name in ["out/release.json", "out/supplements/index.json"] {
        let operator = Operator::new();
        operator.write("m.onnx", Onnx::new(1).bytes());
        std::fs::create_dir_all(operator.path("out/supplements")).unwrap();
        // Unlike a file's mode, a link to itself stops root too.
        symlink(operator.path(name), operator.path(name)).unwrap();
        assert_has(operator.refuses(&create(""), "io_failed"), name);
        assert!(operator.path(name).is_symlink());
    }
}

#[test]
fn a_supplement_in_a_newer_format_stays_listed() {
    let (operator, device) = (Operator::new(), Device::scripted(json!({})));
    let release = operator.release(1, "");
    device.install(1, "");
    device.run("export det --out export");
    let newer = r#"{"kind": "supplement", "format": 99}"#;
    let id = sha256(newer.as_bytes());
    operator.write(&format!("www/1/supplements/{id}.json"), newer);
    operator.write(&format!("www/1/supplements/{id}.json.minisig"), "signature");
    let index = json!({"kind": "supplement_index", "format": 1, "supplements": [id]});
    operator.write("www/1/supplements/index.json", index.to_string());
    let mut command =
        operator.command(&format!("release supplement {release} {}", device.path("export").display()));
    assert!(command.env("STOKER_KEY", "ops.key").output().unwrap().status.success());
    let index: Value = serde_json::from_str(&read(operator.path("www/1/supplements/index.json"))).unwrap();
    assert_eq!((&index["supplements"][0], index["supplements"][1].is_string()), (&json!(id), true));
}

#[test]
fn a_file_name_that_is_not_utf8_is_refused() {
    let operator = Operator::new();
    operator.write("m.onnx", Onnx::new(1).bytes());
    let name = OsStr::from_bytes(b"\xe9tiquettes.txt");
    std::fs::write(operator.path("").join(name), "cat").unwrap();
    let output = operator.command(&create("--side-file")).arg(name).output().unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), "not UTF-8");
    assert!(!operator.path("out").exists());
}

#[test]
fn a_wrong_key_is_refused_before_the_model_is_worked_on() {
    let operator = Operator::new();
    operator.refuses("release create absent.onnx --name det --version 1 --key ops.pub --out out", "bad_key");
}
