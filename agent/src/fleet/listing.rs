//! Each device in brief, and the filters that `fleet status` and the live page choose devices by.

use super::census::{Census, Device};
use super::file::Contents;
use crate::advance::{Time, standing::Standing};
use crate::base::{Error, Name, text};
use crate::protocol::desired::{Desired, Target};
use crate::protocol::report::Report;
use crate::protocol::selector::{Candidate, Labels, Selector, matches_pattern};
use crate::protocol::status::{ModelStatus, State};
use std::collections::{BTreeMap, BTreeSet};

/// One device. It is small, as the controller keeps one for each beside the census.
#[derive(PartialEq)]
pub(crate) struct Row {
    pub id: Name,
    pub online: bool,
    /// Of one that is offline, if this machine has ever seen it.
    pub last_seen: Option<Time>,
    pub enrolled: bool,
    pub builder: bool,
    /// As `key=value`, the operator's first.
    pub labels: Vec<String>,
    pub classes: Vec<String>,
    pub board: Option<String>,
    pub jetpack: Option<String>,
    /// `None` if there is no report.
    pub stoker: Option<String>,
    /// Those that are no one model's.
    pub faults: Vec<Error>,
    pub models: Vec<Model>,
    /// The models that are not yet as the fleet file asks.
    pub behind: Vec<Name>,
}

/// One model on one runtime.
#[derive(PartialEq)]
pub(crate) struct Model {
    pub name: Name,
    pub runtime: Name,
    pub class: Option<String>,
    pub version: Option<Name>,
    pub wanted: Option<Name>,
    pub state: State,
    pub reason: String,
    pub fault: Option<Error>,
    pub pending: bool,
    pub overridden: bool,
    /// What was measured and noted of the live engine.
    pub remarks: String,
}

impl Model {
    fn of(status: &ModelStatus) -> Self {
        let measures = [
            (status.verified == Some(false)).then(|| "unverified".into()),
            status.latency_ms.map(|ms| format!("latency {ms:.2} ms")),
            Some(status.describe_numbers()).filter(|numbers| !numbers.is_empty()),
        ];
        Self {
            name: status.name.clone(),
            runtime: status.runtime.clone(),
            class: status.class.clone(),
            version: status.version.clone(),
            wanted: status.wanted.clone(),
            state: status.state,
            reason: status.reason.clone(),
            fault: status.fault().cloned(),
            pending: status.is_on_its_way(),
            overridden: status.pinned,
            remarks: text::join(measures.iter().flatten().chain(&status.judged).chain(&status.notes), " · "),
        }
    }
}

/// A model under a local override, or that the report had no room for, is not held against the device.
fn lacks(report: Option<&Report>, model: &Name, target: &Target) -> bool {
    let Some(report) = report else { return target.release.is_some() };
    if report.overrides(model)
        || report.has_in_a_set(model)
        || report.leaves_out(model)
        || report.runtimes_for(model).next().is_none()
    {
        return false;
    }
    match target.release {
        Some(release) => {
            !matches!(Standing::of(report.slots_of(model), release, target.stage), Standing::Done)
        }
        None => report.slots_of(model).any(|slot| slot.release.is_some()),
    }
}

fn behind(id: &Name, report: Option<&Report>, file: &Contents, desired: Option<&Desired>) -> Vec<Name> {
    let (section, no_labels) = (file.devices.get(id), Labels::new());
    let shared = desired.iter().flat_map(|it| it.models.keys().chain(it.rules.keys()));
    let models = BTreeSet::from_iter(shared.chain(section.iter().flat_map(|it| it.models.keys())));
    let is_behind = |model: &&Name| {
        let remembered = || Candidate {
            id,
            labels: &no_labels,
            classes: section.map(|it| it.classes.clone()).unwrap_or_default(),
        };
        let candidate = report.map_or_else(remembered, |report| report.as_candidate(model));
        let target =
            section.and_then(|it| it.models.get(model)).or_else(|| desired?.target_for(model, &candidate));
        target.is_some_and(|target| lacks(report, model, target))
    };
    models.into_iter().filter(is_behind).cloned().collect()
}

/// In the order of their ids.
pub(crate) fn rows<'a>(
    census: &'a Census,
    file: &'a Contents,
    last_seen: &'a BTreeMap<Name, Time>,
) -> impl Iterator<Item = Row> + 'a {
    let desired = file.desired(None);
    census.devices.iter().map(move |(id, device): (&Name, &Device)| {
        let (report, section) = (device.report.as_deref(), file.devices.get(id));
        let labels = section.iter().flat_map(|it| &it.labels).chain(report.iter().flat_map(|it| &it.labels));
        let mut labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", value.trim())));
        labels.dedup();
        let mut classes = match report {
            Some(report) => report.runtimes.iter().filter_map(|runtime| report.class_name(runtime)).collect(),
            None => section.map(|it| it.classes.clone()).unwrap_or_default(),
        };
        classes.dedup();
        Row {
            id: id.clone(),
            online: device.online,
            last_seen: last_seen.get(id).copied().filter(|_| !device.online),
            enrolled: device.fingerprint.is_some(),
            builder: section.is_some_and(|it| it.builder),
            labels,
            classes,
            board: report.and_then(|it| it.board.clone()),
            jetpack: report.and_then(|it| it.jetpack.clone()),
            stoker: report.map(|it| it.stoker.clone()),
            faults: own_faults(device).cloned().collect(),
            models: report.map_or(Vec::new(), |it| it.models.iter().map(Model::of).collect()),
            behind: behind(id, report, file, desired.as_ref()),
        }
    })
}

