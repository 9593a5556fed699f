//! `fleet why` and `fleet logs`.

use crate::base::{Name, Result};
use crate::cli::{Output, operator::signing_key, queries};
use crate::config::Config;
use crate::fleet::questions;
use std::path::Path;

pub fn why(config: &Config, device: &Name, model: Option<&Name>, key: Option<&Path>) -> Result<Output> {
    let said = questions::why(config, device, model, key.map(|key| || signing_key(key)))?;
    let mut text = match (said.fresh, said.online) {
        (true, _) => format!("{device} says:\n"),
        (false, true) => format!("{device} last reported:\n"),
        (false, false) => format!("{device} is offline, and last reported:\n"),
    };
    let faults = said.refused.iter().chain(&said.warnings).chain(&said.broken_runtimes);
    text.extend(faults.map(|error| format!("{}: {error}\n", error.code)));
    let models = Vec::from_iter(&said.models);
    text += &if models.is_empty() { "no models".into() } else { queries::reasons(&models) };
    Output::new(said, text)
}

pub fn logs(config: &Config, device: &Name, model: &Name, key: &Path) -> Result<Output> {
    queries::show_logs(&questions::logs(config, device, model, &signing_key(key)?)?)
}
