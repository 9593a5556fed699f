//! Connections that fail quietly, strict brokers, proxies, and what `setup` and `doctor` say of them.

use super::*;
use crate::support::{makes::Make, network::Gateway};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

fn await_connected(device: &Device) {
    until(|| device.run("status")["broker"]["connected"] == true);
}

/// The status and message of each of `doctor`'s checks of the broker.
fn diagnosis(device: &Device) -> Vec<String> {
    let checks = device.attempt("doctor").1["checks"].take();
    let text = |check: &Value, key| check[key].as_str().unwrap().to_owned();
    let of_broker =
        checks.as_array().unwrap().iter().filter(|check| text(check, "check").starts_with("broker"));
    of_broker.map(|check| format!("{}: {}", text(check, "status"), text(check, "message"))).collect()
}

#[test]
fn a_lost_confirmation_of_a_subscription_does_not_leave_a_device_deaf() {
    let (broker, device, was_lost) = (Broker::start(), Device::bare(), Arc::new(AtomicBool::new(false)));
    device.configure(&relay(&broker, move || {
        let was_lost = was_lost.clone();
        move |packet: &mut Packet| packet.kind() != relay::SUBACK || was_lost.swap(true, SeqCst)
    }));
    device.configure("mqtt.keep_alive = '5s'");
    let _daemon = device.start();
    await_connected(&device);
}

#[test]
#[ignore = "it waits for a minute; run `make brokers`"]
fn a_connection_that_a_nat_has_dropped_is_given_up_at_its_next_use() {
    let (broker, device) = (Broker::start(), Device::scripted(json!({})));
    let (link, forget) = relay::forgetful_nat(&broker);
    device.configure(&link);
    let _daemon = device.start();
    broker.retained("devices/cam/state");
    forget();
    device.install(1, "");
    until(|| document_in(&broker.retained("devices/cam/state"))["models"][0]["version"] == "1");
}

#[test]
#[ignore = "it waits for a minute; run `make brokers`"]
fn a_device_learns_to_ping_before_nginx_drops_it() {
    let device = Device::bare();
    let (gateway, _broker) = Gateway::start(&device, "20s");
    device.configure(&gateway.config());
    let _daemon = device.start();
    let count = |part| read(device.path("daemon.log")).matches(part).count();
    until(|| count("drops idle connections") == 1 && count("connected to the broker") == 3);
    std::thread::sleep(std::time::Duration::from_secs(45));
    assert_eq!(count("connected to the broker"), 3);
}

/// The relay's own delays cannot fail this, since it only counts the messages in the time that they took.
#[test]
fn no_topic_gets_more_than_one_retained_message_a_second_through_reloads_and_restarts() {
    let (broker, device, sent) = (Broker::start(), Device::bare(), Arc::new(Mutex::new(Vec::new())));
    let noted = sent.clone();
    device.configure(&relay(&broker, move || {
        let noted = noted.clone();
        move |packet: &mut Packet| {
            if packet.is_retained() && packet.quality() == 1 && packet.is_on("/online") {
                noted.lock().unwrap().push(Instant::now());
            }
            true
        }
    }));
    let started = Instant::now();
    for reloads in [1, 0] {
        let daemon = device.start();
        for _ in 0..reloads {
            await_connected(&device);
            device.run("reload");
        }
        await_connected(&device);
        daemon.terminate();
    }
    let sent = sent.lock().unwrap();
    assert_eq!(sent.len(), 6);
    assert!((sent[5] - started).as_secs() >= 5, "{:?}", sent[5] - started);
}

