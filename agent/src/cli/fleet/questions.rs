//! `fleet why` and `fleet logs`.

use crate::base::{Name, Result};
use crate::cli::operator::signing_key;
use crate::cli::{Output, queries};
use crate::config::Config;
use crate::fleet::file::FleetFile;
use crate::fleet::observer::Observer;
use crate::protocol::question::{Answer, Ask};
use serde_json::json;
use std::path::Path;
use std::time::Duration;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

fn observe(config: &Config, device: &Name) -> Result<Observer> {
    let fingerprint =
        FleetFile::read(config)?.contents.devices.remove(device).and_then(|section| section.fingerprint);
    Observer::of_device(&config.mqtt, device, fingerprint)
}

fn ask(observer: &mut Observer, device: &Name, key: &Path, question: (Ask, Option<&Name>)) -> Result<Answer> {
    let key = signing_key(key)?;
    if !observer.census.is_online(device) {
        fail!(Unreachable, "{device} is not online");
    }
    if observer.census.report_of(device).is_some_and(|report| !report.trusts.contains(&key.id())) {
        fail!(BadSignature, "{device} does not trust this key");
    }
    let answer = observer.ask(&key, &[device.clone()].into(), question, ANSWER_WITHIN)?.remove(device);
    let answer = answer.ok_or_else(|| error!(Unreachable, "{device} did not answer"))?;
    answer.error.clone().map_or(Ok(answer), |error| Err(error.about(device)))
}

pub fn why(config: &Config, device: &Name, model: Option<&Name>, key: Option<&Path>) -> Result<Output> {
    let mut observer = observe(config, device)?;
    let online = observer.census.is_online(device);
    let question = (if model.is_some() { Ask::Why } else { Ask::Report }, model);
    let answer = key.filter(|_| online).map(|key| ask(&mut observer, device, key, question)).transpose()?;
    let seen = observer.census.devices.remove(device).unwrap_or_default();
    let is_fresh = answer.is_some();
    let unknown =
        || seen.unreadable.unwrap_or_else(|| error!(UnknownDevice, "the broker has no report of {device}"));
    let mut report =
        answer.map(|answer| answer.report).or(seen.report.map(|report| *report)).ok_or_else(unknown)?;
    report.models.retain(|status| model.is_none_or(|model| status.name == *model));
    if let Some(model) = model.filter(|_| report.models.is_empty()) {
        fail!(UnknownModel, "{device} has no model called {model}");
    }
    let mut text = match (is_fresh, online) {
        (true, _) => format!("{device} says:\n"),
        (false, true) => format!("{device} last reported:\n"),
        (false, false) => format!("{device} is offline, and last reported:\n"),
    };
    let broken = report.runtimes.iter().filter_map(|runtime| runtime.error.as_ref());
    text.extend(
        report
            .refused
            .iter()
            .chain(&report.warnings)
            .chain(broken)
            .map(|error| format!("{}: {error}\n", error.code)),
    );
    text += &if report.models.is_empty() {
        "no models".into()
    } else {
        queries::reasons(&report.models.iter().collect::<Vec<_>>())
    };
    let json = json!({
        "device": device, "online": online, "fresh": is_fresh, "enrolled": seen.fingerprint.is_some(),
        "refused": report.refused, "warnings": report.warnings, "models": report.models,
    });
    Output::new(json, text)
}

pub fn logs(config: &Config, device: &Name, model: &Name, key: &Path) -> Result<Output> {
    queries::show_logs(&ask(&mut observe(config, device)?, device, key, (Ask::Logs, Some(model)))?.logs)
}
