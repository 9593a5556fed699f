//! A `current` link that someone changes by hand.

use super::*;
use std::path::PathBuf;

fn link(device: &Device) -> PathBuf {
    device.path("state/models/det/default/current")
}

fn engine(device: &Device, version: &str) -> String {
    let engines = device.run("list");
    let engine = engines.as_array().unwrap().iter().find(|engine| engine["version"] == version).unwrap();
    engine["engine"].as_str().unwrap().into()
}

fn point_at(device: &Device, target: impl Into<PathBuf>) {
    stoker::base::durable::switch_link(&link(device), &target.into()).unwrap();
}

#[test]
fn a_link_to_a_tested_engine_is_a_local_override_and_the_app_is_told_unasked() {
    let device = serving_up_to(2);
    device.run("unpin det");
    let (first, _daemon) = (engine(&device, "1"), device.start());
    device.await_live("2");
    point_at(&device, link(&device).with_file_name(&first));
    until(|| read(device.path("reloads")) == "1\n2\n1\n");
    let status = device.await_live("1");
    assert_eq!(json!([status["wanted"], status["pinned"]]), json!(["1", true]));
    assert_eq!(link(&device).read_link().unwrap(), PathBuf::from(first), "a container could not follow it");
    assert_eq!(device.count("linked_by_hand"), 1);
    assert_eq!(device.run("rollback det")["version"], "2");
}

#[test]
fn so_is_one_that_was_changed_while_no_daemon_ran() {
    let device = serving_up_to(2);
    point_at(&device, engine(&device, "1"));
    assert_eq!(device.run("why det")["wanted"], "1");
    assert_eq!(device.run("sync")["models"][0]["version"], "1");
    assert_eq!(read(device.path("reloads")), "1\n2\n1\n");
}

#[test]
fn a_link_to_anything_else_is_put_back_and_the_rollback_is_kept() {
    let device = serving_up_to(2);
    device.script(json!({"verify": "crash"}));
    device.refuses(&device.install_line(3, ""), "builder_crashed");
    device.write("mine/model.plan", "my own");
    let _daemon = device.start();
    for target in [engine(&device, "3").into(), device.path("mine"), "nowhere".into()] {
        point_at(&device, target);
        until(|| device.live()["version"] == "2");
        device.await_state("failed");
    }
    assert_eq!((device.count("restored"), &*read(device.path("mine/model.plan"))), (3, "my own"));
    assert!(!read(device.path("reloads")).contains('3'));
    assert_eq!(device.run("rollback det")["version"], "1");
}

#[test]
fn a_deleted_link_comes_back_with_its_rollback_even_if_nothing_asks_for_that_version() {
    for order in ["gc", "unpin det"] {
        let device = serving_up_to(2);
        device.run(order);
        std::fs::remove_file(link(&device)).unwrap();
        device.run("gc");
        assert_eq!(device.run("sync")["models"][0]["version"], "2", "{order}");
        assert_eq!(device.run("rollback det")["version"], "1", "{order}");
    }
}
