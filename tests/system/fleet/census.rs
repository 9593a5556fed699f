//! Who is counted, and as what.

use super::*;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

fn counts<const N: usize>(status: &Value, keys: [&str; N]) -> Value {
    keys.iter().map(|key| status["rollouts"][0][key].clone()).collect()
}

fn enroll_absent(site: &Site, prefix: &str, numbers: std::ops::Range<usize>) {
    let section = |number| format!("[devices.{prefix}-{number}]\nfingerprint = '{number:032}'\n");
    let path = site.operator.path("fleet.toml");
    write(&path, read(&path) + &numbers.map(section).collect::<String>());
}

#[test]
fn a_device_is_not_done_until_its_app_has_confirmed_and_none_drops_out_of_the_total() {
    let mut site = Site::empty();
    site.add(Device::scripted(json!({})), "apps.cam.confirm.within = '1h'");
    (0..3).for_each(|_| site.add(Device::scripted(json!({})), ""));
    site.start_all();
    site.roll_out(1, "--wait");
    site.devices[0].write("refuses", "2");
    site.devices[1].install(7, "");
    site.fleet("pin cam-2 det");
    enroll_absent(&site, "spare", 0..1);
    site.roll_out(2, "");
    let status = site.await_status(|status| {
        let model = |number: usize| &status["devices"][number]["models"][0];
        json!([model(0)["state"], model(1)["pinned"], model(3)["state"], model(3)["version"]])
            == json!(["confirming", true, "serving", "2"])
    });
    let keys = ["devices", "done", "working", "overridden", "pinned", "unseen"];
    assert_eq!(counts(&status, keys), json!([5, 1, 1, 1, 1, 1]));
    assert_has(
        site.operator.text("fleet status"),
        "1 of 5 done, 1 under way, 0 failed, 1 pinned, 1 with a local override, 1 unseen",
    );
    site.devices[0].write("refuses", "");
    let outcome = site.roll_out(2, "--wait");
    assert_eq!(json!([outcome["pinned"], outcome["offline"]]), json!([["cam-1", "cam-2"], ["spare-0"]]));
}

#[test]
fn a_staged_rollout_says_that_nothing_has_switched() {
    let site = Site::scripted(1);
    let said = site.operator.text(&site.rollout_line(1, "--stage --wait"));
    assert!(said.contains("det 1 is staged") && !said.contains("complete"), "{said}");
    assert_has(site.operator.text("fleet status"), "det 1: published, staged; 1 of 1 staged");
    let outcome = site.roll_out(1, "--stage --wait");
    assert_eq!(json!([outcome["outcome"], outcome["staged"]]), json!(["complete", true]));
}

#[test]
fn a_labels_control_characters_do_not_reach_the_page() {
    let mut site = Site::empty();
    site.add(Device::scripted(json!({})), r#"labels.site = "a\u0000b\u001b[2Jc\u0085d\u202Ee""#);
    site.start_all();
    site.operator.run("fleet status --html page.html");
    assert_has(read(site.operator.path("page.html")), "site=a b [2Jc d e<");
}

#[test]
fn a_watch_sees_enroll_and_forget_and_says_when_the_file_is_broken() {
    let mut site = Site::empty();
    site.add(Device::scripted(json!({})), "");
    site.start(0);
    site.await_ready();
    let _watch = site.operator.spawn(site.operator.command("fleet status --watch --html live.html"));
    let shows = |site: &Site, part: &str| read(site.operator.path("live.html")).contains(part);
    until(|| shows(&site, "not enrolled"));
    site.enroll(0, "");
    enroll_absent(&site, "spare", 0..1);
    until(|| shows(&site, "spare-0") && shows(&site, ">1</b><small>classes"));
    until(|| !shows(&site, "not enrolled"));
    site.stop(0);
    ["cam-0", "spare-0"].iter().for_each(|id| drop(site.operator.run(&format!("fleet forget {id}"))));
    until(|| shows(&site, "of 0 devices online"));
    site.operator.write("fleet.toml", "<<<<<<< HEAD");
    until(|| shows(&site, "bad_config"));
}

/// Each pause for retained messages lasts 400 ms, so counting the pauses measures no speed.
#[test]
fn absent_devices_are_looked_up_without_pauses_and_a_rollback_does_not_look_for_them() {
    let site = Site::empty();
    (1..=2).for_each(|version| drop(site.roll_out(version, "")));
    enroll_absent(&site, "spare", 0..1000);
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    site.operator.configure(&relay(&site.broker, move || {
        let noted = noted.clone();
        move |packet| {
            if packet.kind() == relay::SUBSCRIBE && packet.topics()[0].contains("/spare-") {
                noted.lock().unwrap().push(std::time::Instant::now());
            }
            true
        }
    }));
    site.fleet("rollback det");
    assert_eq!(asked.lock().unwrap().len(), 0);
    assert_eq!(site.operator.run("fleet status")["devices"].as_array().unwrap().len(), 1000);
    let asked = asked.lock().unwrap();
    assert!(asked.windows(2).filter(|pair| (pair[1] - pair[0]).as_millis() >= 400).count() < 10);
}

#[test]
fn a_device_is_found_among_absent_ones_where_a_wildcard_gets_nothing_retained() {
    let site = Site::scripted(2);
    enroll_absent(&site, "a", 0..100);
    enroll_absent(&site, "z", 100..200);
    // With no class on record, cam-0 is asked for in the middle of the absent ones.
    let path = site.operator.path("fleet.toml");
    write(&path, read(&path).replacen("classes =", "#", 1));
    for sends_late in [false, true] {
        site.operator.configure(&relay(&site.broker, move || {
            let mut subscribed = BTreeSet::new();
            move |packet: &mut Packet| {
                packet.update(&mut subscribed);
                packet.is_late = sends_late && packet.is_retained();
                subscribed.len() <= 50 && (!packet.is_retained() || subscribed.contains(&packet.topics()[0]))
            }
        }));
        assert_eq!(site.operator.run("fleet classes")["classes"][0]["online"], 2, "late: {sends_late}");
    }
}
