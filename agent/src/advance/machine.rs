//! The phases of a step, and what ends each.

use super::builders::{self, Building};
use super::failure::by_cause;
use super::policy::{Group, Policy};
use super::record::{Phase, Record, Step};
use super::requirement::Verdict;
use super::sight::{Device, Link, Sight, Tally};
use super::standing::Standing;
use super::time::Time;
use super::turn::{Milestone, Next, Reason, Turn};
use super::waves;
use crate::base::{Error, Name, Span};
use std::collections::BTreeMap;

/// How long after the soak an app may still take to give a required number.
const NUMBERS_PATIENCE: Span = Span::seconds(30);

/// `Err` is where the rollout stands still for now.
type Flow = Result<(), Next>;

/// Goes through every phase that is over.
pub fn step(model: &Name, record: &Record, sight: &Sight, now: Time) -> Turn {
    let idle =
        || Turn { record: record.clone(), next: Next::Nothing, tally: sight.tally(record), milestone: None };
    let Some(policy) = record.policy.as_ref().filter(|_| !record.is_stopped()) else { return idle() };
    let mut machine = Machine {
        model,
        policy,
        sight,
        now,
        record: record.clone(),
        tally: Tally::default(),
        milestone: None,
    };
    // After the clock was set back, a soak must not last until it has caught up.
    machine.record.progress.since = record.progress.since.min(now);
    let next = loop {
        if let Err(next) = machine.take_phase() {
            break next;
        }
    };
    Turn { record: machine.record, next, tally: machine.tally, milestone: machine.milestone }
}

struct Machine<'a> {
    model: &'a Name,
    policy: &'a Policy,
    sight: &'a Sight,
    now: Time,
    record: Record,
    tally: Tally,
    milestone: Option<Milestone>,
}

