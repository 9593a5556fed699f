//! A new config is taken whole or not at all, and leaves no app stopped.

use super::*;

#[test]
fn a_refused_reload_changes_nothing() {
    let (broker, device) = (Broker::start(), Device::scripted(json!({})));
    let _daemon = device.start();
    let mend = make_unreadable(device.path("state/device.key"));
    device.configure(&format!("labels.site = 'quay'\nidle.build = 'never'\n{}", broker.config()));
    assert_has(device.refuses("reload", "io_failed"), "device.key");
    assert_eq!(device.install(1, "")["version"], "1", "it has stopped building");
    mend();
    std::fs::remove_file(device.path("state/device.key")).unwrap();
    assert_eq!(device.run("identity")["labels"], json!({}));
    device.run("reload");
    assert_eq!(device.run("identity")["labels"]["site"], "quay");
}

#[test]
fn a_reload_says_that_metrics_cannot_be_served() {
    let (device, taken) = (Device::bare(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let _daemon = device.start();
    device.configure(&format!("metrics.listen = '{}'", taken.local_addr().unwrap()));
    assert_has(&device.run("reload")["warnings"], "cannot serve metrics");
    drop(taken);
    assert_eq!(device.run("reload")["warnings"], json!([]));
}

/// A daemon that has stopped `cam` for a build that hangs.
fn building_with_the_app_stopped(start: &str) -> (Device, Process) {
    let device = Device::scripted(json!({"build": "hang"}));
    device.write("hook", "echo $1 >>hooks");
    let app = format!(
        "[apps.cam]\nmodels = ['det']\nstop = 'sh hook stop'\nstart = '{start}'\nstop_for = ['build']"
    );
    device.write("config.d/app.toml", app);
    let daemon = device.start();
    device.install(1, "--no-wait --now");
    device.await_process("build", 1);
    (device, daemon)
}

#[test]
fn a_stopped_app_is_started_before_a_config_that_would_not_stop_it_is_taken() {
    for rest in ["", "[apps.cam]\nmodels = ['det']", "[apps.cam]\nmodels = ['det']\nstart = 'true'"] {
        let (device, _daemon) = building_with_the_app_stopped("sh hook start");
        device.write("config.d/app.toml", rest);
        device.run("reload");
        assert_eq!(read(device.path("hooks")), "stop\nstart\n", "{rest}");
        device.script(json!({}));
        device.await_live("1");
    }
}

#[test]
fn an_app_that_cannot_be_started_again_is_reported() {
    let (device, _daemon) = building_with_the_app_stopped("false");
    device.write("config.d/app.toml", "");
    assert_has(&device.run("reload")["warnings"], "cam");
    assert_eq!(device.run("status")["warnings"][0]["code"], "hook_failed");

    let (device, daemon) = building_with_the_app_stopped("sh hook start");
    drop(daemon);
    device.write("config.d/app.toml", "");
    device.script(json!({}));
    assert_has(&device.run("status")["warnings"], "cam");
    assert_has(&device.run("sync")["warnings"], "no start command");
    assert_eq!((device.count("app_started"), device.count("app_start_failed")), (0, 1));
}
