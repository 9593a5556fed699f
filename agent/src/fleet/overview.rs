//! A census summed up: by class and version, by rollout, and by cause of failure.

use super::census::{self, Census};
use super::file::{Contents, Step};
use super::listing::own_faults;
pub use crate::advance::failure::{Failure, by_cause};
use crate::advance::standing::Standing;
use crate::advance::{Phase, Record, Time};
use crate::base::{Code, Error, Name};
use crate::judge::median;
use crate::protocol::desired::Target;
use crate::protocol::report::{Reads, Report};
use crate::protocol::selector::{Candidate, Labels};
use crate::protocol::status::{ModelStatus, State};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The JSON of `fleet status`, and what its page shows.
#[derive(Serialize)]
pub struct Overview<'a> {
    pub fleet: &'a Name,
    /// The fleet file's.
    pub generation: Option<u32>,
    pub devices: Vec<Device<'a>>,
    pub classes: Vec<ClassSummary<'a>>,
    pub rollouts: Vec<Progress<'a>>,
    pub failures: Vec<Failure>,
    pub warnings: Vec<Error>,
}

/// One device, as it last reported.
#[derive(Serialize)]
pub struct Device<'a> {
    pub id: &'a Name,
    pub online: bool,
    /// When this machine last knew it to be connected.
    pub last_seen: Option<Time>,
    /// Its key is in the fleet file, so what follows is its own word and not only the broker's.
    pub enrolled: bool,
    pub board: Option<&'a str>,
    pub jetpack: Option<&'a str>,
    pub stoker: Option<&'a str>,
    pub labels: Option<&'a Labels>,
    pub operator_labels: Option<&'a Labels>,
    /// The models that are not yet as the fleet file asks.
    pub behind: Vec<Name>,
    pub generation: Option<u64>,
    /// A desired state that the device refused, or a report that was refused here.
    pub error: Option<&'a Error>,
    pub warnings: &'a [Error],
    pub models: &'a [ModelStatus],
    pub models_left_out: usize,
    pub reads: Option<&'a Reads>,
}

/// The devices that can share an engine, and what they run.
#[derive(Serialize)]
pub struct ClassSummary<'a> {
    pub class: String,
    pub board: Option<&'a str>,
    pub devices: usize,
    pub online: usize,
    pub builders: Vec<&'a Name>,
    pub versions: Vec<VersionSummary<'a>>,
}

/// The devices of a class on which one version is live.
#[derive(Serialize)]
pub struct VersionSummary<'a> {
    pub model: &'a Name,
    pub version: Option<&'a Name>,
    pub devices: usize,
    /// Medians; the build time is of those that built it themselves.
    pub build_seconds: Option<f64>,
    pub latency_ms: Option<f64>,
    /// How one of them judged its engine's outputs.
    pub judged: Option<&'a str>,
}

/// A release that the fleet file wants somewhere, and how far it has come.
#[derive(Serialize)]
pub struct Progress<'a> {
    pub model: Name,
    pub version: Option<Name>,
    /// `None` once it is published in full.
    pub step: Option<Step>,
    pub percent: Option<u8>,
    /// How far that step has come, unless the rollout is stopped.
    pub phase: Option<Phase>,
    pub paused: bool,
    pub soak_ends: Option<Time>,
    /// How many devices missed their wave, and have not been let in since.
    pub late: usize,
    #[serde(skip)]
    pub record: Option<&'a Record>,
    /// Devices stop before the switch, and are done there.
    pub staged: bool,
    pub canaries: &'a [Name],
    #[serde(flatten)]
    pub counts: Counts,
}

/// The devices that a release is meant for. Those in none of the groups have not heard of it yet.
#[derive(Default, Serialize)]
pub struct Counts {
    pub devices: usize,
    pub done: usize,
    pub failed: usize,
    pub working: usize,
    pub pinned: usize,
    pub overridden: usize,
    /// They have refused the release for a feature that they lack.
    pub too_old: usize,
    /// They have no report, or one that leaves the model out.
    pub unseen: usize,
}

