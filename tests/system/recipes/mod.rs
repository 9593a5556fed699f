//! The options of a recipe.

mod files;
mod keys;
mod models;
mod options;
mod profiles;
mod trtexec;

use crate::support::*;

/// Two open images are added, and the result is normalised and ranked.
fn images() -> Vec<u8> {
    let nodes = [
        "/body/Add Add left,right sum",
        "/head/Norm ReduceL2 sum norm",
        "/head/Div Div sum,norm scores",
        "/head/Shape Shape scores size",
    ];
    onnx::graph(&["left:1:Nx3x8x8", "right:1:Nx3x8x8"], &nodes, &["scores:1:Nx3x8x8", "size:7:4"])
}

const SHAPES: &str = "--shape left=1..2x3x8x8,right=1..2x3x8x8";

/// The values of `size` are the shape of the result.
fn resize() -> Vec<u8> {
    onnx::graph(
        &["images:1:1x3x8x8", "size:7:4"],
        &["resize Resize images,,,size resized"],
        &["resized:1:NxCxHxW"],
    )
}

/// What the scripted builder was last told to build.
fn job(device: &Device) -> Value {
    serde_json::from_str(&read(device.path("builder/build.json"))).unwrap()
}

/// The manifest that `release create` writes for a model.
#[track_caller]
fn manifest(operator: &Operator, model: &[u8], flags: &str) -> Value {
    operator.write("m.onnx", model);
    let _ = std::fs::remove_dir_all(operator.path("out"));
    operator.run(&create(flags));
    serde_json::from_str(&read(operator.path("out/release.json"))).unwrap()
}

fn create(flags: &str) -> String {
    format!("release create m.onnx --name det --version 1 --key ops.key --out out {flags}")
}
