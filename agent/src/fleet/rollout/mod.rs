//! Takes a release to a fleet: builders, then canaries, then waves. Each step is in the fleet file
//! before it is published, so the same command resumes an interrupted rollout.

pub mod builders;
mod canaries;
mod cautions;
mod dry_run;
mod host_check;
mod hosting;
mod options;
mod outcome;
mod tally;
mod waves;
mod widening;

use super::editor::Editor;
use super::failure::{Failure, by_cause};
use super::file::{Contents, FleetFile};
pub use super::file::{Record, Step};
use super::forecast::{self, Release};
use super::serve::Server;
use crate::base::{Code, Error, Name, Result, text};
use crate::protocol::desired::{Rule, Target};
use crate::protocol::question::Ask;
use crate::protocol::report::Report;
use cautions::cautions;
pub(crate) use dry_run::DryRun;
use host_check::check_host;
pub use hosting::Hosting;
pub use options::Options;
pub use outcome::{Build, Ending, Event, Group, Outcome};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
pub use tally::Allowance;
use tally::Goal;
use widening::refuse_widening;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const READ_FILE_EVERY: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// More ids than this would not fit one message, so a halt then leaves its last wave open.
const REACHED_LIMIT: usize = 1500;

enum Stop {
    Failures(BTreeMap<Name, Error>),
    Late(Vec<Name>),
    Broken(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

/// One run of `fleet rollout`.
pub struct Rollout<'a> {
    editor: Editor<'a>,
    release: Release,
    options: &'a Options,
    tell: &'a mut dyn FnMut(Event),
    outcome: Outcome,
    seen_online: BTreeSet<Name>,
    /// The devices that had to be asked about the model.
    left_out: BTreeSet<Name>,
    file_read_at: Instant,
}

fn superseded() -> Error {
    error!(Cancelled, "another command has replaced or withdrawn this rollout")
}

fn own_record<'c>(contents: &'c mut Contents, release: &Release) -> Result<&'c mut Record> {
    let record = contents.rollouts.get_mut(&release.manifest.name);
    record
        .filter(|record| record.target.release == Some(release.id) && !record.is_stopped())
        .ok_or_else(superseded)
}

impl<'a> Rollout<'a> {
    pub fn new(
        editor: Editor<'a>,
        release: Release,
        options: &'a Options,
        tell: &'a mut dyn FnMut(Event),
    ) -> Self {
        let outcome = Outcome {
            name: release.manifest.name.clone(),
            version: release.manifest.version.clone(),
            release: release.id,
            device: None,
            generation: 0,
            outcome: Ending::Published,
            builds: Vec::new(),
            canaries: Vec::new(),
            done: Vec::new(),
            unfinished: Vec::new(),
            offline: Vec::new(),
            staged: options.stage,
            pinned: Vec::new(),
            too_old: Vec::new(),
            failures: Vec::new(),
            cleared_rules: Vec::new(),
            warnings: Vec::new(),
            error: None,
        };
        Self {
            editor,
            release,
            options,
            tell,
            outcome,
            seen_online: BTreeSet::new(),
            left_out: BTreeSet::new(),
            file_read_at: Instant::now(),
        }
    }

    fn model(&self) -> &Name {
        &self.release.manifest.name
    }

