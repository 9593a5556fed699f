//! The agent's main loop without threads, on the simulated board. Every change of state is the product's own.

use crate::board::Board;
use crate::jobs::Job;
use crate::operator::{DEVICE, FLEET, KEY, Message, Operator, name};
use crate::rules::Witness;
use fastrand::Rng;
use jiff::{Timestamp, tz::TimeZone};
use std::collections::BTreeMap;
use std::sync::Arc;
use stoker::base::{Code, Digest, Name, Result, document::Document};
use stoker::config::Config;
use stoker::decide::gate::{Admission, Now};
use stoker::decide::readings::Readings;
use stoker::decide::{Step, Task, World, schedule};
use stoker::protocol::command::Request;
use stoker::protocol::desired::Accepted;
use stoker::protocol::envelope;
use stoker::reconcile;
use stoker::reconcile::{Host, orders, outcomes};
use stoker::records::{Engine, HistoryEvent, Slot, StoredSlot};
use stoker::store::gc;

#[derive(Default)]
pub struct Device {
    pub random: Rng,
    pub board: Board,
    pub operator: Operator,
    pub witness: Witness,
    pub readings: Readings,
    /// The same inputs give the same plan.
    pub builds_reproducibly: bool,
    pub is_short_of_room: bool,
    pub has_a_set: bool,
    pub app_is_down: bool,
    // The rest is lost when the agent stops.
    pub world: World,
    pub steps: BTreeMap<Slot, Step>,
    pub running: BTreeMap<Slot, Job>,
    pub accepted: [Option<Accepted>; 2],
}

impl Host for Device {
    fn world(&self) -> &World {
        &self.world
    }

    fn world_mut(&mut self) -> &mut World {
        &mut self.world
    }

    fn now(&self) -> Now {
        let local = |seconds| Timestamp::from_second(seconds).unwrap().to_zoned_datetime(TimeZone::UTC);
        Now { moment: self.board.uptime, local: self.board.wall_clock.map(local) }
    }

    fn adopt_wishes(&mut self) {
        orders::follow_fleet(self, &self.accepted.clone(), &name(DEVICE));
    }

    fn record(&mut self, slot: Option<&Slot>, _: Option<&Name>, event: HistoryEvent, detail: String) {
        self.witness.note(
            &event.to_string(),
            format!("{} {detail}", slot.map(crate::rules::show).unwrap_or_default()),
        );
    }

    fn save_ledger(&mut self) -> Result<()> {
        let disk = &mut self.board.disk;
        if disk.ledger != self.world.ledger {
            disk.write(true)?;
            (disk.ledger, disk.uptime) = (self.world.ledger.clone(), self.board.uptime);
        }
        Ok(())
    }

    fn save_ledger_if_possible(&mut self) {
        let _ = self.save_ledger();
    }

    fn accept<T: Document>(&mut self, text: &str) -> Result<Digest> {
        let id = Digest::of(text.as_bytes());
        self.board.disk.write(true)?;
        self.board.disk.documents.insert(id, text.into());
        Ok(id)
    }

    fn load_slot(&mut self, slot: &Slot) -> Result<StoredSlot> {
        Ok(self.board.disk.stored_slots.get(slot).cloned().unwrap_or_default())
    }

    fn save_record(&mut self, engine: &Engine) -> Result<()> {
        self.board.disk.write(true)?;
        let engines = &mut self.board.disk.stored_slots.entry(Slot::of(engine)).or_default().engines;
        engines.retain(|other| (other.release, other.sha256) != (engine.release, engine.sha256));
        engines.push(engine.clone());
        engines.sort_by_key(|engine| engine.sequence);
        Ok(())
    }

    fn is_visibly_damaged(&self, engine: &Engine) -> bool {
        self.board.disk.rotten_engines.get(&(Slot::of(engine), engine.id())) == Some(&true)
            || self.members_of(engine).iter().any(|member| self.is_visibly_damaged(member))
    }

