//! `doctor`, `selftest` and `support-bundle`.

use super::follow::Display;
use super::output::{Output, table};
use super::{Context, detect};
use crate::base::{Error, Result, Version, text};
use crate::checks::{bundle, doctor, selftest};
use crate::protocol::{command::Request, status::Status};
use serde_json::{Value, json};
use std::path::Path;

pub fn doctor(context: &Context, upgrade: Option<Version>) -> Result<Output> {
    let daemon = context.ask::<Status>(&Request::Status).ok().flatten().filter(|status| status.daemon);
    let checks = doctor::examine(&context.config, daemon, detect::probes(context), upgrade)?;
    let rows = checks.iter().flat_map(|check| {
        let fix = check.fix.as_ref().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
        [[check.status.to_string(), check.check.clone(), check.message.clone()]].into_iter().chain(fix)
    });
    let failure = checks
        .iter()
        .find_map(|check| Some(Error::new(check.code?, format!("the check of the {} failed", check.check))));
    Ok(Output::new(json!({"checks": checks}), table([""; 3], rows))?.failing(failure))
}

fn in_words(facts: &Value) -> String {
    let known = facts.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let words = text::join(
        known.map(|(key, value)| {
            format!("{key} {}", value.as_str().map_or_else(|| value.to_string(), Into::into))
        }),
        ", ",
    );
    if words.is_empty() { "unknown".into() } else { words }
}

pub fn selftest(context: &Context) -> Result<Output> {
    let mut display = Display::new(context);
    let report =
        selftest::run(&context.config, |step| display.show(&step.to_string(), &step.to_string(), None))?;
    let mut text =
        format!("stoker {} on {}\nboard: {}\n", report.stoker, report.arch, in_words(&report.board));
    text.extend(report.runtimes.iter().map(|runtime| format!("runtime: {}\n", in_words(runtime))));
    for selftest::StepResult { step, passed, seconds } in &report.steps {
        text += &format!("{step}: {} in {seconds} s\n", if *passed { "passed" } else { "FAILED" });
    }
    text += match &report.failure {
        Some(_) => report.log.as_deref().unwrap_or_default(),
        None if report.verified => "The engines ran on the GPU, and gave the expected outputs.",
        None => "The engines are unverified, because no GPU has run them.",
    };
    Ok(Output::new(&report, text)?.failing(report.failure))
}

pub fn support_bundle(context: &Context, out: &Path) -> Result<Output> {
    let files = bundle::write(&context.config, context.config_file.as_deref(), out)?;
    let (path, count) = (out.display().to_string(), files.len());
    let text = format!("wrote {count} files to {path}; look through them before you post it");
    Output::new(json!({"path": path, "files": files}), text)
}
