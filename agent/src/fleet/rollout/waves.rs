//! Widens a rollout by shares of the fleet, and watches each share.

use super::outcome::{Event, Group};
use super::tally::{Goal, Tally};
use super::{Rollout, Step, Stop};
use crate::base::{Name, Span};
use crate::fleet::forecast;
use crate::fleet::standing::Standing;
use crate::protocol::report::Report;
use crate::protocol::selector::rank;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const ASK_EVERY: Duration = Duration::from_secs(30);

impl Rollout<'_> {
    /// The devices that can be waited for. One that has been offline all along takes the release when it returns.
    pub(super) fn members(&mut self) -> BTreeSet<Name> {
        let (census, model) = (&self.editor.observer.census, &self.release.manifest.name);
        self.seen_online
            .extend(census.devices.iter().filter(|(_, device)| device.online).map(|(id, _)| id.clone()));
        let takers = forecast::takers(census, &self.editor.contents, &self.release, &self.options.select);
        let was_overridden =
            |report: &Report| report.leaves_out(model) && self.outcome.pinned.contains(&report.device);
        let working =
            takers.filter(|report| !report.as_candidate(model).classes.is_empty() && !was_overridden(report));
        let (members, offline): (BTreeSet<_>, _) =
            working.map(|report| report.device.clone()).partition(|id| self.seen_online.contains(id));
        let unseen = forecast::unseen(census, &self.editor.contents, model, &self.options.select);
        self.outcome.offline =
            offline.into_iter().chain(unseen.into_iter().map(|(id, _)| id.clone())).collect();
        members
    }

    /// Whatever generation they last reported, since one that is slow or offline must not be sent back.
    pub(super) fn running_it(&self) -> Vec<Name> {
        let goal = Goal { generation: 0, ..self.goal(self.options.stage) };
        let (census, file) = (&self.editor.observer.census, &self.editor.contents);
        let audience = forecast::audience(census, file, self.model(), &self.options.select);
        let running = audience.filter(|report| matches!(goal.standing(report, None), Standing::Done));
        running.map(|report| report.device.clone()).collect()
    }

    pub(super) fn send_waves(&mut self, from_percent: u8) -> Result<(), Stop> {
        let percents: BTreeSet<_> = self.options.waves.iter().copied().chain([100, from_percent]).collect();
        for &percent in percents.range(from_percent.max(1)..) {
            let (members, release) = (self.members(), self.release.id);
            let mut ranks: Vec<_> = members.iter().map(|id| rank(&release, id)).collect();
            ranks.sort();
            let count = (ranks.len() * usize::from(percent)).div_ceil(100);
            let cut = if percent == 100 { u32::MAX } else { ranks[..count].last().copied().unwrap_or(0) };
            let (cut, canaries) = self.update(|record| {
                let cut = cut.max(record.up_to_rank.unwrap_or(0));
                (record.step, record.percent, record.up_to_rank) = (Step::Waves, Some(percent), Some(cut));
                (cut, record.canaries.clone())
            })?;
            let wave: BTreeSet<_> =
                members.into_iter().filter(|id| rank(&release, id) <= cut || canaries.contains(id)).collect();
            let (group, allowed) = (Group::Wave { percent }, self.options.max_failures.among(wave.len()));
            self.await_devices(group, &wave, allowed, Instant::now())?;
            if percent < 100 {
                self.soak(group, &wave, allowed)?;
            }
        }
        Ok(())
    }

    fn look(&mut self, devices: &BTreeSet<Name>, allowed: usize) -> Result<Tally, Stop> {
        let tally = self.goal(self.options.stage).tally(&self.editor.observer.census, devices);
        self.outcome.done = tally.done.clone();
        self.outcome.unfinished = [&tally.working[..], &tally.away].concat();
        self.note_failures(&tally.failed);
        if tally.failed.len() > allowed { Err(Stop::Failures(tally.failed)) } else { Ok(tally) }
    }

    /// Devices that vanish or run out of time count against the allowance too, but only make the rollout wait.
    pub(super) fn await_devices(
        &mut self,
        group: Group,
        devices: &BTreeSet<Name>,
        allowed: usize,
        started: Instant,
    ) -> Result<(), Stop> {
        let mut asked_at: Option<Instant> = None;
        loop {
            if asked_at.is_none_or(|moment| moment.elapsed() > ASK_EVERY) {
                self.ask_where_left_out(|id| devices.contains(id))?;
                asked_at = Some(Instant::now());
            }
            let Tally { done, failed, working, away } = self.look(devices, allowed)?;
            let (done, failed) = (done.len(), failed.len());
            (self.tell)(Event::Counted { group, devices: devices.len(), done, failed, offline: away.len() });
            let is_late = started.elapsed() > self.options.timeout.duration();
            if (working.is_empty() || is_late) && devices.len() - done <= allowed {
                return Ok(());
            } else if is_late {
                return Err(Stop::Late([working, away].concat()));
            }
            self.listen()?;
        }
    }

    pub(super) fn soak(
        &mut self,
        group: Group,
        devices: &BTreeSet<Name>,
        allowed: usize,
    ) -> Result<(), Stop> {
        let (started, soak) = (Instant::now(), self.options.soak);
        while soak > Span(0) && started.elapsed() < soak.duration() {
            (self.tell)(Event::Soaking { group, time: soak });
            self.listen()?;
            self.look(devices, allowed)?;
        }
        Ok(())
    }
}
