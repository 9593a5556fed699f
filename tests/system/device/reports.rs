//! A device with more models than one message holds.

use super::*;

#[test]
fn a_report_that_is_too_large_is_sent_all_the_same_and_says_what_it_leaves_out() {
    let (broker, operator, device) = in_a_fleet();
    device.configure("runtimes.default.python = '/nowhere/python'");
    device.attempt(&device.install_line(1, ""));
    let mut ledger: Value = serde_json::from_str(&read(device.path("state/ledger.json"))).unwrap();
    (0..300)
        .for_each(|number| ledger["models"][format!("model-{number:03}")] = ledger["models"]["det"].clone());
    device.write("state/ledger.json", ledger.to_string());
    let _daemon = device.start();

    let message = broker.retained("devices/cam/state");
    assert!((100 << 10..=128 << 10).contains(&message.len()), "{} bytes", message.len());
    let report = operator.await_report(|device| device["warnings"][0]["code"] == "too_large");
    let left_out = 301 - report["models"].as_array().unwrap().len();
    assert_has(&report["warnings"], &format!("leaves out {left_out} of 301"));
    let status = device.run("status");
    assert_eq!((&status["warnings"], status["models"].as_array().unwrap().len()), (&report["warnings"], 301));

    assert_has(operator.run("fleet why cam --key ops.key"), "leaves out");
    assert_has(operator.run("fleet why cam model-299 --key ops.key"), "runtime_broken");

    // What has just changed is what a rollout waits to hear of.
    device.attempt("install 1.onnx --name zebra");
    operator.await_report(|device| device["models"].to_string().contains("zebra"));
}
