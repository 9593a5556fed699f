//! What must hold of every step. It goes by the rules that devices are sent, and by what really became of them.

use super::fleet::{Device, Fate, State, target_of};
use std::collections::BTreeSet;
use stoker::advance::{Group, Milestone, Next, Phase, Policy, Record, Step, Time, Turn};
use stoker::base::{Digest, Name};
use stoker::fleet::changes::Steering;
use stoker::protocol::desired::Desired;

pub struct Witness {
    policy: Policy,
    release: Digest,
    canaries: Vec<Name>,
    /// The step that is out, and since when.
    out: Option<(Group, Time)>,
    is_paused: bool,
    is_approved: bool,
    /// A failure from before this generation has been answered with `fleet resume`.
    resumed_after: u64,
    pub completions: usize,
    pub seen: BTreeSet<&'static str>,
    pub trace: Vec<String>,
}

impl Witness {
    pub fn new(policy: &Policy, record: &Record, release: Digest) -> Self {
        Self {
            policy: policy.clone(),
            release,
            canaries: record.canaries.clone(),
            out: None,
            is_paused: false,
            is_approved: false,
            resumed_after: 0,
            completions: 0,
            seen: BTreeSet::new(),
            trace: vec![format!("{policy:?}")],
        }
    }

    pub fn saw(&mut self, event: &'static str) {
        self.seen.insert(event);
        self.trace.push(event.into());
    }

    pub fn steered(&mut self, steering: Steering, was: &Record, generation: u32) {
        match steering {
            Steering::Pause => {
                self.is_paused = true;
                self.saw("paused");
            }
            Steering::Resume => {
                self.is_paused = false;
                if was.is_stopped() {
                    (self.resumed_after, self.completions) = (generation.into(), 0);
                    self.out.take_if(|_| was.step == Step::Withdrawn);
                }
            }
            Steering::Abort => self.saw("aborted"),
            Steering::Promote { .. } => self.is_approved = true,
        }
    }

    fn switching<'a>(&self, desired: &Desired, devices: &'a [Device]) -> BTreeSet<&'a Name> {
        let switches =
            |device: &&Device| target_of(desired, device, self.release).is_some_and(|it| !it.stage);
        devices.iter().filter(switches).map(|device| &device.id).collect()
    }

    fn share(&self, percent: u8, devices: usize) -> usize {
        (devices as f64 * f64::from(percent) / 100.0).ceil() as usize
    }

    pub fn check_step(
        &mut self,
        was: &Record,
        turn: &Turn,
        states: [&Desired; 2],
        devices: &[Device],
        now: Time,
    ) {
        let (record, [before, after]) =
            (&turn.record, states.map(|desired| self.switching(desired, devices)));
        self.trace.push(format!(
            "{now} {} {:?} {} {:?}: {after:?}",
            record.step, record.percent, record.progress.phase, turn.next
        ));
        let added = after.difference(&before).count();
        assert!(!self.is_paused || added == 0 || record.step == Step::Halted, "it went on while paused");
        match (record.step, record.percent) {
            (Step::Build | Step::Withdrawn, _) => assert!(after.is_empty()),
            (Step::Canaries, _) => assert_eq!(after, self.canaries.iter().collect()),
            (Step::Halted, _) => {
                let runs_it = |it: &&Device| it.retained.is_some_and(|report| report.state == State::Live);
                let keepers = devices.iter().filter(runs_it).map(|it| &it.id).chain(&self.canaries).collect();
                assert!(after.is_subset(&keepers), "a halt left the release open");
            }
            (_, Some(percent @ ..100)) => {
                assert!(after.len() <= self.share(percent, devices.len()).max(self.canaries.len() + 1));
                assert!(after.len() < devices.len() || devices.len() <= self.canaries.len().max(1));
                assert!(
                    !after.is_empty() || record.progress.phase == Phase::Opening,
                    "a wave reached nobody"
                );
                let of_strangers = f64::from(record.up_to_rank.unwrap_or(0)) / f64::from(u32::MAX);
                assert!(of_strangers <= f64::from(percent) / 100.0, "it reaches too many unknown devices");
            }
            _ if self.policy.hold_late && was.up_to_rank == Some(u32::MAX) && added > 0 => {
                self.saw("batch");
                let first_wave = self.policy.waves.first().copied().unwrap_or(100);
                assert!(added <= self.share(first_wave, devices.len()), "late devices took it all at once");
            }
            _ => {}
        }
        self.check_order(record, now);
        match turn.milestone {
            Some(Milestone::AwaitsApproval(_)) => self.saw("approval"),
            Some(Milestone::Overdue) => self.saw("overdue"),
            Some(Milestone::Halted) => self.saw("halted"),
            Some(Milestone::Withdrawn) => self.saw("withdrawn"),
            Some(Milestone::Complete) => {
                self.saw(if turn.next == Next::Commit { "complete" } else { "late" })
            }
            None => {}
        }
        let is_hidden = |it: &Device| {
            it.truth.state == State::Failed && it.retained.is_none_or(|it| it.state != State::Failed)
        };
        if devices.iter().any(is_hidden) {
            self.seen.insert("unseen_failure");
        }
    }

    /// A step goes out only after the one before it has had its soak and its approval.
    fn check_order(&mut self, record: &Record, now: Time) {
        let Some(group) = record.group().filter(|_| !record.is_stopped()) else { return };
        match self.out {
            Some((out, _)) if out == group => return,
            Some((out, since)) => {
                assert!(now >= since + self.policy.soak, "{out} had no soak");
                assert!(self.is_approved || !self.policy.approve.contains(&out), "{out} was not approved");
            }
            None => {
                assert!(group == Group::Canaries || self.canaries.is_empty(), "the canaries were skipped")
            }
        }
        (self.out, self.is_approved) = (Some((group, now)), false);
    }

    /// Where late devices are not held back, one may take the release unheard. It is then still listed as late.
    /// Once the record ends, no device is excused.
    pub fn check_completion(&mut self, Turn { record, next, milestone, .. }: &Turn, devices: &[Device]) {
        self.completions += usize::from(milestone.is_some());
        let is_late = |it: &Device| *next != Next::Commit && record.progress.late.contains(&it.id);
        let counts = |it: &&Device| self.policy.hold_late || !is_late(it);
        let is_low = |it: &Device| it.fate == Fate::LowersNumbers && !self.policy.require.is_empty();
        let is_ill = |it: &&Device| {
            it.truth.generation > self.resumed_after
                && (it.truth.state == State::Failed
                    || (it.truth.state == State::Live && is_low(it) && !is_late(it)))
        };
        let ill: Vec<_> = devices.iter().filter(counts).filter(is_ill).collect();
        assert!(ill.len() <= self.policy.max_failures.among(devices.len()), "complete in spite of {ill:#?}");
        let shown =
            |it: &&Device| it.retained.is_some_and(|report| report.state == State::Live) && !is_low(it);
        let needed = self.policy.min_done.map_or(0, |least| least.at_least(devices.len()));
        assert!(
            milestone.is_none() || devices.iter().filter(shown).count() >= needed,
            "complete with too few devices"
        );
    }
}
