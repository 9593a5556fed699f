//! Nothing grows for ever, and nothing hangs for ever.

use super::promise::all_below;
use crate::support::*;
use std::os::unix::fs::PermissionsExt;

/// The scripted builder, with a line of shell before each build.
fn with_builder_that_first_runs(line: &str) -> Device {
    let device = Device::scripted(json!({}));
    let script = format!("#!/bin/sh\ncase $* in *build) {line};; esac\nexec \"${{0%/*}}/python\" \"$@\"\n");
    device.write("builder/wrapper", script);
    std::fs::set_permissions(device.path("builder/wrapper"), std::fs::Permissions::from_mode(0o755)).unwrap();
    device.configure("runtimes.default.python = 'builder/wrapper'");
    device
}

fn size(device: &Device, name: &str) -> u64 {
    device.path(name).metadata().unwrap().len()
}

#[test]
fn a_hung_builder_is_ended_with_its_children_though_it_ignores_sigterm() {
    let device =
        with_builder_that_first_runs("trap '' TERM; sleep 999 & echo $$ $! >\"${0%/*}/family\"; wait");
    let _daemon = device.start();
    device.install(1, "--no-wait");
    until(|| read(device.path("builder/family")).ends_with('\n'));
    let family: Vec<u32> =
        read(device.path("builder/family")).split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    assert!(family.iter().all(|pid| process_state(*pid).is_some()));
    // Running out of time ends a builder by the same way.
    device.run("remove det");
    until(|| family.iter().all(|pid| process_state(*pid).is_none()));
    until(|| all_below(&device.path("state/work")).is_empty());
}

#[test]
fn a_builder_that_floods_its_output_leaves_a_small_log() {
    let device =
        with_builder_that_first_runs("echo first; seq 500000; head -c 20000000 /dev/zero; echo; echo last");
    device.install(1, "");
    let log = read(device.path("state/logs/det/default.build.log"));
    assert!(log.starts_with("first\n") && log.trim_end().ends_with("\nlast") && log.len() < 520 << 10);
}

#[test]
fn the_state_folder_stops_growing() {
    let device = Device::scripted(json!({}));
    device.configure("limits.disk_quota = '1B'");
    let daemon = device.start();
    let mut versions = 1..;
    let mut measure_after = |installs| {
        versions.by_ref().take(installs).for_each(|version| drop(device.install(version + 10, "")));
        device.run("install 11.onnx --name other");
        device.run("remove other");
        device.run("gc");
        (all_below(&device.path("state")).len(), size(&device, "state/ledger.json") / 100)
    };
    let (before, after) = (measure_after(9), measure_after(4));
    assert!(after.0 == before.0 && after.1 <= before.1 + 1, "{before:?} became {after:?}");
    assert!(!device.path("state/logs/other").exists());
    daemon.terminate();

    for _ in 0..3 {
        device.write("state/inventory.db", "garbage ".repeat(999));
        device.run("gc");
    }
    assert_eq!(
        all_below(&device.path("state")).len(),
        after.0,
        "one damaged file is kept, and the socket is gone"
    );
}

#[test]
fn history_keeps_its_last_ten_thousand_rows() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    let database = rusqlite::Connection::open(device.path("state/inventory.db")).unwrap();
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
        INSERT INTO history (at, event, detail) SELECT '', 'filler', '' FROM n";
    database.execute(fill, []).unwrap();
    device.install(2, "");
    assert_eq!(database.query_row("SELECT count(*) FROM history", [], |row| row.get(0)), Ok(10_000));
    assert_eq!(device.run("history --limit 1")[0]["version"], "2");
}

#[test]
fn holds_under_ever_new_names_are_refused() {
    use stoker::protocol::command::Request;
    use stoker::socket::client::Client;
    let device = Device::bare();
    let _daemon = device.start();
    let mut client = Client::to_running(&device.path("state")).unwrap().unwrap();
    for number in 0..100 {
        let name = format!("app-{number}").parse().unwrap();
        client.call::<Value>(&Request::Hold { name, milliseconds: 3_600_000 }).unwrap();
    }
    device.refuses("hold --name one-more", "too_large");
    device.run("hold --name app-7");
}
