//! Layer precisions, formats, TF32 and sparsity.

use super::*;
use std::process::Command;

const CACHE: &str =
    "TRT-8502-EntropyCalibration2\nleft: 3f000000\nright: 3f000000\nsum: 3e800000\nscores: 3c000000\n";

#[test]
fn each_new_option_is_a_feature_and_makes_another_engine() {
    let operator = Operator::new();
    let device = Device::scripted(json!({}));
    device.write("m.onnx", images());
    let mut keys = std::collections::BTreeSet::new();
    for (flags, needs, field, told) in [
        ("--input-format fp32:chw --sparsity=disable", Value::Null, "io", json!({})),
        ("--no-tf32", json!(["no_tf32"]), "no_tf32", json!(true)),
        ("--sparsity", json!(["sparsity"]), "sparsity", json!(true)),
        (
            "--layer-precision '/head/*=fp32'",
            json!(["layer_precisions"]),
            "layer_precisions",
            json!({"/head/Div": "fp32", "/head/Norm": "fp32"}),
        ),
        (
            "--output-format scores=fp16:hwc8 --interface-change",
            json!(["io_formats"]),
            "io",
            json!({"scores": {"type": "fp16", "layout": "hwc8", "scale": null}}),
        ),
    ] {
        let flags = format!("{SHAPES} --precision fp16 {flags}");
        let manifest = manifest(&operator, &images(), &flags);
        assert_eq!((manifest["format"] == 1, &manifest["needs"]), (needs.is_null(), &needs), "{flags}");
        device.run(&format!("install m.onnx --name det {flags}"));
        assert_eq!(job(&device)[field], told, "{flags}");
        assert!(keys.insert(device.live()["source"]["key"].to_string()), "{flags}");
    }
}

#[test]
fn a_release_cannot_hide_what_it_needs() {
    use stoker::base::document::Document;
    let mut manifest = manifest(&Operator::new(), &images(), &format!("{SHAPES} --no-tf32"));
    manifest["needs"] = json!([]);
    assert_has(stoker::release::Manifest::parse(manifest.to_string().as_bytes()).unwrap_err(), "no_tf32");
}

#[test]
fn a_model_cannot_supply_what_stoker_infers() {
    let model = Onnx::new(1).with(|model| model.metadata = vec![("stoker.keep_fp32", "[]"), ("author", "a")]);
    let manifest = manifest(&Operator::new(), &model.bytes(), "");
    assert_eq!(manifest["variants"][0]["model"]["metadata"], json!({"author": "a"}));
}

#[test]
fn the_real_builder_takes_layouts_tf32_and_sparsity() {
    let device = Device::real(RTX_1_7);
    device.write("m.onnx", images());
    let install = |flags: &str| format!("install m.onnx --name det --interface-change {SHAPES} {flags}");
    device.run(&install("--no-tf32 --sparsity"));
    let planar = device.live();
    device.run(&install("--no-tf32 --sparsity --input-format hwc"));
    assert_ne!(device.live()["sha256"], planar["sha256"]);
    assert_has(device.refuses(&install("--input-format chw4"), "option_unavailable"), "another format");
}

#[test]
fn the_layers_of_a_node_are_found_in_a_real_network() {
    let device = Device::bare();
    device.write("m.onnx", images());
    let script = "import sys, tensorrt_rtx as trt\nfrom stoker_worker.constraints import Layers\n\
        logger = trt.Logger(trt.Logger.ERROR)\nnetwork = trt.Builder(logger).create_network(0)\n\
        parser = trt.OnnxParser(network, logger)\nassert parser.parse_from_file(sys.argv[1])\n\
        layers = Layers(trt, network)\nfor node in ('/head/Norm', '/head/Div', '/head/Shape', 'absent'):\n  \
        print(*(layers.all[n].type.name for n in sorted(layers.of_node(node)) if layers.float_outputs(n)), end=';')";
    let mut python = Command::new(rtx_python(RTX_1_7));
    python.args(["-B", "-c", script]).arg(device.path("m.onnx")).current_dir(in_repository("agent/worker"));
    let output = python.output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "ELEMENTWISE REDUCE UNARY;ELEMENTWISE;;;",
        "{output:?}"
    );
}

#[test]
fn int8_inputs_take_their_scale_from_the_cache() {
    let operator = Operator::new();
    operator.write("cache", CACHE);
    let flags = format!("{SHAPES} --precision int8 --calibration-cache cache --input-format int8:chw4,fp32");
    let io = &manifest(&operator, &images(), &flags)["variants"][0]["recipe"]["io"];
    assert_eq!(*io, json!({"left": {"type": "int8", "layout": "chw4", "scale": 0.5}}));
}

