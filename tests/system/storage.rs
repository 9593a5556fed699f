//! The state folder: clean-up, damage and ownership.

use crate::support::*;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

fn versions(device: &Device) -> Vec<Value> {
    device.run("list").as_array().unwrap().iter().map(|engine| engine["version"].clone()).collect()
}

fn holds_onnx(device: &Device, version: u8) -> bool {
    device.path(&format!("state/blobs/{}", sha256(&Onnx::new(version).bytes()))).exists()
}

fn damage(plan: &std::path::Path) {
    let mut bytes = std::fs::read(plan).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::set_permissions(plan, std::fs::Permissions::from_mode(0o644)).unwrap();
    std::fs::write(plan, bytes).unwrap();
}

#[test]
fn neither_gc_nor_the_quota_takes_the_live_engine_the_previous_one_or_their_onnx() {
    let device = Device::real(RTX_1_7);
    (1..=3).for_each(|version| drop(device.install(version, "")));
    assert_eq!(versions(&device), ["1", "2", "3"]);
    assert_eq!(device.run("gc")["engines_removed"], 1);
    assert_eq!([1, 2, 3].map(|version| holds_onnx(&device, version)), [false, true, true]);
    device.configure("limits.disk_quota = '1B'");
    device.install(4, "");
    assert_eq!(versions(&device), ["3", "4"]);
    assert_eq!([2, 3, 4].map(|version| holds_onnx(&device, version)), [false, true, true]);
    assert_eq!(device.run("rollback det")["version"], "3");
}

#[test]
fn a_damaged_plan_is_replaced_and_never_rolled_back_to() {
    let device = Device::real(RTX_1_7);
    device.install(1, "");
    let first = device.current("model.plan").canonicalize().unwrap();
    device.install(2, "");
    damage(&first);
    device.refuses("rollback det", "no_previous_engine");
    damage(&device.current("model.plan"));
    assert_eq!(device.run("sync")["models"][0]["version"], "2");
    assert_eq!(device.live()["sha256"], sha256(&std::fs::read(device.current("model.plan")).unwrap()));
    assert_eq!(device.count("built"), 3);
}

#[test]
fn a_damaged_database_or_ledger_is_rebuilt_and_a_newer_one_is_refused_untouched() {
    let device = Device::real(RTX_1_7);
    (1..=2).for_each(|version| drop(device.install(version, "")));
    device.write("state/inventory.db", "garbage ".repeat(999));
    device.write("state/ledger.json", "{\"kind\": \"led");
    assert_eq!(device.run("rollback det")["version"], "1");
    let database = rusqlite::Connection::open(device.path("state/inventory.db")).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM engines", [], |row| row.get(0)), Ok(2));

    database.pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(device.path("state/inventory.db")).unwrap();
    for line in ["list", "sync", "status", "run"] {
        device.refuses(line, "newer_format");
    }
    assert!(std::fs::read(device.path("state/inventory.db")).unwrap() == before);
}

#[test]
fn with_nothing_to_do_nothing_is_written() {
    let device = Device::real(RTX_1_7);
    device.install(1, "");
    let stamps = || {
        ["ledger.json", "inventory.db", "probes/default.json"]
            .map(|name| device.path("state").join(name).metadata().unwrap().modified().unwrap())
    };
    let before = stamps();
    let daemon = device.start();
    device.await_live("1");
    daemon.terminate();
    assert_eq!(stamps(), before);
}

