//! `fleet rollout`: checks a rollout, records it, and unless it is detached moves it on until it ends.

use super::cautions::cautions;
use super::host_check::check_host;
use super::leases::now;
use super::mover::{Means, Mover};
use super::notifier::Notifier;
use super::options::Options;
use super::outcome::{Ending, Event, Outcome, lateness, stoppage};
use super::upkeep::Upkeep;
use super::widening::refuse_widening;
use super::{builders, canaries, folders, patching};
use crate::advance::failure::by_cause;
use crate::advance::{Link, Next, Reason, Record, Step, Tally};
use crate::base::{Error, Name, Result, Span};
use crate::fleet::editor::Editor;
use crate::fleet::file::Contents;
use crate::fleet::forecast::{self, Release};
use crate::fleet::serve::Server;
use crate::protocol::desired::{Rule, Target};
use crate::protocol::report::Report;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const LEASE: Span = Span::minutes(1);

/// One run of `fleet rollout`.
pub struct Rollout<'a> {
    mover: Mover<'a>,
    release: Release,
    options: &'a Options,
    tell: &'a mut dyn FnMut(Event),
    notifier: Notifier,
    outcome: Outcome,
}

fn warn(known: &mut Vec<Error>, warnings: impl IntoIterator<Item = Error>) {
    for warning in warnings {
        if !known.contains(&warning) {
            tracing::warn!("{warning}");
            known.push(warning);
        }
    }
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
        let Options { hosting, skip_checks, .. } = options;
        let means = Means {
            hosting,
            releases: vec![release.folder.0.clone()],
            skip_checks: *skip_checks,
            serves_all: false,
            waits_for_transfers: false,
            lease: LEASE,
        };
        Self {
            mover: Mover::new(editor, means),
            release,
            options,
            tell,
            notifier: Notifier::default(),
            outcome,
        }
    }

    /// Uploads the release, and sees that the host has it.
    fn target(&mut self) -> Result<Target> {
        let (Editor { contents, config, .. }, outcome) = (&self.mover.editor, &mut self.outcome);
        contents.refuse_reused_version(&outcome.name, &outcome.version, self.release.id)?;
        warn(&mut outcome.warnings, patching::prepare(&self.mover.editor, &self.release, &[])());
        let hosting = &self.options.hosting;
        let target = hosting.target(&self.release, self.options.stage)?;
        if !self.options.skip_checks {
            warn(&mut outcome.warnings, check_host(config, &self.release, &target, hosting.serve)?);
        }
        Ok(target)
    }

    fn check_trust(&mut self, is_addressed: impl Fn(&Contents, &Report) -> bool) -> Result<()> {
        if self.options.skip_checks {
            Ok(())
        } else {
            self.mover.editor.check_trust(&self.release.signers, is_addressed)
        }
    }

    /// The device's own document outranks the fleet's until `fleet unpin`.
    pub fn pin(mut self, device: &Name) -> Result<Outcome> {
        self.check_trust(|_, report| report.device == *device)?;
        let caution = match self.mover.editor.observer.census.report_of(device) {
            Some(report) => {
                self.release.too_new_for(report).inspect(|_| self.outcome.too_old.push(device.clone()))
            }
            None => Some(error!(UnknownDevice, "it has not reported; check its id")),
        };
        warn(&mut self.outcome.warnings, caution.map(|caution| caution.about(device)));
        let (model, target, editor) = (self.outcome.name.clone(), self.target()?, &mut self.mover.editor);
        editor.change(|contents| Ok(contents.section_mut(Some(device)).models.insert(model, target)))?;
        let generation = editor.contents.section(Some(device)).map_or(0, |section| section.generation);
        Ok(Outcome { device: Some(device.clone()), generation, ..self.outcome })
    }

    pub fn run(mut self) -> Result<Outcome> {
        let (options, model) = (self.options, &self.outcome.name.clone());
        refuse_widening(&self.mover.editor.contents, &self.release, options)?;
        self.check_trust(|file, report| forecast::is_addressed(report, file, model, &options.select))?;
        self.notifier =
            Notifier::open(self.mover.editor.config, &options.recipients, &self.mover.editor.contents)?;
        self.mover.ask_where_left_out(model, &options.select)?;
        let (Editor { observer, contents: file, key, config, .. }, release) =
            (&self.mover.editor, &self.release);
        let (census, config) = (&observer.census, *config);
        let queues = builders::candidates(census, file, release, options)?;
        self.outcome.pinned = forecast::left_alone(census, file, model, &options.select);
        self.outcome.too_old = forecast::too_old(census, file, release, &options.select);
        self.outcome.cleared_rules = file.rules_cleared_by(model, &options.select);
        warn(&mut self.outcome.warnings, cautions(census, file, release, &options.select, Some(&key.id())));
        let canaries =
            options.has_canaries().then(|| canaries::choose(census, file, release, options)).transpose()?;
        let can_try =
            |it: &Report| census.is_online(&it.device) && !it.as_candidate(model).classes.is_empty();
        let has_taker = forecast::takers(census, file, release, &options.select).any(can_try);
        if options.is_watched() && !options.detach && !has_taker {
            fail!(
                UnknownDevice,
                "no device that is online would take this release, so there is nothing to watch"
            );
        }
        let target = self.target()?;
        if options.hosting.serve {
            let server = Server::open(&config.mqtt, vec![self.release.folder.0.clone()])?;
            std::thread::spawn(|| server.run());
        }
        if !options.is_watched() && queues.is_empty() {
            self.publish_at_once(target)?;
        } else {
            let record = self.record(target, queues, canaries.unwrap_or_default())?;
            self.notify();
            self.outcome.outcome = if options.detach { self.detach(&record) } else { self.attend(record) };
            self.outcome.warnings.extend(self.notifier.follow(config, &self.mover.editor.contents));
        }
        if !matches!(self.outcome.outcome, Ending::Published | Ending::Complete) {
            self.outcome.cleared_rules.clear();
        }
        Ok(Outcome { generation: self.mover.editor.contents.all.generation, ..self.outcome })
    }

    fn publish_at_once(&mut self, target: Target) -> Result<()> {
        let (model, options) = (&self.release.manifest.name, self.options);
        self.outcome.cleared_rules = self.mover.editor.change(|contents| {
            // Again, since another command may have stopped it during the upload.
            refuse_widening(contents, &self.release, options)?;
            contents.readmit(model, self.release.id);
            let rule = Rule { select: options.select.clone(), target };
            // New links must not let in the late devices that are held back.
            let own =
                contents.rollouts.get_mut(model).filter(|record| record.is_for(&rule) && !options.force);
            if let Some(record) = own.filter(|it| it.step == Step::Late && it.holds_late()) {
                record.target = rule.target;
                return Ok(Vec::new());
            }
            let cleared = contents.rules_cleared_by(model, &rule.select);
            contents.complete_rollout(model, rule);
            Ok(cleared)
        })?;
        Ok(())
    }

    fn record(
        &mut self,
        target: Target,
        queues: BTreeMap<String, Vec<Name>>,
        canaries: Vec<Name>,
    ) -> Result<Record> {
        let (model, options) = (&self.release.manifest.name, self.options);
        let folder = folders::to_record(self.mover.editor.config, &self.release.folder.0)?;
        self.mover.editor.change(|contents| {
            refuse_widening(contents, &self.release, options)?;
            let record = contents.begin_rollout(model, Rule { select: options.select.clone(), target });
            (record.policy, record.progress.folder) = (Some(options.policy(record.policy.as_ref())), folder);
            record.repeat(canaries, now());
            if record.step == Step::Build {
                record.plan_builds(queues);
            }
            Ok(record.clone())
        })
    }

    /// What fails is tried again, and is a warning only if it still fails at the end.
    fn notify(&mut self) {
        self.notifier.follow(self.mover.editor.config, &self.mover.editor.contents);
    }

    fn detach(&mut self, record: &Record) -> Ending {
        self.outcome.canaries = record.canaries.clone();
        Ending::Detached
    }

    fn attend(&mut self, mut record: Record) -> Ending {
        record.progress.builds.iter().for_each(|build| (self.tell)(Event::of_build(build)));
        let mut tally = None;
        let (ending, error) = match self.follow(&mut record, &mut tally) {
            Err(error) => (Ending::Unfinished, Some(error)),
            Ok(()) if record.is_stopped() => {
                let (ending, error) = stoppage(&self.outcome.name, &record);
                (ending, Some(error))
            }
            Ok(()) if record.policy.as_ref().is_some_and(|policy| policy.wait) => (Ending::Complete, None),
            Ok(()) => (Ending::Published, None),
        };
        self.mover.give_up(&self.outcome.name);
        self.sum_up(&record, tally);
        self.outcome.error = error;
        ending
    }

    /// Keeps `record` and `tally` current until it has ended, whichever process ends it.
    fn follow(&mut self, record: &mut Record, tally: &mut Option<Tally>) -> Result<()> {
        let (model, timeout) = (self.outcome.name.clone(), self.options.timeout);
        let rule = Rule { select: record.select.clone(), target: record.target.clone() };
        let mut upkeep = Upkeep::default();
        loop {
            self.notify();
            let file = &self.mover.editor.contents;
            match file.rollouts.get(&model).filter(|found| found.is_for(&rule)) {
                Some(found) => record.clone_from(found),
                None if file.is_placed(&model, self.release.id, &rule.select) => {
                    record.up_to_rank = Some(u32::MAX);
                    *tally = None;
                    return Ok(());
                }
                None => fail!(Cancelled, "another command has replaced or withdrawn this rollout"),
            }
            let (warnings, tell) = (&mut self.outcome.warnings, &mut self.tell);
            let mut tell = |event: Event| match event {
                Event::Warning(warning) => warn(warnings, [warning.clone()]),
                event => tell(event),
            };
            let advanced = self.mover.advance(&model, &mut tell);
            if let Ok(Some(turn)) = &advanced {
                Event::of_turn(turn).into_iter().for_each(&mut tell);
                record.clone_from(&turn.record);
                // Once another process has stopped it, the devices no longer show how far it came.
                if turn.milestone.is_some() || !record.is_stopped() {
                    *tally = Some(turn.tally.clone());
                }
                match &turn.next {
                    Next::Wait(Reason::Late(_)) => return Ok(()),
                    Next::Wait(reason) if record.progress.overdue => return Err(lateness(reason, timeout)),
                    Next::Wait(_) => {}
                    _ => return Ok(()),
                }
            }
            let editor = &mut self.mover.editor;
            let is_away =
                |editor: &Editor| editor.observer.outage.is_some() || editor.observer.has_reconnected;
            if !is_away(editor) {
                advanced?;
            }
            let heard_at = Instant::now();
            while let Err(error) = upkeep.keep_up(editor, LOOK_EVERY) {
                if !is_away(editor) || heard_at.elapsed() > timeout.duration() {
                    return Err(error);
                }
                tell(Event::BrokerAway(&error));
            }
        }
    }

    /// `tally` is that of this command's last step, if no other process took a later one.
    fn sum_up(&mut self, record: &Record, tally: Option<Tally>) {
        let sight = self.mover.survey(&self.outcome.name, record, Some(&self.release)).sight();
        let (tally, outcome) = (tally.unwrap_or_else(|| sight.tally(record)), &mut self.outcome);
        let subject = Some((&outcome.name, Some(&outcome.version)));
        outcome.failures = match record.is_stopped() {
            true => record.failures.clone(),
            false => by_cause(tally.failed.iter().map(|(id, error)| (id, subject, error))),
        };
        outcome.builds = record.progress.builds.clone();
        outcome.canaries =
            if record.progress.queues.is_empty() { record.canaries.clone() } else { Vec::new() };
        outcome.unfinished = tally.unfinished();
        let counted: BTreeSet<_> =
            tally.done.iter().chain(tally.failed.keys()).chain(&tally.missing).collect();
        let away = sight.devices.iter().filter(|(id, it)| it.link != Link::Online && !counted.contains(id));
        outcome.offline = away.map(|(id, _)| id.clone()).collect();
        outcome.done = tally.done;
    }
}
