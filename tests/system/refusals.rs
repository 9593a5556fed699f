//! What is refused before any build.

use crate::support::*;

#[test]
fn bad_input_is_refused_by_install_and_by_release_create_with_nothing_written() {
    let operator = Operator::new();
    let good = Onnx::new(1);
    let external = |location| good.clone().with(|model| model.external_data = Some(location)).bytes();
    let open = good.clone().with(|model| model.open_batch = true).bytes();
    let pointer = "version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a\r\nsize 12345\r\n";
    operator.write("m/short.bin", [0; 8]);
    operator.write("m/pointer.bin", pointer);
    operator.write("secret", good.weights());
    std::os::unix::fs::symlink("../secret", operator.path("m/link.bin")).unwrap();
    operator.write("wide.npy", npy("1, 5", &[0.0; 5]));
    let cases: &[(Vec<u8>, &str, &str, &str)] = &[
        (format!("\u{feff}{pointer}").into(), "", "lfs_pointer", "git lfs pull"),
        ("\n <!DOCTYPE HTML><html>Sign in".into(), "", "web_page", "direct download"),
        (vec![], "", "invalid_model", "empty"),
        (good.bytes()[..100].into(), "", "invalid_model", "cut short"),
        (external("absent.bin"), "", "external_data_missing", "absent.bin"),
        (external("short.bin"), "", "external_data_missing", "8 of 32 bytes"),
        (external("pointer.bin"), "", "lfs_pointer", "pointer.bin"),
        (external("../secret"), "", "unsafe_path", "../secret"),
        (external("/etc/passwd"), "", "unsafe_path", "/etc/passwd"),
        (external("link.bin"), "", "unsafe_path", "link.bin"),
        (open.clone(), "", "shapes_missing", "--shape images="),
        (open.clone(), "--shape input=1x4", "shapes_invalid", "images float32[batch, 4]"),
        (open.clone(), "--shape images=1..4x5", "shapes_invalid", "does not fit"),
        (open.clone(), "--shape images=4..1x4", "shapes_invalid", "rise"),
        (open, "--minShapes=images:1x4", "shapes_invalid", "--maxShapes"),
        (good.bytes(), "--precision INT8", "calibration_missing", "--calibration-cache"),
        (good.bytes(), "--precision int8 --calibration-cache absent", "calibration_missing", "absent"),
        (good.bytes(), "--sample wide.npy", "invalid_sample", "[1, 5]"),
        (good.bytes(), "--precision fp64", "bad_arguments", "fp16"),
    ];
    for (bytes, flags, code, hint) in cases {
        operator.write("m/model.onnx", bytes);
        assert_has(operator.refuses(&format!("install m/model.onnx --name det {flags}"), code), hint);
        assert_has(
            operator.refuses(
                &format!(
                    "release create m/model.onnx --name det --version 1 --key ops.key --out out {flags}"
                ),
                code,
            ),
            hint,
        );
    }
    operator.refuses("install absent.onnx --name det", "file_missing");
    operator
        .refuses(&format!("install m/model.onnx --name det --sha256 {}", "0".repeat(64)), "hash_mismatch");
    for name in ["../det", "a/b", "det#", "''", ".hidden"] {
        operator.refuses(&format!("install m/model.onnx --name {name}"), "unsafe_path");
    }
    assert!(!operator.path("state").exists() && !operator.path("out").exists());
}

#[test]
fn a_release_needs_a_trusted_signature_and_its_own_files() {
    let operator = Operator::new();
    let folder = operator.release(1, "");
    let install = format!("install {folder}");
    assert_has(Device::real(RTX_1_7).refuses(&install, "bad_signature"), "no key is trusted");
    let stranger = Operator::new();
    assert_has(stranger.trusted_by(Device::real(RTX_1_7)).refuses(&install, "bad_signature"), "not trusted");

    let device = operator.trusted_by(Device::real(RTX_1_7));
    operator.write(&format!("www/1/files/{}", sha256(&Onnx::new(1).bytes())), Onnx::new(2).bytes());
    device.refuses(&install, "hash_mismatch");
    operator.write("www/1/release.json", read(operator.path("www/1/release.json")).replace("fp32", "fp16"));
    assert_has(device.refuses(&install, "bad_signature"), "changed after");
    std::fs::remove_file(operator.path("www/1/release.json.minisig")).unwrap();
    device.refuses(&install, "bad_signature");
    assert_eq!(device.run("list"), json!([]));
}

#[test]
fn what_this_tensorrt_cannot_honour_is_refused_and_never_dropped() {
    let layer_norm = Onnx::new(1).with(|model| model.operator = "LayerNormalization");
    let cases = [
        ("11.4.1.1", Onnx::new(1), "--precision fp16 --reference-python /nowhere", "precision_unavailable"),
        ("11.4.1.1", Onnx::new(1), "--precision int8 --calibration-cache cache", "precision_unavailable"),
        ("8.5.2.2", Onnx::new(1), "--optimization-level 5", "option_unavailable"),
        ("7.1.3.0", Onnx::new(1), "--exclude-tactics cuDNN", "option_unavailable"),
        ("10.3.0.30", Onnx::new(1), "--precision fp16 --dla 0", "option_unavailable"),
        ("8.5.2.2", layer_norm, "", "unsupported_operator"),
    ];
    for (version, model, flags, code) in cases {
        let device = Device::scripted(json!({"tensorrt": version}));
        device.write("m.onnx", model.bytes());
        device.write("cache", "TRT-8502-EntropyCalibration2\r\nimages: 3c008912\r\n");
        assert_has(device.refuses(&format!("install m.onnx --name det {flags}"), code), version);
        assert!(device.pids("build").is_empty());
    }
}

#[test]
fn neither_a_key_nor_a_release_is_overwritten() {
    let operator = Operator::new();
    operator.refuses("key new ops --no-password", "bad_arguments");
    operator.release(1, "");
    operator.release(1, "");
    operator.write("model.onnx", Onnx::new(2).bytes());
    operator.refuses(
        "release create model.onnx --name det --version 1 --key ops.key --out www/1",
        "version_conflict",
    );
    operator.refuses("release create model.onnx --name det --version 2 --key ops.pub --out www/2", "bad_key");
}

#[test]
fn a_key_with_a_password_signs_only_with_that_password() {
    let device = Device::bare();
    device.write("m.onnx", Onnx::new(1).bytes());
    let with = |password: &str, line: &str| {
        device.command(line).env("STOKER_KEY_PASSWORD", password).output().unwrap()
    };
    assert!(with("right", "key new ops").status.success());
    let create = "release create m.onnx --name det --version 1 --key ops.key --out out";
    assert_has(String::from_utf8_lossy(&with("wrong", create).stderr), "password is wrong");
    assert!(with("right", create).status.success());
}

#[test]
fn keys_from_the_minisign_tool_work_also_after_windows_has_saved_them() {
    let operator = Operator(Device::bare());
    let mut minisign = std::process::Command::new("minisign");
    minisign.args(["-G", "-W", "-p", "ops.pub", "-s", "ops.key"]).current_dir(operator.path(""));
    assert!(minisign.output().unwrap().status.success());
    for file in ["ops.pub", "ops.key"] {
        operator.write(file, format!("\u{feff}{}", read(operator.path(file)).replace('\n', " \r\n")));
    }
    let inspect = format!("inspect {}", operator.release(1, ""));
    assert_eq!(operator.trusted_by(Device::bare()).run(&inspect)["trusted"], true);
}
