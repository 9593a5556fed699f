//! One enrolled device of each class goes first, and must itself say that all is well.

use super::outcome::Group;
use super::{ANSWER_WITHIN, Rollout, Step, Stop};
use crate::base::{Name, Result, text};
use crate::fleet::forecast;
use crate::fleet::standing::Standing;
use crate::protocol::question::Ask;
use crate::protocol::selector;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

impl Rollout<'_> {
    pub(super) fn choose_canaries(&self) -> Result<BTreeSet<Name>> {
        let (census, file, model) = (&self.editor.observer.census, &self.editor.contents, self.model());
        let audience: Vec<_> = forecast::takers(census, file, &self.release, &self.options.select).collect();
        let mut able: Vec<_> = audience
            .iter()
            .filter(|report| census.is_enrolled(&report.device) && census.is_online(&report.device))
            .collect();
        let mut chosen: BTreeSet<_> = self.options.named_canaries.iter().cloned().collect();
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
            let is_builder = self.options.builders.contains(id)
                || file.devices.get(id).is_some_and(|device| device.builder);
            (
                !chosen.contains(id),
                !was_canary,
                !report.policy.builds,
                is_builder,
                selector::rank(&self.release.id, id),
            )
        });
        let unseen = forecast::unseen(census, file, model, &self.options.select);
        let classes: BTreeSet<_> = audience
            .iter()
            .flat_map(|report| report.as_candidate(model).classes)
            .chain(unseen.into_iter().flat_map(|(_, device)| device.classes.clone()))
            .collect();
        let mut uncovered = Vec::new();
        for class in classes {
            match able.iter().find(|report| report.as_candidate(model).classes.contains(&class)) {
                Some(report) => drop(chosen.insert(report.device.clone())),
                None if self
                    .options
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
        Ok(chosen)
    }

    pub(super) fn try_on_canaries(&mut self, canaries: BTreeSet<Name>) -> Result<(), Stop> {
        let has_waves = self.options.has_waves();
        self.update(|record| {
            (record.step, record.canaries) = (Step::Canaries, canaries.iter().cloned().collect());
            record.plan_steps(has_waves);
        })?;
        self.outcome.canaries = canaries.iter().cloned().collect();
        self.hear_from_canaries(&canaries)?;
        if self.options.soak.0 > 0 {
            self.soak(Group::Canaries, &canaries, 0)?;
            self.hear_from_canaries(&canaries)?;
        }
        Ok(())
    }

    /// A broker could hold back a failure and show the good report from before it. It cannot answer a new question.
    fn hear_from_canaries(&mut self, canaries: &BTreeSet<Name>) -> Result<(), Stop> {
        let started = Instant::now();
        loop {
            self.await_devices(Group::Canaries, canaries, 0, started)?;
            let question = (Ask::Why, Some(&self.release.manifest.name));
            let answers = self.editor.observer.ask(self.editor.key, canaries, question, ANSWER_WITHIN)?;
            let (goal, mut failed, mut unproven) =
                (self.goal(self.options.stage), BTreeMap::new(), Vec::new());
            for id in canaries.iter().cloned() {
                match answers.get(&id).map_or(Standing::Working, |answer| goal.standing(&answer.report, None))
                {
                    Standing::Done => {}
                    Standing::Working => unproven.push(id),
                    Standing::Failed(error) => drop(failed.insert(id, error)),
                }
            }
            match () {
                _ if !failed.is_empty() => return Err(Stop::Failures(failed)),
                _ if unproven.is_empty() => return Ok(()),
                _ if started.elapsed() > self.options.timeout.duration() => return Err(Stop::Late(unproven)),
                _ => self.editor.observer.listen(Duration::from_secs(2)),
            }
        }
    }
}
