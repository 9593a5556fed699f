//! Moves every rollout on: once for `fleet advance`, and for ever as `fleet controller`.

mod serving;

use super::dashboard::{Dashboard, View};
use super::editor::{self, Editor};
use super::rollout::{Event, Hosting, Means, Mover, Notifier, Recipients, Setback, Upkeep, stoppage};
use crate::advance::{Milestone, Next, Step, Turn};
use crate::base::{Error, Name, Result, Span};
use crate::config::{CommandLine, Config};
use crate::release::keys::SigningKey;
use serving::Serving;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A cron job that runs every hour keeps `fleet status` content.
const ADVANCE_LEASE: Span = Span::minutes(65);
const CONTROLLER_LEASE: Span = Span::minutes(1);

/// What a record does not hold. The comments are the `--help` text.
#[derive(clap::Args)]
pub struct Setup {
    /// Where releases are, if not where they were rolled out from; a release, or a folder of them
    #[arg(long, value_name = "DIR")]
    pub releases: Vec<PathBuf>,
    /// Copies $STOKER_RELEASE to the host, once the builders' plans are in it
    #[arg(long, value_name = "COMMAND")]
    pub upload: Option<CommandLine>,
    /// Lines of "PATH URL", read after --upload
    #[arg(long, value_name = "FILE", requires = "upload")]
    pub file_urls: Option<PathBuf>,
    #[command(flatten)]
    pub recipients: Recipients,
}

impl Setup {
    fn hosting(&self) -> Hosting {
        Hosting { upload: self.upload.clone(), file_urls: self.file_urls.clone(), ..Hosting::default() }
    }
}

/// One rollout in the JSON of `fleet advance`.
#[derive(serde::Serialize)]
pub(crate) struct Advanced {
    pub name: Name,
    pub version: Option<Name>,
    /// `None` once it is published in full.
    pub step: Option<Step>,
    pub percent: Option<u8>,
    /// Where it stands and what it waits for, in words.
    pub state: String,
    pub error: Option<Error>,
}

impl Advanced {
    fn of(model: Name, Turn { record, next, milestone, .. }: Turn) -> Self {
        let (step, state) = match &next {
            Next::Commit => (None, "complete".into()),
            Next::Wait(reason) => {
                (Some(record.step), format!("{}: {reason}", record.step.describe(record.percent)))
            }
            _ => (Some(record.step), record.describe()),
        };
        let has_stopped = matches!(milestone, Some(Milestone::Halted | Milestone::Withdrawn));
        let failed = has_stopped.then(|| stoppage(&model, &record).1);
        let state = failed.map_or(state.clone(), |error| format!("{state}: {error}"));
        Self {
            name: model,
            version: record.target.version,
            step,
            percent: record.percent,
            state,
            error: None,
        }
    }
}

/// Does all that is due. A fault of one rollout does not hold up the others. Also returns why anyone was not told.
pub(crate) fn advance(
    config: &Config,
    key: &SigningKey,
    setup: &Setup,
    skip_checks: bool,
    tell: &mut dyn FnMut(&Name, Event),
) -> Result<(Vec<Advanced>, Vec<Error>)> {
    let hosting = &setup.hosting();
    let means = Means {
        hosting,
        releases: setup.releases.clone(),
        skip_checks,
        serves_all: false,
        waits_for_transfers: true,
        lease: ADVANCE_LEASE,
    };
    let mut mover = Mover::new(Editor::open(config, key)?, means);
    let mut notifier = Notifier::open(config, &setup.recipients, &mover.editor.contents)?;
    Upkeep::mending_first(skip_checks).keep_up(&mut mover.editor, Duration::ZERO)?;
    let mut rows = Vec::new();
    for (model, record) in mover.editor.contents.rollouts.clone() {
        let advanced = match record.is_stopped() {
            true => mover.advance(&model, &mut |_| ()),
            false => record
                .refuse_without_policy()
                .and_then(|()| mover.advance(&model, &mut |it| tell(&model, it))),
        };
        match advanced {
            Ok(turn) => rows.extend(turn.map(|turn| Advanced::of(model, turn))),
            Err(error) => rows.push(Advanced {
                name: model,
                step: Some(record.step),
                percent: record.percent,
                state: record.describe(),
                version: record.target.version,
                error: Some(error),
            }),
        }
    }
    Ok((rows, notifier.follow(config, &mover.editor.contents)))
}

