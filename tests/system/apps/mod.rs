//! Layouts, and the reload, confirmation and soak that follow a switch.

mod down;
mod layouts;
mod pairs;
pub mod sets;
mod triton;

use crate::support::*;
use std::sync::{Arc, Mutex};

/// An app that loads whatever is live when told to, unless a file `refuse-VERSION` exists.
fn add_app(device: Device, settings: &str) -> Device {
    device.write("reload", "echo $STOKER_VERSION >>reloads; [ -e refuse-$STOKER_VERSION ] || sha256sum \"$STOKER_PATH\" >serving");
    device.configure("[apps.cam]\nmodels = ['det']\nreload.command = 'sh reload'\nconfirm = { file = 'serving', within = '1s' }");
    device.configure(settings);
    assert_eq!(device.install(1, "")["state"], "serving");
    device
}

/// For faults of the app, in which the builder plays no part.
fn with_app(settings: &str) -> Device {
    add_app(Device::scripted(json!({})), settings)
}

#[test]
fn an_app_that_keeps_the_old_engine_gets_it_back_and_the_version_stays_out() {
    let device = add_app(Device::real(RTX_1_7), "");
    device.write("refuse-2", "");
    assert_has(device.refuses(&device.install_line(2, ""), "not_confirmed"), "cam did not confirm version 2");
    device.refuses("sync", "not_confirmed");
    assert_eq!((&*read(device.path("reloads")), &device.live()["version"]), ("1\n2\n1\n", &json!("1")));
    std::fs::remove_file(device.path("refuse-2")).unwrap();
    assert_eq!(device.run("retry det")["state"], "serving");
    assert_eq!((&device.live()["version"], device.count("built")), (&json!("2"), 2));
}

#[test]
fn a_failure_during_the_soak_rolls_back() {
    let device = with_app("apps.cam.confirm.soak = '1h'");
    let _daemon = device.start();
    device.install(2, "--no-wait");
    device.await_reason("soaking");
    device.write("serving", "crashed");
    assert_has(&device.await_state("failed")["reason"], "during the soak");
    assert_has(read(device.path("serving")), device.live()["sha256"].as_str().unwrap());
    assert_eq!(device.live()["version"], "1");
}

#[test]
fn a_power_cut_between_switch_and_confirmation_still_ends_in_a_rollback() {
    let device = with_app("apps.cam.confirm.within = '1h'");
    device.write("refuse-2", "");
    let daemon = device.start();
    device.install(2, "--no-wait");
    device.await_reason("waiting for cam to confirm");
    drop(daemon);
    assert_eq!(device.live()["version"], "2");
    device.configure("apps.cam.confirm.within = '200ms'");
    device.refuses("sync", "not_confirmed");
    assert_eq!(device.live()["version"], "1");
}

#[test]
fn a_failure_is_quoted_and_not_the_pointer_to_help_after_it() {
    let device = with_app("");
    device.write("complain", "echo permission denied; echo \"See 'docker run --help'.\"; exit 126");
    device.write("reload", "[ $STOKER_VERSION = 1 ] || sh complain");
    assert_has(device.refuses(&device.install_line(2, ""), "not_confirmed"), "permission denied");
    device.configure(&format!("runtimes.default.prefix = 'sh {}'", device.path("complain").display()));
    assert_has(&device.run("detect")["runtimes"][0]["error"], "permission denied");
}

#[test]
fn a_hung_hook_is_ended_with_its_children() {
    let device = with_app("limits.hook_time = '2s'");
    device.write("reload", "[ $STOKER_VERSION = 1 ] || { sleep 999 & echo $! >child; wait; }");
    assert_has(device.refuses(&device.install_line(2, ""), "not_confirmed"), "still running");
    until(|| process_state(read(device.path("child")).trim().parse().unwrap()).is_none());
}

#[test]
fn a_hook_of_a_killed_daemon_may_finish_but_not_hang() {
    let device = Device::scripted(json!({}));
    device.write("reload", "sleep 999 & echo $! >child; until [ -e go ]; do sleep 0.02; done; echo printing && echo >survived; wait");
    device.configure("limits.hook_time = '10s'\n[apps.cam]\nmodels = ['det']\nreload.command = 'sh reload'");
    let daemon = device.start();
    device.install(1, "--no-wait");
    until(|| read(device.path("child")).ends_with('\n'));
    device.await_state("confirming");
    drop(daemon);
    device.write("go", "");
    until(|| device.path("survived").exists());
    until(|| process_state(read(device.path("child")).trim().parse().unwrap()).is_none());
}

#[test]
fn a_signal_reloads_but_without_confirmation_it_is_only_installed() {
    let device = Device::real(RTX_1_7);
    let mut app = std::process::Command::new("sh");
    app.args(["-c", "trap 'echo >reloaded' USR1; echo $$ >pid; while :; do sleep 0.05; done"])
        .current_dir(device.path(""));
    let _app = device.spawn(app);
    until(|| read(device.path("pid")).ends_with('\n'));
    device.configure("[apps.cam]\nmodels = ['det']\nreload = { signal = 'usr1', pid_file = 'pid' }");
    let status = device.install(1, "");
    assert_eq!(status["state"], "installed");
    assert_has(&status["reason"], "unconfirmed");
    until(|| device.path("reloaded").exists());
}

