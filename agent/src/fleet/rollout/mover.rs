//! Carries out a rollout's steps. The attended command, `fleet advance` and the controller all go through here.

use super::errand::{Errand, Yield};
use super::host_check::check_host;
use super::hosting::Hosting;
use super::leases::{self, now};
use super::outcome::Event;
use super::survey::Survey;
use super::{folders, patching, plans};
use crate::advance::{self, Milestone, Next, Reason, Record, Sight, Step, Turn};
use crate::base::{Code, Digest, Error, Name, Result, Span};
use crate::config::Config;
use crate::fleet::editor::Editor;
use crate::fleet::forecast::{self, Release};
use crate::protocol::desired::Target;
use crate::protocol::question::Ask;
use crate::protocol::report::Report;
use crate::protocol::selector::Selector;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const ASK_CANARIES_EVERY: Duration = Duration::from_secs(2);
const ASK_LEFT_OUT_EVERY: Duration = Duration::from_secs(30);
const RENEW_LEASE_EVERY: Duration = Duration::from_secs(20);

/// What comes from the flags of whoever moves a rollout, and never from its record.
pub(crate) struct Means<'a> {
    pub hosting: &'a Hosting,
    /// Where else to look for a release's folder.
    pub releases: Vec<PathBuf>,
    pub skip_checks: bool,
    /// Every release is served through the broker, so a host may lack the builders' plans.
    pub serves_all: bool,
    /// Otherwise a step returns while a plan is fetched or uploaded, and a later one takes the result.
    pub waits_for_transfers: bool,
    /// How long `fleet status` takes a rollout to be moving after a step.
    pub lease: Span,
}

/// What only spares questions and transfers, so that losing it does no harm.
#[derive(Default)]
struct Notes {
    canaries_asked_at: Option<Instant>,
    left_out_asked_at: Option<Instant>,
    /// The devices whose reports had no room for the model.
    left_out: BTreeSet<Name>,
    working: BTreeSet<Name>,
    errand: Errand,
    leased: Option<(Digest, Instant)>,
}

/// Moves the rollouts of a fleet file on.
pub(crate) struct Mover<'a> {
    pub editor: Editor<'a>,
    means: Means<'a>,
    notes: BTreeMap<Name, Notes>,
}

impl<'a> Mover<'a> {
    pub fn new(editor: Editor<'a>, means: Means<'a>) -> Self {
        Self { editor, means, notes: BTreeMap::new() }
    }

    pub fn moving(&self) -> Vec<Name> {
        let moving = self.editor.contents.rollouts.iter().filter(|(_, record)| record.is_moving());
        moving.map(|(model, _)| model.clone()).collect()
    }