/// What `fleet controller` runs. All that it knows is in the fleet file, so it may be killed at any time.
pub(crate) struct Controller<'a> {
    mover: Mover<'a>,
    upkeep: Upkeep,
    serving: Serving,
    /// What keeps every rollout from moving: the broker, or the fleet file.
    fault: Option<Error>,
    setbacks: BTreeMap<Name, Setback>,
    /// For the page: what each rollout waits for, and the longest that a step has taken.
    waits: BTreeMap<Name, String>,
    slowest_step: Duration,
}

impl Controller<'_> {
    /// Runs until the process is ended. The page and the metrics are served at `listen`.
    pub fn run(
        config: &Config,
        key: &SigningKey,
        setup: &Setup,
        skip_checks: bool,
        listen: Option<SocketAddr>,
        tell: &mut dyn FnMut(&Name, Event),
    ) -> Result<()> {
        let dashboard = Dashboard::start(listen)?;
        let hosting = &setup.hosting();
        let means = Means {
            hosting,
            releases: setup.releases.clone(),
            skip_checks,
            serves_all: true,
            waits_for_transfers: false,
            lease: CONTROLLER_LEASE,
        };
        let mut controller = Controller {
            mover: Mover::new(Editor::open(config, key)?, means),
            upkeep: Upkeep::mending_first(skip_checks),
            serving: Serving::start(config, &setup.releases)?,
            fault: None,
            setbacks: BTreeMap::new(),
            waits: BTreeMap::new(),
            slowest_step: Duration::ZERO,
        };
        let mut notifier = Notifier::open(config, &setup.recipients, &controller.mover.editor.contents)?;
        tracing::info!(
            "moving the rollouts of the fleet {} on, with the key {}",
            config.mqtt.fleet,
            key.id()
        );
        loop {
            controller.keep_up();
            // Before the steps too, since they may end a rollout that has only just been recorded.
            notifier.follow(config, &controller.mover.editor.contents);
            controller.take_steps(tell);
            let untold = notifier.follow(config, &controller.mover.editor.contents);
            if let Some(dashboard) = dashboard.as_ref().filter(|dashboard| dashboard.is_due()) {
                dashboard.show(controller.view(untold));
            }
        }
    }

    fn view(&self, untold: Vec<Error>) -> View<'_> {
        let Editor { config, observer, contents, history, .. } = &self.mover.editor;
        let of_file = editor::warnings(config, observer, contents).unwrap_or_else(|error| vec![error]);
        let own = self.fault.iter().chain(self.setbacks.values().map(|setback| &setback.error));
        let mut warnings = Vec::from_iter(own.cloned().chain(untold));
        for warning in of_file {
            if !warnings.iter().any(|known| known.code == warning.code) {
                warnings.push(warning);
            }
        }
        View {
            observer,
            file: contents,
            history,
            waits: &self.waits,
            warnings,
            slowest_step: self.slowest_step,
        }
    }

    fn keep_up(&mut self) {
        let fault = self.upkeep.keep_up(&mut self.mover.editor, LOOK_EVERY).err();
        match (&fault, &self.fault) {
            (Some(error), _) if fault != self.fault => tracing::warn!("no rollout moves: {error}"),
            (None, Some(_)) => tracing::info!("the rollouts move again"),
            _ => {}
        }
        self.fault = fault;
    }

    fn take_steps(&mut self, tell: &mut dyn FnMut(&Name, Event)) {
        if self.fault.is_some() {
            return;
        }
        self.serving.follow(&self.mover.editor.contents);
        let moving = self.mover.moving();
        self.setbacks.retain(|model, _| moving.contains(model));
        for model in moving {
            if self.setbacks.get(&model).is_none_or(Setback::is_over) {
                self.advance(model, tell);
            }
        }
    }

    fn advance(&mut self, model: Name, tell: &mut dyn FnMut(&Name, Event)) {
        let earlier = self.setbacks.remove(&model);
        let started = Instant::now();
        let advanced = self.mover.advance(&model, &mut |event| tell(&model, event));
        self.slowest_step = self.slowest_step.max(started.elapsed());
        match &advanced {
            Ok(Some(Turn { next: Next::Wait(reason), .. })) => {
                self.waits.insert(model.clone(), reason.to_string())
            }
            _ => self.waits.remove(&model),
        };
        match advanced {
            Ok(turn) => turn.iter().filter_map(Event::of_turn).for_each(|event| tell(&model, event)),
            Err(error) => {
                let setback = Setback::after(earlier, error.about(&model));
                self.setbacks.insert(model, setback);
            }
        }
    }
}
