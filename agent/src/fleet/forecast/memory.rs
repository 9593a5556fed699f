//! Whether a build will fit a device, by its report and by what its class has measured.

use crate::base::Name;
use crate::decide::estimate::{Estimate, Outlook};
use crate::protocol::report::{Report, Runtime};
use crate::release::Manifest;
use crate::runtime::memory::BuildMemory;
use std::collections::BTreeMap;

/// For each class by its name, the build of one model that took the most.
pub(super) struct Peaks<'a>(BTreeMap<&'a str, &'a BuildMemory>);

fn build_on<'a>(report: &'a Report, model: &'a Name, runtime: &Name) -> Option<&'a BuildMemory> {
    report.slots_of(model).find(|status| status.runtime == *runtime)?.build_memory.as_ref()
}

impl<'a> Peaks<'a> {
    pub fn of(model: &'a Name, reports: &[&'a Report]) -> Self {
        let statuses = reports.iter().flat_map(|report| report.slots_of(model));
        let mut builds: Vec<_> =
            statuses.filter_map(|status| status.class.as_deref().zip(status.build_memory.as_ref())).collect();
        builds.sort_by_key(|(_, build)| build.peak);
        Self(builds.into_iter().collect())
    }

    /// `None` for a device that does not say what it has.
    pub fn outlook(&self, manifest: &Manifest, report: &Report, runtime: &Runtime) -> Option<Outlook> {
        let (class, device) = (runtime.class.as_ref()?, report.memory.as_ref()?);
        let of_class = || self.0.get(&*class.name()).copied();
        let estimate = Estimate {
            same_model: build_on(report, &manifest.name, &runtime.name).or_else(of_class),
            configured: device.build_memory,
            ..Estimate::new(class, manifest.variant_for(class)?)
        };
        Some(estimate.outlook(device))
    }
}
