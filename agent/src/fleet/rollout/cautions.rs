//! What an operator should know about a rollout, though it is no reason to refuse it.

use crate::base::{Error, text};
use crate::diagnose::coverage;
use crate::fleet::census::Census;
use crate::fleet::file::{Contents, Step};
use crate::fleet::forecast::{self, Release};
use crate::protocol::selector::Selector;
use std::collections::BTreeMap;

const DOUBTERS_NAMED: usize = 5;

/// `signer` is the key that signs the desired state.
pub fn cautions(
    census: &Census,
    file: &Contents,
    release: &Release,
    select: &Selector,
    signer: Option<&str>,
) -> Vec<Error> {
    let (model, mut cautions) = (&release.manifest.name, Vec::new());
    let audience: Vec<_> = forecast::audience(census, file, model, select).collect();
    if census.reports().next().is_none() {
        cautions.push(error!(
            UnknownDevice,
            "no device has reported, so it is not known whether any trusts the key"
        ));
    } else if audience.is_empty() && !select.is_everyone() {
        cautions.push(error!(UnknownDevice, "no device that has reported is selected by {select}"));
    }
    let doubts =
        audience.iter().filter_map(|report| Some(release.distrust(report, signer)?.about(&report.device)));
    cautions.extend(doubts.take(DOUBTERS_NAMED));
    for part in release.members.iter().chain([release]) {
        let classes = audience.iter().flat_map(|report| report.classes_for(model));
        cautions.extend(coverage::cautions(&part.manifest, classes));
    }
    if let Some(report) = census.reports().find(|report| report.has_in_a_set(model)) {
        let device = &report.device;
        cautions.push(error!(VersionConflict, "where {model} is in a set, as on {device}, it does not change by itself; roll it out with --together"));
    }
    let mut too_old = BTreeMap::<_, Vec<_>>::new();
    for report in &audience {
        if let Some(cause) = release.too_new_for(report) {
            too_old.entry(cause.message).or_default().push(&report.device);
        }
    }
    cautions.extend(too_old.into_iter().map(|(cause, devices)| {
        let devices = text::excerpt(&text::join(devices, ", "));
        error!(NewerFormat, "too old for this release, and so keeping what they have: {devices} ({cause})")
    }));
    if let Some(other) = file.rollouts.get(model).filter(|other| {
        other.target.release != Some(release.id) && !matches!(other.step, Step::Withdrawn | Step::Late)
    }) {
        let (version, state) =
            (text::or_unknown(other.target.version.as_ref()), other.step.describe(other.percent));
        cautions.push(error!(Cancelled, "this ends the rollout of {model} {version} ({state})"));
    }
    cautions
}
