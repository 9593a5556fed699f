//! Finding every device, and knowing which are there, on a broker that hides or loses things.

use super::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// Daemons that have reported, and that no fleet file knows. They have no runtime, which makes them cheap.
fn strangers(site: &mut Site, count: usize, settings: &str) {
    for number in site.devices.len()..site.devices.len() + count {
        site.add(Device::bare(), settings);
        site.start(number);
        site.broker.retained(&format!("devices/cam-{number}/state"));
    }
}

/// One letter for each device: `y` if it is online.
fn online(status: &Value) -> String {
    status["devices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| if it["online"] == true { 'y' } else { 'n' })
        .collect()
}

#[test]
fn a_roll_call_finds_those_that_a_wildcard_leaves_out_and_they_stay_found() {
    let mut site = Site::empty();
    strangers(&mut site, 3, "");
    for limit in [0, 2] {
        site.broker.retain("found", b"");
        site.operator.configure(&relay::capping_wildcards(&site.broker, limit));
        site.await_status(|status| online(status) == "yyy");
    }
    site.stop(0);
    assert_eq!(online(&site.operator.run("fleet status")), "nyy");
}

#[test]
fn no_roll_is_called_where_wildcards_work_and_a_device_hears_only_so_many_calls() {
    let mut site = Site::empty();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let link = relay(&site.broker, move || {
        let noted = noted.clone();
        move |packet: &mut Packet| {
            if packet.topics().iter().any(|topic| topic.ends_with("/roll_call")) {
                noted.lock().unwrap().push(packet.kind());
            }
            true
        }
    });
    let count = |kind| seen.lock().unwrap().iter().filter(|it| **it == kind).count();
    strangers(&mut site, 1, &link);
    assert_eq!((online(&site.operator.run("fleet status")), count(relay::PUBLISH)), ("y".into(), 0));
    for calls in 1..=20 {
        assert_eq!(count(relay::UNSUBSCRIBE), 0);
        site.broker.retain("roll_call", br#"{"kind":"roll_call","format":1,"within_ms":0}"#);
        until(|| count(relay::PUBLISH) == calls);
    }
    until(|| count(relay::UNSUBSCRIBE) == 1);
}

#[test]
fn access_rules_that_end_the_connection_at_a_new_topic_cost_only_the_roll_call() {
    let mut site = Site::empty();
    let strict = |kind| {
        relay(&site.broker, move || {
            move |packet: &mut Packet| {
                let is_new = |topic: &String| topic.ends_with("/roll_call") || topic.ends_with("/found");
                packet.hangs_up = packet.kind() == kind && packet.topics().iter().any(is_new);
                true
            }
        })
    };
    let (no_listening, no_sending) = (strict(relay::SUBSCRIBE), strict(relay::PUBLISH));
    site.operator.configure(&no_sending);
    assert_eq!(online(&site.operator.run("fleet status")), "");
    strangers(&mut site, 1, &no_listening);
    site.operator.configure(&no_listening);
    assert_eq!(online(&site.operator.run("fleet status")), "y");
}

#[test]
fn what_changed_while_the_operators_link_was_down_is_read_afterwards() {
    let mut site = Site::empty();
    strangers(&mut site, 2, "");
    (0..2).for_each(|number| site.enroll(number, ""));
    let capped = relay::capping_wildcards(&site.broker, 0);
    let cable =
        network::Cable::to(capped.trim_end_matches('\'').rsplit(':').next().unwrap().parse().unwrap());
    site.operator.configure(&format!("mqtt.url = 'mqtt://127.0.0.1:{}'", cable.port));
    let _watch = site.operator.spawn(site.operator.command("fleet status --watch --html live.html"));
    let page = site.operator.path("live.html");
    until(|| read(&page).contains(">2</b><small>of 2 devices online"));
    cable.cut();
    site.stop(1);
    site.devices[0].configure("labels.site = 'moved'");
    site.devices[0].run("reload");
    until(|| document_in(&site.broker.retained("devices/cam-0/state"))["labels"]["site"] == "moved");
    cable.mend();
    until(|| read(&page).contains("site=moved") && read(&page).contains(">1</b><small>of 2 devices online"));
}

#[test]
fn presence_outlasts_a_late_will_but_not_a_lost_one() {
    let mut site = Site::empty();
    strangers(&mut site, 1, "idle.trust_clock = true");
    site.broker
        .retain("devices/cam-0/online", br#"{"kind":"presence","format":1,"online":false,"instance":1}"#);
    site.await_status(|status| online(status) == "y");

    // As after a broker's crash, which brings back what it last saved.
    let presence = site.broker.retained("devices/cam-0/online");
    site.stop(0);
    site.broker.retain("devices/cam-0/online", &presence);
    let online_after = |time| {
        let status = site.operator.command("fleet status --json");
        let mut later = std::process::Command::new("faketime");
        later.args(["--exclude-monotonic", "-f", time]).arg(status.get_program()).args(status.get_args());
        online(
            &serde_json::from_slice(&later.current_dir(site.operator.path("")).output().unwrap().stdout)
                .unwrap(),
        )
    };
    assert_eq!([online_after("+65m"), online_after("+76m")], ["y", "n"]);
}

#[test]
#[ignore = "it waits for over a minute; run `make brokers`"]
fn a_lease_is_renewed_and_a_watcher_sees_it_end() {
    let mut site = Site::empty();
    let is_lost = Arc::new(AtomicBool::new(false));
    let lost = is_lost.clone();
    site.operator.configure(&relay(&site.broker, move || {
        let lost = lost.clone();
        move |packet: &mut Packet| !(packet.is_on("cam-1/online") && lost.load(SeqCst))
    }));
    strangers(&mut site, 2, "mqtt.keep_alive = '5s'");
    let _watch = site.operator.spawn(site.operator.command("fleet status --watch --html live.html"));
    let (page, first) = (site.operator.path("live.html"), site.broker.retained("devices/cam-0/online"));
    until(|| read(&page).contains(">2</b><small>of 2 devices online"));
    is_lost.store(true, SeqCst);
    site.daemons[1] = None;
    until(|| read(&page).contains(">1</b><small>of 2 devices online"));
    assert_ne!(site.broker.retained("devices/cam-0/online"), first);
}

#[test]
#[ignore = "it waits for a minute; run `make brokers`"]
fn a_soak_does_not_end_while_the_operators_link_is_silently_dead() {
    let site = Site::scripted(2);
    site.roll_out(1, "--wait");
    let (link, forget) = relay::forgetful_nat(&site.broker);
    site.operator.configure(&link);
    let line = site.rollout_line(2, "--waves 50 --soak 10s");
    let mut rollout = site.operator.spawn(site.operator.command(&line));
    until(|| read(site.operator.path("daemon.log")).contains("soaking"));
    forget();
    let first = site.live().find('2').unwrap();
    site.devices[first].script(json!({"cudnn": "9.4.0", "verify": "crash"}));
    site.devices[first].attempt("sync");
    assert!(!rollout.0.wait().unwrap().success());
    assert_has(read(site.operator.path("daemon.log")), "halted");
    assert_eq!(read(site.devices[1 - first].path("daemon.log")).matches("starting FetchRelease").count(), 1);
}