#[test]
fn a_healthy_answer_without_the_version_is_no_confirmation() {
    let (device, app) = (Device::scripted(json!({})), Host::serving("/nowhere".as_ref()));
    app.script(|_| Answer::Raw("200 OK".into(), r#"{"version": "1", "workers": 2}"#.into()));
    device.configure(&format!("[apps.cam]\nmodels = ['det']\nreload.http = '{0}/reload'\nconfirm = {{ http = '{0}/health', proof = 'version', within = '1s' }}", app.url));
    assert_eq!(device.install(1, "")["state"], "serving");
    device.refuses(&device.install_line(2, ""), "not_confirmed");
    assert_eq!(app.requests().iter().filter(|request| request.method == "POST").count(), 3);
}

#[test]
fn triton_gets_a_whole_new_version_and_loses_the_old_one_last() {
    let (device, triton) = (Device::real(RTX_1_7), Host::serving("/nowhere".as_ref()));
    let (model, at_load) = (device.path("repository/det"), Arc::new(Mutex::new(Vec::new())));
    let versions = move || {
        (1..9).filter(|number| model.join(format!("{number}/model.plan")).exists()).collect::<Vec<_>>()
    };
    let (seen, on_disk) = (at_load.clone(), versions.clone());
    triton.script(move |request| {
        if request.target == "/v2/repository/models/det/load" {
            seen.lock().unwrap().push(on_disk());
        }
        let loaded = seen.lock().unwrap().last().and_then(|versions| versions.last().copied()).unwrap();
        let ready =
            request.method == "POST" || request.target == format!("/v2/models/det/versions/{loaded}/ready");
        Answer::status(if ready { "200 OK" } else { "400 Not ready" })
    });
    device.configure(&format!("[apps.triton]\nmodels = ['det']\nlayout = 'Triton'\ntriton_repository = 'repository'\ntriton_url = '{}'", triton.url));
    for version in [1, 2] {
        device.write("config.pbtxt", format!("max_batch_size: {version}"));
        device.install(version, "--side-file config.pbtxt");
    }
    assert_eq!(device.run("rollback det")["state"], "serving");
    assert_eq!(
        (at_load.lock().unwrap().clone(), versions()),
        (vec![vec![1], vec![1, 2], vec![2, 3]], vec![3])
    );
    assert_eq!(
        sha256(&std::fs::read(device.path("repository/det/3/model.plan")).unwrap()),
        device.live()["sha256"]
    );
    assert_eq!(read(device.path("repository/det/config.pbtxt")), "max_batch_size: 1");
}

#[test]
fn a_load_that_fails_is_not_asked_for_again() {
    let (device, app) = (Device::scripted(json!({})), Host::serving("/nowhere".as_ref()));
    device.install(1, "");
    device.configure(&format!("[apps.cam]\nmodels = ['det']\nreload.http = '{}/load'", app.url));
    app.script(|_| Answer::status("200 OK"));
    device.run("sync");
    app.script(|_| Answer::status("400 Wrong output type"));
    device.refuses(&device.install_line(2, ""), "not_confirmed");
    device.attempt("sync");
    // Version 1, version 2, and the way back.
    assert_eq!((app.requests().len(), &device.live()["version"]), (3, &json!("1")));
}

#[test]
fn ultralytics_gets_its_prefix_and_deepstream_a_bare_plan_with_labels() {
    let apps = "[apps.yolo]\nmodels = ['det']\nlayout = 'ultralytics'\n[apps.ds]\nmodels = ['det']\nlayout = 'DeepStream'";
    let device = Device::real(RTX_1_7);
    device.configure(apps);
    let metadata = vec![
        ("names", r#"{0: 'person', 1: "men's hat"}"#),
        ("imgsz", "[640, 480]"),
        ("task", "detect"),
        ("stride", "32"),
    ];
    device.write("m.onnx", Onnx::new(1).with(|model| model.metadata = metadata).bytes());
    device.run("install m.onnx --name det");
    let (prefixed, bare) = (
        std::fs::read(device.current("model.engine")).unwrap(),
        std::fs::read(device.current("model.plan")).unwrap(),
    );
    let (json, plan) = prefixed[4..].split_at(u32::from_le_bytes(prefixed[..4].try_into().unwrap()) as usize);
    let expected = json!({"names": {"0": "person", "1": "men's hat"}, "imgsz": [640, 480], "task": "detect", "stride": 32});
    assert!(serde_json::from_slice::<Value>(json).unwrap() == expected && plan == bare);

    let other = Device::real(RTX_1_7);
    other.configure(apps);
    other.write("yolo.engine", &prefixed);
    assert_eq!(other.run("install yolo.engine --name det")["sha256"], sha256(&bare));
    assert_eq!(read(other.current("labels.txt")), "person\nmen's hat\n");
}

#[test]
fn a_switch_waits_for_its_command_its_window_or_a_hold() {
    let device = with_app("");
    assert_eq!(
        (&device.install(2, "--stage")["state"], &device.live()["version"]),
        (&json!("staged"), &json!("1"))
    );
    assert_eq!(device.run("activate det")["version"], "2");

    let later = jiff::ZonedDateTime::now().checked_add(std::time::Duration::from_secs(48 * 3600)).unwrap();
    device.configure(&format!(
        "idle.trust_clock = true\nswitch.windows = ['{} 02:00-03:00']",
        later.strftime("%a")
    ));
    device.install(3, "--no-wait");
    assert_has(&device.run("sync")["models"][0]["reason"], "ready to switch; the next window opens");
    device.configure("switch.windows = ['00:00-24:00']");
    device.run("hold");
    assert_eq!(device.run("sync")["models"][0]["version"], "2");
    device.run("hold --release");
    assert_eq!(device.run("sync")["models"][0]["version"], "3");
}

#[test]
fn without_room_for_two_engines_the_app_is_stopped_once_for_test_and_switch() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    device.write("hook", "echo $1 $(wc -l <builder/verify.pids) $(readlink state/models/det/default/current | cut -c1) >>hooks");
    device.configure(
        "[apps.cam]\nmodels = ['det']\nstop = 'sh hook stop'\nstart = 'sh hook start'\nstop_for = ['switch']",
    );
    device.install(2, "");
    device.run("rollback det");
    // Each line has the tests run so far, and the live version.
    assert_eq!(read(device.path("hooks")), "stop 1 1\nstart 2 2\nstop 2 2\nstart 2 1\n");
    assert_eq!(device.count("app_started"), 2);
}

#[test]
fn a_check_of_the_runtime_does_not_restart_a_stopped_app() {
    let device = Device::scripted(json!({}));
    // The app stops only once a check is under way, and that check lasts until the app starts.
    let wait_for = |file: &str| format!("while [ ! -e {file} ] && [ -e stop ]; do sleep 0.02; done");
    device.write("stop", format!("echo stop >>hooks; {}", wait_for("checking")));
    device.write("start", "echo start >>hooks; touch started");
    device.write("check", format!("[ -e hooks ] || exit 0; touch checking; {}", wait_for("started")));
    device.configure("runtimes.default.fingerprint = 'sh check'");
    device.install(1, "");
    device.configure(
        "[apps.cam]\nmodels = ['det']\nstop = 'sh stop'\nstart = 'sh start'\nstop_for = ['switch']",
    );
    device.install(2, "");
    assert_eq!(read(device.path("hooks")), "stop\nstart\n");
}

#[test]
fn an_app_that_a_hook_started_outlives_stoker() {
    let device = Device::scripted(json!({}));
    device.write(
        "restart",
        "(while [ ! -e go ] && [ -e restart ]; do sleep 0.02; done; echo printing && echo >survived) &",
    );
    device.configure("[apps.cam]\nmodels = ['det']\nreload.command = 'sh restart'");
    device.install(1, "");
    device.write("go", "");
    until(|| device.path("survived").exists());
}

#[test]
fn doctor_warns_of_a_mount_that_would_never_switch() {
    let device = with_app("");
    let mount = |source: &str| {
        format!("91 90 8:1 /var/lib/stoker/models/det/{source} /model rw - ext4 /dev/sda1 rw\n")
    };
    device.write("root/proc/7/mountinfo", mount("default") + &mount("default/1-ab/model.plan"));
    let report = device.run("doctor");
    let warnings: Vec<_> =
        report["checks"].as_array().unwrap().iter().filter(|check| check["check"] == "mounts").collect();
    assert_eq!(warnings.len(), 1);
    assert_has(warnings[0], "model.plan");
}

#[test]
fn a_rollback_reaches_the_app_even_when_it_cannot_be_recorded_and_says_so() {
    let device = with_app("");
    let _daemon = device.start();
    device.install(2, "");
    std::fs::remove_file(device.path("state/ledger.json")).unwrap();
    std::fs::create_dir(device.path("state/ledger.json")).unwrap();
    assert_has(device.refuses("rollback det", "io_failed"), "a restart would undo it");
    until(|| read(device.path("reloads")) == "1\n2\n1\n");
    assert_eq!(device.live()["version"], "1");
}

#[test]
fn the_example_app_never_serves_from_the_engine_that_it_is_freeing() {
    let (folder, app) = (tempfile::tempdir().unwrap(), in_repository("examples/reloading_app.py"));
    let arguments =
        [app.to_str().unwrap(), folder.path().to_str().unwrap(), &broker::free_port().to_string()];
    let statuses = python("tests/system/apps/example.py", &arguments, "");
    assert_eq!(Vec::from_iter(statuses.as_object().unwrap().keys()), ["200"], "{statuses}");
}
