//! Asks one device about its models, or for its logs.

use super::{file::FleetFile, observer::Observer};
use crate::base::{Error, Name, Result};
use crate::config::Config;
use crate::protocol::question::{Answer, Ask};
use crate::protocol::report::Report;
use crate::protocol::status::{Log, ModelStatus};
use crate::release::keys::SigningKey;
use std::time::Duration;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

/// The JSON of `fleet why`.
#[derive(serde::Serialize)]
pub struct Explanation {
    pub device: Name,
    pub online: bool,
    /// The device has just said this; otherwise it is its last report.
    pub fresh: bool,
    pub enrolled: bool,
    pub refused: Option<Error>,
    pub warnings: Vec<Error>,
    pub models: Vec<ModelStatus>,
    #[serde(skip)]
    pub broken_runtimes: Vec<Error>,
}

fn observe(config: &Config, device: &Name) -> Result<Observer> {
    let section = FleetFile::read(config)?.contents.devices.remove(device);
    Observer::of_device(&config.mqtt, device, section.and_then(|section| section.fingerprint))
}

fn ask(
    observer: &mut Observer,
    device: &Name,
    key: &SigningKey,
    what: (Ask, Option<&Name>),
) -> Result<Answer> {
    if !observer.census.is_online(device) {
        fail!(Unreachable, "{device} is not online");
    }
    if observer.census.report_of(device).is_some_and(|report| !report.obeys(&key.id())) {
        fail!(BadSignature, "{device} does not trust this key");
    }
    let answer = observer.ask(key, &[device.clone()].into(), what, ANSWER_WITHIN)?.remove(device);
    let answer = answer.ok_or_else(|| error!(Unreachable, "{device} did not answer"))?;
    answer.error.clone().map_or(Ok(answer), |error| Err(error.about(device)))
}

/// `key` is opened only if the device is online, since that may ask for a password.
pub fn why(
    config: &Config,
    device: &Name,
    model: Option<&Name>,
    key: Option<impl FnOnce() -> Result<SigningKey>>,
) -> Result<Explanation> {
    let mut observer = observe(config, device)?;
    let online = observer.census.is_online(device);
    let what = (if model.is_some() { Ask::Why } else { Ask::Report }, model);
    let answer = key.filter(|_| online).map(|key| ask(&mut observer, device, &key()?, what)).transpose()?;
    let (fresh, seen) = (answer.is_some(), observer.census.devices.remove(device).unwrap_or_default());
    let Some(mut report) = answer.map(|answer| answer.report).or(seen.report.map(|report| *report)) else {
        return Err(seen.unreadable.unwrap_or(error!(UnknownDevice, "the broker has no report of {device}")));
    };
    if let Some(model) = model.filter(|model| !fresh && report.leaves_out(model)) {
        fail!(TooLarge, "the report of {device} had no room for {model}; ask with --key while it is online");
    }
    report.models.retain(|status| model.is_none_or(|model| status.name == *model));
    if let Some(model) = model.filter(|_| report.models.is_empty()) {
        fail!(UnknownModel, "{device} has no model called {model}");
    }
    let Report { device, refused, warnings, models, runtimes, .. } = report;
    let (enrolled, broken_runtimes) =
        (seen.fingerprint.is_some(), runtimes.into_iter().filter_map(|it| it.error).collect());
    Ok(Explanation { device, online, fresh, enrolled, refused, warnings, models, broken_runtimes })
}

pub fn logs(config: &Config, device: &Name, model: &Name, key: &SigningKey) -> Result<Vec<Log>> {
    Ok(ask(&mut observe(config, device)?, device, key, (Ask::Logs, Some(model)))?.logs)
}
