//! The released Stoker and this one, side by side. `make compat` builds the first and runs these.

use crate::support::*;
use std::path::Path;

const APP: &str = "[apps.cam]\nmodels = ['det']\nconfirm.command = 'printenv STOKER_SHA256'";
const SAMPLE: &str = "--precision fp16 --sample in.npy --expect out.npy";

struct Fleet {
    broker: Broker,
    operator: Operator,
    host: Host,
}

impl Fleet {
    fn new(is_released: bool) -> Self {
        let broker = Broker::start();
        let operator = Operator::on(&broker);
        operator.use_released(is_released);
        operator.write("in.npy", npy("1, 4", &[0.0; 4]));
        operator.write("out.npy", npy("1, 2", &[1.0, 2.0]));
        Self { host: operator.host(), operator, broker }
    }

    fn join(&self, id: &str, device: Device, is_released: bool) -> (Process, Device) {
        device.use_released(is_released);
        device.configure(&format!("device_id = '{id}'\n{APP}"));
        let device = self.operator.enrol(device, &self.broker);
        let daemon = device.start();
        self.await_device(id, |entry| entry["online"] == true && entry["stoker"].is_string());
        self.operator
            .run(&format!("fleet enroll {id} --fingerprint {}", device.run("identity")["fingerprint"]));
        (daemon, device)
    }

    #[track_caller]
    fn await_device(&self, id: &str, condition: impl Fn(&Value) -> bool) {
        until(|| {
            let status = self.operator.run("fleet status");
            status["devices"].as_array().unwrap().iter().any(|entry| entry["id"] == id && condition(entry))
        });
    }

    #[track_caller]
    fn roll_out(&self, folder: &str, flags: &str) -> Value {
        self.operator.run(&format!(
            "fleet rollout www/{folder} --key ops.key --url {}/{folder} {flags}",
            self.host.url
        ))
    }
}

/// With real builds: each version builds for the other, and answers the operator's questions.
fn a_mixed_fleet_follows(operator_is_released: bool) {
    let fleet = Fleet::new(operator_is_released);
    let (_daemons, devices): (Vec<_>, Vec<_>) = [("old", true), ("new", false)]
        .into_iter()
        .map(|(id, is_old)| fleet.join(id, Device::real(RTX_1_7), is_old))
        .unzip();
    for (version, builder, other) in [(1, "old", 1), (2, "new", 0)] {
        fleet.operator.release(version, "");
        let outcome =
            fleet.roll_out(&version.to_string(), &format!("--builder {builder} --canaries --waves 50"));
        assert_eq!(json!([outcome["outcome"], outcome["done"]]), json!(["complete", ["new", "old"]]));
        assert_eq!(devices[other].live()["origin"], "prebuilt");
        assert_has(fleet.operator.run(&format!("fleet logs {builder} det --key ops.key")), "build");
        assert_eq!(fleet.operator.run(&format!("fleet why {builder} --key ops.key"))["fresh"], true);
    }
    fleet.operator.run("fleet rollback det --key ops.key");
    devices.iter().for_each(|device| drop(device.await_live("1")));

    fleet.operator.use_released(!operator_is_released);
    fleet.roll_out("2", "--wait");
    devices.iter().for_each(|device| assert_eq!(device.live()["version"], "2"));
}

#[test]
#[ignore = "run by `make compat`"]
fn this_operator_runs_a_mixed_fleet_and_hands_its_fleet_file_to_the_released_one() {
    a_mixed_fleet_follows(false);
}

#[test]
#[ignore = "run by `make compat`"]
fn the_released_operator_runs_a_mixed_fleet_and_hands_its_fleet_file_to_this_one() {
    a_mixed_fleet_follows(true);
}

