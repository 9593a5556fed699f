//! Timing caches from other devices, and the timing of an engine.

use crate::support::*;

/// A device that has timings of its own, and the command that installs a release with another device's.
fn offered_a_cache(script: Value) -> (Device, String, Operator) {
    let operator = Operator::new();
    let install = format!("install {}", operator.release(2, ""));
    let builder = operator.trusted_by(Device::scripted(json!({"times": "theirs"})));
    builder.run(&install);
    builder.run(&format!("export det --out {}", operator.path("export").display()));
    operator.run("release supplement www/2 export --key ops.key --timings-only");
    let device = operator.trusted_by(Device::scripted(json!({"times": "own"})));
    device.install(1, "");
    device.script(script);
    (device, install, operator)
}

#[test]
fn a_shared_cache_joins_the_device_s_own_once_unless_tensorrt_rejects_it_or_it_fails_the_build() {
    for (fault, outcome, note, caches) in [
        (Value::Null, "used", None, "own+theirs\nown theirs new\n"),
        (json!("rejected"), "rejected", Some("TensorRT rejected"), "own+theirs\nown new\n"),
        (json!("crashes"), "dropped", Some("passed without it"), "own+theirs\nown\nown new\n"),
    ] {
        let (device, install, _operator) = offered_a_cache(json!({"times": "new", "shared_cache": fault}));
        let notes = device.run(&install)["notes"].take();
        assert_eq!(device.live()["build"]["shared_timings"], outcome);
        note.map_or_else(|| assert_eq!(notes, json!([])), |note| assert_has(&notes, note));
        device.run("rebuild det");
        assert_eq!(read(device.path("builder/caches")), format!("none\n{caches}"));
        assert_eq!(
            (device.count("build_failed"), device.path("state/timings").read_dir().unwrap().count()),
            (0, 1)
        );
    }
}

#[test]
fn the_worker_s_calls_on_real_caches_survive_a_bad_one_and_a_checkpoint_that_fails() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("model.onnx"), Onnx::new(1).bytes());
    write(&folder.path().join("shared.cache"), "not a timing cache");
    std::fs::create_dir(folder.path().join("timing.cache.new")).unwrap();
    let scripted = Device::scripted(json!({}));
    scripted.install(1, "");
    // Stoker gives TensorRT-RTX no cache, but it has the calls.
    let mut job: Value = serde_json::from_str(&read(scripted.path("builder/build.json"))).unwrap();
    (job["onnx"], job["strongly_typed"]) = (json!("model.onnx"), json!(true));
    write(&folder.path().join("job.json"), job.to_string());
    let mut worker = std::process::Command::new(rtx_python(RTX_1_7));
    worker.args(["-B", "-m", "stoker_worker", "build"]).env("PYTHONPATH", in_repository("agent/worker"));
    let output = worker.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_has(String::from_utf8_lossy(&output.stdout), "The timings were not kept");
    assert_has(read(folder.path().join("result.json")), "\"rejected_shared_timings\": true");
    assert!(std::fs::read(folder.path().join("model.plan")).unwrap().starts_with(b"vtrt"));
}

#[test]
fn an_engine_is_timed_warm_with_its_power_mode_and_a_crash_in_describing_it_does_no_harm() {
    let device = Device::scripted(json!({"crashes_after_result": true}));
    device.write("root/var/lib/nvpmodel/status", "pmode:0001 fmode:quiet");
    let modes = "# < POWER_MODEL ID=1 NAME=old >\n< POWER_MODEL ID=10 NAME=MAXN >\r\n< POWER_MODEL ID=1 NAME=7W >\r\n";
    device.write("root/etc/nvpmodel.conf", modes);
    let status = device.install(1, "");
    assert_eq!(json!([status["verified"], status["power_mode"]]), json!([true, "7W"]));
    assert_eq!(read(device.path("builder/warm-ups")), "1000\n");
    assert_has(
        device.refuses(&device.install_line(2, "--max-latency 1ms"), "too_slow"),
        "in the power mode 7W",
    );
}
