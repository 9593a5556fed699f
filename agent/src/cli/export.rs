//! `export`: a device's tested engine, for the rest of its class.

use super::{Context, Output, queries};
use crate::base::document::Document;
use crate::base::{Name, Result, durable};
use crate::daemon::sharing;
use crate::records::PLAN;
use crate::release::contents::Content;
use crate::release::supplement::Export;
use serde_json::json;
use std::path::Path;

pub fn export(context: &Context, model: Name, runtime: Option<Name>, out: &Path) -> Result<Output> {
    let (engine, store) = (queries::live_engine(context, model, runtime)?, context.store());
    let (export, timings) = sharing::export(&context.config, &store, &engine)?;
    let folder = store.engine_folder(&engine);
    let plugins = engine.plugins.iter().map(|plugin| (plugin.file, format!("plugins/{}", plugin.path)));
    for (file, name) in plugins.chain([(engine.plan(), PLAN.into())]) {
        Content::file(&folder.join(&name)).copy_to(&out.join(&name), &file)?;
    }
    timings
        .iter()
        .try_for_each(|timings| durable::write(&out.join(Export::TIMING_CACHE), timings, durable::PUBLIC))?;
    export.save(&out.join(Export::FILE), durable::PUBLIC)?;
    let (class, caveat) = (engine.class.name(), if export.verified { "" } else { "; it is unverified" });
    let text =
        format!("exported {} {} for {class} to {}{caveat}", engine.model, engine.version, out.display());
    let json = json!({
        "name": engine.model,
        "version": engine.version,
        "class": class,
        "sha256": engine.sha256,
        "verified": export.verified,
        "timing_cache": export.timing_cache.is_some(),
    });
    Output::new(json, text)
}