#[test]
#[ignore = "run by `make compat`"]
fn a_released_device_takes_old_command_lines_while_another_model_needs_a_new_feature() {
    let fleet = Fleet::new(false);
    let (_old_daemon, old) = fleet.join("old", Device::scripted(json!({})), true);
    let (_new_daemon, new) = fleet.join("new", Device::scripted(json!({})), false);
    fleet.operator.write("model.onnx", Onnx::new(9).bytes());
    fleet
        .operator
        .run("release create model.onnx --name modern --version 1 --key ops.key --out www/modern --no-tf32");
    assert_has(fleet.operator.attempt("fleet rollout www/modern --dry-run").1, "newer_format");
    fleet.roll_out("modern", "");
    until(|| new.attempt("why modern").1["state"] == "installed");
    until(|| old.attempt("why modern").1["error"]["code"] == "newer_format");

    fleet.operator.release(1, SAMPLE);
    assert_eq!(fleet.roll_out("1", "--canaries --waves 50")["done"], json!(["new", "old"]));
    assert_eq!([&old, &new].map(|device| device.live()["test"]["outcome"].take()), ["matched", "matched"]);
}

#[test]
#[ignore = "run by `make compat`"]
fn a_released_device_follows_a_controller_beside_trust_updates_and_is_named_as_exposed() {
    let fleet = Fleet::new(false);
    let operator = &fleet.operator;
    ["root", "controller"].iter().for_each(|key| drop(operator.run(&format!("key new {key} --no-password"))));
    operator.configure("trust.root_keys = ['root.pub']");
    let with = |list: &str, keys: &[&str]| {
        let (device, paths) =
            (Device::real(RTX_1_7), Vec::from_iter(keys.iter().map(|key| operator.path(key))));
        device.write("config.d/999.toml", format!("trust.{list} = {paths:?}"));
        device
    };
    let (_old_daemon, old) = fleet.join("old", with("keys", &["ops.pub", "controller.pub"]), true);
    let (_new_daemon, new) = fleet.join("new", with("root_keys", &["root.pub"]), false);
    operator.run("fleet trust add controller.pub --role rollout --key root.key");
    for (id, device) in [("old", &old), ("new", &new)] {
        operator.run(&format!(
            "fleet enroll {id} --builder --fingerprint {}",
            device.run("identity")["fingerprint"]
        ));
    }
    operator.refuses("fleet trust add --builder old --key root.key", "newer_format");
    operator.run("fleet trust add --builder new --key root.key");
    until(|| operator.run("fleet trust status")["devices"][0]["state"] == "current");
    let status = operator.run("fleet trust status");
    assert_eq!(status["devices"][1]["state"], "no_roles");
    assert_eq!(Vec::from_iter(status["exposed"].as_object().unwrap().values()), [&json!(["old"])]);

    // The old one takes a plan with two signatures. Its own has one, so the new one builds for itself.
    for (version, builder, other, origin) in [(1, "new", &old, "prebuilt"), (2, "old", &new, "built")] {
        operator.release(version, "");
        let url = format!("{}/{version}", fleet.host.url);
        let line = format!(
            "fleet rollout www/{version} --key controller.key --url {url} --builder {builder} --wait"
        );
        assert_eq!(operator.run(&line)["done"], json!(["new", "old"]));
        assert_eq!(other.live()["origin"], origin);
    }
    assert_eq!(old.run("status")["refused"], Value::Null);
    old.run("rollback det");
    fleet.await_device("old", |entry| entry["models"][0]["pinned"] == true);
    operator.refuses("fleet clear-override old det --key ops.key", "newer_format");
}

#[test]
#[ignore = "run by `make compat`"]
fn an_upgraded_device_takes_the_release_that_it_was_too_old_for() {
    let fleet = Fleet::new(false);
    let (daemon, device) = fleet.join("cam", Device::real(RTX_1_7), true);
    let (_other_daemon, _other) = fleet.join("new", Device::scripted(json!({})), false);
    fleet.operator.release(1, "--no-tf32");
    fleet.roll_out("1", "");
    device.await_status(|status| status["error"]["code"] == "newer_format");
    daemon.terminate();
    device.use_released(false);
    let _daemon = device.start();
    device.await_live("1");
}

