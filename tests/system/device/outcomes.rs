//! A command exits 0 only if what it was asked for has happened.

use super::*;
use std::process::Stdio;

/// Runs `line` until its build hangs, then `rival`, and returns how `line` ended.
fn overtaken(device: &Device, line: &str, rival: &str) -> Value {
    device.script(json!({"build": "hang"}));
    let builds = device.pids("build").len();
    let waiting = device.command(line).arg("--json").stdout(Stdio::piped()).spawn().unwrap();
    device.await_process("build", builds + 1);
    device.run(rival);
    device.script(json!({}));
    let output = waiting.wait_with_output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(!output.status.success(), "{line}, then {rival}: {answer:#}");
    answer["error"].clone()
}

#[test]
fn an_install_fails_if_another_order_takes_its_place() {
    let device = serving_up_to(2);
    let _daemon = device.start();
    let rivals = [
        device.install_line(3, "--stage --no-wait"),
        "rollback det".into(),
        device.install_line(9, "--no-wait"),
    ];
    for (version, rival) in (3..).zip(rivals.iter().map(String::as_str).chain(["unpin det", "remove det"])) {
        let error = overtaken(&device, &device.install_line(version, ""), rival);
        assert_eq!(error["code"], "superseded", "{rival}");
        assert_has(&error["message"], &format!("version {version}"));
        until(|| device.run("status")["busy"] == false);
    }
}

#[test]
fn so_do_rebuild_retry_and_activate() {
    let device = serving_up_to(1);
    let _daemon = device.start();
    for rival in ["retry det --no-wait".into(), device.install_line(2, "--no-wait")] {
        assert_eq!(overtaken(&device, "rebuild det", &rival)["code"], "superseded", "{rival}");
    }
    device.await_live("2");
    device.script(json!({"build_fails_with": "std::logic_error"}));
    assert!(!device.attempt(&device.install_line(3, "")).0);
    assert_eq!(overtaken(&device, "retry det", &device.install_line(2, ""))["code"], "superseded");

    device.run("hold");
    device.install(4, "--stage --no-wait");
    let waiting = device.command("activate det --json").stdout(Stdio::piped()).spawn().unwrap();
    until(|| read(device.path("state/ledger.json")).contains("\"hurry\": true"));
    device.install(2, "");
    assert_has(String::from_utf8_lossy(&waiting.wait_with_output().unwrap().stdout), "\"superseded\"");
}

#[test]
fn a_rollback_fails_if_the_app_does_not_take_the_engine() {
    let device = serving_up_to(4);
    device.write("refuse-3", "");
    assert_has(device.refuses("rollback det", "hook_failed"), "cam was not reloaded");
    assert_eq!(device.live()["version"], "3");

    let nobody = format!("http://127.0.0.1:{}/", broker::free_port());
    device.write(
        "config.d/web.toml",
        format!("[apps.web]\nmodels = ['det']\nreload.http = '{nobody}'\nconfirm.within = '50ms'"),
    );
    // One that is down has not refused it.
    assert_has(&device.run("rollback det")["reason"], "waits for web to start");

    device.write("config.d/web.toml", "[apps.cam]\nstop = 'true'\nstart = 'false'\nstop_for = ['switch']");
    assert_has(device.refuses("rollback det", "hook_failed"), "cam");
    assert_eq!(device.live()["version"], "1");
}

#[test]
fn an_error_is_printed_once() {
    let device = serving_up_to(2);
    device.write("refuse-1", "");
    device.script(json!({"build_fails_with": "No importer registered for op: Frobnicate"}));
    device.configure("[mqtt]\nurl = 'mqtt://127.0.0.1:1'\nusername = 'cam'\npassword_file = 'absent'");
    for line in [&device.install_line(3, ""), "retry det", "rollback det", "sync"] {
        let output = device.command(line).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let message = printed.lines().last().unwrap().split_once("): ").unwrap().1;
        assert_eq!((output.status.success(), printed.matches(message).count()), (false, 1), "{printed}");
    }
}

#[test]
fn install_and_why_say_how_the_live_engine_was_judged() {
    let device = Device::scripted(json!({}));
    device.write("in.npy", npy("1, 4", &[1.0; 4]));
    let printed = |line: &str| String::from_utf8(device.command(line).output().unwrap().stdout).unwrap();
    for line in [&device.install_line(1, "--sample in.npy --reference none"), "why det"] {
        assert_has(printed(line), "\n  judged: no expected outputs");
    }
    assert_has(printed("list"), "no expected outputs");
}
