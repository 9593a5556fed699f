//! One rollout: a stormy time in which anything happens, and then a calm one.

use super::fleet::{Device, Fate, State, model};
use super::witness::Witness;
use std::collections::BTreeMap;
use stoker::advance::standing::Standing;
use stoker::advance::{self, Allowance, Builder, Group, Milestone, Next, Policy, Record, Sight, Step, Time};
use stoker::base::{Code, Digest, Error, Span};
use stoker::fleet::changes::Steering;
use stoker::fleet::file::Contents;
use stoker::protocol::desired::{Desired, Rule, Target};

const CLASSES: [&str; 3] = ["orin", "xavier", "nano"];
const CALM_TICKS: usize = 1500;

pub struct History {
    random: fastrand::Rng,
    now: Time,
    release: Digest,
    policy: Policy,
    devices: Vec<Device>,
    file: Contents,
    on_broker: Option<Desired>,
    supplements: Vec<Digest>,
    pub witness: Witness,
}

fn random_policy(random: &mut fastrand::Rng, has_canaries: bool) -> Policy {
    let waves: Vec<_> = [1, 10, 25, 50, 99].into_iter().filter(|_| random.u8(..3) == 0).collect();
    let steps =
        waves.iter().map(|&percent| Group::Wave { percent }).chain(has_canaries.then_some(Group::Canaries));
    let shares =
        [Allowance::Devices(0), Allowance::Devices(2), Allowance::Percent(5.0), Allowance::Percent(30.0)];
    Policy {
        wait: true,
        approve: steps.filter(|_| random.u8(..4) == 0).collect(),
        waves,
        soak: Span::minutes([0, 7, 45][random.usize(..3)]),
        timeout: Span::minutes([20, 360][random.usize(..2)]),
        max_failures: shares[random.usize(..shares.len())],
        min_done: [None, Some(51.0), Some(90.0)][random.usize(..3)].map(Allowance::Percent),
        require: Vec::from_iter(random.bool().then(|| "people>=0.8*before".parse().unwrap())),
        hold_late: random.bool(),
        no_canary_for: Vec::new(),
    }
}