    fn goal(&self, staged: bool) -> Goal<'_> {
        Goal {
            release: &self.release,
            signer: self.editor.key.id(),
            generation: self.outcome.generation.into(),
            staged,
        }
    }

    fn warn(&mut self, warnings: Vec<Error>) {
        for warning in warnings {
            if !self.outcome.warnings.contains(&warning) {
                tracing::warn!("{warning}");
                self.outcome.warnings.push(warning);
            }
        }
    }

    /// Uploads the release, and sees that the host has it.
    fn target(&mut self) -> Result<Target> {
        self.editor.contents.refuse_reused_version(self.model(), &self.outcome.version, self.release.id)?;
        let hosting = &self.options.hosting;
        let target = hosting.target(&self.release, self.options.stage)?;
        if !self.options.skip_checks {
            self.warn(check_host(self.editor.config, &self.release, &target, hosting.serve)?);
        }
        Ok(target)
    }

    fn check_trust(&mut self, is_addressed: impl Fn(&Contents, &Report) -> bool) -> Result<()> {
        if self.options.skip_checks {
            Ok(())
        } else {
            self.editor.check_trust(&self.release.signers, is_addressed)
        }
    }

    /// The device's own document outranks the fleet's until `fleet unpin`.
    pub fn pin(mut self, device: &Name) -> Result<Outcome> {
        self.check_trust(|_, report| report.device == *device)?;
        let caution = match self.editor.observer.census.report_of(device) {
            Some(report) => {
                self.release.too_new_for(report).inspect(|_| self.outcome.too_old.push(device.clone()))
            }
            None => Some(error!(UnknownDevice, "it has not reported; check its id")),
        };
        self.warn(Vec::from_iter(caution.map(|caution| caution.about(device))));
        let (model, target) = (self.model().clone(), self.target()?);
        self.editor.change(|contents| Ok(contents.section_mut(Some(device)).models.insert(model, target)))?;
        let generation = self.editor.contents.section(Some(device)).map_or(0, |section| section.generation);
        Ok(Outcome { device: Some(device.clone()), generation, ..self.outcome })
    }

    pub fn run(mut self) -> Result<Outcome> {
        let (options, model) = (self.options, self.model().clone());
        refuse_widening(&self.editor.contents, &self.release, options)?;
        self.check_trust(|file, report| forecast::is_addressed(report, file, &model, &options.select))?;
        self.ask_where_left_out(|_| true)?;
        let (census, file) = (&self.editor.observer.census, &self.editor.contents);
        let queues = builders::candidates(census, file, &self.release, options)?;
        self.outcome.pinned = forecast::left_alone(census, file, &model, &options.select);
        self.outcome.too_old = forecast::too_old(census, file, &self.release, &options.select);
        self.warn(cautions(census, file, &self.release, &options.select, Some(&self.editor.key.id())));
        let canaries = options.has_canaries().then(|| self.choose_canaries()).transpose()?;
        let is_watched = options.is_watched();
        if is_watched && self.members().is_empty() {
            fail!(
                UnknownDevice,
                "no device that is online would take this release, so there is nothing to watch"
            );
        }
        let (release, target) = (self.release.id, self.target()?);
        if options.hosting.serve {
            let server = Server::open(&self.editor.config.mqtt, vec![self.release.folder.0.clone()])?;
            std::thread::spawn(|| server.run());
        }
        if !is_watched && queues.is_empty() {
            self.commit(target)?;
            return Ok(self.outcome);
        }
        let from_percent = self.editor.change(|contents| {
            refuse_widening(contents, &self.release, options)?;
            contents.readmit(&model, release);
            let resumes = |old: &Record| {
                old.target.release == Some(release)
                    && old.select == options.select
                    && old.target.stage == target.stage
                    && old.step != Step::Withdrawn
            };
            if !contents.rollouts.get(&model).is_some_and(resumes) {
                contents.settle_rollout(&model);
            }
            let record = contents
                .rollouts
                .entry(model)
                .or_insert_with(|| Record::new(options.select.clone(), target.clone()));
            if record.step == Step::Halted {
                (record.step, record.failures) = (Step::Waves, Vec::new());
            }
            record.target = target.clone();
            record.plan_steps(options.has_waves() || (options.has_canaries() && record.canaries.is_empty()));
            Ok(record.percent)
        })?;
        self.take_steps(target, queues, canaries, from_percent, is_watched)
            .or_else(|stop| self.stop(stop))?;
        Ok(self.outcome)
    }

    fn take_steps(
        &mut self,
        mut target: Target,
        queues: BTreeMap<String, Vec<Name>>,
        canaries: Option<BTreeSet<Name>>,
        from_percent: Option<u8>,
        is_watched: bool,
    ) -> Result<(), Stop> {
        if from_percent.is_none() {
            self.build_once(queues)?;
            if target.supplements != Vec::from_iter(self.release.supplements.keys().copied()) {
                target = self.target()?;
            }
            self.update(|record| record.target = target.clone())?;
            canaries.map(|canaries| self.try_on_canaries(canaries)).transpose()?;
        }
        if is_watched {
            self.send_waves(from_percent.unwrap_or(0))?;
            self.outcome.outcome = Ending::Complete;
        }
        self.update(|_| ())?;
        Ok(self.commit(target)?)
    }

    fn commit(&mut self, target: Target) -> Result<()> {
        let (model, select) = (&self.release.manifest.name, &self.options.select);
        self.outcome.cleared_rules = self.editor.change(|contents| {
            // Again, since another command may have stopped it during the upload.
            refuse_widening(contents, &self.release, self.options)?;
            contents.readmit(model, self.release.id);
            let cleared = contents.rules_cleared_by(model, select);
            contents.complete_rollout(model, Rule { select: select.clone(), target });
            Ok(cleared)
        })?;
        self.outcome.generation = self.editor.contents.all.generation;
        Ok(())
    }

    /// Publishes a change, and sits out a broker that is away. `change` may run more than once.
    fn publish<T>(&mut self, change: impl Fn(&mut Contents, &Release) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match self.editor.change(|contents| change(contents, &self.release)) {
                Err(error)
                    if error.code != Code::Cancelled
                        && self.editor.observer.outage.is_some()
                        && started.elapsed() < self.options.timeout.duration() =>
                {
                    (self.tell)(Event::BrokerAway(&error));
                    self.editor.observer.listen(Duration::from_secs(1));
                }
                changed => return changed,
            }
        }
    }

    fn update<T>(&mut self, change: impl Fn(&mut Record) -> T) -> Result<T> {
        let outcome = self.publish(|contents, release| own_record(contents, release).map(&change))?;
        self.outcome.generation = self.editor.contents.all.generation;
        Ok(outcome)
    }

    /// Hears the fleet for a moment, mends a broker that came back empty, and heeds other commands.
    fn listen(&mut self) -> Result<()> {
        self.editor.observer.listen(LOOK_EVERY);
        if std::mem::take(&mut self.editor.observer.has_reconnected) {
            self.editor.observer.listen(Duration::from_secs(1));
            self.publish(|contents, release| own_record(contents, release).map(drop))?;
        } else if self.file_read_at.elapsed() > READ_FILE_EVERY {
            (self.editor.contents, self.file_read_at) =
                (FleetFile::read(self.editor.config)?.contents, Instant::now());
            own_record(&mut self.editor.contents, &self.release)?;
        }
        Ok(())
    }

    /// A report that has no room for every model says nothing about this one, so those devices are asked.
    fn ask_where_left_out(&mut self, is_wanted: impl Fn(&Name) -> bool) -> Result<()> {
        let (model, Editor { observer, contents, key, .. }) = (&self.release.manifest.name, &mut self.editor);
        let audience = forecast::audience(&observer.census, contents, model, &self.options.select);
        let before: BTreeMap<_, _> = audience
            .filter(|report| report.leaves_out(model) || self.left_out.contains(&report.device))
            .filter(|report| is_wanted(&report.device) && observer.census.is_online(&report.device))
            .map(|report| (report.device.clone(), report.clone()))
            .collect();
        let asked = before.keys().cloned().collect();
        for (id, answer) in observer.ask(key, &asked, (Ask::Why, Some(model)), ANSWER_WITHIN)? {
            let report = observer.census.devices.get_mut(&id).and_then(|device| device.report.as_deref_mut());
            // A report that has come meanwhile, and has the model, may be newer than the answer.
            if let Some(report) = report.filter(|it| it.leaves_out(model) || before.get(&id) == Some(it)) {
                report.generation = report.generation.max(answer.report.generation);
                report.models.retain(|status| status.name != *model);
                report.models.extend(answer.report.models);
            }
        }
        self.left_out.extend(asked);
        Ok(())
    }

    fn note_failures(&mut self, failed: &BTreeMap<Name, Error>) {
        let subject = Some((&self.outcome.name, Some(&self.outcome.version)));
        self.outcome.failures = by_cause(failed.iter().map(|(id, error)| (id, subject, error)));
    }

    fn stop(&mut self, stop: Stop) -> Result<()> {
        let (ending, error) = match stop {
            Stop::Broken(error) => (Ending::Unfinished, error),
            Stop::Late(devices) => {
                let late = text::excerpt(&text::join(&devices, ", "));
                self.outcome.unfinished = devices;
                let timeout = self.options.timeout;
                (
                    Ending::Unfinished,
                    error!(TimedOut, "{late} had not finished after {timeout}; the same command resumes"),
                )
            }
            Stop::Failures(failed) => {
                self.note_failures(&failed);
                self.halt()?
            }
        };
        (self.outcome.outcome, self.outcome.error) = (ending, Some(error));
        self.outcome.generation = self.editor.contents.all.generation;
        Ok(())
    }

    /// Before the first wave, the release is withdrawn. After it, those that run it keep it, and no other gets it.
    fn halt(&mut self) -> Result<(Ending, Error)> {
        self.ask_where_left_out(|_| true)?;
        let (failures, done) = (self.outcome.failures.clone(), self.running_it());
        let step = self.update(|record| record.step)?;
        self.publish(|contents, release| {
            let Some(record) = contents.rollouts.get_mut(&release.manifest.name) else {
                return Err(superseded());
            };
            record.failures = failures.clone();
            if step != Step::Waves {
                contents.withdraw_rollout(&release.manifest.name);
                return Ok(());
            }
            record.step = Step::Halted;
            if done.len() <= REACHED_LIMIT {
                record.reached = done.iter().filter(|id| !record.canaries.contains(id)).cloned().collect();
                record.up_to_rank = None;
            }
            Ok(())
        })?;
        let cause = |failure: &Failure| {
            format!("{} on {}", failure.code, text::excerpt(&text::join(&failure.devices, ", ")))
        };
        let (causes, model) = (text::join(failures.iter().map(cause), "; "), self.model());
        if step == Step::Waves {
            let advice = format!("the same command resumes, and `stoker fleet rollback {model}` goes back");
            return Ok((Ending::Halted, error!(Halted, "too many failures ({causes}); {advice}")));
        }
        let tried = if step == Step::Build { "builder" } else { "canaries" };
        Ok((
            Ending::Withdrawn,
            error!(Halted, "the release failed on its {tried}, and is withdrawn ({causes})"),
        ))
    }
}
