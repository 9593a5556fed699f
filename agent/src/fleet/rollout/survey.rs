//! Turns the census into what a rollout's step is told.

use crate::advance::requirement::{self, Verdict};
use crate::advance::standing::Standing;
use crate::advance::{Builder, Device, Link, Record, Sight};
use crate::base::{Code, Name};
use crate::diagnose::blames_release;
use crate::fleet::census::Census;
use crate::fleet::file::Contents;
use crate::fleet::forecast::{self, Release};
use crate::protocol::report::Report;
use crate::protocol::selector::{Candidate, Labels, matches_pattern};
use std::collections::BTreeMap;

/// One rollout, and what is known of the fleet.
pub(super) struct Survey<'a> {
    pub census: &'a Census,
    pub file: &'a Contents,
    pub model: &'a Name,
    pub record: &'a Record,
    /// Only the builders' step needs it.
    pub release: Option<&'a Release>,
    /// The id of the key that signs the desired state.
    pub signer: String,
}

impl Survey<'_> {
    pub fn sight(&self) -> Sight {
        let Self { census, file, model, record, .. } = *self;
        let takers = forecast::audience(census, file, model, &record.select).filter(|report| {
            let candidate = report.as_candidate(model);
            !(candidate.classes.is_empty() || self.is_too_old(report) || self.is_rolled_back(&candidate))
        });
        let seen = takers.map(|report| (report.device.clone(), self.device(report)));
        let unseen =
            forecast::unseen(census, file, model, &record.select).into_iter().filter_map(|(id, it)| {
                let candidate = Candidate { id, labels: &Labels::new(), classes: it.classes.clone() };
                (!self.is_rolled_back(&candidate)).then(|| (id.clone(), self.unseen_device(&it.classes)))
            });
        let mut builders = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (class, id) in record.at_work() {
            let builder = self.builder(&id, &class);
            builders.entry(id).or_default().insert(class, builder);
        }
        let supplements = self.release.map(|release| release.supplements.keys().copied().collect());
        Sight {
            devices: seen.chain(unseen).collect(),
            builders,
            answers: None,
            supplements: supplements.unwrap_or_else(|| record.target.supplements.clone()),
        }
    }

    fn is_rolled_back(&self, device: &Candidate) -> bool {
        self.record.progress.rolled_back.iter().any(|rule| self.file.selects(&rule.select, device, None))
    }

    fn is_too_old(&self, report: &Report) -> bool {
        match self.release {
            Some(release) => release.too_new_for(report).is_some(),
            None => {
                matches!(self.standing(report, None), Standing::Failed(it) if it.code == Code::NewerFormat)
            }
        }
    }

    /// Whatever the report's age. A builder is judged on its runtimes of one class, and stops before the switch.
    fn last_standing(&self, report: &Report, building: Option<&str>) -> Standing {
        let slots = report.slots_of(self.model);
        let slots = slots.filter(|slot| building.is_none_or(|class| slot.class.as_deref() == Some(class)));
        let staged = building.is_some() || self.record.target.stage;
        self.record.target.release.map_or(Standing::Working, |release| Standing::of(slots, release, staged))
    }

    fn standing(&self, report: &Report, building: Option<&str>) -> Standing {
        match self.release.and_then(|release| release.distrust(report, Some(&self.signer))) {
            Some(distrust) => Standing::Failed(distrust),
            None if report.generation < Some(self.record.progress.generation.into()) => Standing::Working,
            None => self.last_standing(report, building),
        }
    }

    /// From its last report, or from an answer.
    pub fn device(&self, report: &Report) -> Device {
        let required = self.record.policy.as_ref().map_or(&[][..], |policy| &policy.require);
        Device {
            link: if self.census.is_online(&report.device) { Link::Online } else { Link::Offline },
            standing: self.standing(report, None),
            runs_it: matches!(self.last_standing(report, None), Standing::Done),
            numbers: requirement::judge(required, report.slots_of(self.model)),
        }
    }

    fn unseen_device(&self, classes: &[String]) -> Device {
        let absent = self.record.policy.iter().flat_map(|policy| &policy.no_canary_for);
        let is_absent = |class: &String| absent.clone().any(|pattern| matches_pattern(pattern, class));
        let link = if classes.iter().all(is_absent) { Link::NotExpected } else { Link::Unseen };
        Device { link, standing: Standing::Working, runs_it: false, numbers: Verdict::Met }
    }

    fn builder(&self, id: &Name, class: &str) -> Builder {
        // One that is no longer enrolled has only the broker's word for it.
        let report = self.census.devices.get(id).and_then(|device| device.verified_report());
        let standing = report.map_or(Standing::Working, |report| self.standing(report, Some(class)));
        let blames_release = matches!(
            (&standing, self.release),
            (Standing::Failed(error), Some(release)) if blames_release(error.code, &release.manifest)
        );
        Builder { is_online: report.is_some() && self.census.is_online(id), standing, blames_release }
    }
}
