use super::*;

const INT8: &str = "--precision int8 --calibrate calibration";

fn names(scales: &Value) -> Vec<&str> {
    scales.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn one_calibration_gives_every_class_the_same_scales() {
    for name in ["convolutions", "old_convolutions"] {
        let made = Made::new(name, INT8);
        assert_eq!(made.conditions(), ["tensorrt>=11", "tensorrt_rtx>=1", "tensorrt>=8.5", ""]);
        assert_has(&made.answer["notes"], "INT8 quantises 4 layer(s), calibrated on 8 input(s).");
        let (scales, cache) = (&made.typed()["scales"], &made.variant("")["cache"]);
        assert_eq!(names(scales), ["active", "flat", "widen", "x"]);
        assert_eq!(*scales, made.variant("tensorrt>=8.5")["scales"]);
        assert!(names(scales).iter().all(|name| scales[name] == cache[name]), "{scales} {cache}");
        assert!(made.error() > 0.003 && made.error() < 0.05, "{}", made.error());
        assert!(
            made.answer["samples"].as_u64().unwrap() > 0 && made.answer["conversion"]["confirmed"] == true
        );
        assert_eq!(made.build()["source"]["recipe"]["precision"], "int8");
    }
}

#[test]
fn a_grouped_convolution_before_a_sum_is_not_quantised() {
    assert_eq!(names(&Made::new("depthwise", INT8).typed()["scales"]), ["x"]);
}

#[test]
fn a_layer_that_would_lose_the_answer_is_not_quantised() {
    let made = Made::new("outlier", "--precision int8+fp16 --calibrate calibration --sample sample.npz");
    assert_eq!(made.answer["conversion"]["not_quantised"], json!(["narrow"]));
    assert_has(&made.typed()["fp16"], "narrow");
    assert_eq!(made.variant("")["cache"]["widen"], Value::Null);
    assert!(made.error() < 0.05, "{}", made.error());
    made.build();
}

#[test]
fn int8_that_cannot_pass_its_test_or_be_calibrated_is_refused_before_it_is_signed() {
    let operator = Operator::new();
    write_model(&operator, "convolutions");
    let refuses = |flags: &str, code| operator.refuses(&format!("{CREATE} {flags}"), code);
    assert_has(refuses(&format!("{INT8} --rtol 0.0001"), "wrong_outputs"), "INT8 loses the answer");
    assert_has(refuses("--precision int8", "calibration_missing"), "--calibrate");
    assert_has(refuses("--precision fp16 --calibrate calibration", "bad_arguments"), "--precision int8");
    assert_has(refuses(&format!("{INT8} --keep-fp32 '*'"), "precision_unavailable"), "nothing to quantise");
    assert!(!operator.path("www/1/release.json").exists());
}

#[test]
fn pictures_calibrate_an_engine_on_the_device() {
    let device = Device::real(RTX_1_7);
    write_model(&device, "convolutions");
    let answer =
        device.run(&format!("{INSTALL} --precision int8+fp16 --calibrate pictures --preprocess imagenet"));
    assert_eq!(
        (&answer["conversion"]["calibration_inputs"], &answer["conversion"]["quantised"]),
        (&json!(8), &json!(4))
    );
    assert_eq!(device.live()["origin"], "built");
}
