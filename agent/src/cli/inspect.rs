//! `inspect` and `diagnose`: what a file is, and what a log means.

use super::output::{Output, table};
use super::{Context, air_gap, detect};
use crate::base::document::Document;
use crate::base::{AtPath, Bytes, Code, RelativePath, Result, digest, text, text::or_unknown};
use crate::builder::diagnose;
use crate::daemon::load;
use crate::diagnose::Blame;
use crate::model::{self, ModelFile, onnx, plan::PlanFile};
use crate::pack;
use crate::release::bundle::Bundle;
use crate::release::contents::Content;
use crate::release::folder::Folder;
use crate::release::supplement::Export;
use crate::release::{Manifest, Supplement};
use crate::runtime::fit::{Fit, Verdict};
use crate::{daemon::trust::Trust, fleet};
use serde_json::json;
use std::path::Path;

pub fn inspect(context: &Context, path: &Path) -> Result<Output> {
    if path.join(Export::FILE).is_file() {
        return inspect(context, &path.join(Export::PLAN));
    }
    if path.is_dir() || Folder::at(path).is_some() {
        return release(context, &Folder::open(path)?);
    }
    if let Some(bundle) = Bundle::at(path)? {
        return air_gap::inspect(&bundle);
    }
    match model::read(path).at(path)? {
        ModelFile::Onnx(model) => onnx(path, &model),
        ModelFile::Plan(file) => plan(context, path, &file),
    }
}

fn rows<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table([""; 2], rows.into_iter().map(|(title, value)| [title.into(), value]))
}

fn onnx(path: &Path, model: &onnx::Model) -> Result<Output> {
    let facts = &model.facts;
    let problem = |location: &String| {
        location.parse::<RelativePath>().and_then(|location| pack::beside(path)(&location)).err()
    };
    let external: Vec<_> = model.external_data.keys().map(|location| (location, problem(location))).collect();
    let presence = |(path, problem): &(_, Option<_>)| json!({"path": path, "present": problem.is_none()});
    let json = json!({
        "kind": "onnx",
        "opset": facts.opset,
        "ir_version": model.ir_version,
        "producer": model.producer,
        "inputs": facts.interface.inputs,
        "outputs": facts.interface.outputs,
        "operators": facts.operators,
        "data_types": facts.data_types,
        "quantised": facts.is_quantised(),
        "external_data": external.iter().map(presence).collect::<Vec<_>>(),
        "metadata": facts.metadata,
    });
    let lines = [(
        "ONNX",
        format!("opset {}, from {}", or_unknown(facts.opset), or_unknown(model.producer.as_ref())),
    )]
    .into_iter()
    .chain(facts.interface.inputs.iter().map(|input| ("Input", input.to_string())))
    .chain(facts.interface.outputs.iter().map(|output| ("Output", output.to_string())))
    .chain([
        ("Operators", text::join(&facts.operators, " ")),
        ("Weight types", text::join(&facts.data_types, " ")),
    ])
    .chain(external.iter().map(|(location, problem)| {
        ("External data", problem.as_ref().map_or(location.to_string(), |error| error.message.clone()))
    }));
    Output::new(json, rows(lines))
}

fn plan(context: &Context, path: &Path, plan: &PlanFile) -> Result<Output> {
    // The inventory knows more about a plan than its header does.
    let stored_slots = load::stored_slots(&context.store()).unwrap_or_default();
    let same_size: Vec<_> = stored_slots
        .values()
        .flat_map(|stored| &stored.engines)
        .filter(|engine| engine.size == plan.size)
        .collect();
    let content = Content::File { path: path.into(), offset: plan.offset };
    let hash = if same_size.is_empty() {
        None
    } else {
        Some(digest::copy_hashing(content.open()?, std::io::sink())?.sha256)
    };
    let known = same_size.into_iter().find(|engine| Some(engine.sha256) == hash);

    let fit_for = |probe: &crate::runtime::probe::Probe| {
        let mut fit = match &probe.facts {
            Ok(facts) => {
                known.map_or_else(|| Fit::of_header(&plan.header, &facts.class), |engine| engine.fit(facts))
            }
            Err(error) => Fit {
                verdict: Verdict::CannotLoad,
                reasons: vec![error.message.clone()],
                code: Some(Code::RuntimeBroken),
            },
        };
        if let Err(error) = plan.check_whole() {
            fit = Fit { verdict: Verdict::CannotLoad, reasons: vec![error.message], code: Some(error.code) };
        }
        fit
    };
    let fits: std::collections::BTreeMap<_, _> =
        detect::probes(context).iter().map(|(name, probe)| (name.clone(), fit_for(probe))).collect();
    let header = &plan.header;
    let json = json!({
        "kind": "plan",
        "magic": plan.magic,
        "flavour": header.flavour,
        "tensorrt": header.tensorrt,
        "compute_capability": header.compute_capability,
        "sm_count": header.sm_count,
        "size": plan.size,
        "ultralytics_prefix": plan.offset > 0,
        "metadata": plan.metadata,
        "fit": fits.values().min_by_key(|fit| fit.verdict),
        "runtimes": fits,
    });
    let prefix = if plan.offset > 0 { ", behind an Ultralytics prefix" } else { "" };
    let mut text = rows([
        (
            "Plan",
            format!(
                "{} {}, {}{prefix}",
                header.flavour.title(),
                or_unknown(header.tensorrt.as_ref()),
                Bytes(plan.size)
            ),
        ),
        ("Compute capability", or_unknown(header.compute_capability.as_ref())),
        ("SMs", or_unknown(header.sm_count)),
    ]);
    for (name, fit) in &fits {
        let verdict = match fit.verdict {
            Verdict::Fits => "it fits",
            Verdict::MayLoad => "it may load, but is not known to be tuned for this GPU: ",
            Verdict::CannotLoad => "it cannot load: ",
        };
        text += &format!("On the runtime {name}, {verdict}{}\n", fit.reasons.join("; "));
    }
    Output::new(json, text)
}

