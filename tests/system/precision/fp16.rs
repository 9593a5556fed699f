use super::*;

const FP16: &str = "--precision fp16 --sample sample.npz";
/// FP16 rounds to one part in two thousand.
const HONEST: f64 = 0.003;

#[test]
fn an_fp32_file_builds_in_fp16_from_half_the_download() {
    let made = Made::new("healthy", FP16);
    assert_eq!(made.conditions(), ["tensorrt>=11", "tensorrt_rtx>=1", "tensorrt>=8.5", ""]);
    assert_eq!(made.typed()["fp16"], json!(["in", "out", "y"]));
    assert!(made.error() > 0.0 && made.error() < HONEST, "{}", made.error());
    let size = |when| made.variant(when)["size"].as_f64().unwrap();
    assert_eq!(size("") as u64, made.operator.path("model.onnx").metadata().unwrap().len());
    assert!(size("tensorrt>=8.5") < 0.52 * size(""));
    assert_eq!(made.answer["conversion"]["confirmed"], true);
    assert_has(&made.answer["notes"], "keeps 0 of 3 nodes in FP32");
    assert_eq!(made.build()["source"]["recipe"]["precision"], "fp16");
}

#[test]
fn an_overflowing_model_is_repaired_for_every_tensorrt_in_the_oldest_format() {
    let plain = Made::new("overflow", &format!("{FP16} --keep-fp32 none"));
    assert!(plain.error() > 0.5);
    assert_has(&plain.answer["notes"], "FP16 fails the test");
    assert_eq!(plain.conditions(), ["tensorrt>=11", "tensorrt_rtx>=1", ""]);

    let made = Made::new("overflow", FP16);
    assert_has(&made.answer["notes"], "keeps 3 of 5 nodes in FP32: 3 that would overflow (such as up)");
    assert_eq!(made.typed()["fp16"], json!(["in", "y"]));
    assert!(made.error() < HONEST);
    for when in ["tensorrt>=8.5", ""] {
        assert_eq!(made.variant(when)["keep_fp32"], json!(["bend", "down", "up"]));
    }
    assert_eq!(made.format(), 1);
    made.build();
}

#[test]
fn each_way_of_losing_the_answer_keeps_just_the_nodes_at_fault() {
    let cases: [(_, _, &[&str]); 6] = [
        ("underflow", "underflow", &["up", "bend", "down"]),
        ("tiny_biases", "underflow", &["padded"]),
        ("cancellation", "sensitive", &["up", "level"]),
        ("normalisation", "normalisation", &["square", "mean", "padded", "root", "out"]),
        ("external_data", "overflow", &["up", "bend", "down"]),
        ("old_opset", "overflow", &[]),
    ];
    for (name, reason, nodes) in cases {
        let made = Made::new(name, FP16);
        assert_eq!(made.kept(reason), nodes, "{name}");
        assert_eq!(made.answer["conversion"]["kept_fp32"].as_array().unwrap().len(), nodes.len(), "{name}");
        assert!(made.error() < HONEST, "{name}: {}", made.error());
    }
}

#[test]
fn branches_and_loops_are_measured_and_converted_inside() {
    let made = Made::new("branches", FP16);
    assert_eq!(made.kept("overflow"), ["up", "bend", "down"]);
    assert_has(&made.typed()["fp16"], "\"far\"");
    assert_has(
        &made.answer["notes"],
        "2 activation(s) lie after a plugin or in a branch that no sample takes",
    );
    assert!(made.error() < HONEST);
    made.build();

    let made = Made::new("loop", FP16);
    assert_eq!(made.kept("overflow"), ["grown", "far", "nearer"]);
    assert_has(&made.typed()["fp16"], "bent");
    assert!(made.error() < HONEST);
}

#[test]
fn positions_are_computed_beforehand_or_in_fp32() {
    let made = Made::new("positions", FP16);
    assert_eq!(made.kept("whole_numbers"), ["position", "wave"]);
    assert_eq!(made.typed()["nodes"], json!(["in", "present", "count", "wave", "out", "y"]));
    assert!(made.error() < HONEST);
}