impl Counts {
    /// Every device is in one of them.
    pub(crate) fn by_standing(&self) -> [(&'static str, usize); 8] {
        let Self { devices, done, failed, working, pinned, overridden, too_old, unseen } = *self;
        let rest = devices - (done + failed + working + pinned + overridden + too_old + unseen);
        [
            ("done", done),
            ("failed", failed),
            ("working", working),
            ("pinned", pinned),
            ("overridden", overridden),
            ("too_old", too_old),
            ("unseen", unseen),
            ("not_reached", rest),
        ]
    }

    /// The groups that a rollout does not move, where they are not empty.
    pub fn others(&self) -> impl Iterator<Item = (usize, &'static str)> {
        [
            (self.pinned, "pinned"),
            (self.overridden, "with a local override"),
            (self.too_old, "too old"),
            (self.unseen, "unseen"),
        ]
        .into_iter()
        .filter(|(count, _)| *count > 0)
    }
}

fn device<'a>(id: &'a Name, device: &'a census::Device, file: &'a Contents) -> Device<'a> {
    let report = device.report.as_ref();
    Device {
        id,
        online: device.online,
        last_seen: None,
        operator_labels: file.devices.get(id).map(|section| &section.labels).filter(|it| !it.is_empty()),
        behind: Vec::new(),
        enrolled: device.fingerprint.is_some(),
        board: report.and_then(|report| report.board.as_deref()),
        jetpack: report.and_then(|report| report.jetpack.as_deref()),
        stoker: report.map(|report| &*report.stoker),
        labels: report.map(|report| &report.labels),
        generation: report.and_then(|report| report.generation),
        error: device.unreadable.as_ref().or(report.and_then(|report| report.refused.as_ref())),
        warnings: report.map_or(&[], |report| &report.warnings),
        models: report.map_or(&[], |report| &report.models),
        models_left_out: report.map_or(0, |report| report.models_left_out),
        reads: report.and_then(|report| report.reads.as_ref()),
    }
}

/// Which devices are summed up.
type Choice<'a> = &'a dyn Fn(&Name) -> bool;

fn classes<'a>(census: &'a Census, file: &Contents, is_chosen: Choice) -> Vec<ClassSummary<'a>> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for report in census.reports().filter(|report| is_chosen(&report.device)) {
        let names: BTreeSet<_> =
            report.runtimes.iter().filter_map(|runtime| report.class_name(runtime)).collect();
        names.into_iter().for_each(|class| members.entry(class).or_default().push(report));
    }
    let summary = |(class, reports): (String, Vec<&'a Report>)| {
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        let in_class =
            |status: &&ModelStatus| status.class.as_ref() == Some(&class) && status.state != State::Removed;
        for status in reports.iter().flat_map(|report| &report.models).filter(in_class) {
            versions.entry((&status.name, status.version.as_ref())).or_default().push(status);
        }
        let version = |((model, version), statuses): (_, Vec<&'a ModelStatus>)| VersionSummary {
            model,
            version,
            devices: statuses.len(),
            build_seconds: median(statuses.iter().filter_map(|status| status.build_seconds).collect()),
            latency_ms: median(statuses.iter().filter_map(|status| status.latency_ms).collect()),
            judged: statuses.iter().find_map(|status| status.judged.as_deref()),
        };
        let ids = || reports.iter().map(|report| &report.device);
        ClassSummary {
            board: reports.iter().find_map(|report| report.board.as_deref()),
            devices: reports.len(),
            online: ids().filter(|id| census.is_online(id)).count(),
            builders: ids().filter(|id| file.devices.get(id).is_some_and(|device| device.builder)).collect(),
            versions: versions.into_iter().map(version).collect(),
            class,
        }
    };
    members.into_iter().map(summary).collect()
}

