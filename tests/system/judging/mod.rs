//! Samples, and judging answers as their task does.

mod compare;
mod pictures;
mod samples;
mod verdicts;

use crate::support::*;

/// Runs Python in the device's folder, with NumPy and all of `fixtures.py` at hand. Returns what it prints.
#[track_caller]
fn py(device: &Device, code: &str) -> String {
    let output = std::process::Command::new(tool("dev/bin/python"))
        .args(["-B", "-c", &format!("from fixtures import *\n{code}")])
        .env("PYTHONPATH", in_repository("tests/system/judging"))
        .current_dir(device.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Has the scripted engine answer each sample with one of these files.
fn answer(device: &Device, files: &[&str]) {
    let paths: Vec<_> = files.iter().map(|file| device.path(file)).collect();
    device.script(json!({"answers": {"fp16": paths, "fp32": paths}}));
}

fn create_line(version: u8, flags: &str) -> String {
    format!("release create m.onnx --name det --version {version} --key ops.key --out {version} {flags}")
}

fn manifest(operator: &Device, version: u8) -> Value {
    serde_json::from_str(&read(operator.path(&format!("{version}/release.json")))).unwrap()
}

/// A Python that has no packages.
fn bare_python(device: &Device) -> &'static str {
    use std::os::unix::fs::PermissionsExt;
    device.write("bare", format!("#!/bin/sh\nexec '{}' -S \"$@\"\n", tool("dev/bin/python").display()));
    std::fs::set_permissions(device.path("bare"), std::fs::Permissions::from_mode(0o755)).unwrap();
    "--reference-python ./bare"
}
