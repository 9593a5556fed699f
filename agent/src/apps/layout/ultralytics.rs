//! `model.engine`: the plan behind the JSON that Ultralytics reads first.

use super::Wrapped;
use crate::base::Result;
use crate::model::ultralytics;
use crate::records::Engine;
use serde_json::{Value, json};

const NAME: &str = "model.engine";

/// All but the newest Ultralytics go by the file's name, and take any other name for a detector's.
pub(super) fn name_for_task(engine: Option<&Engine>) -> &'static str {
    match engine.and_then(|engine| engine.metadata.as_ref()?["task"].as_str()) {
        Some("segment") => "model-seg.engine",
        Some("classify") => "model-cls.engine",
        Some("pose") => "model-pose.engine",
        Some("obb") => "model-obb.engine",
        _ => NAME,
    }
}

pub(super) fn wrapped(engine: &Engine) -> Result<Wrapped> {
    let Some(Value::Object(mut metadata)) = engine.metadata.clone() else {
        fail!(
            InvalidModel,
            "an Ultralytics app needs class names, and this model's metadata has none; export it with Ultralytics"
        );
    };
    // The export's sizes are those of the model, and the recipe may have chosen others.
    if let Some(source) = &engine.source {
        let range = source.interface.inputs.first().and_then(|input| source.recipe.shapes.get(&input.name));
        if let Some(([_, _, height, width], [batch, ..])) = range.map(|range| (&*range.opt, &*range.max)) {
            metadata.extend([("imgsz".into(), json!([height, width])), ("batch".into(), json!(batch))]);
        }
        metadata.extend(source.recipe.dla.map(|dla| ("dla".into(), json!(dla.core))));
    }
    let mut names = vec![NAME, name_for_task(Some(engine))];
    names.dedup();
    Ok(Wrapped { names, prefix: ultralytics::prefix(&metadata.into()), holds_plan: true })
}