    fn activate(&mut self, engine: &Engine) -> Result<()> {
        self.board.disk.write(false)?;
        self.check_may_go_live(engine);
        self.board.disk.stored_slots.get_mut(&Slot::of(engine)).unwrap().current = Some(engine.id());
        Ok(())
    }

    fn remove_slot(&mut self, slot: &Slot) -> Result<()> {
        self.board.disk.write(false)?;
        self.board.disk.stored_slots.remove(slot);
        Ok(())
    }
}

impl Device {
    /// Starts the agent anew from the disk. A reboot also loses the uptime that was not saved.
    pub fn restart(&mut self, config: Arc<Config>, reboot: bool) {
        self.witness.note(if reboot { "reboot" } else { "restart" }, String::new());
        fn stored<T: Document>(documents: &BTreeMap<Digest, String>) -> BTreeMap<Digest, T> {
            let of_kind =
                documents.iter().filter(|(_, text)| text.contains(&format!("\"kind\":\"{}\"", T::KIND)));
            of_kind.map(|(id, text)| (*id, T::parse(text.as_bytes()).unwrap())).collect()
        }
        let disk = &mut self.board.disk;
        disk.is_off = false;
        if reboot {
            self.board.uptime = disk.uptime;
        }
        self.world = World {
            config,
            ledger: disk.ledger.clone(),
            releases: stored(&disk.documents),
            supplements: stored(&disk.documents),
            stored_slots: disk.stored_slots.clone(),
            held: disk.blobs.clone(),
            ..World::default()
        };
        self.world.follow_links();
        (self.steps, self.running) = Default::default();
        let desired = disk.desired.clone();
        self.accepted = [false, true].map(|own| self.open(own, desired[usize::from(own)].as_ref()?).ok());
        self.adopt_wishes();
    }

    fn open(&self, own: bool, payload: &[u8]) -> Result<Accepted> {
        let signed = envelope::unseal(payload)?;
        let accepted = Accepted { desired: KEY.as_trusted().open(&signed)?, id: signed.id() };
        accepted.check_address(&name(FLEET), own.then(|| name(DEVICE)).as_ref()).map(|()| accepted)
    }

    pub fn receive(&mut self, message: &Message) {
        let index = usize::from(message.own);
        let received = self.open(message.own, &message.payload).and_then(|accepted| {
            if accepted.supersedes(self.accepted[index].as_ref())? {
                self.board.disk.write(true)?;
                self.board.disk.desired[index] = Some(message.payload.clone());
                self.accepted[index] = Some(accepted);
                self.world.ledger.retry_downloads(|_| true);
                self.adopt_wishes();
            }
            Ok(())
        });
        let code = received.err().map(|error| error.code);
        self.witness.note(if code.is_some() { "refused" } else { "desired" }, format!("{code:?}"));
        if !matches!(code, Some(Code::DiskFull | Code::IoFailed)) {
            self.witness.delivered(message);
        }
    }

    pub fn probe(&mut self) {
        if self.world.probes != self.board.runtimes {
            self.world.probes = self.board.runtimes.clone();
            self.adopt_wishes();
        }
    }

    pub fn order(&mut self, request: Request) {
        if request.needs_runtimes() {
            self.probe();
        }
        if let Request::Activate { model } = &request {
            let model = self.world.set_of(model).unwrap_or(model);
            let slots = self.world.slots().into_iter().filter(|slot| slot.model == *model);
            self.witness.unstaged.extend(slots.filter_map(|slot| self.world.view(&slot).wanted()));
        }
        let shown: String = format!("{request:?}").chars().take(90).collect();
        self.world.held = self.board.disk.blobs.clone();
        let obeyed = orders::obey(self, &KEY.as_trusted(), request);
        self.witness.note(if obeyed.is_ok() { "obeyed" } else { "declined" }, format!("{shown} {obeyed:?}"));
        self.save_ledger_if_possible();
    }

    pub fn end_job(&mut self, slot: &Slot) {
        let Job { task, key, outcome, .. } = self.running.remove(slot).unwrap();
        let outcome = outcome.unwrap();
        self.world.held = self.board.disk.blobs.clone();
        if outcomes::casts_doubt_on_runtime(&task, &outcome) {
            self.probe();
        }
        outcomes::job_ended(self, slot, &task, &key, outcome);
    }

