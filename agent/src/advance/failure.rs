//! Failures grouped by cause, for status, a rollout's outcome and the fleet file.

use crate::base::{Code, Error, Name, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One cause, and the devices that it struck.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub code: Code,
    pub model: Option<Name>,
    pub version: Option<Name>,
    /// The first device's.
    pub message: String,
    pub devices: Vec<Name>,
}

/// Takes a device, the model and version if it is about one, and the error. The commonest cause comes first.
pub fn by_cause<'a>(
    faults: impl Iterator<Item = (&'a Name, Option<(&'a Name, Option<&'a Name>)>, &'a Error)>,
) -> Vec<Failure> {
    let mut groups = BTreeMap::new();
    for (device, subject, Error { code, message }) in faults {
        let (model, version) = subject.map_or((None, None), |(model, version)| (Some(model), version));
        let group = groups.entry((code.to_string(), subject)).or_insert_with(|| Failure {
            code: *code,
            model: model.cloned(),
            version: version.cloned(),
            message: message.clone(),
            devices: Vec::new(),
        });
        if group.devices.last() != Some(device) {
            group.devices.push(device.clone());
        }
    }
    let mut failures: Vec<_> = groups.into_values().collect();
    failures.sort_by_key(|failure| std::cmp::Reverse(failure.devices.len()));
    failures
}

impl Failure {
    pub fn subject(&self) -> String {
        text::join(self.model.iter().chain(&self.version), " ")
    }

    pub fn some_devices(&self) -> String {
        text::some_of(&self.devices)
    }
}
