//! `stoker compare`.

use super::*;

#[test]
fn compare_infers_the_task_and_speaks_in_its_terms() {
    let device = Device::bare();
    py(
        &device,
        "detector(); np.savez('blank.npz', y=detections() * np.float32([1] * 4 + [0.1] * 2)[:, None])",
    );
    let agreed = device.run("compare street.npy right.npz");
    assert_eq!((&agreed["task"], &agreed["figures"]["detections"]), (&json!("detect"), &json!(3.0)));
    let message = device.refuses("compare right.npz blind.npz", "wrong_outputs");
    assert_has(message, "blind.npz: 3 of 3 detections are missing, such as class 0 0.87");
    assert_has(device.refuses("compare right.npz blind.npz --task tensors", "wrong_outputs"), "tolerance");
    assert_has(&device.run("compare right.npz blind.npz --atol 1")["warnings"], "scores");

    assert_has(&device.run("compare blank.npz blank.npz")["warnings"], "no sample holds a detection");
    device.refuses("compare blank.npz blank.npz --task detect", "invalid_sample");
}

#[test]
fn compare_names_what_is_wrong_with_its_files() {
    let device = Device::bare();
    py(
        &device,
        "np.savez('a.npz', y=[1., 2.]); np.savez('other.npz', z=[1., 2.]); np.savez('long.npz', y=[1., 2., 3.])\n\
         np.savez('nan.npz', y=[1., np.nan]); np.savez('empty.npz'); np.savez('zero.npz', y=[0., 0.])",
    );
    for (line, code, hint) in [
        ("a.npz other.npz", "wrong_outputs", "no output \"y\""),
        ("a.npz long.npz", "wrong_outputs", "its shape is [3], not [2]"),
        ("a.npz nan.npz", "wrong_outputs", "NaN"),
        ("nan.npz a.npz", "invalid_sample", "NaN"),
        ("empty.npz a.npz", "invalid_sample", "no arrays"),
        ("a.npz absent.npz", "file_missing", "absent.npz"),
        ("a.npz a.npz --task detect", "invalid_sample", "YOLOv5"),
        ("zero.npz zero.npz --task tensors", "invalid_sample", "all zeros"),
    ] {
        assert_has(device.refuses(&format!("compare {line}"), code), hint);
    }
}

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn every_good_field_output_passes_and_every_bad_one_fails() {
    let (device, mut seen) = (Device::bare(), 0);
    let folders = [
        ("detector", "detect"),
        ("detector-topk", "detect"),
        ("classifier", "classify"),
        ("segmenter", "segment"),
    ];
    for (folder, task) in folders {
        let folder = field_data("models").join(folder);
        for file in std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
            for flags in [String::new(), format!("--task {task}")] {
                let line =
                    format!("compare {} {} {flags}", folder.join("reference.npz").display(), file.display());
                match file.file_name().unwrap().to_str().unwrap().split('-').next() {
                    Some("good") => assert_eq!(device.run(&line)["task"], task),
                    Some("bad") => drop(device.refuses(&line, "wrong_outputs")),
                    _ => continue,
                }
                seen += 1;
            }
        }
    }
    assert!(seen >= 36);
}