    /// Does all that is due. `None` if the model has no rollout, or no longer has.
    pub fn advance(&mut self, model: &Name, tell: &mut dyn FnMut(Event)) -> Result<Option<Turn>> {
        let (mut answers, mut has_asked) = (None, false);
        while let Some(record) = self.editor.contents.rollouts.get(model).cloned() {
            self.editor.observer.outage.clone().map_or(Ok(()), Err)?;
            self.renew_lease(model, &record);
            let release = folders::find(self.editor.config, &self.editor.keys, &record, &self.means.releases);
            if record.step == Step::Build {
                release.as_ref().map_err(Error::clone)?;
            }
            let notes = self.notes.entry(model.clone()).or_default();
            if notes.left_out_asked_at.is_none_or(|at| at.elapsed() > ASK_LEFT_OUT_EVERY) {
                self.ask_where_left_out(model, &record.select)?;
            }
            let survey = self.survey(model, &record, release.as_ref().ok());
            let judge = |(id, report): (Name, Report)| (id, survey.device(&report));
            let judged = answers.take().map(|reports: Vec<_>| reports.into_iter().map(judge).collect());
            let turn = advance::step(model, &record, &Sight { answers: judged, ..survey.sight() }, now());
            // A halt sends back whoever is not known to run the release.
            if turn.milestone == Some(Milestone::Halted) && !std::mem::replace(&mut has_asked, true) {
                self.ask_where_left_out(model, &record.select)?;
                continue;
            }
            if !self.save(model, &record, &turn.record, turn.next == Next::Commit)? {
                continue;
            }
            let notes = self.notes.entry(model.clone()).or_default();
            notes.working = turn.tally.working.iter().cloned().collect();
            // A new step asks at once.
            notes.left_out_asked_at.take_if(|_| turn.record.group() != record.group());
            tell_changes(model, &record, &turn.record, turn.milestone, tell);
            match &turn.next {
                Next::Collect { .. } | Next::Upload => {
                    if !self.transfer(model, &turn, release?, tell)? {
                        let reason = match turn.next {
                            Next::Collect { builder, .. } => Reason::Plan(builder),
                            _ => Reason::Upload,
                        };
                        return Ok(Some(Turn { next: Next::Wait(reason), ..turn }));
                    }
                }
                Next::AskCanaries => answers = Some(self.ask_canaries(model, &turn.record)?),
                Next::Wait(_) => return Ok(Some(turn)),
                Next::Commit | Next::Nothing => {
                    self.give_up(model);
                    return Ok(Some(turn));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn survey<'s>(
        &'s self,
        model: &'s Name,
        record: &'s Record,
        release: Option<&'s Release>,
    ) -> Survey<'s> {
        let Editor { observer, contents, key, .. } = &self.editor;
        Survey { census: &observer.census, file: contents, model, record, release, signer: key.id() }
    }

    /// Returns false, and changes nothing, if another process has changed the record since it was `read`.
    fn save(&mut self, model: &Name, read: &Record, record: &Record, commits: bool) -> Result<bool> {
        if record == read && !commits {
            return Ok(true);
        }
        // With the wrong key every device counts as failed, which must not withdraw the release.
        if !self.means.skip_checks {
            self.editor
                .check_trust(&[], |file, report| forecast::is_addressed(report, file, model, &read.select))?;
        }
        self.editor.change(|contents| {
            let is_current = contents.rollouts.get(model) == Some(read);
            if is_current {
                contents.record_step(model, record.clone(), commits);
            }
            Ok(is_current)
        })
    }

    /// Fetches a plan or uploads, as the turn asks. Returns whether that has ended.
    fn transfer(
        &mut self,
        model: &Name,
        turn: &Turn,
        release: Release,
        tell: &mut dyn FnMut(Event),
    ) -> Result<bool> {
        let (Editor { config, key, keys, contents, .. }, read) = (&self.editor, &turn.record);
        let (config, errand) = ((*config).clone(), &mut self.notes.entry(model.clone()).or_default().errand);
        let purpose = (turn.next.clone(), read.target.release, read.progress.generation);
        let Means { hosting, ref releases, skip_checks, serves_all, waits_for_transfers: waits, .. } =
            self.means;
        let brought = if let Next::Collect { class, builder } = turn.next.clone() {
            tell(Event::FetchingPlan { builder: &builder });
            let fingerprint = contents.devices.get(&builder).and_then(|device| device.fingerprint.clone());
            let order =
                plans::Order { config, key: (*key).clone(), keys: keys.clone(), builder, fingerprint, class };
            errand.pursue(purpose, waits, || move || order.collect(&release.folder).map(Yield::Plan))?
        } else {
            errand.pursue(purpose, waits, || {
                let (hosting, target) = (hosting.clone(), read.target.clone());
                let make_patches = patching::prepare(&self.editor, &release, releases);
                move || {
                    let mut warnings = Vec::from_iter(make_patches());
                    let target = hosting.renew(&release, target)?;
                    let checked =
                        (!skip_checks).then(|| check_plans(&config, &release, &target, &hosting, serves_all));
                    warnings.extend(checked.transpose()?.unwrap_or_default());
                    Ok(Yield::Upload { warnings, target })
                }
            })?
        };
        let mut record = read.clone();
        match (brought, &turn.next) {
            (Some(Yield::Plan(outcome)), Next::Collect { class, builder }) => {
                record.note_plan(class, builder, outcome)
            }
            (Some(Yield::Upload { target, warnings }), _) => {
                warnings.iter().for_each(|warning| tell(Event::Warning(warning)));
                record.target = target;
            }
            _ => return Ok(false),
        }
        if self.save(model, read, &record, false)? {
            tell_changes(model, read, &record, None, tell);
        }
        Ok(true)
    }

    fn ask_canaries(&mut self, model: &Name, record: &Record) -> Result<Vec<(Name, Report)>> {
        let (notes, Editor { observer, key, .. }) =
            (self.notes.entry(model.clone()).or_default(), &mut self.editor);
        observer.listen(
            notes
                .canaries_asked_at
                .map_or(Duration::ZERO, |at| ASK_CANARIES_EVERY.saturating_sub(at.elapsed())),
        );
        let canaries = record.canaries.iter().cloned().collect();
        let answers = observer.ask(key, &canaries, (Ask::Why, Some(model)), ANSWER_WITHIN)?;
        notes.canaries_asked_at = Some(Instant::now());
        let enrolled = answers.into_iter().filter(|(id, _)| observer.census.is_enrolled(id));
        Ok(enrolled.map(|(id, answer)| (id, answer.report)).collect())
    }

    /// A report that has no room for every model says nothing about this one, so those devices are asked.
    pub(super) fn ask_where_left_out(&mut self, model: &Name, select: &Selector) -> Result<()> {
        let notes = self.notes.entry(model.clone()).or_default();
        let Editor { observer, contents, key, .. } = &mut self.editor;
        let is_unsettled = |id| notes.left_out.contains(id) && notes.working.contains(id);
        let before: BTreeMap<_, _> = forecast::audience(&observer.census, contents, model, select)
            .filter(|report| report.leaves_out(model) || is_unsettled(&report.device))
            .filter(|report| observer.census.is_online(&report.device))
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
        notes.left_out_asked_at = Some(Instant::now());
        notes.left_out.extend(asked);
        Ok(())
    }

    fn renew_lease(&mut self, model: &Name, record: &Record) {
        let leased = &mut self.notes.entry(model.clone()).or_default().leased;
        let Some(release) = record.target.release.filter(|_| record.is_moving()) else { return };
        if leased.is_none_or(|(held, at)| held != release || at.elapsed() > RENEW_LEASE_EVERY) {
            leases::renew(self.editor.config, release, self.means.lease);
            *leased = Some((release, Instant::now()));
        }
    }

    /// This process no longer moves the model's rollout on.
    pub(super) fn give_up(&mut self, model: &Name) {
        if let Some((release, _)) = self.notes.remove(model).and_then(|notes| notes.leased) {
            leases::renew(self.editor.config, release, Span(0));
        }
    }
}

fn check_plans(
    config: &Config,
    release: &Release,
    target: &Target,
    hosting: &Hosting,
    serves_all: bool,
) -> Result<Vec<Error>> {
    match check_host(config, release, target, hosting.serve || serves_all) {
        Err(error) if serves_all && error.code == Code::NoSource => {
            Ok(vec![error!(NoSource, "the host lacks the builders' plans, so they go through the broker")])
        }
        checked => checked,
    }
}

fn tell_changes(
    model: &Name,
    before: &Record,
    record: &Record,
    milestone: Option<Milestone>,
    tell: &mut dyn FnMut(Event),
) {
    for build in record.progress.builds.iter().skip(before.progress.builds.len()) {
        tell(Event::of_build(build));
    }
    if let Some(milestone) = milestone {
        tell(Event::Reached { model, record, milestone });
    }
}