impl History {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, classes) = (random.usize(1..=40), random.usize(1..=CLASSES.len()));
        let bad_share = [0.0, 0.0, 0.05, 0.2, 0.7][random.usize(..5)];
        let device = |number| {
            let bad = [Fate::Fails, Fate::FailsSilently, Fate::LowersNumbers][random.usize(..3)];
            Device::new(
                number,
                CLASSES[number % classes],
                if random.f64() < bad_share { bad } else { Fate::Well },
            )
        };
        let devices: Vec<_> = (0..count).map(device).collect();
        let has_canaries = random.bool();
        let (policy, release) = (random_policy(&mut random, has_canaries), Digest::of(&seed.to_le_bytes()));

        let old = format!(
            "format = 1\nfleet = 'f'\nall.generation = 1\nall.models.det.release = '{}'",
            Digest::of(b"")
        );
        let (mut file, now): (Contents, _) = (toml::from_str(&old).unwrap(), Time(1_800_000_000_000));
        let target = Target { release: Some(release), ..Target::default() };
        let record = file.begin_rollout(&model(), Rule { select: Default::default(), target });
        record.policy = Some(policy.clone());
        let canaries = devices.iter().rev().take(if has_canaries { classes } else { 0 });
        record.repeat(canaries.map(|device| device.id.clone()).collect(), now);
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for builder in devices.iter().take(random.usize(..=2 * classes)) {
            queues.entry(builder.class.to_owned()).or_default().push(builder.id.clone());
        }
        record.plan_builds(queues);
        let witness = Witness::new(&policy, record, release);
        let on_broker = file.desired(None);
        Self { random, now, release, policy, devices, file, on_broker, supplements: Vec::new(), witness }
    }

    fn record(&self) -> Option<&Record> {
        self.file.rollouts.get(&model())
    }

    pub fn run(&mut self) {
        let is_healthy = self.devices.iter().all(|device| device.fate == Fate::Well);
        let away_share = [0.0, 0.3, 0.6][self.random.usize(..3)];
        for device in &mut self.devices {
            device.is_away = self.random.f64() < away_share;
            device.tell_broker(true);
        }
        for _ in 0..self.random.usize(..250) {
            self.storm();
            self.tick();
        }
        // One with failures may rightly wait for ever.
        for _ in 0..if is_healthy { CALM_TICKS } else { CALM_TICKS / 8 } {
            if self.record().is_none_or(Record::is_stopped) {
                break;
            }
            self.devices.iter_mut().for_each(|device| (device.is_away, device.is_muted) = (false, false));
            self.give_awaited_word();
            self.tick();
        }
        if is_healthy {
            self.witness.saw("healthy");
            assert!(self.record().is_none(), "a healthy rollout did not complete: {:#?}", self.record());
            assert_eq!(self.file.all.models[&model()].release, Some(self.release));
            assert_eq!(self.witness.completions, 1);
        }
    }

    fn storm(&mut self) {
        let chosen = self.random.usize(..self.devices.len());
        match self.random.u8(..60) {
            0..12 => self.devices[chosen].is_away ^= true,
            12..15 => self.devices[chosen].is_muted ^= true,
            15 => {
                self.witness.saw("wiped");
                self.on_broker = None;
                for device in &mut self.devices {
                    (device.retained, device.seems_online) = (None, false);
                    device.is_muted |= self.random.u8(..4) == 0;
                }
            }
            16 => self.steer(Steering::Pause),
            17..25 => self.give_awaited_word(),
            25 if self.record().is_some_and(Record::is_stopped) => {
                self.witness.saw("resumed");
                if self.devices[chosen].truth.state != State::Live {
                    self.devices[chosen].fate = Fate::Well;
                }
                self.steer(Steering::Resume);
            }
            // Whoever moves it is killed, and the next has only the file.
            26 => self.file = toml::from_str(&toml::to_string(&self.file).unwrap()).unwrap(),
            27 => self.now = self.now + Span::minutes(self.random.u64(..600)),
            28 if self.random.u8(..8) == 0 => {
                self.steer(Steering::Abort);
                self.tick();
                self.steer(Steering::Resume);
            }
            _ => {}
        }
    }

    fn give_awaited_word(&mut self) {
        match self.record().filter(|record| !record.is_stopped()) {
            Some(record) if record.progress.paused => self.steer(Steering::Resume),
            Some(record) if record.awaits_approval() => self.steer(Steering::Promote { force: false }),
            _ => {}
        }
    }

    fn steer(&mut self, steering: Steering) {
        let (before, was) = (self.file.desired(None), self.record().cloned());
        if self.file.steer(&model(), steering, self.now).is_ok() {
            self.witness.steered(steering, &was.unwrap(), self.file.all.generation);
            self.number(before);
        }
    }

    /// As saving the fleet file does.
    fn number(&mut self, before: Option<Desired>) {
        self.file.all.generation += u32::from(self.file.desired(None) != before);
    }

    fn tick(&mut self) {
        self.now = self.now + Span::seconds(self.random.u64(1..300));
        for device in &mut self.devices {
            self.on_broker
                .iter()
                .filter(|_| self.random.u8(..4) > 0)
                .for_each(|it| device.hear(it, self.release));
            if self.random.u8(..3) == 0 {
                device.finish_work();
            }
            if self.random.u8(..4) > 0 {
                device.tell_broker(self.random.bool());
            }
        }
        if self.random.bool() {
            self.advance();
            // It may be killed between saving and publishing.
            if self.random.u8(..10) > 0 {
                self.on_broker = self.file.desired(None);
            }
        }
    }

    fn sight(&self, record: &Record, has_asked: bool) -> Sight {
        let (first, judges) = (record.progress.generation, !self.policy.require.is_empty());
        let canaries = self.devices.iter().filter(|it| it.is_heard() && record.canaries.contains(&it.id));
        let builder = |device: &Device| {
            let report = device.retained.filter(|report| report.generation >= first.into());
            let is_ready = report.is_some_and(|report| matches!(report.state, State::Staged | State::Live));
            let standing = if is_ready { Standing::Done } else { Standing::Working };
            let builder = Builder { is_online: device.seems_online, standing, blames_release: false };
            (device.id.clone(), [(device.class.to_owned(), builder)].into())
        };
        Sight {
            devices: self
                .devices
                .iter()
                .map(|it| (it.id.clone(), it.seen_by(it.retained, first, judges)))
                .collect(),
            builders: self.devices.iter().filter(|_| record.step == Step::Build).map(builder).collect(),
            answers: has_asked.then(|| {
                canaries.map(|it| (it.id.clone(), it.seen_by(Some(it.truth), first, judges))).collect()
            }),
            supplements: self.supplements.clone(),
        }
    }

    /// As `fleet advance` does.
    fn advance(&mut self) {
        let mut has_asked = false;
        for _ in 0..50 {
            let Some(before) = self.record().cloned() else { return };
            let turn = advance::step(&model(), &before, &self.sight(&before, has_asked), self.now);
            let (mut record, desired) = (turn.record.clone(), self.file.desired(None));
            has_asked = turn.next == Next::AskCanaries;
            match &turn.next {
                Next::Collect { class, builder } => {
                    let arrives = self.random.u8(..5) > 0;
                    self.supplements.extend(arrives.then(|| Digest::of(class.as_bytes())));
                    let stalled = Error::new(Code::Unreachable, "simulated");
                    record.note_plan(class, builder, arrives.then_some(()).ok_or(stalled));
                }
                Next::Upload => record.target.supplements = self.supplements.clone(),
                _ => {}
            }
            if record != before || turn.next == Next::Commit {
                self.file.record_step(&model(), record, turn.next == Next::Commit);
                self.number(desired.clone());
                let states = [&desired.unwrap(), &self.file.desired(None).unwrap()];
                self.witness.check_step(&before, &turn, states, &self.devices, self.now);
            }
            if turn.milestone == Some(Milestone::Complete) || turn.next == Next::Commit {
                self.witness.check_completion(&turn, &self.devices);
            }
            if matches!(turn.next, Next::Wait(_) | Next::Commit | Next::Nothing) {
                return;
            }
        }
        panic!("the steps do not come to rest");
    }
}