#[test]
fn setup_and_doctor_connect_under_the_only_client_id_that_the_broker_takes() {
    let (site, device) = (Site::empty(), Device::bare());
    let strict = relay(&site.broker, || {
        |packet: &mut Packet| {
            packet.hangs_up =
                packet.kind() == relay::CONNECT && !packet.body[10..].starts_with(b"\0\x05thing");
            true
        }
    });
    let (url, key) = (strict.split('\'').nth(1).unwrap(), site.operator.path("ops.pub"));
    let line = format!("setup --broker {url} --trust {}", key.display());
    device.refuses(&format!("{line} --client-id other"), "unreachable");
    device.run(&format!("{line} --client-id thing"));
    assert!(diagnosis(&device).iter().all(|check| check.starts_with("ok")), "{:?}", diagnosis(&device));
    let _daemon = device.start();
    await_connected(&device);
    device.run("setup --label site=lab");
    await_connected(&device);
    assert_eq!(device.count("duplicate_id"), 0);
}

#[test]
fn tls_files_beside_a_url_without_tls_are_refused_by_setup_and_reported_by_a_daemon() {
    let (site, device) = (Site::empty(), Device::bare());
    certificates::issue(&device);
    device.write("secret", "open sesame");
    for scheme in ["mqtt", "ws"] {
        let line = format!(
            "setup --offline --broker {scheme}://127.0.0.1:1 --trust {} --ca-file ca.pem --username cam --password-file secret",
            site.operator.path("ops.pub").display()
        );
        assert_has(device.refuses(&line, "bad_config"), "the password and all messages go in the clear");
    }
    assert!(!device.path("credentials").exists());

    device.configure(&format!("{}\nmqtt.tls.ca_file = 'ca.pem'", site.broker.config()));
    assert_has(device.attempt("doctor").1, "in the clear");
    let _daemon = device.start();
    assert_has(&device.run("status")["warnings"], "in the clear");
    assert_eq!(device.attempt("doctor").1.to_string().matches("in the clear").count(), 1);
    site.await_status(|status| status["devices"][0]["warnings"][0]["code"] == "bad_config");
}

#[test]
fn doctor_says_what_a_broker_lacks_and_leaves_nothing_on_it() {
    let (mut broker, device) =
        (Broker::with("allow_anonymous true\nmessage_size_limit 70000".into()), Device::bare());
    device.configure(&relay::capping_wildcards(&broker, 0));
    let found = diagnosis(&device);
    assert_has(&found[1], "ok: it keeps them");
    assert_has(&found[2], "warning: they get no retained messages");
    assert_has(&found[3], "ok: it sends and keeps them");
    assert_has(&found[4], "warning: it does not carry");
    broker.retain("zzz", b"nothing else");
    assert_eq!(broker.retained("#"), b"nothing else");

    broker.restart_with("allow_anonymous true\nretain_available false\nmax_packet_size 10000".into());
    let found = diagnosis(&device);
    assert_has(&found[1], "fault: it does not keep them");
    assert_has(&found[3], "warning");
    assert_has(&found[4], "fault: it does not carry a chunk");

    // The sample access rules allow the trials, and those of 0.1.0 do not.
    device.configure(&format!("{}\nmqtt.username = 'cam'", broker.config()));
    let rules = read(in_repository("examples/mosquitto/acl"));
    for (rules, last) in
        [(rules.clone(), "ok: it carries"), (rules.replace("/probe/", "/other/"), "warning: not tried")]
    {
        device.write("acl", rules);
        broker.restart_with(format!(
            "allow_anonymous true\nuser root\nacl_file {}",
            device.path("acl").display()
        ));
        assert_has(diagnosis(&device).last().unwrap(), last);
    }
}