fn release(context: &Context, folder: &Folder) -> Result<Output> {
    let documents = folder.documents()?;
    let manifest = Manifest::parse(documents.manifest.text.as_bytes())?;
    // This may be a device, or the operator's machine.
    let keys =
        Trust::load_whole(&context.config)?.keys.and(fleet::trust::keys(&context.config).unwrap_or_default());
    let distrust = keys.open::<Manifest>(&documents.manifest).err();
    let supplements: Vec<_> = documents
        .supplements
        .iter()
        .map(|signed| Supplement::parse(signed.text.as_bytes()))
        .collect::<Result<_>>()?;
    let size = manifest.files().iter().map(|file| file.size).sum();
    let variants = manifest.variants.iter().map(|variant| {
        let when = if variant.when.is_empty() { "any class".into() } else { text::join(&variant.when, ", ") };
        (
            "ONNX",
            format!("opset {}, {}, for {when}", or_unknown(variant.model.opset), variant.recipe.precision),
        )
    });
    let lines = [
        ("Release", format!("{} {}, {}", manifest.name, manifest.version, Bytes(size))),
        ("Hash", documents.manifest.id().to_string()),
        ("Signature", distrust.as_ref().map_or("trusted".into(), |error| error.message.clone())),
        ("Samples", manifest.samples.len().to_string()),
    ]
    .into_iter()
    .chain(manifest.members.iter().map(|(model, member)| ("Member", format!("{model} {}", member.version))))
    .chain(variants)
    .chain(manifest.plans.iter().map(|plan| {
        ("Plan", format!("{} {}", plan.header.flavour.title(), or_unknown(plan.header.tensorrt.as_ref())))
    }))
    .chain(supplements.iter().map(|supplement| {
        (if supplement.plan.is_some() { "Plan" } else { "Timings" }, supplement.class.name())
    }));
    let text = rows(lines);
    let mut json = json!(manifest);
    let more = [
        ("kind", json!("release")),
        ("release", json!(documents.manifest.id())),
        ("size", json!(size)),
        ("trusted", json!(distrust.is_none())),
        ("supplements", json!(supplements)),
    ];
    more.into_iter().for_each(|(key, value)| json[key] = value);
    Output::new(json, text)
}

pub fn diagnose(path: &Path) -> Result<Output> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let Some(found) = diagnose::diagnose_file(path)? else {
        let json = json!({
            "cause": null, "line": null, "line_number": null, "retry": null, "advice": null,
            "detail": null, "blame": null, "stage": null, "lines": [],
        });
        return Output::new(json, "this log shows no fault");
    };
    let retry = if found.retry { "may help" } else { "does not help, unless something changes" };
    let blame = match found.blame {
        Blame::Release => "the model or its recipe",
        Blame::Device => "this device",
        Blame::Unknown => "the log does not show it",
    };
    let summary = [
        ("Cause", found.cause.to_string()),
        ("Line", format!("{}: {}", found.line_number, found.line)),
        ("Stage", or_unknown(found.stage)),
        ("At fault", blame.into()),
        ("A retry", retry.into()),
        ("Next", found.advice.into()),
    ];
    let others = found.lines.iter().filter(|line| line.number != found.line_number);
    let text = rows(
        summary.into_iter().chain(others.map(|line| ("See also", format!("{}: {}", line.number, line.text)))),
    );
    Output::new(found, text)
}
