//! `diagnose`.

use crate::support::*;

fn cause(device: &Device, log: &std::path::Path) -> Value {
    device.run(&format!("diagnose '{}'", log.display()))["cause"].take()
}

#[test]
fn the_cause_is_the_telling_line_and_not_the_last_error() {
    let device = Device::bare();
    let log = "[I] Start\r\n[E] Error[1]: Cuda Runtime (out of memory)\r\n[E] Could not find any implementation for node n\r\n&&&& FAILED\r\n";
    device
        .write("log", format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let found = device.run("diagnose log");
    assert_eq!(
        (&found["cause"], &found["line_number"], &found["retry"]),
        (&json!("out_of_memory"), &json!(2), &json!(true))
    );
}

#[test]
fn errors_that_a_build_survives_are_no_cause_and_faults_that_it_hides_are() {
    let device = Device::bare();
    let cases = [
        ("[E] Skipping tactic 3: Cuda Runtime (out of memory)\n&&&& PASSED", Value::Null),
        ("[E] Version tag does not match\n[E] The timing cache will not be used!\n&&&& PASSED", Value::Null),
        (
            "[W] Dynamic dimensions required for input: x, but no shapes were provided.\n&&&& PASSED",
            json!("shapes_missing"),
        ),
        (
            "[E] Magic tag does not match\n[E] Engine deserialization failed\n&&&& PASSED",
            json!("plan_unreadable"),
        ),
        (
            "[E] getPluginCreator could not find plugin: Trilu version: 1\n&&&& FAILED",
            json!("unsupported_operator"),
        ),
        (
            "[E] getPluginCreator could not find plugin: DCNv2 version: 1\n&&&& FAILED",
            json!("plugin_missing"),
        ),
    ];
    for (log, expected) in cases {
        device.write("log", log);
        assert_eq!(cause(&device, &device.path("log")), expected, "{log}");
    }
}

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn posted_logs_get_their_labelled_cause() {
    let device = Device::bare();
    for folder in ["logs", "more-logs"].map(field_data) {
        for entry in serde_json::from_str::<Vec<Value>>(&read(folder.join("index.json"))).unwrap() {
            let log = folder.join(entry["file"].as_str().unwrap());
            assert_eq!(cause(&device, &log), entry["cause"], "{}", entry["file"]);
        }
    }
}

#[test]
fn an_unknown_failure_says_so_and_shows_the_lines_that_matter() {
    let device = Device::bare();
    let log = "[I] Local timing cache in use.\r[W] odd weights\r[I] quiet\r\x1b[31m[E] Error Code 2: odd\x1b[0m\r\
               [E] Engine could not be created from network\r[I] bye";
    device.write("log", log);
    let found = device.run("diagnose log");
    assert_eq!(
        json!([found["cause"], found["detail"], found["blame"], found["stage"], found["line"]]),
        json!(["builder_crashed", "unknown", "unknown", "build", "[E] Error Code 2: odd"])
    );
    let numbers: Value =
        found["lines"].as_array().unwrap().iter().map(|line| line["number"].clone()).collect();
    assert_eq!(numbers, json!([2, 4, 5]));
    let text = device.command("diagnose log").output().unwrap().stdout;
    assert_has(String::from_utf8_lossy(&text), "2: [W] odd weights");
}

#[test]
fn an_operator_that_the_real_builder_lacks_is_named_in_each_of_its_wordings() {
    for tool in [RTX_1_6, RTX_1_7] {
        let device = Device::real(tool);
        device.write("m.onnx", Onnx::new(1).with(|model| model.operator = "Det").bytes());
        assert_has(device.refuses("install m.onnx --name det", "unsupported_operator"), "Det");
    }
}

/// A log shows nothing of wrong outputs: only comparing them does.
#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn a_real_trtexecs_logs_get_the_cause_that_was_provoked() {
    let folder = field_data("trtexec-8.5.2");
    let causes = [
        (
            None,
            "build-cut-timing-cache build-dynamic build-fp16 build-overflow run-ok run-fp16-overflow run-int8-no-calibration",
        ),
        (Some("runtime_broken"), "build-cudnn-absent build-no-gpu"),
        (Some("save_failed"), "build-disk-full build-save-fails"),
        (Some("shapes_missing"), "build-dynamic-no-shapes"),
        (Some("shapes_invalid"), "build-wrong-input-name"),
        (Some("calibration_missing"), "build-int8-missing-calibration-file build-int8-no-calibration"),
        (Some("lfs_pointer"), "build-lfs-pointer"),
        (Some("bad_arguments"), "build-no-dla build-unknown-flag run-short-input-file"),
        (Some("unsupported_operator"), "build-unsupported-operator"),
        (Some("plan_unreadable"), "run-plan-cut run-plan-empty run-plan-prefixed run-plan-tiny-rtx"),
        (Some("version_mismatch"), "run-plan-oldtag"),
    ];
    let device = Device::bare();
    for (expected, logs) in causes {
        for log in logs.split(' ') {
            assert_eq!(cause(&device, &folder.join(format!("{log}.log"))), json!(expected), "{log}");
        }
    }
}

#[test]
fn an_empty_log_is_not_called_healthy() {
    let device = Device::bare();
    device.write("log", "\r\n");
    device.refuses("diagnose log", "bad_arguments");
}

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn a_real_trtexecs_exports_are_read_as_a_json_parser_reads_them() {
    use stoker::builder::trtexec::output;
    let folder = field_data("trtexec-8.5.2");
    let [times, outputs] = ["times", "output"].map(|kind| read(folder.join(format!("run-ok.{kind}.json"))));
    let runs: Vec<Value> = serde_json::from_str(&times).unwrap();
    let expected: Vec<_> = runs.iter().map(|run| run["computeMs"].as_f64().unwrap()).collect();
    assert_eq!(output::latencies(times.as_bytes()).unwrap(), expected);
    let first = serde_json::from_str::<Value>(&outputs).unwrap()[0].take();
    let values: Vec<_> =
        output::tensors(outputs.as_bytes()).unwrap()[first["name"].as_str().unwrap()].values().collect();
    assert_eq!(
        values,
        first["values"].as_array().unwrap().iter().map(|value| value.as_f64().unwrap()).collect::<Vec<_>>()
    );
}
