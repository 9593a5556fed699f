//! Bad links and bad hosts.

use crate::support::*;

const MINILM_SHAPES: &str =
    "--shape input_ids=1x1..64 --shape attention_mask=1x1..64 --shape token_type_ids=1x1..64";

fn release_minilm(operator: &Operator) -> u64 {
    let model = tool("all-MiniLM-L6-v2.onnx");
    operator.release_file(model.to_str().unwrap(), 1, MINILM_SHAPES);
    model.metadata().unwrap().len()
}

fn partial_bytes(device: &Device) -> u64 {
    std::fs::read_dir(device.path("state/partial"))
        .unwrap()
        .filter_map(|file| file.ok()?.metadata().ok())
        .map(|file| file.len())
        .sum()
}

/// Release 1 on a host, a device that trusts it, and the command that installs it.
fn served() -> (Operator, Host, Device, String) {
    let operator = Operator::new();
    operator.release(1, "");
    let (host, device) = (operator.host(), operator.trusted_by(Device::real(RTX_1_7)));
    let install = format!("install {}/1/", host.url);
    (operator, host, device, install)
}

#[test]
fn a_90_mb_model_arrives_through_20_cuts_and_20_kills_with_little_sent_twice() {
    let broker = Broker::start();
    let operator = Operator::on(&broker);
    let (size, host, device) =
        (release_minilm(&operator), operator.host(), operator.enrol(Device::real(RTX_1_7), &broker));
    const STEP: usize = 2_000_000;
    host.misbehave((0..20).flat_map(|_| [Answer::CutAfter(STEP), Answer::StallAfter(STEP)]));
    for round in 1..=20 {
        // Each time under another URL, as when presigned links are renewed.
        operator.run(&format!(
            "fleet rollout www/1 --key ops.key --url {}/1?signature={round} --skip-checks",
            host.url
        ));
        let _daemon = device.start();
        until(|| partial_bytes(&device) >= (2 * round * STEP) as u64);
    }
    device.run("sync");
    assert_eq!(
        device.live()["source"]["onnx"],
        sha256(&std::fs::read(tool("all-MiniLM-L6-v2.onnx")).unwrap())
    );
    assert!(
        host.file_requests().len() > 40 && host.bytes_sent() as f64 <= 1.05 * size as f64,
        "{} of {size}",
        host.bytes_sent()
    );
}

#[test]
fn a_90_mb_model_arrives_over_mqtt_alone_through_a_broker_restart() {
    let mut broker = Broker::start();
    let operator = Operator::on(&broker);
    let (size, device) = (release_minilm(&operator), operator.enrol(Device::real(RTX_1_7), &broker));
    // Keeps the transfer going until the broker has been stopped.
    device.configure("fetch.rate_per_second = '15MB'");
    let (_server, _daemon) = (operator.spawn(operator.command("fleet serve www")), device.start());
    operator.run("fleet rollout www/1 --key ops.key");
    until(|| partial_bytes(&device) > size / 10);
    broker.stop();
    device.await_status(|_| device.run("status")["broker"]["connected"] == false);
    assert!(partial_bytes(&device) > 0);
    broker.restart();
    device.await_live("1");
    let traffic: Value = serde_json::from_str(&read(device.path("state/traffic.json"))).unwrap();
    assert!((size..size + size / 20).contains(&traffic["bytes"].as_u64().unwrap()), "{traffic}");
}

#[test]
fn what_is_held_survives_every_kind_of_bad_answer() {
    let login = Answer::Raw("200 OK".into(), "<html><body>Please sign in</body></html>".into());
    let wrong_range = Answer::Raw("206 Partial\r\nContent-Range: bytes 90-93/200".into(), "oops".into());
    let busy = [Answer::status("429 Slow down\r\nRetry-After: 1"), Answer::status("503 Busy")];
    for bad in [Answer::IgnoreRange, Answer::status("416 No"), Answer::StallAfter(0), wrong_range, login]
        .into_iter()
        .chain(busy)
    {
        let (_operator, host, device, install) = served();
        device.configure("fetch.stall_after = '2s'");
        host.misbehave([Answer::CutAfter(60), bad]);
        if let (false, failed) = device.attempt(&install) {
            assert_eq!((&failed["error"]["code"], partial_bytes(&device)), (&json!("web_page"), 60));
            device.run("sync");
        }
        assert_eq!(
            (&device.live()["version"], host.file_requests()[1].header("range")),
            (&json!("1"), Some("bytes=60-"))
        );
    }
}

#[test]
fn a_host_that_never_sends_the_right_bytes_is_given_up_on() {
    for answer in [Answer::Corrupt, Answer::TooMuch] {
        let (_operator, host, device, install) = served();
        host.misbehave(std::iter::repeat_n(answer, 99));
        device.refuses(&install, "hash_mismatch");
        device.refuses("sync", "hash_mismatch");
        assert_eq!((host.file_requests().len(), device.run("list")), (2, json!([])));
    }
}

