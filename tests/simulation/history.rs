//! One history: a storm of random events, one fault that lasts, and then calm.

use crate::board::INJECTED;
use crate::device::Device;
use crate::jobs::faults_of;
use crate::operator::{Change, DEVICE, MODELS, name, one_in};
use crate::sets::SET;
use fastrand::Rng;
use std::sync::Arc;
use stoker::base::{Code, Digest, Error, Name};
use stoker::config::Config;
use stoker::decide::readings::{Quiet, Readings};
use stoker::protocol::command::{Installation, Request};
use stoker::protocol::orders::Order;
use stoker::protocol::selector::Selector;
use stoker::reconcile::Host;
use stoker::records::Slot;

const HOUR: u32 = 3600;

/// What befalls every job of one kind.
#[derive(Clone, Copy, Debug)]
pub enum Curse {
    Fails { verb: &'static str, way: usize },
    CutsThePower { verb: &'static str },
}

impl Device {
    pub fn new(seed: u64) -> Self {
        let mut device = Self { random: Rng::with_seed(seed), ..Self::default() };
        (device.builds_reproducibly, device.is_short_of_room) = (device.one_in(3), device.one_in(3));
        device.has_a_set = seed % 3 == 2;
        for runtime in ["default", "second"] {
            device.board.replace_runtime(&name(runtime), true, &mut device.random);
        }
        device.calm_down();
        device
    }

    fn one_in(&mut self, count: u32) -> bool {
        one_in(count, &mut self.random)
    }

    fn any_config(&mut self) -> Arc<Config> {
        let options = [
            (3, "runtimes.second = {}"),
            (2, "apps.viewer = { models = ['det', 'seg'], confirm.file = 'serving' }"),
            (8, "apps.big = { models = ['det'], stop_for = ['build', 'switch'] }"),
            (4, "verify.allow_unverified = true"),
            (4, "verify.allow_other_gpu = true"),
            (10, "idle.build = 'never'"),
            (6, "idle.deadline = '2h'"),
            (6, "idle.windows = ['01:00-05:00']"),
            (8, "switch.windows = ['03:00-06:00']"),
            (6, "fetch.keep_source = false"),
        ];
        let chosen: Vec<_> =
            options.iter().filter(|(odds, _)| self.one_in(*odds)).map(|(_, line)| *line).collect();
        self.witness.note("config", chosen.join("; "));
        Arc::new(toml::from_str(&format!("runtimes.default = {{}}\n{}", chosen.join("\n"))).unwrap())
    }

    pub fn live_through_it_all(&mut self) {
        let config = self.any_config();
        self.restart(config, true);
        for _ in 0..self.random.u32(20..250) {
            self.any_event();
            self.reconcile();
        }
        self.witness.note("the storm is over", String::new());
        self.calm_down();
        if self.random.bool() {
            let verb = self.random.choice(["fetch", "build", "place", "audit", "test", "confirm"]).unwrap();
            let curse = if verb != "audit" && self.one_in(3) {
                Curse::CutsThePower { verb }
            } else {
                Curse::Fails { verb, way: self.random.usize(..100) }
            };
            self.witness.note("curse", format!("{curse:?}"));
            self.roll_out(false);
            self.run_until_rest(Some(curse));
        }
        self.recover();
    }

    /// With no order at all, then after `retry` and `activate`, and then with a sound release.
    fn recover(&mut self) {
        self.witness.note("faults stop", String::new());
        // The broker sends what it retains, and the weekly audit comes round.
        for own in [false, true] {
            let retained = self.operator.sent.iter().rfind(|message| message.own == own).cloned();
            retained.iter().for_each(|message| self.receive(message));
        }
        self.world.audited.clear();
        self.run_until_rest(None);
        self.check_converged(false);
        if self.random.bool() {
            for model in MODELS.into_iter().chain(self.has_a_set.then_some(SET)).map(name) {
                self.order(Request::Retry { model: model.clone(), now: false });
                self.order(Request::Activate { model });
            }
            self.run_until_rest(None);
            self.check_converged(true);
        }
        if self.has_a_set {
            self.recover_set();
        }
        for model in MODELS.map(name) {
            if self.world.ledger.models.get(&model).is_some_and(|entry| entry.local.is_some()) {
                self.order(Request::Unpin { model: model.clone() });
            }
            self.roll_out_flawless(&model, true);
        }
        self.run_until_rest(None);
        self.check_converged(true);
    }

    pub fn roll_out_flawless(&mut self, model: &Name, own: bool) -> Digest {
        let release = self.operator.release(model, true, &mut self.random);
        let change = Change::Everyone(Some(self.operator.target(Some(release), false)));
        let message = self.operator.publish(own, model, change);
        self.receive(&message);
        release
    }

    fn calm_down(&mut self) {
        self.app_is_down = false;
        (self.board.disk.is_full, self.board.disk.writes_left) = (false, None);
        self.board.wall_clock.get_or_insert(1_800_000_000);
        self.readings = Readings {
            quiet: Quiet::Yes,
            available: Some(6 << 30),
            celsius: Some(50.0),
            ..Readings::default()
        };
        for (runtime, probe) in self.board.runtimes.clone() {
            if !probe.facts.is_ok_and(|facts| facts.has_gpu()) {
                self.board.replace_runtime(&runtime, true, &mut self.random);
            }
        }
    }

    pub fn run_until_rest(&mut self, curse: Option<Curse>) {
        self.witness.starts = Some(Default::default());
        for _ in 0..5000 {
            self.probe();
            self.reconcile();
            let Some((slot, task)) =
                self.any_job().map(|slot| (slot.clone(), self.running[&slot].task.clone()))
            else {
                if self.steps.values().all(|step| step.task().is_none()) {
                    self.witness.starts = None;
                    return;
                }
                self.board.pass(HOUR);
                continue;
            };
            match curse {
                Some(Curse::CutsThePower { verb }) if verb == task.kind().to_string() => {
                    // Each start audits again, and the other jobs lose this attempt through no fault of theirs.
                    self.witness
                        .starts
                        .iter_mut()
                        .for_each(|starts| starts.retain(|task, _| !task.contains("Audit")));
                    self.restart(self.world.config.clone(), true);
                }
                Some(Curse::Fails { verb, way }) if verb == task.kind().to_string() => {
                    self.advance_job(&slot, faults_of(&task).iter().cycle().nth(way).copied())
                }
                _ => self.advance_job(&slot, None),
            }
        }
        panic!("unconverged: it never comes to rest: {:?}", self.steps);
    }

    fn any_job(&mut self) -> Option<Slot> {
        self.random.choice(self.running.keys()).cloned()
    }

    pub fn advance_job(&mut self, slot: &Slot, fault: Option<Code>) {
        match self.running[slot].outcome {
            Some(_) => self.end_job(slot),
            None => self.work(slot, fault.map(|code| Error::new(code, INJECTED))),
        }
    }

    fn any_model(&mut self) -> Name {
        name(if self.has_a_set && !self.one_in(3) { SET } else { MODELS[usize::from(self.one_in(4))] })
    }

    fn any_event(&mut self) {
        if let Some(slot) = self.any_job().filter(|_| !self.one_in(5)) {
            let uncounted = [Code::Cancelled, Code::DiskFull];
            let faults = [faults_of(&self.running[&slot].task), &uncounted].concat();
            let fault = self.random.choice(faults).filter(|_| self.one_in(8));
            return self.advance_job(&slot, fault);
        }
        if self.world.probes.is_empty() && self.random.bool() {
            return self.probe();
        }
        match self.random.u8(..100) {
            0..18 => {
                let may_be_lost = self.one_in(5);
                self.roll_out(may_be_lost);
            }
            18..24 => {
                self.random.choice(&self.operator.sent).cloned().iter().for_each(|old| self.receive(old))
            }
            24..28 => {
                let model = self.any_model();
                let release = self.operator.earlier_release(&model, &mut self.random);
                let forged =
                    self.operator.forge(&model, self.operator.target(release, false), &mut self.random);
                self.receive(&forged);
            }
            28..46 => self.any_order(),
            46..60 => self.board.pass(self.random.choice([1, 70, HOUR, 30 * HOUR]).unwrap()),
            60..68 => self.probe(),
            _ => self.any_mishap(),
        }
    }

    fn roll_out(&mut self, is_lost: bool) {
        let (model, own, stage) = (self.any_model(), self.one_in(5), self.one_in(6));
        let release = match self.operator.earlier_release(&model, &mut self.random).filter(|_| self.one_in(3))
        {
            Some(earlier) if &*model != SET && self.random.bool() => {
                self.operator.supplement(earlier, &mut self.random);
                earlier
            }
            Some(earlier) => earlier,
            None => self.operator.release(&model, false, &mut self.random),
        };
        let release = Some(release).filter(|_| !self.one_in(15));
        let target = self.operator.target(release, stage);
        let change = match self.random.u8(..16) {
            0 => Change::Some(Selector::of_ids([name(DEVICE)]), target),
            1 => Change::Some(Selector::of_ids([name("other")]), target),
            2 => Change::Some(Selector { classes: vec!["*trt10.7*".into()], ..Selector::default() }, target),
            3..6 => Change::Order(
                self.random.choice([Order::Retry, Order::Rebuild, Order::BuildNow, Order::Cancel]).unwrap(),
            ),
            6..8 => Change::Withdrawal(Some(target).filter(|_| self.random.bool())),
            _ => Change::Everyone(Some(target).filter(|_| !self.one_in(if own { 2 } else { 15 }))),
        };
        let nature = release.map(|id| self.operator.releases[&id].nature);
        self.witness.note("publish", format!("{model} own={own} {nature:?} {change:?}"));
        let message = self.operator.publish(own, &model, change);
        if !is_lost {
            self.receive(&message);
        }
    }

    fn any_order(&mut self) {
        let (model, now) = (self.any_model(), self.random.bool());
        let request = match self.random.u8(..16) {
            0..3 => Request::Rollback { model, runtime: self.one_in(4).then(|| name("second")) },
            3..5 => Request::Retry { model, now },
            5..7 => Request::Rebuild { model, now },
            7..10 => Request::Unpin { model },
            10 => Request::Activate { model },
            11 => Request::Remove { model },
            12 => Request::Hold { name: name("app"), milliseconds: self.random.u64(..=86_400_000) },
            13 => Request::Release { name: None },
            _ => Request::Install(self.any_installation(model, now).into()),
        };
        self.order(request);
    }

    fn any_installation(&mut self, model: Name, now: bool) -> Installation {
        let earlier = self.operator.earlier_release(&model, &mut self.random).filter(|_| self.one_in(3));
        let id = earlier.unwrap_or_else(|| self.operator.release(&model, false, &mut self.random));
        let (release, from_a_folder) = (self.operator.releases[&id].clone(), self.random.bool());
        if !from_a_folder {
            // Whoever may use the socket needs no signature for a model of their own.
            self.operator.vouch_for(id);
        }
        let url = (from_a_folder && self.random.bool()).then(|| "https://models.example".into());
        for file in release.manifest.files().iter().filter(|_| url.is_none()) {
            let _ = self.board.disk.add_blob(file.sha256);
        }
        self.witness.note("install", format!("{id:?} {:?}", release.nature));
        Installation {
            model,
            manifest: release.signed.text,
            signature: from_a_folder.then_some(release.signed.signature),
            supplements: if from_a_folder { release.supplements } else { vec![] },
            url,
            now,
            stage: self.one_in(6),
        }
    }

    fn any_mishap(&mut self) {
        let (event, detail) = match self.random.u8(..35) {
            0..4 => {
                let reboot = self.random.bool();
                return self.restart(self.world.config.clone(), reboot);
            }
            4 => {
                let config = self.any_config();
                return self.restart(config, false);
            }
            5..10 => {
                self.board.disk.writes_left = Some(self.random.u32(..12));
                ("power will fail", format!("after {:?} writes", self.board.disk.writes_left))
            }
            10..14 => {
                let runtime = name(if self.one_in(4) { "second" } else { "default" });
                self.board.replace_runtime(&runtime, false, &mut self.random);
                let facts = self.board.runtimes[&runtime].facts.as_ref();
                let found = facts.map(|facts| (facts.class.name(), facts.environment.cudnn.clone()));
                ("runtime replaced", format!("{runtime} {found:?}"))
            }
            14..17 => {
                let engines = self.board.disk.stored_slots.values().flat_map(|stored| &stored.engines);
                let files = engines.map(|engine| engine.sha256).chain(self.board.disk.blobs.iter().copied());
                let Some(file) = self.random.choice(files.collect::<Vec<_>>()) else { return };
                self.board.disk.rot(file, self.random.bool());
                ("rot", format!("{file:?} {:?}", self.board.disk.rotten_engines))
            }
            17 if self.one_in(2) => {
                self.witness.note("ledger lost", String::new());
                self.board.disk.ledger = Default::default();
                return self.restart(self.world.config.clone(), true);
            }
            18..22 => {
                self.board.disk.is_full = !self.board.disk.is_full && self.one_in(3);
                ("disk", format!("full={}", self.board.disk.is_full))
            }
            22..25 => {
                self.board.wall_clock = Some(self.random.i64(0..4_000_000_000)).filter(|_| !self.one_in(3));
                ("clock jump", format!("{:?}", self.now().local))
            }
            32.. => {
                self.app_is_down = !self.app_is_down;
                ("app", format!("down={}", self.app_is_down))
            }
            25..27 => {
                self.collect_garbage(true);
                ("gc", String::new())
            }
            _ => {
                self.readings = Readings {
                    quiet: if self.one_in(4) { Quiet::Busy("busy".into()) } else { Quiet::Yes },
                    available: Some(if self.one_in(8) {
                        100 << 20
                    } else if self.one_in(8) {
                        1200 << 20
                    } else {
                        6 << 30
                    }),
                    celsius: Some(if self.one_in(8) { 95.0 } else { 50.0 }),
                    ..Readings::default()
                };
                ("sensors", format!("{:?}", self.readings))
            }
        };
        self.witness.note(event, detail);
    }
}