impl Machine<'_> {
    fn take_phase(&mut self) -> Flow {
        let group = self.record.group().filter(|_| self.record.step != Step::Build);
        if let Some(group) = group {
            self.tally = self.sight.tally(&self.record);
            self.halt_if_failed(group)?;
        }
        if self.record.progress.paused {
            return Err(Next::Wait(Reason::Paused));
        }
        let Some(group) = group else { return self.build() };
        if self.admit_late_devices(group) {
            return Ok(());
        }
        match (self.record.progress.phase, group) {
            (Phase::Opening, Group::Canaries) => self.enter(Phase::Working),
            (Phase::Opening, Group::Wave { percent }) => self.open_wave(percent, true),
            (Phase::Working, _) => self.check_devices(group).and_then(|()| self.enter(Phase::Soaking)),
            (Phase::Soaking, _) => self.end_soak(group),
            (Phase::Approval, _) if self.policy.approve.contains(&group) => Err(Next::Wait(Reason::Approval)),
            (Phase::Approval | Phase::Promoted, _) => self.check_all(group).and_then(|()| self.pass(group)),
            (Phase::Forced, Group::LAST) => self.commit(),
            (Phase::Forced, _) => self.open_wave(self.next_wave(), true),
            (Phase::Passed, _) if self.record.step == Step::Late => self.finish(),
            (Phase::Passed, _) => self.check_all(group).and_then(|()| self.finish()),
        }
    }

    fn enter(&mut self, phase: Phase) -> Flow {
        self.record.progress.enter(phase, self.now);
        Ok(())
    }

    /// When the phase stops waiting by design, and begins to wait for devices.
    fn due_at(&self) -> Time {
        self.record.soak_ends().unwrap_or(self.record.progress.since)
    }

    fn is_overdue(&self) -> bool {
        self.now > self.due_at() + self.policy.timeout
    }

    /// A wait that the timeout applies to.
    fn wait(&mut self, reason: Reason) -> Flow {
        let is_overdue = self.is_overdue();
        if is_overdue && !self.record.progress.overdue {
            self.milestone = Some(Milestone::Overdue);
        }
        self.record.progress.overdue = is_overdue;
        Err(Next::Wait(reason))
    }

    fn build(&mut self) -> Flow {
        if self.record.progress.phase == Phase::Opening {
            self.enter(Phase::Working)?;
        }
        match builders::follow(&mut self.record, self.sight, self.policy.timeout, self.now) {
            Building::Busy(next) => Err(next),
            Building::Failed(builder, error) => {
                self.tally.failed.insert(builder, error);
                self.stop()
            }
            Building::Finished if !self.policy.wait => self.commit(),
            Building::Finished if self.record.canaries.is_empty() => self.open_wave(self.next_wave(), false),
            Building::Finished => {
                self.record.step = Step::Canaries;
                self.enter(Phase::Working)
            }
        }
    }

    fn allowed(&self, group: Group) -> usize {
        if group == Group::Canaries { 0 } else { self.policy.max_failures.among(self.tally.reached()) }
    }

    fn halt_if_failed(&mut self, group: Group) -> Flow {
        if self.tally.failed.len() > self.allowed(group) { self.stop() } else { Ok(()) }
    }

    /// Before the first wave the release is withdrawn, and after it the rollout halts.
    fn stop(&mut self) -> Flow {
        let version = self.record.target.version.clone();
        let subject = Some((self.model, version.as_ref()));
        self.record.failures = by_cause(self.tally.failed.iter().map(|(id, error)| (id, subject, error)));
        if self.record.percent.is_some() {
            waves::halt(&mut self.record, self.sight, &self.tally);
            self.milestone = Some(Milestone::Halted);
        } else {
            (self.record.step, self.milestone) = (Step::Withdrawn, Some(Milestone::Withdrawn));
        }
        Err(Next::Nothing)
    }

    /// Devices that vanish or run out of time count against the allowance too, but only make the rollout wait.
    fn check_devices(&mut self, group: Group) -> Flow {
        let Tally { done, failed, working, .. } = &self.tally;
        let is_tried = done.len() + failed.len() > 0;
        let is_within = self.tally.reached() - done.len() <= self.allowed(group);
        if !(is_tried && is_within && (working.is_empty() || self.is_overdue())) {
            return self.wait(Reason::Devices(self.tally.unfinished()));
        }
        if group == Group::Canaries { self.hear_canaries() } else { Ok(()) }
    }

    /// A broker could hold back a failure and show the good report from before it. It cannot answer a new question.
    fn hear_canaries(&mut self) -> Flow {
        let is_away = |id: &&Name| self.sight.devices.get(id).is_none_or(|it| it.link != Link::Online);
        let away: Vec<_> = self.record.canaries.iter().filter(is_away).cloned().collect();
        if !away.is_empty() {
            return self.wait(Reason::Devices(away));
        }
        let answers = self.sight.answers.as_ref().ok_or(Next::AskCanaries)?;
        let (mut failed, mut unproven) = (BTreeMap::new(), Vec::new());
        for id in self.record.canaries.iter().cloned() {
            match answers.get(&id).map(|answer| &answer.standing) {
                Some(Standing::Done) => {}
                Some(Standing::Failed(error)) => drop(failed.insert(id, error.clone())),
                Some(Standing::Working) | None => unproven.push(id),
            }
        }
        self.tally.fail(failed);
        self.halt_if_failed(Group::Canaries)?;
        if unproven.is_empty() { Ok(()) } else { self.wait(Reason::Devices(unproven)) }
    }

    /// Only at the end of a soak, since an app's first numbers may be those of its warming up.
    fn check_numbers(&mut self, group: Group) -> Flow {
        let (sight, returned) = (self.sight, &self.record.progress.returned);
        let source = sight.answers.as_ref().filter(|_| group == Group::Canaries).unwrap_or(&sight.devices);
        // Days after the last wave, the others' numbers say more about the weather than about the release.
        let judged =
            self.tally.done.iter().filter(|id| self.record.step != Step::Late || returned.contains(*id));
        let is_patient = self.now <= self.due_at() + NUMBERS_PATIENCE.min(self.policy.timeout);
        let (mut failed, mut awaited) = (BTreeMap::<Name, Error>::new(), Vec::new());
        for id in judged.cloned() {
            match source.get(&id).map(|device: &Device| &device.numbers) {
                Some(Verdict::Missing(_)) if is_patient => awaited.push(id),
                Some(Verdict::Missing(error) | Verdict::Unmet(error)) => {
                    drop(failed.insert(id, error.clone()))
                }
                Some(Verdict::Met) | None => {}
            }
        }
        self.tally.fail(failed);
        self.halt_if_failed(group)?;
        if awaited.is_empty() { self.check_devices(group) } else { self.wait(Reason::Numbers(awaited)) }
    }

    fn check_all(&mut self, group: Group) -> Flow {
        self.check_devices(group).and_then(|()| self.check_numbers(group))
    }

    fn end_soak(&mut self, group: Group) -> Flow {
        if self.now < self.due_at() {
            return Err(Next::Wait(Reason::Soak { left: self.now.until(self.due_at()) }));
        }
        self.check_all(group)?;
        if !self.policy.approve.contains(&group) {
            return self.pass(group);
        }
        self.milestone = Some(Milestone::AwaitsApproval(group));
        self.enter(Phase::Approval)
    }

    fn next_wave(&self) -> u8 {
        self.policy.wave_after(self.record.percent.unwrap_or(0))
    }

    fn pass(&mut self, group: Group) -> Flow {
        if group != Group::LAST {
            return self.open_wave(self.next_wave(), false);
        }
        self.enter(Phase::Passed)?;
        self.finish()
    }

    fn open_wave(&mut self, percent: u8, excuses_all: bool) -> Flow {
        if let Some(reason) = waves::blindness(self.policy, self.sight) {
            return self.wait(reason);
        }
        waves::open(&mut self.record, self.policy, self.sight, percent, excuses_all);
        self.enter(Phase::Working)
    }

    /// An earlier wave has room for all of its late devices. Those that are held back from the last one go in
    /// batches of the first wave's size, each with a soak after it. Returns whether any was let in.
    fn admit_late_devices(&mut self, group: Group) -> bool {
        let (policy, progress) = (self.policy, &self.record.progress);
        let has_passed = progress.phase == Phase::Passed;
        let soak_left = Span(policy.soak.0 - policy.soak_of(Group::LAST).0);
        let limit = match () {
            _ if group != Group::LAST || !policy.hold_late => usize::MAX,
            _ if has_passed && self.now >= progress.since + soak_left => {
                waves::wave_size(policy.wave_after(0), self.sight.devices.len(), 0)
            }
            _ => 0,
        };
        let admitted = waves::admit(&mut self.record, self.sight, limit);
        let has_admitted = !admitted.is_empty();
        if self.record.step == Step::Late {
            self.record.progress.returned.extend(admitted);
        }
        if has_passed && has_admitted {
            self.record.progress.enter(Phase::Working, self.now);
        }
        has_admitted
    }

    fn finish(&mut self) -> Flow {
        let is_expected =
            |id: &&Name| self.sight.devices.get(id).is_some_and(|it| it.link != Link::NotExpected);
        let late = self.record.progress.late.iter().filter(is_expected).count();
        let needed = self.policy.min_done.map_or(0, |least| least.at_least(self.sight.devices.len()));
        if self.record.step != Step::Late && self.tally.done.len() < needed {
            return self.wait(Reason::MinDone { done: self.tally.done.len(), needed });
        }
        if late == 0 {
            return self.commit();
        }
        if self.record.step != Step::Late {
            (self.record.step, self.record.progress.overdue) = (Step::Late, false);
            // Or else late devices would get the allowance that bad numbers have used up.
            self.record.progress.returned.extend(self.tally.failed.keys().cloned());
            self.milestone = Some(Milestone::Complete);
        }
        Err(Next::Wait(Reason::Late(late)))
    }

    fn commit(&mut self) -> Flow {
        if self.record.step != Step::Late {
            self.milestone = Some(Milestone::Complete);
        }
        Err(Next::Commit)
    }
}
