//! The numbers in an app's confirmation, on their way into the device's report.

use super::*;

/// It keeps `answer` current, as an app with a status file does.
const COUNTING_APP: &str =
    "[apps.cam]\nmodels = ['det']\nreload.command = 'sh reload'\nconfirm.file = 'answer'";

#[test]
fn a_report_has_the_apps_latest_numbers_and_those_from_just_before_the_switch() {
    let (broker, device) = (Broker::start(), Device::scripted(json!({})));
    let operator = Operator::on(&broker);
    let device = operator.enrol(device, &broker);
    device.configure(COUNTING_APP);
    device.write("reload", r#"echo "{\"sha256\": \"$STOKER_SHA256\", \"people\": $STOKER_VERSION}" >answer"#);
    let count = |people: u32| {
        device.write("answer", json!({"sha256": device.live()["sha256"], "people": people}).to_string())
    };
    let first = device.install(1, "");
    assert_eq!((&first["numbers"], first.get("numbers_before")), (&json!({"people": 1.0}), None));

    // No daemon has seen this one, so only asking before the reload can find it.
    count(40);
    device.install(2, "");
    assert_has(
        String::from_utf8_lossy(&device.command("why det").output().unwrap().stdout),
        "people 2 (before: 40)",
    );

    let _daemon = device.start();
    count(9);
    let report = operator.await_report(|report| report["models"][0]["numbers"] == json!({"people": 9.0}));
    assert_eq!(report["models"][0]["numbers_before"], json!({"people": 40.0}));

    device.write("answer", json!({"sha256": "another engine's", "people": 50}).to_string());
    let report = operator.await_report(|report| report["models"][0]["numbers"] != json!({"people": 9.0}));
    assert_eq!(report["models"][0].get("numbers"), None);
}
