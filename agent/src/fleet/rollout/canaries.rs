//! Chooses the canaries: one enrolled device of each class.

use super::options::Options;
use crate::base::{Name, Result, text};
use crate::fleet::census::Census;
use crate::fleet::file::Contents;
use crate::fleet::forecast::{self, Release};
use crate::protocol::selector;
use std::collections::BTreeSet;

pub(super) fn choose(
    census: &Census,
    file: &Contents,
    release: &Release,
    options: &Options,
) -> Result<Vec<Name>> {
    let model = &release.manifest.name;
    let audience: Vec<_> = forecast::takers(census, file, release, &options.select).collect();
    let mut able: Vec<_> = audience
        .iter()
        .filter(|report| census.is_enrolled(&report.device) && census.is_online(&report.device))
        .collect();
    let mut chosen: BTreeSet<_> = options.named_canaries.iter().cloned().collect();
    if let Some(unable) = chosen.iter().find(|id| !able.iter().any(|report| report.device == **id)) {
        fail!(
            NoCanary,
            "{unable} cannot be a canary: it must be enrolled, online, selected, not pinned, and new enough for the release"
        );
    }
    // A device other than the builder also tries the plan's way to the rest of its class.
    able.sort_by_key(|report| {
        let id = &report.device;
        let was_canary = file.rollouts.get(model).is_some_and(|rollout| rollout.canaries.contains(id));
        let is_builder =
            options.builders.contains(id) || file.devices.get(id).is_some_and(|device| device.builder);
        (
            !chosen.contains(id),
            // Stoker 0.1.0 reports no numbers.
            !options.require.is_empty() && report.reads.is_none(),
            !was_canary,
            !report.policy.builds,
            is_builder,
            selector::rank(&release.id, id),
        )
    });
    let unseen = forecast::unseen(census, file, model, &options.select);
    let classes: BTreeSet<_> = audience
        .iter()
        .flat_map(|report| report.as_candidate(model).classes)
        .chain(unseen.into_iter().flat_map(|(_, device)| device.classes.clone()))
        .collect();
    let mut uncovered = Vec::new();
    for class in classes {
        match able.iter().find(|report| report.as_candidate(model).classes.contains(&class)) {
            Some(report) => drop(chosen.insert(report.device.clone())),
            None if options
                .no_canary_for
                .iter()
                .any(|pattern| selector::matches_pattern(pattern, &class)) => {}
            None => uncovered.push(class),
        }
    }
    if !uncovered.is_empty() {
        fail!(
            NoCanary,
            "no enrolled device of {} is online; enroll one, leave the class out with --class, or pass --no-canary-for",
            text::join(uncovered, ", ")
        );
    }
    if chosen.is_empty() {
        fail!(NoCanary, "no enrolled device that is online would take this release");
    }
    Ok(Vec::from_iter(chosen))
}
