//! What each kind of app needs in its own config or code.

use super::app::Kind;
use crate::apps::layout::{self, Tensors};
use crate::base::{Name, text};
use crate::config::{App, TritonMode};
use crate::model::tensor::TensorSpec;
use crate::records::{Engine, PLAN};
use serde_json::json;
use std::path::Path;

/// `folder` is the link `current`, or a member's folder below it. `engine` is what is live there.
pub(crate) fn advice(kind: Kind, name: &Name, app: &App, folder: &Path, engine: Option<&Engine>) -> String {
    let file = layout::entry_point(name, app, engine);
    // A JSON string is also one in Python, C++ and YAML.
    let (path, tensors) = (json!(folder.join(&file)), engine.and_then(Tensors::of));
    let (confirm, followed) = (json!(app.confirm.file), json!(folder));
    match kind {
        Kind::Triton => {
            let mode = match app.triton_mode {
                TritonMode::Explicit => "explicit '--load-model=*'",
                TritonMode::Poll => "poll --repository-poll-secs=5",
            };
            let repository = text::or_unknown(app.triton_repository.as_deref().map(Path::display));
            format!(
                "Start Triton with:\n  tritonserver --model-repository={repository} --model-control-mode={mode}"
            )
        }
        Kind::Ultralytics => {
            // Ultralytics takes an engine with any open size for one that takes every size.
            let range =
                tensors.as_ref().and_then(Tensors::first_range).filter(|range| range.min != range.max);
            let size = range
                .and_then(|range| range.opt.get(2..))
                .map(|size| format!(", imgsz={size:?}, rect=False"));
            format!(
                "In your code:\n  model = YOLO({path})\n  results = model(frame{})",
                size.unwrap_or_default()
            )
        }
        Kind::DeepStream => format!(
            "Under [primary-gie] or [secondary-gieN], remove model-engine-file and batch-size, and set:\n  config-file={}\n\
             In code, set nvinfer's config-file-path to that file. Setting it again updates the model on the fly.",
            folder.join(file).display()
        ),
        Kind::OnnxRuntime => {
            format!(
                "In your code:\n  onnxruntime.InferenceSession({path}, providers=[\"TensorrtExecutionProvider\"])"
            )
        }
        Kind::Frigate => format!(
            "In Frigate's config.yml:\n  detectors:\n    onnx:\n      type: onnx\n      device: Tensorrt\n  model:\n    path: {path}"
        ),
        Kind::IsaacRos => {
            let names = |specs: &[TensorSpec]| json!(specs.iter().map(|spec| &spec.name).collect::<Vec<_>>());
            let bindings = tensors.iter().map(|Tensors { interface, .. }| {
                let (inputs, outputs) = (names(&interface.inputs), names(&interface.outputs));
                format!("\n  input_binding_names: {inputs}\n  output_binding_names: {outputs}")
            });
            format!(
                "In TensorRTNode's parameters:\n  engine_file_path: {path}\n  force_engine_update: false\n  model_file_path: \"\"{}",
                bindings.collect::<String>()
            )
        }
        Kind::Python => format!(
            "In your code, where load(folder) loads and warms {PLAN}:\n  import stoker_app\n  \
             model = stoker_app.follow({followed}, load, confirm={confirm})\n  model.get()  # once for each frame"
        ),
        Kind::Cpp => format!(
            "In your code:\n  #include <stoker.hpp>\n  stoker::Follower follower({followed}, {confirm});\n  \
             follower.update(load);  // between frames"
        ),
        Kind::Plain => format!("Have the app open:\n  {}", folder.join(file).display()),
    }
}
