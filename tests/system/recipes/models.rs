//! Models and calibration caches that are not what they seem.

use super::*;

#[test]
fn a_cache_of_another_model_is_refused_and_tensorrt_s_own_names_are_not_held_against_one() {
    let operator = Operator::new();
    let flags = format!("{SHAPES} --precision int8 --calibration-cache cache");
    let cache = |names: &[&str]| {
        let scales: String = names.iter().map(|name| format!("{name}: 3c008912\r\n")).collect();
        format!("\u{feff}TRT-100300-EntropyCalibration2\r\n{scales}")
    };
    let made_up = ["(Unnamed Layer* 1) [Reduce]_output", "/head/Norm_output", "ONNXTRT_Broadcast_3_output"];
    operator.write("cache", cache(&[&["left", "right", "sum", "scores"], &made_up[..]].concat()));
    manifest(&operator, &images(), &flags);
    for names in [&["left", "right", "conv1", "conv2", "scores"][..], &["input.1"], &made_up] {
        operator.write("cache", cache(names));
        assert_has(operator.refuses(&create(&flags), "calibration_missing"), "another model");
    }
    operator.write("cache", b"TRT-8502-EntropyCalibration2\nleft: 3c008912\nentr\xe9e: 3c008912\n");
    assert_has(operator.refuses(&create(&flags), "calibration_missing"), "not UTF-8");
}

#[test]
fn a_faulty_export_and_a_file_of_another_kind_are_named() {
    let operator = Operator::new();
    let relu = |input| onnx::graph(&[input], &["relu Relu x y"], &["y:1"]);
    let fused = onnx::graph(&["x:1:4"], &["gelu com.microsoft::QuickGelu x y"], &["y:1:4"]);
    for (bytes, code, hint) in [
        (relu("x:1:0x80"), "invalid_model", "dimension of zero"),
        (relu("x:1"), "invalid_model", "states no shape"),
        (fused, "unsupported_operator", "optimiser"),
        (b"PK\x03\x04 archive/data.pkl".into(), "invalid_model", "PyTorch checkpoint"),
        (b"PK\x03\x04 model.onnx".into(), "invalid_model", "zip archive"),
        (b"\x1f\x8b\x08\0".into(), "invalid_model", "gzip"),
        (b"\x02\0\0\0\0\0\0\0{\"a\"".into(), "invalid_model", "safetensors"),
    ] {
        operator.write("m.onnx", bytes);
        assert_has(operator.refuses(&create(""), code), hint);
    }
}

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn the_field_s_faulty_models_and_caches_are_refused_before_the_build() {
    let device = Device::scripted(json!({}));
    std::os::unix::fs::symlink(field_data("models"), device.path("m")).unwrap();
    let int8 = "detector/model.onnx --precision int8 --calibration-cache m/calibration";
    for (source, code, hint) in [
        (&*format!("{int8}/foreign.cache"), "calibration_missing", "another model"),
        (&format!("{int8}/foreign-same-ends.cache"), "calibration_missing", "another model"),
        ("ort-optimised.onnx", "unsupported_operator", "optimiser"),
        ("zero-dimension.onnx --shape x=1x100x80", "invalid_model", "zero"),
        ("no-shape.onnx --shape x=1x4", "invalid_model", "with shapes"),
        ("wrong-kind/best.pt", "invalid_model", "PyTorch"),
        ("wrong-kind/model.onnx.gz", "invalid_model", "gzip"),
        ("wrong-kind/model.ort", "invalid_model", ".ort format"),
        ("wrong-kind/model.zip", "invalid_model", "zip archive"),
    ] {
        assert_has(device.refuses(&format!("install m/{source} --name det"), code), hint);
    }
    assert!(device.pids("build").is_empty());
    device.run(&format!("install m/{int8}/own.cache --name det"));
}
