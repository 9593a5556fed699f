//! An app that was down before a switch, and one that died of it.

use crate::support::*;
use std::process::Command;

/// The whole life of an app that follows by itself.
fn follows_refuses_and_dies(device: Device, app: impl Fn() -> Command) {
    std::fs::create_dir(device.path("run")).unwrap();
    let start = || {
        let mut command = app();
        command.arg(device.current("")).current_dir(device.path(""));
        device.spawn(command)
    };
    let served = || read(device.path("served"));
    device.run("app add cam --kind python --model det --confirm-file run/app.json --within 1h");
    let _daemon = device.start();
    assert_has(&device.install(1, "")["reason"], "waits for cam to start");
    let running = start();
    device.await_state("serving");
    assert_eq!(device.install(2, "")["state"], "serving");
    device.await_status(|status| status["numbers"]["people"] == 2.0);

    device.write("raise-3", "");
    assert_has(device.refuses(&device.install_line(3, ""), "not_confirmed"), "the \"wrong\" classes");
    assert_eq!((&*served(), &device.live()["version"]), ("1\n2\n", &json!("2")));

    // Its file still names version 2, and only the lock shows that it is gone.
    drop(running);
    assert_eq!(device.install(4, "")["state"], "confirming");
    assert_eq!(device.install(5, "")["version"], "5");
    device.write("die-5", "");
    device.write("config.d/90-brief.toml", "apps.cam.confirm.within = '300ms'");
    device.run("reload");
    let _dying = start();
    device.await_status(|status| status["version"] == "4" && status["state"] == "failed");

    // Version 4 has never been tried either.
    std::fs::remove_file(device.path("config.d/90-brief.toml")).unwrap();
    device.run("reload");
    device.write("raise-4", "");
    let _running = start();
    until(|| served() == "1\n2\n2\n");
    assert_eq!(device.live()["version"], "2");
}

#[test]
fn the_python_module_follows_refuses_and_is_told_from_an_app_that_is_down() {
    follows_refuses_and_dies(Device::scripted(json!({})), || {
        let python = std::env::var_os("STOKER_APP_PYTHON").map_or(tool("dev/bin/python"), Into::into);
        let mut command = Command::new(python);
        command.arg("-B").arg(in_repository("tests/apps/follower.py"));
        command.env("PYTHONPATH", in_repository("clients/python"));
        command
    });
}

#[test]
fn the_cpp_helper_does_the_same() {
    let device = Device::scripted(json!({}));
    let (program, mut compiler) = (device.path("follower"), Command::new("c++"));
    compiler.args(["-std=c++11", "-Wall", "-Wextra", "-Werror", "-I"]).arg(in_repository("clients/cpp"));
    assert!(
        compiler
            .arg(in_repository("tests/apps/follower.cpp"))
            .arg("-o")
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    follows_refuses_and_dies(device, || Command::new(&program));
}

#[test]
fn a_server_that_is_down_blocks_nothing_and_one_that_dies_is_rolled_back_in_time() {
    let device = Device::scripted(json!({}));
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    device.configure(&format!(
        "[apps.cam]\nmodels = ['det']\nreload.http = 'http://127.0.0.1:{port}/'\nconfirm.within = '1h'"
    ));
    for version in [1, 2] {
        assert_has(&device.install(version, "")["reason"], "waits for cam to start");
    }
    let app = Host::serving("/nowhere".as_ref());
    app.script(|_| Answer::status("200 OK"));
    device.configure(&format!("apps.cam.reload.http = '{}'", app.url));
    assert_eq!((&device.run("sync")["models"][0]["state"], app.requests().len()), (&json!("installed"), 1));

    // It takes the roll call's connection, and is gone when the reload comes.
    let dying = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = dying.local_addr().unwrap();
    device.configure(&format!("[apps.cam]\nreload.http = 'http://{address}/'\nconfirm.within = '1s'"));
    std::thread::spawn(move || dying.accept().is_ok());
    assert_has(device.refuses(&device.install_line(3, ""), "not_confirmed"), "no answer within 1 s");
    assert_eq!((&device.live()["version"], device.count("confirm_failed")), (&json!("2"), 1));
}
