//! Which devices can build for which class.

use super::options::Options;
pub use crate::advance::Build;
use crate::base::{Name, Result};
use crate::fleet::census::Census;
use crate::fleet::file::Contents;
use crate::fleet::forecast::{self, Release};
use std::collections::BTreeMap;

/// For each class that needs a build, the builders that are online, best first.
pub fn candidates(
    census: &Census,
    file: &Contents,
    release: &Release,
    options: &Options,
) -> Result<BTreeMap<String, Vec<Name>>> {
    if let Some(stranger) = options.builders.iter().find(|id| !census.is_enrolled(id)) {
        fail!(
            UnknownDevice,
            "{stranger} is not enrolled, so it cannot be a builder; see `stoker fleet enroll`"
        );
    }
    if release.manifest.is_set() && !options.builders.is_empty() {
        fail!(
            BadArguments,
            "a set takes no builders; add plans to its members with `stoker release supplement` first"
        );
    }
    let enrolled = file.devices.iter().filter(|(_, device)| device.builder).map(|(id, _)| id);
    let mut named: Vec<_> =
        if options.builders.is_empty() { enrolled.collect() } else { options.builders.iter().collect() };
    if options.no_builders || named.is_empty() {
        return Ok(BTreeMap::new());
    }
    let model = &release.manifest.name;
    // One that has begun already goes on.
    named.sort_by_key(|id| !file.rollouts.get(model).is_some_and(|rollout| rollout.builders.contains(id)));
    let able: Vec<_> = (named.into_iter().filter(|id| census.is_online(id)))
        .filter_map(|id| census.devices.get(id)?.verified_report())
        .filter(|report| report.policy.builds && !forecast::is_pinned(report, file, model))
        .filter(|report| release.too_new_for(report).is_none())
        .collect();
    let mut queues = BTreeMap::new();
    for runtime in
        forecast::takers(census, file, release, &options.select).flat_map(|report| report.runtimes_for(model))
    {
        let Some(class) = &runtime.class else { continue };
        if class.is_complete()
            && release.plan_for(class).is_none()
            && release.sources_for(class, runtime).is_ok()
        {
            let of_class = able.iter().filter(|report| report.classes_for(model).any(|its| its == class));
            queues
                .entry(class.name())
                .or_insert_with(|| of_class.map(|report| report.device.clone()).collect());
        }
    }
    Ok(queues)
}
