//! What a device makes of an engine's answers, which the scripted builder gives from files.

use super::*;

fn install(version: u8, flags: &str) -> String {
    format!("install m.onnx --name det --version {version} {flags}")
}

#[test]
fn a_detector_that_finds_nothing_stays_out_and_a_right_one_goes_live_with_its_figures() {
    let device = Device::scripted(json!({}));
    py(&device, "detector()");
    answer(&device, &["blind.npz"]);
    let message = device.refuses(&install(1, "--precision fp16 --sample street.npy"), "wrong_outputs");
    assert_has(message, "street.npy: 3 of 3 detections are missing, such as person 0.87");
    answer(&device, &["right.npz"]);
    device.run(&install(2, "--precision fp16 --sample street.npy"));
    let judgement = &device.live()["test"]["judgement"];
    assert_eq!(json!([judgement["task"], judgement["figures"]["detections"]]), json!(["detect", 3.0]));
    assert_has(&device.run("why det")["judged"], "detect: 3 detection(s), scores within 0.000");
}

#[test]
fn a_tolerance_that_was_given_is_kept_to_even_where_it_equals_the_old_default() {
    let device = Device::scripted(json!({}));
    py(&device, "detector(); np.savez('reordered.npz', y=detections()[..., ::-1])");
    answer(&device, &["reordered.npz"]);
    device.run(&install(1, "--sample street.npy"));
    assert_has(device.refuses(&install(2, "--sample street.npy --rtol 0.01"), "wrong_outputs"), "rtol 0.01");
    answer(&device, &["blind.npz"]);
    device.run(&install(3, "--sample street.npy --rtol 0.01"));
    assert_has(&device.live()["test"]["judgement"]["warnings"], "scores");
    device.refuses(&install(4, "--sample street.npy --rtol 0.01 --task detect"), "wrong_outputs");
}

#[test]
fn a_plan_is_judged_by_its_task_too() {
    let device = Device::scripted(json!({}));
    py(&device, "detector(); np.savez('in.npz', x=detections())");
    device.run(&install(1, ""));
    device.write("m.plan", std::fs::read(device.current("model.plan")).unwrap());
    device.write("labels.txt", "\u{feff}cyclist\r\ncar\r\n");
    answer(&device, &["blind.npz"]);
    let line = "install m.plan --sample in.npz --expect right.npz --side-file labels.txt";
    assert_has(
        device.refuses(line, "wrong_outputs"),
        "sample 1: 3 of 3 detections are missing, such as cyclist 0.87",
    );
}

#[test]
fn a_model_with_a_plugin_runs_on_inputs_alone_and_the_record_says_so() {
    let device = Device::scripted(json!({}));
    py(
        &device,
        "detector(); model('m.onnx', [1, 6, 64], operator='Decode', domain='mine'); np.save('other.npy', -detections())\n\
         np.savez('flat.npz', y=np.zeros((1, 6, 64), 'float32')); np.savez('nan.npz', y=detections() * np.nan)",
    );
    device.write("decode.so", "");
    let line =
        |version, more: &str| install(version, &format!("--plugin decode.so --sample street.npy {more}"));
    answer(&device, &["right.npz"]);
    assert_has(&device.run(&line(1, ""))["notes"], "onnxruntime cannot run the model");
    let test = &device.live()["test"];
    assert_eq!(
        json!([test["outcome"], test["samples"], test["judgement"]["against"]]),
        json!(["smoke", 1, "nothing"])
    );
    for (version, answers, more, hint) in [
        (2, &["flat.npz"][..], "", "is constant"),
        (3, &["nan.npz"], "", "NaN"),
        (4, &["right.npz", "right.npz"], "--sample other.npy", "2 different samples gave the same"),
    ] {
        answer(&device, answers);
        assert_has(device.refuses(&line(version, more), "wrong_outputs"), hint);
    }
}

#[test]
fn without_onnxruntime_a_device_compares_with_an_fp32_build_of_its_own() {
    let device = Device::scripted(json!({}));
    py(&device, "detector()");
    let script = |fp16: &str, driver: &str| json!({"driver": driver, "answers": {"fp32": [device.path("right.npz")], "fp16": [device.path(fp16)]}});
    // The engine of this version must not stand in for the next, as it has no reference.
    device.run(&install(1, "--precision fp16"));
    let flags = format!("--precision fp16 --sample street.npy {}", bare_python(&device));
    device.script(script("blind.npz", "12.6"));
    assert_has(device.refuses(&install(2, &flags), "wrong_outputs"), "3 of 3 detections are missing");
    device.script(script("right.npz", "12.6"));
    device.run(&install(3, &flags));
    let test = &device.live()["test"];
    assert_eq!(json!([test["outcome"], test["judgement"]["against"]]), json!(["matched", "fp32_build"]));
    assert_eq!((device.pids("build").len(), device.run("list").as_array().unwrap().len()), (5, 3));

    // The reference lies with the engine, for when that is tested again.
    device.run("gc");
    let reference = device.current("fp32-reference/0.npz");
    assert_eq!(device.run(&format!("compare {} right.npz", reference.display()))["task"], "detect");
    let message = device.refuses(&install(4, &flags.replace("fp16", "fp32")), "invalid_sample");
    assert_has(message, "pip install");
}