    /// One turn of the main loop.
    pub fn reconcile(&mut self) {
        for turn in 0.. {
            assert!(turn < 100, "unbounded: the main loop spins");
            for slot in self.world.slots().iter().filter(|_| !self.app_is_down).collect::<Vec<_>>() {
                outcomes::apps_looked_for(self, slot, &[]);
            }
            let before = std::mem::take(&mut self.steps);
            let (steps, settled_some) = reconcile::schedule::decide_again(self, |_| true, before);
            self.steps = steps;
            for (slot, job) in &mut self.running {
                job.is_cancelled |= self.steps.get(slot).and_then(Step::task) != Some(&job.task);
            }
            if settled_some {
                self.collect_garbage(self.is_short_of_room);
            }
            if !self.start_what_may_start() || self.board.disk.is_off {
                break;
            }
        }
        self.save_ledger_if_possible();
        if self.board.disk.is_off {
            self.restart(self.world.config.clone(), true);
            return self.reconcile();
        }
        self.check_state();
    }

    /// Returns whether something changed that deciding depends on.
    fn start_what_may_start(&mut self) -> bool {
        let (now, mut changed) = (self.now(), false);
        for (slot, task) in schedule::agenda(&self.world, &self.steps) {
            if !self.running.contains_key(&slot) {
                reconcile::memory::step_down_ahead(self, &slot, &task, &self.readings.clone());
            }
            let view = self.world.view(&slot);
            if (self.running.contains_key(&slot) && !task.overtakes_own_job())
                || matches!(view.admit(&task, &now, &self.readings), Admission::Wait { .. })
            {
                continue;
            }
            if let Some((other, job)) =
                self.running.iter_mut().find(|(_, job)| job.task.shares_lane_with(&task))
            {
                job.is_cancelled |= view.takes_over(&task, &self.world.view(other), &job.task, false, &now);
                continue;
            }
            let progress = match &task {
                Task::Fetch { files, .. } => {
                    self.collect_garbage(self.is_short_of_room);
                    files.iter().filter(|file| self.board.disk.blobs.contains(&file.sha256)).count() as u64
                }
                _ => 0,
            };
            self.check_may_start(&slot, &task);
            if matches!(task, Task::Switch { .. }) {
                self.world.entry_mut(&slot).down_before =
                    Vec::from_iter(self.app_is_down.then(|| name("viewer")));
            }
            match reconcile::schedule::start(self, &slot, &task, progress, Ok(())) {
                Some(key) => {
                    drop(self.running.insert(slot.clone(), Job::new(&self.world.view(&slot), task, key)))
                }
                None => changed = true,
            }
        }
        changed
    }

    /// Removes what the store's collector would choose.
    pub fn collect_garbage(&mut self, everything: bool) {
        let disk = &mut self.board.disk;
        for (engine, _) in gc::spare_engines(&self.world).iter().filter(|(_, surplus)| *surplus || everything)
        {
            if disk.write(false).is_err() {
                return;
            }
            for stored in [&mut self.world.stored_slots, &mut disk.stored_slots]
                .into_iter()
                .filter_map(|all| all.get_mut(&Slot::of(engine)))
            {
                stored.engines.retain(|other| other.id() != engine.id());
            }
        }
        if disk.is_off {
            return;
        }
        if everything {
            let files = gc::files_in_use(&self.world);
            disk.blobs.retain(|sha256| files.contains(sha256));
        }
        let releases = gc::releases_in_use(&self.world);
        let loose = self.world.releases.extract_if(.., |id, _| !releases.contains(id)).map(|(id, _)| id);
        let supplements = self.world.supplements.extract_if(.., |_, each| !releases.contains(&each.release));
        loose.chain(supplements.map(|(id, _)| id)).for_each(|id| drop(disk.documents.remove(&id)));
        self.world.held = disk.blobs.clone();
    }
}