fn rollouts<'a>(census: &Census, file: &'a Contents, is_chosen: Choice) -> Vec<Progress<'a>> {
    let desired = file.desired(None);
    let models: BTreeSet<_> =
        file.all.models.keys().chain(file.all.rules.keys()).chain(file.rollouts.keys()).collect();
    let mut rows = Vec::new();
    for model in models {
        let (record, mut by_release) = (file.rollouts.get(model), BTreeMap::new());
        let no_labels = Labels::new();
        for (id, device) in census.devices.iter().filter(|(id, _)| is_chosen(id)) {
            let report = device.report.as_deref();
            let candidate = match report {
                Some(report) if report.runtimes_for(model).next().is_none() => continue,
                Some(report) => report.as_candidate(model),
                None => {
                    let classes = file.devices.get(id).map(|device| device.classes.clone());
                    Candidate { id, labels: &no_labels, classes: classes.unwrap_or_default() }
                }
            };
            // A rollout counts all that it is heading for, not only those that it has reached.
            let heading = record
                .filter(|record| file.selects(&record.select, &candidate, None))
                .filter(|it| {
                    !it.progress.rolled_back.iter().any(|it| file.selects(&it.select, &candidate, None))
                })
                .map(|record| &record.target);
            let target = heading.or_else(|| desired.as_ref()?.target_for(model, &candidate));
            let Some(target @ &Target { release: Some(release), .. }) = target else { continue };
            let own = record.filter(|record| record.target.release == target.release);
            let Progress { counts, .. } = by_release.entry(release).or_insert_with(|| Progress {
                model: model.clone(),
                version: target.version.clone(),
                step: own.map(|record| record.step),
                percent: own.and_then(|record| record.percent),
                phase: own.filter(|record| record.is_moving()).map(|record| record.progress.phase),
                paused: own.is_some_and(|record| record.is_moving() && record.progress.paused),
                soak_ends: own.and_then(Record::soak_ends),
                late: own.filter(|record| record.is_moving()).map_or(0, |record| record.progress.late.len()),
                record: own,
                staged: target.stage,
                canaries: own.map_or(&[], |record| &record.canaries),
                counts: Counts::default(),
            });
            let slots = || report.into_iter().flat_map(|report| report.slots_of(model));
            let failed_earlier =
                own.iter().flat_map(|record| &record.failures).any(|failure| failure.devices.contains(id));
            let is_refused_as_newer = |slot: &ModelStatus| {
                slot.wanted_release == Some(release)
                    && slot.fault().is_some_and(|error| error.code == Code::NewerFormat)
            };
            counts.devices += 1;
            match Standing::of(slots(), release, target.stage) {
                _ if report.is_some_and(|report| report.overrides(model)) => counts.overridden += 1,
                _ if file.is_pinned(id, model) => counts.pinned += 1,
                _ if failed_earlier => counts.failed += 1,
                _ if report.is_none_or(|report| report.leaves_out(model)) => counts.unseen += 1,
                _ if slots().any(is_refused_as_newer) => counts.too_old += 1,
                Standing::Failed(_) => counts.failed += 1,
                Standing::Done => counts.done += 1,
                Standing::Working if slots().any(|slot| slot.wanted_release == Some(release)) => {
                    counts.working += 1
                }
                Standing::Working => {}
            }
        }
        rows.extend(by_release.into_values());
    }
    rows
}

impl<'a> Overview<'a> {
    pub fn of(census: &'a Census, file: &'a Contents, warnings: Vec<Error>) -> Self {
        Self::of_some(census, file, warnings, &|_| true)
    }

    /// Leaves out what is about other models, but for the devices' own lists.
    pub(crate) fn keep_to(&mut self, model: &Name) {
        self.classes.iter_mut().for_each(|class| class.versions.retain(|live| live.model == model));
        self.rollouts.retain(|progress| progress.model == *model);
        self.failures.retain(|failure| failure.model.as_ref().is_none_or(|its| its == model));
    }

    pub(crate) fn of_some(
        census: &'a Census,
        file: &'a Contents,
        warnings: Vec<Error>,
        is_chosen: Choice,
    ) -> Self {
        let chosen = census.devices.iter().filter(|(id, _)| is_chosen(id));
        let devices: Vec<_> = chosen.map(|(id, it)| device(id, it, file)).collect();
        let faults = devices.iter().flat_map(|device| {
            let of_models = device
                .models
                .iter()
                .filter_map(|status| Some((Some((&status.name, status.wanted.as_ref())), status.fault()?)));
            let own =
                census.devices.get(device.id).into_iter().flat_map(own_faults).map(|error| (None, error));
            own.chain(of_models).map(|(subject, error)| (device.id, subject, error))
        });
        let mut failures = by_cause(faults);
        let is_listed = |old: &Failure| {
            failures
                .iter()
                .any(|new| (new.code, &new.model, &new.version) == (old.code, &old.model, &old.version))
        };
        let remembered: Vec<_> = file
            .rollouts
            .values()
            .flat_map(|record| &record.failures)
            .filter(|old| !is_listed(old) && (old.devices.is_empty() || old.devices.iter().any(is_chosen)))
            .cloned()
            .collect();
        failures.extend(remembered);
        Self {
            fleet: &file.fleet,
            generation: Some(file.all.generation).filter(|generation| *generation > 0),
            classes: classes(census, file, is_chosen),
            rollouts: rollouts(census, file, is_chosen),
            devices,
            failures,
            warnings,
        }
    }
}

impl Progress<'_> {
    pub(crate) fn is_stopped(&self) -> bool {
        self.record.is_some_and(Record::is_stopped)
    }

    pub fn stage(&self) -> String {
        let stage = self.record.map_or("published".into(), Record::describe);
        stage + if self.staged { ", staged" } else { "" }
    }

    /// What the devices in `done` are.
    pub fn done_title(&self) -> &'static str {
        if self.staged { "staged" } else { "done" }
    }
}
