//! Stand-ins for the slow work: the file host, the builder, the GPU and the app.

use crate::device::Device;
use crate::operator::{KEY, Nature, Plan as TruePlan, name};
use stoker::base::{Code, Digest, Error, FileRef, Result, document::Document};
use stoker::decide::{Plan, Task, View};
use stoker::fetch::Setback;
use stoker::reconcile::outcomes::Done;
use stoker::reconcile::{Assignment, Host, open_document};
use stoker::records::engine::{BuildRecord, Outcome, TestRecord};
use stoker::records::{Engine, HistoryEvent, Slot};
use stoker::release::{Manifest, Supplement};
use stoker::runtime::{BuilderKind, Facts};

pub struct Job {
    pub task: Task,
    pub key: String,
    assignment: Assignment,
    pub is_cancelled: bool,
    /// The work is done and on disk, and the main loop has not heard of it yet.
    pub outcome: Option<Result<Done, Setback>>,
}

impl Job {
    pub fn new(view: &View, task: Task, key: String) -> Self {
        Self { assignment: view.assign(&task), task, key, is_cancelled: false, outcome: None }
    }
}

/// The ways in which a task can fail that count as an attempt.
pub fn faults_of(task: &Task) -> &'static [Code] {
    use Code::*;
    match task {
        _ if task.uses_network() => &[Unreachable, DownloadFailed, FileMissing, AccessDenied, HashMismatch],
        Task::Build { .. } => &[OutOfMemory, BuilderCrashed, RuntimeBroken, TimedOut, SaveFailed],
        Task::Test { .. } => &[OutOfMemory, BuilderCrashed, RuntimeBroken, TimedOut, TooSlow],
        Task::Announce { .. } => &[HookFailed, NotConfirmed],
        _ => &[IoFailed, PermissionDenied],
    }
}

fn failure<T>(code: Code, message: &str) -> Result<T> {
    Err(Error::new(code, message))
}

impl Device {
    pub fn work(&mut self, slot: &Slot, fault: Option<Error>) {
        let mut job = self.running.remove(slot).unwrap();
        let outcome = match fault {
            _ if job.is_cancelled && self.random.u8(..4) > 0 => failure(Code::Cancelled, "cancelled"),
            Some(fault) => Err(fault),
            None => self.carry_out(&job.task, &job.assignment),
        };
        job.outcome = Some(outcome.map_err(Into::into));
        self.running.insert(slot.clone(), job);
    }

    fn carry_out(&mut self, task: &Task, job: &Assignment) -> Result<Done> {
        let in_set = match task {
            Task::FetchRelease { release: id } | Task::FetchSupplement { id, .. } => job.document_in_set(*id),
            _ => None,
        };
        let is_held = in_set.is_some_and(|(_, file)| self.board.disk.blobs.contains(&file.sha256));
        if task.uses_network() && job.sources.is_empty() && !is_held {
            return failure(Code::NoSource, "there is nowhere to fetch it from");
        }
        Ok(match task {
            Task::FetchRelease { release } if in_set.is_some() => {
                let text = self.operator.releases[release].signed.text.clone();
                Done::Release(self.accept::<Manifest>(&text)?, Manifest::parse(text.as_bytes())?)
            }
            Task::Place { release, plan: Plan::Set(members) } => {
                self.add_engine(job.set_engine(*release, members)?, HistoryEvent::Gathered)?
            }
            Task::FetchRelease { release } => {
                let signed = self.operator.releases[release].signed.clone();
                let manifest: Manifest = open_document(&KEY.as_trusted(), &signed, *release)?;
                Done::Release(self.accept::<Manifest>(&signed.text)?, manifest)
            }
            Task::FetchSupplement { release, id } => {
                let mut served = self.operator.releases[release].supplements.iter();
                let signed = served.find(|signed| signed.id() == *id).unwrap().clone();
                let supplement = open_document(&KEY.as_trusted(), &signed, *id)?;
                Done::Supplement(self.accept::<Supplement>(&signed.text)?, supplement)
            }
            Task::Fetch { files, .. } => {
                let disk = &mut self.board.disk;
                let missing: Vec<_> =
                    files.iter().filter(|file| !disk.blobs.contains(&file.sha256)).collect();
                missing.iter().try_for_each(|file| disk.add_blob(file.sha256)).map(|()| Done::Fetched)?
            }
            Task::Build { release, .. } => self.build(job, *release)?,
            Task::Place { release, plan: Plan::Prebuilt(plan) } => {
                self.board.disk.verify(plan.file.sha256)?;
                self.add_engine(job.prebuilt_engine(*release, plan, &plan.header)?, HistoryEvent::Prebuilt)?
            }
            Task::Place { release, .. } => {
                let engine = job.twin_engine(*release)?;
                self.board.disk.verify(engine.sha256)?;
                self.add_engine(engine, HistoryEvent::Reused)?
            }
            Task::Audit { engine } => {
                let intact = !self.board.disk.is_rotten(&job.slot, engine);
                if !intact {
                    let _ = self.board.disk.verify(job.engine()?.sha256);
                }
                Done::Audited { engine: engine.clone(), intact }
            }
            Task::Test { engine } => Done::Tested { engine: engine.clone(), test: self.test(job)? },
            Task::Announce { engine } => {
                if self.app_is_down && job.audience.apps.contains(&name("viewer")) {
                    if !job.audience.may_be_down.contains(&name("viewer")) {
                        return failure(Code::NotConfirmed, "the app has gone since the switch");
                    }
                    self.witness.note("app_awaited", String::new());
                    return Ok(Done::Awaiting { engine: engine.clone(), down: vec![name("viewer")] });
                }
                let members = job.members()?.iter().map(|(member, _)| member);
                for plan in members.chain(Some(job.engine()?).filter(|engine| !engine.is_set())) {
                    self.load(job, plan)?;
                    if self.operator.releases[&plan.release].nature == Nature::BreaksTheApp {
                        return failure(Code::NotConfirmed, "the app died of it");
                    }
                }
                Done::Announced { engine: engine.clone(), confirmed: true }
            }
            Task::Switch { .. } | Task::Revert { .. } | Task::Follow { .. } | Task::Remove => {
                panic!("{task:?} is no job")
            }
        })
    }

