//! Which engines may go to other devices, and what is said about them.

use crate::base::{AtPath, FileRef, Result, document::Document};
use crate::config::Config;
use crate::model::plan::PlanFile;
use crate::records::{Engine, PLAN, engine::Origin, engine::Outcome};
use crate::release::keys::{Signed, SigningKey};
use crate::release::{Prebuilt, Supplement, supplement::Export};
use crate::store::Store;

/// Also returns the class's timing cache.
pub fn export(config: &Config, store: &Store, engine: &Engine) -> Result<(Export, Option<Vec<u8>>)> {
    if engine.is_set() {
        fail!(BadArguments, "{} is a set, which has no plan of its own; export each member", engine.model);
    }
    let untested_allowed = engine.outcome() == Some(Outcome::Unverified) && config.verify.allow_unverified;
    if !engine.is_verified() && !untested_allowed {
        fail!(Unverified, "the engine has not passed a test, so it is not shared");
    }
    if engine.is_contended() {
        fail!(
            Contended,
            "this engine was built beside a busy app, so it is not shared; `stoker rebuild` it in idle time"
        );
    }
    if !engine.class.is_complete() {
        fail!(
            GpuMismatch,
            "the class {} is not known in full, so no other device could take this engine",
            engine.class.name()
        );
    }
    let timings = store.load_timings(&engine.class, false).map(|timings| timings.bytes);
    let plan = store.engine_folder(engine).join(PLAN);
    let export = Export {
        name: engine.model.clone(),
        version: engine.version.clone(),
        key: engine.key(),
        verified: engine.is_verified(),
        plan: Prebuilt {
            file: engine.plan(),
            class: Some(engine.class.clone()),
            header: PlanFile::open(&plan).at(&plan)?.header,
            plugins: engine.plugins.clone(),
            metadata: engine.metadata.clone(),
        },
        timing_cache: timings.as_deref().map(FileRef::of),
    };
    Ok((export, timings))
}

/// The supplement that the export will become, signed as its builder. A plan that came from elsewhere gets no
/// signature, or it would outlive the trust in whoever built it.
pub(super) fn sign_plan(key: &SigningKey, engine: &Engine, export: &Export) -> Result<Option<Signed>> {
    let supplement = Supplement {
        release: engine.release,
        class: engine.class.clone(),
        plan: Some(export.plan.clone()),
        timing_cache: export.timing_cache,
    };
    (engine.origin == Origin::Built).then(|| key.sign(supplement.to_pretty())).transpose()
}
