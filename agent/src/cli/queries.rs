//! The commands that only look.

use super::Context;
use super::output::{Output, or_dash, table};
use crate::base::{Bytes, Error, Name, Result, Span, text};
use crate::daemon::{device_key::Identity, load, status};
use crate::pack::draft::Notes;
use crate::protocol::command::Request;
use crate::protocol::status::{Log, ModelStatus, Status, unknown_model};
use crate::records::{Engine, PLAN, Slot, engine::Outcome};
use crate::store::inventory::{self, Inventory};
use serde_json::json;

pub fn current_status(context: &Context) -> Result<Status> {
    context.ask(&Request::Status)?.map_or_else(|| status::without_daemon(context.config.clone()), Ok)
}

pub fn describe_holds(status: &Status) -> String {
    let line =
        |(name, seconds): (_, &u64)| format!("held by {name} for another {}\n", Span::seconds(*seconds));
    status.holds.iter().map(line).collect()
}

/// Each begins a new line.
pub fn describe_warnings(warnings: &[Error]) -> String {
    warnings.iter().map(|warning| format!("\nwarning ({}): {warning}", warning.code)).collect()
}

/// An app opens a set by its folder.
fn plan_path(context: &Context, slot: &Slot, is_set: bool) -> String {
    let folder = context.store().live_folder(slot);
    if is_set { folder } else { folder.join(PLAN) }.display().to_string()
}

pub fn describe(status: &Status) -> String {
    let mut text = format!("device {}", text::or_unknown(status.device_id.as_ref()));
    text += if status.daemon { ", daemon running" } else { ", no daemon" };
    text.extend(status.generation.map(|generation| format!(", generation {generation}")));
    text.extend(status.broker.as_ref().map(|broker| match &broker.error {
        Some(error) => format!("\nnot connected: {error}"),
        None => if broker.connected { ", broker connected" } else { ", connecting" }.into(),
    }));
    text.extend(
        status.refused.as_ref().map(|error| format!("\ndesired state refused ({}): {error}", error.code)),
    );
    text += &format!("{}\n{}", describe_warnings(&status.warnings), describe_holds(status));
    if status.models.is_empty() {
        return text + "no models yet; try `stoker install model.onnx --name NAME`";
    }
    let row = |model: &ModelStatus| {
        let state = format!("{}{}", model.state, if model.pinned { ", local override" } else { "" });
        [
            model.name.to_string(),
            model.runtime.to_string(),
            or_dash(model.version.as_ref()),
            or_dash(model.wanted.as_ref()),
            state,
            model.reason.clone(),
        ]
    };
    text += &table(["MODEL", "RUNTIME", "LIVE", "WANTED", "STATE", "WHY"], status.models.iter().map(row));
    for model in &status.models {
        text.extend(model.notes.iter().map(|note| format!("note: {}: {note}\n", model.name)));
    }
    text
}

pub fn status(context: &Context) -> Result<Output> {
    let status = current_status(context)?;
    Output::new(&status, describe(&status))
}

/// One model: its main runtime's status, with all its runtimes under `runtimes`.
pub fn conclude(
    context: &Context,
    status: &Status,
    model: &Name,
    failure: Option<Error>,
    notes: &Notes,
) -> Result<Output> {
    let entries: Vec<_> = status.of(model).collect();
    let main_runtime = context.config.main_runtime(model);
    let main = entries
        .iter()
        .min_by_key(|entry| Some(&entry.runtime) != main_runtime.as_ref())
        .ok_or_else(|| failure.clone().unwrap_or_else(|| unknown_model(model)))?;
    let mut json = json!(main);
    json["runtimes"] = json!(entries);
    let slot = Slot { model: model.clone(), runtime: main.runtime.clone() };
    json["path"] = json!(main.version.as_ref().map(|_| plan_path(context, &slot, !main.members.is_empty())));
    notes.add_to(&mut json);
    // The failure is printed last, and only there.
    let repeats = |text: &String| failure.as_ref().is_some_and(|failure| text.contains(&failure.message));
    let shown = entries.iter().map(|entry| ModelStatus {
        reason: if repeats(&entry.reason) { entry.state.to_string() } else { entry.reason.clone() },
        notes: entry.notes.iter().filter(|note| !repeats(note)).cloned().collect(),
        ..(*entry).clone()
    });
    let text = reasons(&shown.collect::<Vec<_>>().iter().collect::<Vec<_>>());
    Ok(Output::new(json, text)?.failing(failure))
}