#[test]
fn a_kept_node_gets_a_name_that_both_builders_can_find() {
    let made = Made::new("awkward_names", FP16);
    assert_eq!(made.kept("overflow"), ["node_of_far", "a_b_c", "a_b_c_1"]);
    for when in ["tensorrt>=8.5", ""] {
        assert_eq!(made.variant(when)["nodes"], json!(["in", "node_of_far", "a_b_c", "a_b_c_1", "y"]));
    }
}

#[test]
fn a_mask_costs_no_fp32_and_works_though_no_sample_used_it() {
    let made = Made::new("attention", FP16);
    assert_eq!(made.answer["conversion"]["masks"], 1);
    assert_eq!(made.typed()["fp16"], made.typed()["nodes"]);
    assert!(made.error() < HONEST);
    assert!(made.variant("")["error"].as_f64().unwrap() < 1e-6, "the original is still in FP32");
}

#[test]
fn weakly_typed_tensorrt_gets_a_mask_in_the_form_that_it_fuses() {
    let made = Made::new("fixed_mask", FP16);
    assert_has(&made.answer["notes"], "so that its attention stays fused");
    assert_eq!(made.conditions(), ["tensorrt>=11", "tensorrt_rtx>=1", ""]);
    assert_eq!(made.typed()["nodes"], json!(["in", "scores", "out", "y"]));
    assert_eq!(made.variant("")["nodes"], json!(["in", "bias", "scores", "out", "y"]));
    assert!(made.error() < HONEST && made.variant("")["error"].as_f64().unwrap() < 1e-6);
    assert!(Made::new("attention", FP16).conditions().contains(&"tensorrt>=8.5"));
}

#[test]
fn what_comes_before_a_plugin_is_still_repaired() {
    let made = Made::new("plugin", FP16);
    assert_eq!(made.conditions(), ["tensorrt>=11", "tensorrt_rtx>=1", ""]);
    assert_eq!(made.variant("")["keep_fp32"], json!(["bend", "down", "up"]));
    assert_eq!(made.answer["conversion"]["confirmed"], false);
}

#[test]
fn keep_fp32_overrules_the_choice_or_adds_to_it() {
    let made = Made::new("overflow", &format!("{FP16} --keep-fp32 MatMul --keep-fp32 'b*d'"));
    assert_eq!(made.kept("asked"), ["in", "bend", "y"]);
    assert_has(&made.answer["notes"], "leaves out 2 node(s) that may overflow");
    assert_eq!(
        made.variant("")["recipe"]["layer_precisions"],
        json!({"bend": "fp32", "in": "fp32", "y": "fp32"})
    );

    let made = Made::new("overflow", &format!("{FP16} --keep-fp32 y --keep-fp32 auto"));
    assert_eq!(made.typed()["fp16"], json!(["in"]));
    made.build();

    let refuses = |flags: &str| made.operator.refuses(&format!("{CREATE} {flags}"), "bad_arguments");
    assert_has(refuses("--precision fp16 --keep-fp32 bent"), "the nearest are bend");
    assert_has(refuses("--keep-fp32 bend"), "--precision fp16");
    assert_has(refuses("--precision fp16 --keep-fp32 none --keep-fp32 up"), "cannot go with");
}

#[test]
fn without_samples_only_the_strongly_typed_get_a_converted_model() {
    let made = Made::new("normalisation", "--precision fp16");
    assert_eq!(made.conditions(), ["tensorrt>=11", "tensorrt_rtx>=1", ""]);
    assert_eq!((&made.typed()["fp16"], &made.variant("")["keep_fp32"]), (&json!(["in", "y"]), &json!([])));
    assert_has(&made.answer["notes"], "No activation was measured");
    made.build();

    let made = Made::new("healthy", "--precision fp16 --variant 'tensorrt<8.4,precision=fp16'");
    assert_eq!(made.conditions(), ["tensorrt<8.4", "tensorrt>=11", "tensorrt_rtx>=1", ""]);
}

