//! The devices that the fleet file knows, so that a broker that forgets or hides one does not shrink the fleet.

use super::census::Census;
use super::file::{Contents, Section};
use crate::base::Name;
use crate::protocol::report::Report;

/// A broker can invent devices, and must not be able to fill the fleet file with them.
const ROSTER_LIMIT: usize = 20_000;
const CLASSES_LIMIT: usize = 8;
const CLASS_NAME_LIMIT: usize = 80;

/// `None` while one of its runtimes has no class, since that would hide the class that it had.
pub(super) fn classes_of(report: &Report) -> Option<Vec<String>> {
    report.runtimes.iter().map(|runtime| Some(runtime.class.as_ref()?.name())).collect()
}

impl Contents {
    /// Those that are enrolled, pinned or labelled, or that have ever reported a class.
    pub(crate) fn roster(&self) -> impl Iterator<Item = (&Name, &Section)> {
        self.devices.iter().filter(|(_, it)| {
            it.fingerprint.is_some()
                || !(it.models.is_empty() && it.classes.is_empty() && it.labels.is_empty())
        })
    }

    /// Notes each device's classes, and nothing that changes more often.
    pub(crate) fn remember(&mut self, census: &Census) {
        for report in census.reports() {
            let id = &report.device;
            let is_plausible = |classes: &Vec<String>| {
                (1..=CLASSES_LIMIT).contains(&classes.len())
                    && classes.iter().all(|class| class.len() <= CLASS_NAME_LIMIT)
            };
            let Some(classes) = classes_of(report).filter(|it| census.is_enrolled(id) || is_plausible(it))
            else {
                continue;
            };
            // The file may have changed since the census was taken.
            let enrolled_with = census.devices.get(id).and_then(|device| device.fingerprint.as_ref());
            let has_room = self.devices.len() < ROSTER_LIMIT;
            match self.devices.get_mut(id) {
                Some(section) if section.fingerprint.as_ref() == enrolled_with => section.classes = classes,
                None if has_room && enrolled_with.is_none() => self.section_mut(Some(id)).classes = classes,
                _ => {}
            }
        }
    }
}
