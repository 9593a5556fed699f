//! The controller's live page in a browser, and its metrics and the alert rules in Prometheus's own tool.

use super::*;
use std::process::Command;

const HOSTILE: &str = "\"></option><script>document.title='ran'</script><img src=x>&q=1";

fn promtool(arguments: &[&str], input: &std::path::Path) {
    let mut promtool = Command::new(tool("promtool"));
    promtool.args(arguments).current_dir(in_repository("")).stdin(std::fs::File::open(input).unwrap());
    let output = promtool.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn status_of(url: &str, flags: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", url]).args(flags);
    String::from_utf8(curl.output().unwrap().stdout).unwrap()
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    promtool(&["test", "rules", "tests/alerts/cases.yml"], "/dev/null".as_ref());
}

#[test]
fn the_page_and_the_metrics_follow_a_fleet() {
    let mut site = Site::empty();
    site.add(Device::scripted(json!({})), &format!("labels.site = {}", json!(HOSTILE)));
    (0..2).for_each(|_| site.add(Device::scripted(json!({})), ""));
    site.start_all();
    let port = broker::free_port();
    let (url, line) = (
        format!("http://127.0.0.1:{port}"),
        format!("fleet controller --key ops.key --listen 127.0.0.1:{port}"),
    );
    let start = || site.operator.spawn(site.operator.command(&line));
    let await_metric = |sample: &str| {
        until(|| {
            curl(&format!("{url}/metrics"))
                .is_some_and(|it| it.contains(&format!("\nstoker_fleet_{sample}\n")))
        })
    };
    site.roll_out(1, "--wait");
    let controller = start();
    await_metric("failures_total{model=\"det\"} 0");
    assert_has(site.operator.refuses(&line, "bad_arguments"), "--listen");
    site.devices[2].write("refuses", "2");
    site.roll_out(2, "--wait --max-failures 100%");
    await_metric("rollbacks_total{model=\"det\"} 1");
    drop(controller);

    let _controller = start();
    site.stop(2);
    site.devices[1].set_gpu_load(90);
    site.roll_out(3, "--device cam-1");
    site.devices[1].await_reason("GPU");
    site.roll_out(
        3,
        &format!("--detach --canary cam-0 --approve --waves 50 --soak 50m --message {}", json!(HOSTILE)),
    );
    await_metric("model_state{model=\"det\",state=\"waiting\"} 1");
    until(|| curl(&url).unwrap().contains("soaking"));
    // The counters have outlasted the restart, and two processes that saw one failure count it once.
    for sample in ["failures_total{model=\"det\"} 1", "rollbacks_total{model=\"det\"} 1", "devices_offline 1"]
    {
        await_metric(sample);
    }
    let metrics = curl(&format!("{url}/metrics")).unwrap();
    site.operator.write("metrics", &metrics);
    promtool(&["check", "metrics"], &site.operator.path("metrics"));
    let rules = read(in_repository("packaging/alerts.yml"));
    let names =
        rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| it.starts_with("stoker_"));
    names.for_each(|name| assert_has(&metrics, &format!("# TYPE {name} ")));

    let pause = format!(
        "cd {} && {} --config config.toml fleet pause det --key ops.key",
        json!(site.operator.path("")),
        json!(env!("CARGO_BIN_EXE_stoker"))
    );
    let seen = python("tests/read_live_page.py", &[&url, &pause], "");
    assert_eq!(seen["steps"][0].as_str().unwrap().split(',').next(), Some("Canaries soaking"));
    assert_eq!(seen["steps"].as_array().unwrap()[1..], [json!("Wave 50% soak 50 min"), json!("Everyone")]);
    let minutes: u32 = seen["left"].as_str().unwrap().split(' ').nth(2).unwrap().parse().unwrap();
    assert!((90..100).contains(&minutes), "{minutes}");
    assert_has(seen["orders"].as_str().unwrap(), HOSTILE);
    assert_eq!(
        json!([seen["by_count"], seen["by_search"], seen["by_condition"], seen["by_label"]]),
        json!([["cam-2"], ["cam-2"], ["cam-1", "cam-2"], ["cam-0"]])
    );
    assert_has(&seen["cam-1"]["models"], "GPU");
    assert_has(&seen["cam-2"]["facts"], "Last seen seen ");
    assert_has(&seen["cam-2"]["failure"], "not_confirmed det 2");
    assert_has(&seen["cam-2"]["history"], "version 1 is live");
    assert_eq!(json!([seen["errors"], seen["foreign_elements"], seen["overflows"]]), json!([[], 0, []]));

    assert_eq!(status_of(&url, &["-X", "POST"]), "405");
    assert_eq!(status_of(&url, &["-H", "Host: example.com"]), "421");
    assert_eq!(status_of(&format!("{url}/device?id=../fleet.toml"), &[]), "404");
    assert_eq!(status_of(&format!("{url}/devices?only=nonsense"), &[]), "400");
    assert_eq!(status_of(&format!("{url}/devices?page=99999999999999999999&q=%ff"), &[]), "200");
    site.broker.stop();
    await_metric("broker_connected 0");
}
