//! What ran where and when, and choosing and checking devices in `fleet status`.

use super::*;

/// The `keys` of each item, with spaces between them.
fn lines(items: &Value, keys: &str) -> Vec<String> {
    let line = |item: &Value| {
        Vec::from_iter(keys.split(' ').map(|key| item[key].to_string().replace('"', ""))).join(" ")
    };
    items.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn the_history_says_what_ran_on_whose_order_and_outlasts_a_reflash_and_the_broker() {
    let mut site = Site::scripted(2);
    site.devices[1].write("refuses", "2");
    site.roll_out(1, "--wait --message first");
    let between = jiff::Timestamp::now();
    site.roll_out(2, "--wait --max-failures 100% --message 'night\nsamples'");
    site.fleet("rollback det --message 'misses cyclists'");
    // Only a command that reads sees this, and it leaves the file that is in git alone.
    let log = site.operator.path("fleet.history.jsonl");
    let committed = read(&log);
    site.await_status(|status| status["rollouts"][0]["done"] == 2);
    assert_eq!(read(&log), committed);
    site.reflash(0);
    site.operator.run("fleet replace cam-0 --yes --message 'new card'");
    site.broker.stop();

    let history = |flags: &str| site.operator.run(&format!("fleet history --offline {flags}"));
    let entries = history("--device cam-0")["entries"].take();
    assert_eq!(
        lines(&entries, "event version command message"),
        [
            "enrolled null enroll null",
            "live 1 rollout first",
            "live 2 rollout night samples",
            "rolled_back 1 rollback misses cyclists",
            "failed null null null",
            "replaced null replace new card"
        ]
    );
    assert_has(read(site.operator.path("ops.pub")), entries[2]["key"].as_str().unwrap());
    assert_has(
        lines(&history("--model det --device cam-1")["entries"], "event version code").join(";"),
        "failed 2 not_confirmed",
    );
    let ran_at = |time: &str| lines(&history(&format!("--at {time}"))["running"], "device version message");
    assert_eq!(ran_at(&between.to_string()), ["cam-0 1 first", "cam-1 1 first"]);
    assert_eq!(ran_at(entries[2]["at"].as_str().unwrap())[0], "cam-0 2 night samples");
    assert_eq!(ran_at("1d"), [""; 0]);
    site.operator.refuses("fleet history --offline --device cam-9", "unknown_device");
    assert_eq!(site.operator.run("fleet history")["warnings"][0]["code"], "unreachable");

    // As git leaves it after a merge on Windows, and a power cut after that.
    let (whole, text) = (history("")["entries"].take(), read(&log));
    write(&log, format!("\u{feff}{text}=======\n{text}{{\"kind\":\"hist").replace('\n', "\r\n"));
    site.operator.run("fleet label cam-1 site=roof");
    let mut merged = history("");
    assert_has(&merged["warnings"][0]["message"], "2 line(s)");
    assert_eq!(merged["entries"].as_array_mut().unwrap().pop().unwrap()["detail"], "labelled site=roof");
    assert_eq!(merged["entries"], whole);
}

#[test]
fn what_was_published_without_a_history_is_not_put_down_to_the_next_command() {
    let (broker, operator) = (Broker::start(), Operator(Device::bare()));
    operator.configure(&broker.config());
    for name in ["ops.key", "fleet.toml"] {
        operator.write(name, read(in_repository("tests/golden/1").join(name)));
    }
    operator.run("fleet rebuild det --key ops.key --message 'new driver'");
    let entries = operator.run("fleet history --offline --model det")["entries"].take();
    let (last, found) = lines(&entries, "generation command message")
        .split_last()
        .map(|(a, b)| (a.clone(), b.to_vec()))
        .unwrap();
    assert_eq!(last, "8 rebuild new driver");
    assert!(found.contains(&"7 null null".into()) && found.iter().all(|line| line.ends_with("null null")));

    operator.run("key new root --no-password");
    operator.write("ops.pub", read(in_repository("tests/golden/1/ops.pub")));
    operator.configure("trust.root_keys = ['root.pub']\ntrust.keys = ['ops.pub']");
    operator.run("fleet trust add ops.pub --role rollout --key root.key --message 'new operator'");
    let last = operator.run("fleet history --offline --limit 1")["entries"].take();
    assert_eq!(lines(&last, "event message"), ["trust new operator"]);
    assert_has(read(operator.path("root.pub")), last[0]["key"].as_str().unwrap());

    // A history that cannot be written must not hold up an order.
    let log = operator.path("fleet.history.jsonl");
    std::fs::remove_file(&log).and_then(|()| std::fs::create_dir(&log)).unwrap();
    assert_eq!(operator.run("fleet cancel det --key ops.key")["generation"], 9);
}

#[test]
fn the_samples_of_a_history_and_its_notes_still_open() {
    let operator = Device::bare();
    for name in ["fleet.history.jsonl", "fleet.toml.seen"] {
        operator.write(name, read(in_repository("tests/golden/2/history").join(name)));
    }
    operator.write("fleet.toml", "format = 1\nfleet = 'default'");
    let all = operator.run("fleet history");
    let events = lines(&all["entries"], "event");
    assert_eq!(all["warnings"], json!([]));
    for event in ["enrolled", "ordered", "live", "failed", "rolled_back", "replaced"] {
        assert!(events.contains(&event.into()), "{event}");
    }
    let back = &all["entries"][events.iter().position(|event| event == "rolled_back").unwrap()];
    let just_before = back["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() - 1;
    let at = jiff::Timestamp::from_millisecond(just_before).unwrap();
    let running = operator.run(&format!("fleet history --device cam-0 --at {at}"))["running"].take();
    assert_eq!(lines(&running, "version uncertain"), ["2 true"]);
}

#[test]
fn status_chooses_devices_says_when_they_were_seen_and_checks_them() {
    let mut site = Site::scripted(3);
    site.roll_out(1, "--wait");
    site.operator.run("fleet label cam-0,cam-2 site=Köln");
    site.operator.run("fleet status --check");
    site.stop(2);
    let stopped = jiff::Timestamp::now();
    site.devices[1].write("refuses", "2");
    site.roll_out(2, "");
    site.await_status(|status| status["rollouts"][0]["done"] == 1 && status["rollouts"][0]["failed"] == 1);
    for (flags, chosen) in [
        ("--label site=köln --online", vec![0]),
        ("--model det --version 1", vec![1, 2]),
        ("--behind --class 'scripted-*'", vec![1, 2]),
        ("--failing --state failed,waiting --search 'NOT_CONF cam'", vec![1]),
        ("--offline-for 1ms", vec![2]),
        ("--offline-for 1h --check", vec![]),
        ("--model other", vec![]),
    ] {
        let status = site.operator.run(&format!("fleet status {flags}"));
        assert_eq!(numbers(&json!(lines(&status["devices"], "id"))), chosen, "{flags}");
        assert_eq!(status["rollouts"][0]["devices"].as_u64().unwrap_or(0), chosen.len() as u64, "{flags}");
    }
    site.operator.refuses("fleet status --state faild", "bad_arguments");

    let (is_well, status) = site.operator.attempt("fleet status --check");
    assert_eq!(json!([is_well, status["error"]["code"]]), json!([false, "unhealthy"]));
    assert_eq!(status["check"], json!({"failing": ["cam-1"], "behind": ["cam-1"], "offline": ["cam-2"]}));
    let seen = |number: usize| {
        status["devices"][number]["last_seen"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(seen(2) < stopped && stopped < seen(0));
    assert_has(site.operator.text("fleet status --offline"), "offline (seen ");
    site.operator.run("fleet status --check --label site=köln --grace 1h");
    assert_has(
        site.operator.refuses("fleet status --check --label site=bonn", "unhealthy"),
        "no such device",
    );
}
