//! What `--sample` takes, and what a release then holds.

use super::*;

#[test]
fn an_outputs_tolerance_follows_the_models_type_and_not_the_files() {
    let (operator, device) = (Operator::new(), Device::scripted(json!({})));
    let files = "np.save('in.npy', [[40., 41.]]); np.save('floats.npy', [[40., 41.]]); np.save('whole.npy', [[40, 41]])\n\
        np.save('halves.npy', [[40.5, 41]]); np.savez('next.npz', y=np.int32([[41, 41]]))\n\
        model('m.onnx', [1, 2], output_dtype='int32')";
    py(&operator, files);
    operator.run(&create_line(1, "--precision fp16 --sample in.npy --expect floats.npy"));
    let expected = &manifest(&operator, 1)["samples"][0]["outputs"]["y"];
    assert_eq!(
        json!([expected["tensor"]["dtype"], expected["rtol"], expected["atol"]]),
        json!(["int32", 0.0, 0.0])
    );
    assert_has(
        operator.refuses(&create_line(2, "--sample in.npy --expect halves.npy"), "invalid_sample"),
        "int32",
    );
    let device = operator.trusted_by(device);
    device.script(json!({"answers": {"fp16": [operator.path("next.npz")]}}));
    let message = device.refuses(&format!("install {}", operator.path("1").display()), "wrong_outputs");
    assert_has(message, "41 instead of 40");

    py(&operator, "model('m.onnx', [1, 2])");
    operator.run(&create_line(2, "--precision fp16 --sample in.npy --expect whole.npy"));
    assert_eq!(manifest(&operator, 2)["samples"][0]["outputs"]["y"]["rtol"], 0.05);
}

#[test]
fn a_value_that_an_input_cannot_hold_is_refused_and_not_stored_as_infinity() {
    let operator = Operator::new();
    py(
        &operator,
        "model('half.onnx', [1, 2], 'float16'); model('m.onnx', [1, 2]); np.save('out.npy', [[1., 2.]])\n\
         np.save('large.npy', [[1., 70000.]]); np.save('huge.npy', [[1., 1e39]])",
    );
    for line in [
        create_line(1, "--sample large.npy --expect out.npy").replace("m.onnx", "half.onnx"),
        create_line(1, "--sample large.npy --expect out.npy --variant tensorrt>=11,onnx=half.onnx"),
        create_line(1, "--sample huge.npy --expect out.npy"),
    ] {
        assert_has(operator.refuses(&line, "invalid_sample"), "is too large for float");
    }
}

#[test]
fn samples_are_packed_one_at_a_time() {
    let operator = Operator::new();
    py(
        &operator,
        "model('m.onnx', [1, 1 << 17], 'float64', 'float32')\n\
         for n in range(48): np.savez(f'{n}.npz', x=np.full((1, 1 << 17), n, 'float64'))",
    );
    let flags: String = (0..48).map(|number| format!("--sample {number}.npz ")).collect();
    // Python may take what it likes, and Stoker half of what the samples hold.
    operator.write(
        "free",
        format!("#!/bin/sh\nulimit -d unlimited\nexec '{}' \"$@\"\n", tool("dev/bin/python").display()),
    );
    let stoker = operator.command(&create_line(1, &format!("{flags} --reference-python ./free")));
    let output = std::process::Command::new("sh")
        .args(["-c", "chmod +x free && ulimit -S -d 36000 && exec \"$@\"", "sh"])
        .arg(stoker.get_program())
        .args(stoker.get_args())
        .current_dir(operator.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(manifest(&operator, 1)["samples"].as_array().unwrap().len(), 48);
}

#[test]
fn a_batch_too_large_for_the_engine_is_split_with_its_outputs() {
    let operator = Operator::new();
    py(
        &operator,
        "model('m.onnx', ['n', 2]); x = np.arange(14, dtype='float32').reshape(7, 2); np.savez('b.npz', x=x, y=x)",
    );
    let rows = |from: u8, to: u8| {
        sha256(&Vec::from_iter((2 * from..2 * to).flat_map(|n| f32::from(n).to_le_bytes())))
    };
    let cases = [
        ("1..3", [(0, 3), (3, 6), (6, 7)]),
        ("2..3", [(0, 3), (3, 6), (5, 7)]),
        ("3", [(0, 3), (3, 6), (4, 7)]),
    ];
    for (version, (batch, parts)) in (1..).zip(cases) {
        operator.run(&create_line(version, &format!("--shape x={batch}x2 --sample b.npz")));
        let manifest = manifest(&operator, version);
        assert_eq!((&manifest["format"], manifest["samples"].as_array().unwrap().len()), (&json!(1), 3));
        for (sample, (from, to)) in manifest["samples"].as_array().unwrap().iter().zip(parts) {
            assert_eq!(sample["inputs"]["x"]["file"]["sha256"], rows(from, to));
            assert_eq!(sample["outputs"]["y"]["tensor"]["file"]["sha256"], rows(from, to));
        }
    }
    assert_has(operator.refuses(&create_line(4, "--shape x=8x2 --sample b.npz"), "invalid_sample"), "[7, 2]");
}

#[test]
fn only_what_0_1_0_could_not_ask_for_makes_a_release_of_format_2() {
    let operator = Operator::new();
    py(&operator, "detector()");
    let created = operator.run(&create_line(1, "--precision fp16 --sample street.npy"));
    assert_eq!(created["task"], "detect");
    assert_has(&created["notes"], "Inferred the task detect");
    let old = manifest(&operator, 1);
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    let sample = &old["samples"][0];
    assert_eq!(
        json!([old["format"], keys(sample), keys(&sample["inputs"]["x"])]),
        json!([1, "inputs outputs", "dtype file shape"])
    );
    assert_eq!(sample["outputs"]["y"]["rtol"], 0.05);

    for (version, flags, feature) in [(2, "--task detect", "task"), (3, "--reference none", "inputs_alone")] {
        operator.run(&create_line(version, &format!("--sample street.npy {flags}")));
        let new = manifest(&operator, version);
        assert_eq!(json!([new["format"], new["needs"]]), json!([2, [feature]]));
    }
}

#[test]
fn a_named_task_that_could_not_fail_is_refused_and_a_missing_package_is_named() {
    let operator = Operator::new();
    py(&operator, "detector(); np.save('blank.npy', without_scores(detections()))");
    assert_has(
        &operator.run(&create_line(1, "--sample blank.npy"))["warnings"],
        "no sample holds a detection",
    );
    assert_eq!(
        operator.run(&create_line(2, "--sample blank.npy --sample street.npy --task detect"))["warnings"],
        json!([])
    );
    for (flags, hint) in [
        ("--sample blank.npy --task detect", "no sample holds a detection"),
        ("--task detect", "give a --sample"),
        (&format!("--sample street.npy {}", bare_python(&operator)), "-m pip install "),
    ] {
        assert_has(operator.refuses(&create_line(3, flags), "invalid_sample"), hint);
    }
}
