//! The hashes that name things never change, so that an upgrade rebuilds nothing. The values are those of 0.1.0.

use crate::support::*;
use stoker::release::Variant;
use stoker::runtime::Class;

#[test]
fn the_key_of_a_recipe_with_every_first_field_is_pinned() {
    let file = |byte: u8| json!({"sha256": sha256(&[byte]), "size": byte});
    let mut variant = json!({
        "when": [], "onnx": file(1), "external_data": [{"path": "w/é \"1\".bin", "file": file(2)}],
        "model": {"opset": 13, "interface": {"inputs": [], "outputs": []}, "operators": [], "data_types": [], "metadata": {}},
        "recipe": {
            "precision": "int8+fp16", "workspace_mib": 512, "dla": {"core": 1, "gpu_fallback": true},
            "shapes": {"b\\:0": {"min": [1], "opt": [2], "max": [3]}, "a": {"min": [1, 4], "opt": [2, 4], "max": [8, 4]}},
            "plugins": [{"path": "nms.so", "file": file(3)}], "calibration": file(4), "optimization_level": 5,
            "exclude_tactics": ["cudnn", "cublas_lt"],
        },
    });
    let gpu = json!({"model": "p3767-0003", "ram_gib": 8, "sm_count": null, "compute_capability": "8.7"});
    let key = |variant: &Value, gpu: &Value| {
        let class = json!({"gpu": gpu, "arch": "aarch64", "flavour": "tensorrt", "tensorrt": "10.3.0.30"});
        let class: Class = serde_json::from_value(class).unwrap();
        serde_json::from_value::<Variant>(variant.clone()).unwrap().engine_key(&class).to_string()
    };
    let full = key(&variant, &gpu);
    variant["recipe"] = json!({"precision": "fp32", "shapes": {}, "plugins": [], "exclude_tactics": []});
    assert_eq!(
        [full, key(&variant, &Value::Null)],
        [
            "ea842aae2298335bf67ca860fe36ce6388c85e89126481712133c88e75e1c270",
            "ff704cbee6f52622c9cb4294cc920bb9d115d40f51f897aad69037b1ee833718"
        ]
    );
}

#[test]
fn install_derives_the_version_and_the_key_that_the_first_release_stored() {
    let stored = read(in_repository("tests/golden/1/state/models/local/default/current/engine.json"));
    let stored: Value = serde_json::from_str(&stored).unwrap();
    let device = Device::scripted(json!({}));
    device.write("0.onnx", Onnx::new(0).bytes());
    device.run("install 0.onnx --name det");
    assert_eq!(device.live()["source"]["key"], stored["source"]["key"]);
    assert_eq!(device.run("install 0.onnx --name local")["version"], stored["version"]);
}