#[test]
fn a_deep_state_folder_works_and_apps_can_read_whatever_the_umask() {
    let device = Device::real(RTX_1_7);
    device.configure(&format!("state_dir = '{}/a b=c'", "deep/".repeat(30)));
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        "umask 077; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_stoker"),
        "--config",
        "config.toml",
    ]);
    assert!(
        command
            .args(device.install_line(1, "").split_whitespace())
            .current_dir(device.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let plan = std::path::Path::new(device.run("path det")["path"].as_str().unwrap()).canonicalize().unwrap();
    assert!(plan.ancestors().take(6).all(|path| path.metadata().unwrap().mode() & 0o004 != 0));
}

#[test]
#[cfg_attr(not(as_root), ignore = "only root can act as another user")]
fn root_works_as_the_state_folders_owner_and_hands_over_what_that_user_cannot_read() {
    const NOBODY: u32 = 65534;
    let device = Device::bare();
    std::fs::create_dir(device.path("state")).unwrap();
    std::os::unix::fs::chown(device.path("state"), Some(NOBODY), Some(NOBODY)).unwrap();
    let install = device.install_line(1, "");
    std::fs::set_permissions(device.path("1.onnx"), std::fs::Permissions::from_mode(0o600)).unwrap();
    device.refuses(&install, "runtime_broken");
    assert!(holds_onnx(&device, 1));
    // The service can write to work/, so root must not run what lies there.
    device.write("whoami", format!("id -u >>{}", device.path("state/users").display()));
    device.configure(&format!("runtimes.default.prefix = 'sh {}'", device.path("whoami").display()));
    ["detect", "status", "doctor"].iter().for_each(|line| drop(device.attempt(line)));
    assert_eq!(read(device.path("state/users")), "65534\n".repeat(3));
    let strangers = std::process::Command::new("find")
        .arg(device.path("state"))
        .args(["!", "-uid", "65534"])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&strangers.stdout), "");
}

/// Leaves the database and its journal as a crash in the middle of a commit would.
fn interrupt_a_commit(device: &Device) {
    let names = ["state/inventory.db", "state/inventory.db-journal"];
    let database = rusqlite::Connection::open(device.path(names[0])).unwrap();
    database.execute_batch("BEGIN; DELETE FROM history").unwrap();
    database.cache_flush().unwrap();
    let files = names.map(|name| (name, std::fs::read(device.path(name)).unwrap()));
    drop(database);
    files.iter().for_each(|(name, bytes)| device.write(name, bytes));
}

#[test]
fn a_hot_journal_is_played_back_only_into_its_own_database_and_hides_no_newer_one() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    interrupt_a_commit(&device);
    assert_eq!(device.count("built"), 1);

    interrupt_a_commit(&device);
    std::fs::remove_file(device.path("state/inventory.db")).unwrap();
    device.run("gc");
    assert!(device.count("built") == 0 && !device.path("state/inventory.db.damaged").exists());

    device.install(2, "");
    let database = rusqlite::Connection::open(device.path("state/inventory.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    interrupt_a_commit(&device);
    let files = || {
        ["db", "db-journal"].map(|end| std::fs::read(device.path(&format!("state/inventory.{end}"))).unwrap())
    };
    let before = files();
    for line in ["history", "sync", "run"] {
        device.refuses(line, "newer_format");
    }
    assert!(files() == before);
}

#[test]
fn damage_that_no_update_would_meet_is_found_too() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    let path = device.path("state/inventory.db");
    let find_history = "SELECT rootpage FROM sqlite_schema WHERE name = 'history'";
    let page: u32 =
        rusqlite::Connection::open(&path).unwrap().query_row(find_history, [], |row| row.get(0)).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes.chunks_mut(4096).nth(page as usize - 1).unwrap().fill(0xff);
    write(&path, bytes);
    device.run("gc");
    assert_eq!((device.run("history"), versions(&device)), (json!([]), vec![json!("1")]));
}

#[test]
fn a_long_query_delays_the_history_and_nothing_else() {
    let device = Device::scripted(json!({}));
    let daemon = device.start();
    device.install(1, "");
    let reader = rusqlite::Connection::open(device.path("state/inventory.db")).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    assert_eq!(reader.query_row("SELECT count(*) FROM engines", [], |row| row.get(0)), Ok(1));
    assert_eq!(device.install(2, "")["version"], "2");
    drop(reader);
    daemon.terminate();
    assert_eq!(device.count("activated"), 2);
}