#[test]
fn a_python_without_onnx_still_gives_plain_fp16_and_is_told_what_it_lacks() {
    let made = Made::new("healthy", &format!("--precision fp16 {}", bare_python()));
    assert_eq!((made.conditions(), made.format()), (vec![""], json!(1)));
    assert_has(&made.answer["notes"], "-m pip install numpy onnx`");
    let line = format!("{CREATE} --precision fp16 --keep-fp32 y {}", bare_python());
    assert_has(made.operator.refuses(&line, "package_missing"), "-m pip install numpy onnx`");

    let device = Device::real(RTX_1_7);
    write_model(&device, "healthy");
    let line = format!("{INSTALL} --precision fp16 {}", bare_python());
    assert_has(device.refuses(&line, "precision_unavailable"), "-m pip install numpy onnx`");
}

#[test]
fn install_converts_only_for_a_runtime_that_needs_it_and_the_version_stays_the_same_model() {
    let jetson = Device::scripted(json!({"tensorrt": "10.3.0.30"}));
    write_model(&jetson, "healthy");
    let answer = jetson.run(&format!("{INSTALL} --precision fp16"));
    assert_eq!((&answer["conversion"], &answer["notes"]), (&Value::Null, &json!([])));

    let device = Device::real(RTX_1_7);
    write_model(&device, "overflow");
    let fp32 = device.run(INSTALL);
    let fp16 = device.run(&format!("{INSTALL} {FP16}"));
    assert_ne!(fp16["sha256"], fp32["sha256"]);
    assert_has(&fp16["notes"], "3 that would overflow");
    assert_eq!(device.live()["source"]["recipe"]["precision"], "fp16");
}

#[test]
fn a_model_that_is_tested_against_its_fp32_build_is_repaired_but_not_converted() {
    let jetson = Device::scripted(json!({"tensorrt": "8.6.2.3", "onnxruntime": true}));
    write_model(&jetson, "overflow");
    let answer = jetson.run(&format!("{INSTALL} {FP16} --reference fp32"));
    assert!(!answer["notes"].to_string().contains("passes the test"), "{answer}");
    let live = jetson.live();
    assert_eq!(live["test"]["judgement"]["against"], "fp32_build");
    assert_eq!(live["source"]["keep_fp32"], json!(["bend", "down", "up"]));
}

#[test]
fn where_the_converted_model_does_not_build_the_fp32_model_is_built_in_the_same_precision() {
    let made = Made::new("overflow", FP16);
    let (folder, crash) =
        (made.operator.path("www/1"), "[E] Error Code 2: Internal Error (Assertion w.expr failed. )");
    let device = |tensorrt: &str, failures: usize| {
        let script =
            json!({"tensorrt": tensorrt, "onnxruntime": true, "builds_fail_with": vec![crash; failures]});
        made.operator.trusted_by(Device::scripted(script))
    };
    let (jetson, install) = (device("8.6.2.3", 2), format!("install {}", folder.display()));
    assert_eq!(jetson.run(&install)["verified"], true);
    let job: Value = serde_json::from_str(&read(jetson.path("builder/build.json"))).unwrap();
    assert_eq!((&job["fp16"], &job["layer_precisions"]["up"]), (&json!(true), &json!("fp32")));
    assert_eq!(
        jetson.live()["source"]["onnx"],
        sha256(&std::fs::read(made.operator.path("model.onnx")).unwrap())
    );
    assert_eq!(jetson.count("stepped_down"), 1);
    jetson.run("export det --out export");
    made.operator.run(&format!("release supplement www/1 {} --key ops.key", jetson.path("export").display()));

    let local = device("8.6.2.3", 2);
    write_model(&local, "overflow");
    assert_eq!(local.run(&format!("{INSTALL} {FP16}"))["verified"], true);

    // One crash may be chance, four leave nothing to try, and TensorRT 11 would build the FP32 model in FP32.
    for (tensorrt, failures, steps) in [("8.6.2.4", 1, 0), ("8.6.2.4", 4, 1), ("11.1.0.1", 2, 0)] {
        let other = device(tensorrt, failures);
        assert_eq!(
            (other.attempt(&install).0, other.count("stepped_down")),
            (failures == 1, steps),
            "{tensorrt}"
        );
    }
}