#[test]
#[ignore = "run by `make compat`"]
fn a_state_folder_goes_from_either_version_to_the_other_and_nothing_is_rebuilt() {
    for first in [true, false] {
        let device = Device::real(RTX_1_7);
        device.use_released(first);
        (1..=2).for_each(|version| drop(device.install(version, "")));
        let (engines, identity) = (device.run("list"), device.run("identity"));
        device.use_released(!first);
        device.run("sync");
        let now = device.run("list");
        for (index, engine) in engines.as_array().unwrap().iter().enumerate() {
            let keys = ["engine", "sha256", "active", "release"];
            assert_eq!(keys.map(|key| &now[index][key]), keys.map(|key| &engine[key]));
        }
        assert_eq!(device.run("identity"), identity);
        assert_eq!(device.run("rollback det")["version"], "1");
        device.run("install 2.onnx --name twin");
        assert_eq!((device.count("built"), device.count("reused")), (2, 1));
    }
}

/// As between the upgrade of the package and the restart of its service.
#[test]
#[ignore = "run by `make compat`"]
fn a_command_of_either_version_works_through_a_daemon_of_the_other() {
    for daemon_is_released in [true, false] {
        let device = Device::real(RTX_1_7);
        device.use_released(daemon_is_released);
        let _daemon = device.start();
        device.use_released(!daemon_is_released);
        (1..=2).for_each(|version| drop(device.install(version, "")));
        assert_eq!(device.run("rollback det")["version"], "1");
        for line in ["status", "doctor", "hold", "gc", "remove det"] {
            assert_ne!(device.attempt(line).1["error"]["code"], "newer_format", "{line}");
        }
        assert_eq!(device.run("list"), json!([]));
    }
}

/// What `module` makes public, as paths that start with `prefix`.
fn public_paths(source: &Path, prefix: &str) -> Vec<String> {
    let text = read(source);
    let folder = if source.ends_with("mod.rs") || source.ends_with("lib.rs") {
        source.parent().unwrap().into()
    } else {
        source.with_extension("")
    };
    let name_in =
        |rest: &str| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned();
    let mut names = Vec::new();
    let mut paths = Vec::new();
    for line in text.lines() {
        let declarers = [
            "pub const ",
            "pub fn ",
            "pub struct ",
            "pub enum ",
            "pub type ",
            "pub trait ",
            "keywords!(",
            "section!(",
        ];
        names.extend(declarers.iter().find_map(|start| line.strip_prefix(start)).map(name_in));
        if let Some(list) = line.strip_prefix("pub use ") {
            let list = list.split_once('{').map_or(list, |(_, list)| list);
            names.extend(list.split(',').map(|path| name_in(path.rsplit("::").next().unwrap().trim())));
        }
        if let Some(module) = line.strip_prefix("pub mod ").map(name_in) {
            let files = [folder.join(format!("{module}.rs")), folder.join(&module).join("mod.rs")];
            paths.extend(files.iter().flat_map(|file| public_paths(file, &format!("{prefix}::{module}"))));
        }
    }
    names
        .iter()
        .filter(|name| !name.is_empty())
        .map(|name| format!("{prefix}::{name}"))
        .chain(paths)
        .collect()
}

#[test]
#[ignore = "run by `make compat`"]
fn every_public_path_of_the_released_library_is_still_there() {
    let paths = public_paths(&released("source/agent/src/lib.rs"), "stoker");
    assert!(paths.len() > 300, "{}", paths.len());
    let program: String = paths.iter().map(|path| format!("const _: () = {{ use {path}; }};\n")).collect();
    let scratch = tempfile::tempdir().unwrap();
    write(&scratch.path().join("old.rs"), program);
    let dependencies = Path::new(env!("CARGO_BIN_EXE_stoker")).with_file_name("deps");
    let files = std::fs::read_dir(&dependencies).unwrap().map(|entry| entry.unwrap().path());
    let is_library = |path: &std::path::PathBuf| {
        path.to_string_lossy().contains("/libstoker-")
            && path.extension().is_some_and(|ending| ending == "rlib")
    };
    let library =
        files.filter(is_library).max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
    let mut rustc = std::process::Command::new("rustc");
    rustc.args([
        "old.rs",
        "--edition=2024",
        "--crate-type=lib",
        "--emit=metadata",
        "-Awarnings",
        "--error-format=short",
    ]);
    rustc.arg("-L").arg(dependencies).arg("--extern").arg(format!("stoker={}", library.display()));
    let output = rustc.current_dir(scratch.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