#[test]
fn a_servers_request_to_wait_is_heeded() {
    let (_operator, host, device, install) = served();
    host.misbehave([Answer::status(
        "503 Busy\r\nDate: Mon, 01 Jan 1990 00:00:00 GMT\r\nRetry-After: Mon, 01 Jan 1990 00:30:30 GMT",
    )]);
    device.refuses(&install, "download_failed");
    assert_has(&device.run("why det")["reason"], "trying again in 30 min");
}

#[test]
fn a_bare_model_installs_from_a_url_with_its_external_data() {
    let (operator, host, device, _) = served();
    let model = Onnx::new(1).with(|model| model.external_data = Some("weights.bin"));
    operator.write("www/files/det.onnx", model.bytes());
    let install = format!("install {}/files/det.onnx", host.url);
    device.refuses(&install, "external_data_missing");
    device.refuses(&format!("{install} --sha256 {}", "0".repeat(64)), "hash_mismatch");
    operator.write("www/files/weights.bin", model.weights());
    host.misbehave([Answer::CutAfter(50)]);
    assert_eq!(device.run(&install)["name"], "det");
    assert!(
        host.requests()
            .iter()
            .any(|request| request.header("range") == Some("bytes=50-")
                && request.header("if-range").is_some())
    );
}

#[test]
fn https_needs_the_private_ca_and_the_client_certificate_and_a_clock_in_1970_is_named() {
    let (operator, _, device, _) = served();
    let host = Host::with_private_ca(&operator.path("www"), &device);
    let install = format!("install {}/1/", host.url);
    device.refuses(&install, "tls_failed");
    device.configure("fetch.tls.ca_file = 'ca.pem'");
    assert!(!device.attempt(&install).0 && host.requests().is_empty());
    device.configure("fetch.tls = { cert_file = 'client.pem', key_file = 'client.key' }");

    let mut in_1970 = std::process::Command::new("faketime");
    in_1970
        .args(["--exclude-monotonic", "1970-01-02", env!("CARGO_BIN_EXE_stoker"), "--config"])
        .arg(device.path("config.toml"))
        .args(install.split(' '));
    assert_has(
        String::from_utf8_lossy(&in_1970.env("NO_PROXY", "127.0.0.1").output().unwrap().stderr),
        "clock reads 1970-01-0",
    );
    assert_eq!(device.run(&install)["version"], "1");
}

#[test]
fn a_token_goes_only_to_its_origin_and_no_secret_is_shown() {
    let broker = Broker::start();
    let operator = Operator::on(&broker);
    let (host, elsewhere, device) =
        (operator.host(), operator.host(), operator.enrol(Device::real(RTX_1_7), &broker));
    device.write("token", "\u{feff}SECRET-token\r\n");
    device.configure(&format!("fetch.token_files.'{}' = 'token'", host.url));
    operator.release(1, "");
    let paths = [
        "release.json".into(),
        "release.json.minisig".into(),
        format!("files/{}", sha256(&Onnx::new(1).bytes())),
    ];
    operator.write(
        "urls",
        paths.map(|path| format!("{path} {}/1/{path}?X-Amz-Signature=SECRET\r\n", host.url)).concat(),
    );
    device.configure("fetch.over = 'http'");
    host.misbehave([Answer::status("403 Expired")]);
    let _daemon = device.start();
    operator.run("fleet rollout www/1 --key ops.key --file-urls urls --skip-checks");
    let report = operator.await_report(|report| report["models"][0]["error"]["code"] == "access_denied");

    let target = elsewhere.url.clone();
    host.script(move |request| {
        Answer::status(&format!(
            "302 Found\r\nLocation: {target}{}",
            request.target.split('?').next().unwrap()
        ))
    });
    device.run("retry det");
    assert!(
        host.requests().iter().all(|request| request.header("authorization") == Some("Bearer SECRET-token"))
    );
    assert!(!format!("{:?}", elsewhere.requests()[0]).contains("SECRET"));
    let shown = format!(
        "{report} {} {} {}",
        read(device.path("daemon.log")),
        device.run("status"),
        device.run("history")
    );
    assert!(shown.contains("403") && !shown.contains("SECRET"), "{shown}");
}

