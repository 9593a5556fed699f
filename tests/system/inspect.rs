//! `inspect`.

use crate::parsers::seeds::{archive, wrapped};
use crate::support::*;
use std::{collections::BTreeMap, io::Cursor, process::Command};

#[test]
fn a_model_shows_its_interface_without_its_weights() {
    let device = Device::bare();
    device.write(
        "m.onnx",
        Onnx::new(1).with(|model| (model.open_batch, model.external_data) = (true, Some("w.bin"))).bytes(),
    );
    let model = device.run("inspect m.onnx");
    assert_eq!(
        (&model["kind"], &model["opset"], &model["operators"]),
        (&json!("onnx"), &json!(13), &json!(["MatMul", "Relu"]))
    );
    assert_eq!(model["inputs"], json!([{"name": "images", "dtype": "float32", "shape": ["batch", 4]}]));
    assert_eq!(model["external_data"], json!([{"path": "w.bin", "present": false}]));
    let real = device.run(&format!("inspect '{}'", tool("all-MiniLM-L6-v2.onnx").display()));
    assert_eq!(
        real["inputs"][0],
        json!({"name": "input_ids", "dtype": "int64", "shape": ["batch_size", "sequence_length"]})
    );
}

#[test]
fn it_agrees_with_the_onnx_package_on_all_of_that_packages_test_models() {
    let script = in_repository("tests/onnx_facts.py");
    let output = Command::new(tool("dev/bin/python")).arg(script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let models: BTreeMap<String, BTreeMap<String, Value>> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(models.len() > 1900, "this onnx has only {} test models; run `make tools`", models.len());
    let device = Device::bare();
    for (path, expected) in models {
        let found = device.run(&format!("inspect '{path}'"));
        expected.iter().for_each(|(key, value)| assert_eq!(found[key], *value, "{key} of {path}"));
    }
}

#[test]
fn a_plan_is_judged_against_this_device() {
    let device = Device::scripted(json!({"tensorrt": "10.3.0.30"}));
    let ours = wrapped([10, 3, 0, 30], [8, 7], 8);
    let prefixed = [&[13, 0, 0, 0][..], br#"{"names": {}}"#, &ours].concat();
    let cases = [
        (ours.clone(), "10.3.0.30", "fits", ""),
        (prefixed, "10.3.0.30", "fits", ""),
        (wrapped([10, 3, 0, 30], [8, 7], 16), "10.3.0.30", "may_load", "16 SMs"),
        (wrapped([10, 3, 0, 30], [8, 6], 8), "10.3.0.30", "cannot_load", "capability 8.6"),
        (wrapped([10, 3, 0, 26], [8, 7], 8), "10.3.0.26", "cannot_load", "10.3.0.26"),
        (archive(0, [8, 7], 8), "8.5.2.2", "cannot_load", "8.5.2.2"),
        (ours[..300].to_vec(), "10.3.0.30", "cannot_load", "300 bytes"),
    ];
    for (bytes, version, verdict, reason) in cases {
        device.write("x.engine", bytes);
        let plan = device.run("inspect x.engine");
        assert_eq!([&plan["kind"], &plan["tensorrt"], &plan["fit"]["verdict"]], ["plan", version, verdict]);
        assert_has(&plan["fit"]["reasons"], reason);
    }
}

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn a_real_plans_header_is_read() {
    let folder = field_data("trtexec-8.5.2");
    let device = Device::bare();
    let mut plan =
        hex::decode(read(folder.join("tiny.plan.head.hex")).split_whitespace().collect::<String>()).unwrap();
    plan.resize(1_099_685, 0);
    device.write("tiny.plan", plan);
    let plan = device.run("inspect tiny.plan");
    assert_eq!(
        json!([plan["tensorrt"], plan["compute_capability"], plan["sm_count"]]),
        json!(["8.5.2.2", "9.0", 132])
    );
}

#[test]
fn a_model_cut_anywhere_is_refused() {
    let whole = Onnx::new(1).bytes();
    for length in 0..whole.len() {
        assert!(stoker::model::onnx::Model::read(Cursor::new(&whole[..length])).is_err(), "{length}");
    }
}

#[test]
fn a_file_of_another_kind_is_named_with_the_way_to_an_onnx_file() {
    let device = Device::bare();
    let tar = [&b"model.onnx"[..], &[0; 247], b"ustar"].concat();
    let cases: [(&[u8], &str); 10] = [
        (b"\x80\x02\x8a\x0al\xfc", "torch.onnx.export"),
        (b"\x10\0\0\0\0\0\0\0{ \"w\": {}}", "safetensors"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM", ".ort format"),
        (&tar, "tar archive"),
        (b"7z\xbc\xaf\x27\x1c", "7z"),
        (b"PK\x03\x04metadata.json{\"keras_version\"", "Keras"),
        (b"\x08\x01\x12\x02\x0a\x00", "SavedModel"),
        (b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "TensorFlow graph"),
        (b"\x93NUMPY\x01\0", "--sample"),
    ];
    for (bytes, hint) in cases {
        device.write("m.onnx", bytes);
        assert_has(device.refuses("inspect m.onnx", "invalid_model"), hint);
    }
}