#[test]
fn a_proxy_comes_from_the_config_or_the_environment_and_no_proxy_overrules_both() {
    let device = Device::bare();
    let (gateway, broker) = Gateway::start(&device, "1h");
    let proxy = Gateway::proxy_at(gateway.proxy_port);
    // Whether the command went through the proxy, or else its error.
    let connect = |variables: &[(&str, &str)]| {
        let before = gateway.tunnels();
        let output = device.command("fleet why cam --json").envs(variables.iter().copied()).output().unwrap();
        let error = serde_json::from_slice::<Value>(&output.stdout).unwrap()["error"].take();
        if error["code"] == "unknown_device" {
            Ok(gateway.tunnels() > before)
        } else {
            Err(error.to_string())
        }
    };
    device.configure(&format!("mqtt.url = '{}'", gateway.url));
    assert_has(connect(&[]).unwrap_err(), "tls_failed");
    device.configure(&gateway.config());
    assert_eq!(connect(&[("HTTPS_PROXY", &proxy), ("NO_PROXY", "")]), Ok(true));
    assert_eq!(connect(&[("HTTPS_PROXY", &proxy), ("NO_PROXY", "example.com, 127.0.0.0/8")]), Ok(false));
    device.configure(&format!("fetch.proxy = '{proxy}'"));
    assert_eq!([connect(&[("NO_PROXY", "")]), connect(&[("NO_PROXY", "127.0.0.1")])], [Ok(true), Ok(false)]);

    device.configure(&gateway.config().replace("/mqtt'", "/elsewhere'"));
    assert_has(connect(&[]).unwrap_err(), "404 Not Found and opened no WebSocket");
    // Plain MQTT takes only its own proxy, which here allows no such port.
    device.configure(&broker.config());
    assert_eq!(connect(&[("HTTPS_PROXY", &proxy), ("NO_PROXY", "")]), Ok(false));
    device.configure(&format!("mqtt.proxy = '{proxy}'"));
    let refusal = connect(&[("NO_PROXY", "")]).unwrap_err();
    assert!(
        refusal.contains("opened no tunnel") && refusal.contains("403") && !refusal.contains("sesame"),
        "{refusal}"
    );
}

#[test]
fn a_fleets_name_may_have_a_dot_where_that_is_a_separator() {
    let mut site = Site::around(Broker::of(Make::Nats, String::new()), Operator::new());
    site.operator.configure(&format!("{}\nmqtt.fleet = 'acme.lab'", site.broker.config()));
    site.add(Device::bare(), "mqtt.fleet = 'acme.lab'");
    site.start(0);
    site.await_status(|status| status["devices"][0]["online"] == true);
    assert_eq!(site.fleet("why cam-0")["fresh"], true);
}

#[test]
fn setup_names_one_proxy_for_the_broker_and_for_downloads() {
    let (operator, device) = (Operator::new(), Device::bare());
    let line = format!(
        "setup --offline --broker wss://127.0.0.1:1/mqtt --trust {}",
        operator.path("ops.pub").display()
    );
    assert_has(
        device.refuses(&format!("{line} --proxy {}", Gateway::proxy_at(2)), "bad_arguments"),
        "no password",
    );
    let proxies = || read(device.path("config.d/50-fleet.toml")).matches("http://127.0.0.1:2").count();
    device.run(&format!("{line} --proxy http://127.0.0.1:2"));
    assert_eq!(proxies(), 2);
    device.run("setup --offline --clear proxy");
    assert_eq!(proxies(), 0);
}

#[test]
fn two_servers_send_a_file_once_and_a_stale_copy_does_not_hide_it() {
    let mut site = Site::empty();
    let (tap, heard) = relay::tap(&site.broker);
    site.add(Device::scripted(json!({})), &tap);
    let model = Onnx::new(1).with(|model| model.classes = 60_000).bytes();
    site.operator.write("large.onnx", &model);
    site.operator.release_file("large.onnx", 1, "");
    for name in ["release.json", "release.json.minisig"] {
        site.operator.write(&format!("stale/{name}"), read(site.operator.path("www/1").join(name)));
    }
    let _servers = ["stale", "www", "www"]
        .map(|root| site.operator.spawn(site.operator.command(&format!("fleet serve {root}"))));
    until(|| read(site.operator.path("daemon.log")).matches("serving 1 release").count() == 3);
    site.fleet("rollout www/1");
    site.start(0);
    site.await_live("1");
    let files = std::fs::read_dir(site.operator.path("www/1/files")).unwrap();
    let size: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    let sent: usize =
        heard.lock().unwrap().iter().filter(|(leaf, _)| leaf == "chunk").map(|(_, it)| it.len()).sum();
    assert!((model.len()..size as usize * 3 / 2).contains(&sent), "{sent} bytes for {size}");
}