#[test]
fn a_mirror_comes_first_and_a_proxy_is_used() {
    let (operator, host, device, install) = served();
    let (mirror, proxy) = (operator.host(), operator.host());
    device.configure(&format!("fetch.mirrors = ['{0}/empty', '{0}/1']", mirror.url));
    device.run(&install);
    assert_eq!((mirror.file_requests().len(), host.file_requests().len()), (2, 0));

    let install_with = |no_proxy: &str| {
        let device = operator.trusted_by(Device::scripted(json!({})));
        device.configure(&format!("fetch.proxy = '{}'", proxy.url));
        assert!(device.command(&install).env("NO_PROXY", no_proxy).output().unwrap().status.success());
    };
    install_with("example.com");
    assert!(proxy.file_requests()[0].target.starts_with(&host.url) && host.file_requests().is_empty());
    install_with("example.com, 127.0.0.0/8");
    assert_eq!((proxy.file_requests().len(), host.file_requests().len()), (1, 1));
}

#[test]
fn budget_and_disk_are_checked_before_the_first_byte_and_held_bytes_are_not_fetched_again() {
    let (operator, host, device, install) = served();
    device.configure("limits.disk_reserve = '900TB'");
    device.refuses(&install, "disk_full");
    device.configure("limits.disk_reserve = '1MB'\nfetch.monthly_budget = '100B'");
    device.refuses(&install, "budget_exceeded");
    assert!(host.file_requests().is_empty());

    device.configure(&format!("fetch.monthly_budget = '{}B'", Onnx::new(1).bytes().len() + 50));
    device.run(&install);
    operator.release_file("model.onnx", 2, "--workspace 64");
    device.run(&format!("install {}/2/release.json", host.url));
    operator.release(3, "");
    device.refuses(&format!("install {}/3/", host.url), "budget_exceeded");
    assert_eq!(host.file_requests().len(), 1);
}

#[test]
fn the_broker_stands_in_for_a_host_that_fails() {
    let broker = Broker::start();
    let operator = Operator::on(&broker);
    let (host, device) = (operator.host(), operator.enrol(Device::real(RTX_1_7), &broker));
    operator.release(1, "");
    host.script(|_| Answer::status("503 Down"));
    let (_server, _daemon) = (operator.spawn(operator.command("fleet serve www")), device.start());
    operator.roll_out(1, &host, "");
    device.await_live("1");
    assert!(!host.file_requests().is_empty(), "the host is asked first");
}

#[test]
fn a_file_without_a_hash_is_resumed_only_under_a_strong_validator() {
    const TAGGED: &str = "\r\nETag: \"1\"";
    const OLD: &str =
        "\r\nDate: Mon, 01 Jan 1990 01:00:00 GMT\r\nLast-Modified: Mon, 01 Jan 1990 00:00:00 GMT";
    const FRESH: &str =
        "\r\nDate: Mon, 01 Jan 1990 00:00:00 GMT\r\nLast-Modified: Mon, 01 Jan 1990 00:00:00 GMT";
    let weak = format!("{OLD}\r\nETag: W/\"1\"").leak();
    let model = Onnx::new(1).bytes();
    let other_version = Answer::Raw(
        format!("206 Part\r\nContent-Range: bytes 50-{}/{}\r\nETag: \"2\"", model.len() - 1, model.len()),
        "x".repeat(model.len() - 50),
    );
    let cases = [
        (TAGGED, Answer::File, vec![Some("\"1\"")]),
        (OLD, Answer::File, vec![Some("Mon, 01 Jan 1990 00:00:00 GMT")]),
        (FRESH, Answer::File, vec![None]),
        (weak, Answer::File, vec![None]),
        (TAGGED, other_version, vec![Some("\"1\""), None]),
    ];
    let device = Device::bare();
    device.write("www/files/det.onnx", &model);
    for (headers, then, conditions) in cases {
        let host = Host::serving(&device.path("www"));
        host.misbehave([Answer::Part(0..50, headers), then]);
        device.refuses(&format!("install {}/files/det.onnx", host.url), "runtime_broken");
        let requests = host.requests();
        assert_eq!(
            Vec::from_iter(requests[1..].iter().map(|request| request.header("if-range"))),
            conditions
        );
        for request in &requests {
            assert_eq!(request.header("range").is_some(), request.header("if-range").is_some());
            assert_eq!(request.header("accept-encoding"), Some("identity"));
        }
        std::fs::remove_file(device.path(&format!("state/blobs/{}", sha256(&model)))).unwrap();
    }
}

#[test]
fn wrong_bytes_from_before_a_power_cut_cost_no_attempt() {
    let (_operator, host, device, install) = served();
    device.write(&format!("state/partial/{}", sha256(&Onnx::new(1).bytes())), [0; 60]);
    host.misbehave([Answer::Part(60..90, "")]);
    assert_eq!(device.run(&install)["version"], "1");
    let requests = host.file_requests();
    let ranges: Vec<_> = requests.iter().map(|request| request.header("range")).collect();
    assert_eq!((ranges, device.count("fetch_failed")), (vec![Some("bytes=60-"), Some("bytes=90-"), None], 0));
}