    fn true_facts(&self, job: &Assignment) -> Result<Facts> {
        self.board.runtimes[&job.slot.runtime].facts.clone()
    }

    fn build(&mut self, job: &Assignment, release: Digest) -> Result<Done> {
        let (class, variant) = (self.true_facts(job)?.class, job.variant()?);
        self.board.disk.verify(variant.onnx.sha256)?;
        if class.tensorrt != job.facts()?.class.tensorrt {
            return failure(Code::RuntimeBroken, "the runtime changed during the build");
        }
        if self.operator.releases[&release].nature == Nature::Unbuildable {
            return failure(Code::UnsupportedOperator, "no TensorRT has this operator");
        }
        let same_again = FileRef::of(variant.engine_key(&class).to_string().as_bytes());
        let plan = if self.builds_reproducibly { same_again } else { self.operator.new_file() };
        self.operator.plans.insert(plan.sha256, TruePlan { class, works: true });
        self.operator.vouched.insert(plan.sha256);
        self.board.disk.add_blob(plan.sha256)?;
        let record = BuildRecord {
            builder: BuilderKind::Python,
            seconds: 1.0,
            workspace_mib: 64,
            contended: false,
            reproducible: None,
            shared_timings: None,
            memory: None,
            warnings: vec![],
        };
        self.add_engine(job.built_engine(release, plan, record)?, HistoryEvent::Built)
    }

    fn add_engine(&mut self, engine: Engine, event: HistoryEvent) -> Result<Done> {
        self.save_record(&engine)?;
        self.board.disk.rotten_engines.remove(&(Slot::of(&engine), engine.id()));
        Ok(Done::Stored(engine.into(), event))
    }

    /// A plan is native code, so even loading one needs a signature.
    fn load(&self, job: &Assignment, engine: &Engine) -> Result<Facts> {
        let facts = self.true_facts(job)?;
        self.check_vouched(engine);
        if self.board.disk.is_rotten(&Slot::of(engine), &engine.id()) {
            return failure(Code::PlanUnreadable, "the plan is damaged");
        }
        if self.operator.plans[&engine.sha256].class.tensorrt != facts.class.tensorrt {
            return failure(Code::VersionMismatch, "the plan is for another TensorRT");
        }
        Ok(facts)
    }

    fn test(&mut self, job: &Assignment) -> Result<TestRecord> {
        let (believed, engine) = (job.facts()?, job.engine()?);
        if !believed.has_gpu() {
            return Ok(TestRecord::new(Outcome::Unverified, believed));
        }
        let samples = job.manifest()?.samples.iter().flat_map(|sample| sample.files());
        samples.into_iter().try_for_each(|file| self.board.disk.verify(file.sha256))?;
        if !self.load(job, engine)?.has_gpu() {
            return failure(Code::RuntimeBroken, "the GPU is gone");
        }
        let nature = self.operator.releases[&engine.release].nature;
        if nature == Nature::GivesWrongOutputs || !self.operator.plans[&engine.sha256].works {
            return failure(Code::WrongOutputs, "its outputs are wrong");
        }
        self.witness.passed.push((Slot::of(engine), engine.id(), believed.clone()));
        Ok(TestRecord::new(Outcome::Matched, believed))
    }
}