#[test]
fn an_option_that_cannot_apply_to_the_model_is_refused() {
    let operator = Operator::new();
    operator.write("m.onnx", images());
    for (flags, code, hint) in [
        ("--layer-precision /head/Dvi=fp32", "bad_arguments", "\"/head/Div\""),
        ("--layer-precision /head/Shape=fp32", "bad_arguments", "computes floats"),
        ("--layer-precision /head/Div=fp16", "bad_arguments", "--precision fp32"),
        ("--layer-precision /head/Div", "bad_arguments", "=fp32"),
        ("--output-format fp16", "bad_arguments", "size int64[4] cannot become fp16"),
        ("--output-format size=hwc", "bad_arguments", "too few dimensions"),
        ("--input-format fp16,fp16,fp16", "bad_arguments", "one for each"),
        ("--input-format middle=fp16", "bad_arguments", "no input \"middle\""),
        ("--input-format fp16:dla_hwc4", "bad_arguments", "chw16"),
        ("--input-format int8", "calibration_missing", "its scale"),
        ("--sparsity=force", "bad_arguments", "overwrites weights"),
    ] {
        assert_has(operator.refuses(&create(&format!("{SHAPES} {flags}")), code), hint);
    }
}

#[test]
fn an_option_that_this_device_lacks_is_refused_before_the_build() {
    let int8 = "--precision int8 --calibration-cache cache";
    for (script, flags, code, hint) in [
        (json!({"tensorrt": "11.4.1.1"}), "--layer-precision '*=fp32'", "option_unavailable", "11.4.1.1"),
        (json!({"tensorrt": "11.4.1.1"}), "--input-format fp16", "option_unavailable", "\"left\""),
        (json!({"tensorrt": "7.1.3.0"}), "--sparsity", "option_unavailable", "8.0"),
        (json!({"tensorrt": "7.1.3.0"}), "--input-format hwc", "option_unavailable", "8.0"),
        (json!({"capability": "5.3"}), int8, "precision_unavailable", "int8+fp16"),
        (json!({"capability": "6.2"}), int8, "precision_unavailable", "compute_capability=6.2"),
    ] {
        let device = Device::scripted(script);
        device.write("m.onnx", images());
        device.write("cache", CACHE);
        assert_has(device.refuses(&format!("install m.onnx --name det {SHAPES} {flags}"), code), hint);
        assert!(device.pids("build").is_empty());
        if flags == int8 {
            device.run(&format!("install m.onnx --name det {SHAPES} --int8 --fp16 --calib=cache"));
        }
    }
}

#[test]
fn a_variant_for_strongly_typed_tensorrt_gets_no_layer_precisions() {
    let flags =
        format!("{SHAPES} --layer-precision '*=fp32' --variant 'tensorrt>=11' --variant 'tensorrt>=8'");
    let manifest = manifest(&Operator::new(), &images(), &flags);
    let has_them = |number: usize| manifest["variants"][number]["recipe"]["layer_precisions"].is_object();
    assert_eq!([0, 1, 2].map(has_them), [false, true, true]);
}

#[test]
fn samples_go_in_and_come_out_in_the_engine_s_formats() {
    // This engine gives back the very bytes that it is given.
    let device = Device::scripted(json!({"echo": true}));
    device.write("m.onnx", onnx::graph(&["x:1:1x3x1x2"], &["same Identity x y"], &["y:1:1x3x1x2"]));
    device.write("x.npy", npy("1, 3, 1, 2", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    let install = |formats: &str| {
        let checks = "--sample x.npy --expect x.npy --atol 0.1 --rtol 0 --interface-change";
        format!("install m.onnx --name det --precision int8 --calibration-cache cache {checks} {formats}")
    };
    device.write("cache", "TRT-8502-EntropyCalibration2\nx: 3e000000\ny: 3e000000\n");
    device.run(&install("--input-format fp16:hwc8 --output-format fp16:hwc8"));
    device.run(&install("--input-format int8:chw4 --output-format int8:chw4"));
    assert_eq!(device.live()["test"]["outcome"], "matched");
    for formats in ["--input-format hwc", "--output-format hwc", "--input-format int8"] {
        device.refuses(&install(formats), "wrong_outputs");
    }
}

#[test]
fn a_new_format_is_a_change_of_interface() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    let refusal = device.refuses(&device.install_line(2, "--input-format fp16"), "interface_changed");
    assert_has(refusal, "images goes from chw to fp16:chw");
    device.install(3, "--input-format fp16 --interface-change");
    device.install(4, "--input-format fp16");
}
