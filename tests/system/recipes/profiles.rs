//! Shape tensors, and several optimisation profiles.

use super::*;

#[test]
fn a_shape_tensor_needs_values_and_is_built_with_them() {
    let device = Device::real(RTX_1_7);
    device.write("m.onnx", resize());
    let install = |flags: &str| format!("install m.onnx --name det {flags}");
    let example = "--shape-values size=MIN..MAXxMIN..MAXxMIN..MAXxMIN..MAX";
    assert_has(device.refuses(&install(""), "shapes_missing"), example);
    assert_has(device.refuses(&install("--shape size=4"), "shapes_invalid"), example);
    assert_has(device.refuses(&install("--shape-values images=1x3x8x8"), "shapes_invalid"), "--shape,");
    assert_has(device.refuses(&install("--shape-values size=1x3x9..4x4"), "shapes_invalid"), "rise");
    assert!(!device.path("state").exists());

    let ours = device.run(&install("--shape-values size=1x3x4..8..16x4..8..16"));
    let one_profile = device.live();
    assert_eq!(one_profile["source"]["recipe"]["shape_values"]["size"]["opt"], json!([1, 3, 8, 8]));
    let trtexec = "--minShapes=size:1x3x4x4 --optShapes=size:1x3x8x8 --maxShapes=size:1x3x16x16";
    assert_eq!(device.run(&install(trtexec))["version"], ours["version"]);

    device.run(&install(&format!("{trtexec} --profile size=1x3x64x64")));
    assert_ne!(device.live()["sha256"], one_profile["sha256"]);
}

#[test]
fn a_shape_tensor_that_only_tensorrt_finds_is_named_too() {
    let device = Device::real(RTX_1_7);
    let nodes = ["abs Abs size positive", "expand Expand images,positive wide"];
    device.write("m.onnx", onnx::graph(&["images:1:1x1", "size:7:2"], &nodes, &["wide:1:HxW"]));
    assert_has(device.refuses("install m.onnx --name det", "shapes_missing"), "--shape-values size=");
    device.run("install m.onnx --name det --shape-values size=1..4x2");
}

#[test]
fn an_integer_input_that_sets_no_shape_needs_no_values() {
    let nodes = ["pick Gather images,index picked", "shape Shape index size", "fit Reshape picked,size out"];
    let model = onnx::graph(&["images:1:9", "index:7:2"], &nodes, &["out:1:2"]);
    assert_eq!(manifest(&Operator::new(), &model, "")["format"], 1);
}

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn the_field_s_shape_tensor_is_built_with_its_sample() {
    let (device, folder) = (Device::real(RTX_1_7), field_data("models/shape-tensor"));
    let install = format!("install {0}/model.onnx --name det --sample {0}/sample.npz", folder.display());
    assert_has(device.refuses(&install, "shapes_missing"), "--shape-values size=");
    device.run(&format!("{install} --shape-values size=1x3x16..64x16..64"));
}

#[test]
fn further_profiles_say_only_what_differs_in_either_notation() {
    let operator = Operator::new();
    let ours = manifest(&operator, &images(), &format!("{SHAPES} --profile left=1..8x3x8x8"));
    let further = &ours["variants"][0]["recipe"]["further_profiles"][0]["shapes"];
    assert_eq!([&further["left"]["max"][0], &further["right"]["max"][0]], [8, 2]);
    assert_eq!([&ours["format"], &ours["needs"]], [&json!(2), &json!(["profiles"])]);

    let profile = |number, most| {
        let most = format!("left:{most}x3x8x8,right:2x3x8x8");
        format!(
            "--profile={number} --minShapes=left:1x3x8x8,right:1x3x8x8 --optShapes={most} --maxShapes={most}"
        )
    };
    assert_eq!(manifest(&operator, &images(), &format!("{} {}", profile(1, 8), profile(0, 2))), ours);
    assert_eq!(manifest(&operator, &images(), &profile(0, 2)), manifest(&operator, &images(), SHAPES));
    for (flags, hint) in [
        (format!("{} {}", profile(0, 2), profile(2, 8)), "count from 0"),
        (format!("{} --profile=1 --optShapes=left:8x3x8x8", profile(0, 2)), "the same of"),
        (format!("{SHAPES} --profile left=1..2x3x8x8"), "repeats"),
        (format!("{SHAPES} --profile left=1x3x8x9"), "does not fit"),
    ] {
        assert_has(operator.refuses(&create(&flags), "shapes_invalid"), hint);
    }
}

#[test]
fn a_sample_may_fit_any_profile() {
    let operator = Operator::new();
    let model = onnx::graph(&["x:1:1xN"], &["relu Relu x y"], &["y:1:1xN"]);
    let flags = "--shape x=1x1..2 --profile x=1x4..8 --sample x.npy --expect x.npy";
    operator.write("x.npy", npy("1, 4", &[1.0; 4]));
    assert_eq!(manifest(&operator, &model, flags)["samples"][0]["inputs"]["x"]["shape"], json!([1, 4]));
    operator.write("x.npy", npy("1, 3", &[1.0; 3]));
    operator.refuses(&create(flags), "invalid_sample");
}