pub fn reasons(entries: &[&ModelStatus]) -> String {
    let mut text = String::new();
    for entry in entries {
        let has_siblings =
            entries.iter().any(|other| other.name == entry.name && other.runtime != entry.runtime);
        let runtime = if has_siblings { format!(" on {}", entry.runtime) } else { String::new() };
        let live = entry.version.as_ref().filter(|_| entry.version != entry.wanted);
        let serving = live.map(|live| format!(" (version {live} stays live)")).unwrap_or_default();
        text += &format!("{}{runtime}: {}{serving}\n", entry.name, entry.reason);
        // It is about the live engine, and would mislead under another version's reason.
        text.extend(
            entry.judged.iter().filter(|_| live.is_none()).map(|judged| format!("  judged: {judged}\n")),
        );
        if !entry.numbers.is_empty() && live.is_none() {
            text += &format!("  the app measures: {}\n", entry.describe_numbers());
        }
        text.extend(entry.notes.iter().map(|note| format!("  note: {note}\n")));
    }
    text
}

/// Also says it in words.
pub fn read_identity(context: &Context) -> Result<(Identity, String)> {
    let (_, identity): (_, Identity) = context.connector().call(&Request::Identity)?;
    let Identity { device_id, fingerprint, .. } = &identity;
    let text = format!(
        "device {device_id}, fingerprint {fingerprint}\nOn the operator's machine: stoker fleet enroll {device_id} --fingerprint {fingerprint}"
    );
    Ok((identity, text))
}

pub fn identity(context: &Context) -> Result<Output> {
    read_identity(context).and_then(|(identity, text)| Output::new(identity, text))
}

pub fn why(context: &Context, model: &Name) -> Result<Output> {
    conclude(context, &current_status(context)?, model, None, &Notes::default())
}

pub fn list(context: &Context) -> Result<Output> {
    let store = context.store();
    Inventory::of(&store).refuse_if_newer()?;
    store.check_readable()?;
    let stored_slots = load::stored_slots(&store)?;
    let line = |(engine, active): (&Engine, bool)| {
        let latency = engine.test.as_ref().and_then(|test| test.latency_ms);
        let latency = latency.map(|ms| format!(", {ms:.2} ms")).unwrap_or_default();
        let test = match engine.outcome() {
            _ if engine.damaged => "damaged".into(),
            Some(Outcome::Smoke) if engine.test.as_ref().is_some_and(|test| test.samples > 0) => {
                format!("no expected outputs{latency}")
            }
            Some(Outcome::Smoke) => format!("smoke test only{latency}"),
            Some(outcome) => format!("{outcome}{latency}"),
            None => "not yet".into(),
        };
        let built =
            engine.build.as_ref().map(|build| format!(" in {:.1} s", build.seconds)).unwrap_or_default();
        let (live, origin) = (if active { "live" } else { "" }.into(), format!("{}{built}", engine.origin));
        let Engine { model, version, runtime, .. } = engine;
        [
            model.to_string(),
            version.to_string(),
            runtime.to_string(),
            live,
            test,
            origin,
            engine.class.library(),
            Bytes(engine.size).to_string(),
            engine.sha256.short(),
        ]
    };
    let engines = || inventory::engines(stored_slots.values());
    let heading = ["MODEL", "VERSION", "RUNTIME", "LIVE", "TEST", "ORIGIN", "BUILDER", "SIZE", "SHA256"];
    let text = if engines().next().is_none() {
        "no engines yet".into()
    } else {
        table(heading, engines().map(line))
    };
    Output::new(engines().map(|(engine, active)| inventory::row(engine, active)).collect::<Vec<_>>(), text)
}

pub fn live_engine(context: &Context, model: Name, runtime: Option<Name>) -> Result<Engine> {
    let runtime = runtime.or_else(|| context.config.main_runtime(&model)).unwrap_or_else(Name::default_name);
    let slot = Slot { model, runtime };
    if let Some(live) = context.store().load_slot(&slot)?.live() {
        return Ok(live.clone());
    }
    context.store().check_readable()?;
    fail!(
        UnknownModel,
        "{} has no live engine on the runtime {}; see `stoker status`",
        slot.model,
        slot.runtime
    )
}

pub fn path(context: &Context, model: Name, runtime: Option<Name>) -> Result<Output> {
    let engine = live_engine(context, model, runtime)?;
    let path = plan_path(context, &Slot::of(&engine), engine.is_set());
    Output::new(
        json!({"path": path, "version": engine.version, "sha256": engine.sha256, "verified": engine.is_verified()}),
        path.clone(),
    )
}

pub fn show_logs(logs: &[Log]) -> Result<Output> {
    let section = |log: &Log| format!("== last {} on {} ==\n{}", log.kind, log.runtime, log.text);
    Output::new(json!({"logs": logs}), logs.iter().map(section).collect::<String>())
}

pub fn history(context: &Context, model: Option<&Name>, limit: u32) -> Result<Output> {
    let events = Inventory::of(&context.store()).history(model, limit)?;
    let row = |event: &inventory::Event| {
        [
            event.at.clone(),
            or_dash(event.model.as_ref()),
            or_dash(event.version.as_ref()),
            or_dash(event.runtime.as_ref()),
            event.event.clone(),
            event.detail.clone(),
        ]
    };
    Output::new(
        &events,
        table(["TIME", "MODEL", "VERSION", "RUNTIME", "EVENT", "DETAIL"], events.iter().map(row)),
    )
}
