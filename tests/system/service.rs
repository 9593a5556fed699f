//! The daemon as systemd sees it.

use crate::support::*;
use nix::sys::signal::Signal::SIGHUP;
use std::os::unix::net::UnixDatagram;

#[test]
fn systemd_hears_of_readiness_status_and_stopping_and_the_watchdog_is_fed() {
    let device = Device::scripted(json!({}));
    let systemd = UnixDatagram::bind(device.path("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(180))).unwrap();
    let await_message = |part: &str| {
        let mut message = [0; 1024];
        until(|| {
            let length = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).contains(part)
        });
    };
    let mut command = device.command("run");
    command.env("NOTIFY_SOCKET", device.path("notify")).env("WATCHDOG_USEC", "2000000");
    let daemon = device.spawn(command);
    ["READY=1", "STATUS=no models", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(await_message);
    let _install = device.spawn(device.command(&device.install_line(1, "")));
    await_message("STATUS=det 1 installed");
    device.configure("idle.quiet_fro = '1s'");
    daemon.signal(SIGHUP);
    ["RELOADING=1", "READY=1", "STATUS=new config refused"].into_iter().for_each(await_message);
    daemon.signal(nix::sys::signal::SIGTERM);
    await_message("STOPPING=1");
}

#[test]
fn a_hang_up_takes_a_good_config_and_refuses_a_bad_one_and_the_build_runs_on() {
    let (broker, device) = (Broker::start(), Device::scripted(json!({"build": "hang"})));
    let daemon = device.start();
    device.install(1, "--no-wait");
    device.await_process("build", 1);

    for bad in ["idle.build = 'sometimes'", "trust.keys = ['absent.pub']", "state_dir = 'elsewhere'"] {
        let refusals = || read(device.path("daemon.log")).matches("config_refused").count();
        let before = refusals();
        device.write("config.d/new.toml", format!("{}\n{bad}", broker.config()));
        daemon.signal(SIGHUP);
        until(|| refusals() > before);
    }
    device.write("config.d/new.toml", format!("{}\ntrust.keys = ['absent.pub']", broker.config()));
    assert_has(device.refuses("reload", "file_missing"), "absent.pub");
    assert_eq!(device.run("status")["broker"], Value::Null);

    device.write("config.d/new.toml", broker.config());
    daemon.signal(SIGHUP);
    until(|| device.run("status")["broker"]["connected"] == true);
    device.script(json!({}));
    device.await_live("1");
    assert_eq!(device.pids("build").len(), 1);
}

#[test]
fn selftest_passes_on_the_real_builder_and_touches_no_state() {
    let device = Device::real(RTX_1_7);
    device.configure("runtimes.default.prefix = 'env A=1'");
    let report = device.run("selftest");
    let passed: Vec<_> = report["steps"].as_array().unwrap().iter().map(|step| &step["passed"]).collect();
    assert_eq!(
        json!([passed, report["verified"], report["runtimes"][0]["tensorrt"]]),
        json!([[true, true, true], false, RTX_1_7])
    );
    assert!(!device.path("state").exists());
    device.configure("verify.allow_unverified = false");
    device.refuses("selftest", "unverified");
}

#[test]
fn a_failed_selftest_names_the_cause_and_no_path_or_device() {
    let device =
        Device::scripted(json!({"build_fails_with": "gate-7: /home/ana/venv/lib.so: std::bad_alloc"}));
    device.configure("device_id = 'gate-7'");
    let (passed, report) = device.attempt("selftest");
    assert_eq!(json!([passed, report["error"]["code"]]), json!([false, "out_of_memory"]));
    assert_has(&report["log"], "lib.so");
    for private in ["gate-7", "ana/", "/tmp", env!("CARGO_MANIFEST_DIR")] {
        assert!(!report.to_string().contains(private), "{private} is in {report}");
    }
    device.script(json!({}));
    device.refuses("selftest", "wrong_outputs");
}

#[test]
fn the_outputs_that_selftest_expects_are_those_that_onnxruntime_gives() {
    assert_eq!(Device::scripted(json!({"onnxruntime": true})).run("selftest")["verified"], true);
}

#[test]
fn an_abstract_notify_socket_hears_of_readiness_too() {
    use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
    let (device, name) = (Device::bare(), format!("stoker-test-{}", fastrand::u64(..)));
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(180))).unwrap();
    let mut command = device.command("run");
    command.env("NOTIFY_SOCKET", format!("@{name}"));
    let (_daemon, mut message) = (device.spawn(command), [0; 64]);
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1\n");
}

#[test]
fn hooks_and_builders_get_neither_systemds_variables_nor_secrets() {
    let device = Device::scripted(json!({}));
    device.write("wrapper", "env >>\"$0.env\"; exec \"$@\"");
    device.configure(&format!(
        "runtimes.default.prefix = ['sh', '{}']\napps.cam = {{ models = ['det'], reload.command = 'sh -c env>hook.env' }}",
        device.path("wrapper").display()
    ));
    let private =
        ["NOTIFY_SOCKET", "WATCHDOG_PID", "INVOCATION_ID", "CREDENTIALS_DIRECTORY", "STOKER_KEY_PASSWORD"];
    let mut command = device.command("run");
    command.envs(private.map(|name| (name, device.path("private")))).env("LD_LIBRARY_PATH", "/opt/mine");
    let _daemon = device.spawn(command);
    until(|| read(device.path("daemon.log")).contains("is ready"));
    device.install(1, "");
    for seen in ["wrapper.env", "hook.env"].map(|name| read(device.path(name))) {
        assert_has(&seen, "LD_LIBRARY_PATH=/opt/mine");
        assert_eq!(private.iter().find(|name| seen.contains(*name)), None);
    }
}