/// What is amiss with a device, and is no one model's failure.
pub(super) fn own_faults(device: &Device) -> impl Iterator<Item = &Error> {
    let report = device.report.as_deref();
    let refused = device.unreadable.as_ref().or(report.and_then(|report| report.refused.as_ref()));
    let runtimes =
        report.filter(|report| report.models.is_empty()).into_iter().flat_map(|report| &report.runtimes);
    let warnings = report.into_iter().flat_map(|report| &report.warnings);
    refused.into_iter().chain(warnings).chain(runtimes.filter_map(|runtime| runtime.error.as_ref()))
}

keywords!(
    /// Something that a device may be.
    Condition {
        Online = "online", Offline = "offline", Failing = "failing", Behind = "behind",
        Overridden = "overridden", Unenrolled = "unenrolled",
    }
);

impl Row {
    /// With a `model`, what concerns the device's other models does not count.
    pub fn is(&self, condition: Condition, model: Option<&Name>) -> bool {
        let counts = |name: &Name| model.is_none_or(|model| model == name);
        let mut models = self.models.iter().filter(|it| counts(&it.name));
        match condition {
            Condition::Online => self.online,
            Condition::Offline => !self.online,
            Condition::Failing => !self.faults.is_empty() || models.any(|it| it.fault.is_some()),
            Condition::Behind => self.behind.iter().any(counts),
            Condition::Overridden => models.any(|it| it.overridden),
            Condition::Unenrolled => !self.enrolled,
        }
    }

    /// One that was never seen has been away for any time.
    pub fn is_offline_since(&self, time: Time) -> bool {
        !self.online && self.last_seen.is_none_or(|seen| seen <= time)
    }

    /// All that a search looks through, in lower case.
    fn words(&self) -> String {
        let mut words = format!("{} {} {}", self.id, self.labels.join(" "), self.classes.join(" "));
        let faults = self.faults.iter().chain(self.models.iter().filter_map(|it| it.fault.as_ref()));
        words.extend(faults.map(|fault| format!(" {}", fault.code)));
        words.extend(self.board.iter().map(|board| format!(" {board}")));
        for Model { name, version, state, .. } in &self.models {
            words += &format!(" {name} {} {state}", version.as_deref().unwrap_or_default());
        }
        words.to_lowercase()
    }
}

/// A device must meet every part that is given.
#[derive(Default, PartialEq)]
pub(crate) struct Filter {
    pub select: Selector,
    pub model: Option<Name>,
    /// The one that is live.
    pub version: Option<Name>,
    /// Any of them.
    pub states: Vec<State>,
    pub conditions: Vec<Condition>,
    pub offline_since: Option<Time>,
    pub search: String,
}

impl Filter {
    pub fn admits(&self, row: &Row) -> bool {
        let Self { select, model, version, states, .. } = self;
        let has_class = |pattern: &String| row.classes.iter().any(|class| matches_pattern(pattern, class));
        let has_label = |(key, value): (&Name, &String)| {
            let label = format!("{key}={}", value.trim()).to_lowercase();
            row.labels.iter().any(|its| its.to_lowercase() == label)
        };
        let is_meant = |it: &Model| {
            model.as_ref().is_none_or(|model| it.name == *model)
                && (version.is_none() || it.version == *version)
                && (states.is_empty() || states.contains(&it.state))
        };
        // One that should have the model and lacks it is what an operator most wants to see.
        let needs_no_slot = version.is_none()
            && states.is_empty()
            && model.as_ref().is_none_or(|model| row.behind.contains(model));
        let is_found =
            |words: String| self.search.to_lowercase().split_whitespace().all(|word| words.contains(word));
        (select.ids.is_empty() || select.ids.contains(&row.id))
            && (select.classes.is_empty() || select.classes.iter().any(has_class))
            && select.labels.iter().all(has_label)
            && (needs_no_slot || row.models.iter().any(is_meant))
            && self.conditions.iter().all(|condition| row.is(*condition, model.as_ref()))
            && self.offline_since.is_none_or(|time| row.is_offline_since(time))
            && (self.search.is_empty() || is_found(row.words()))
    }
}
