//! `fleet rollout`, and its dry run.

use super::args;
use super::status::{describe_failures, describe_warnings};
use crate::advance::Milestone;
use crate::base::{Bytes, Name, Result, text};
use crate::cli::output::{or_dash, printable, table};
use crate::cli::{Context, Output, follow::Display, operator::signing_key};
use crate::fleet::editor::Editor;
use crate::fleet::forecast::{Forecast, Release, Verdict};
use crate::fleet::rollout::{DryRun, Ending, Event, Options, Outcome, Rollout, stoppage};
use crate::protocol::{desired::Rule, selector::Selector};
use crate::release::folder::Folder;
use std::time::Instant;

pub fn rollout(context: &Context, args: args::Rollout) -> Result<Output> {
    args.options.check()?;
    let signs = !args.dry_run || args.together.is_some();
    // A mistyped folder is refused before the key's password is asked for.
    args.releases.iter().try_for_each(|path| Folder::open(path).map(drop))?;
    let key = args.key.as_deref().filter(|_| signs).map(signing_key).transpose()?;
    let (folder, _scratch) = super::together::folder(&context.config, &args, key.as_ref())?;
    let (config, mut options) = (&*context.config, args.options);
    options.select = args.select.to_selector()?;
    if let Some(device) = &args.device {
        (options.select, options.no_builders) = (Selector::of_ids([device.clone()]), true);
    }
    let Some(key) = key.filter(|_| !args.dry_run) else {
        let dry_run = DryRun::of(config, folder, &options, args.device.as_ref())?;
        return Ok(Output::new(&dry_run, describe_dry_run(&dry_run))?.failing(dry_run.error));
    };
    let editor = Editor::open(config, &key)?;
    let release = Release::read(folder, &editor.keys)?;
    let (mut display, started) = (Display::new(context), Instant::now());
    let mut show = |event: Event| {
        let message = printable(&describe_event(&event));
        if !matches!(event, Event::Reached { .. }) {
            display.show(&topic(&event, &message, started), &message, None)
        }
    };
    let rollout = Rollout::new(editor, release, &options, &mut show);
    let outcome = match &args.device {
        Some(device) => rollout.pin(device)?,
        None => rollout.run()?,
    };
    Ok(Output::new(&outcome, describe(&outcome, &options))?.failing(outcome.error))
}

/// A log gets a new line when this changes, so it gets the counts twice a minute and not once for each device.
pub(super) fn topic(event: &Event, message: &str, started: Instant) -> String {
    match event {
        Event::Counted { group, .. } => format!("{group} {}", started.elapsed().as_secs() / 30),
        _ => message.into(),
    }
}

pub(super) fn describe_event(event: &Event) -> String {
    match event {
        Event::BrokerAway(error) => format!("waiting for {error}"),
        Event::Warning(error) => error.to_string(),
        Event::FetchingPlan { builder } => format!("fetching the plan from {builder}"),
        Event::SignedPlan { builder, class } => format!("signed the plan of {builder} for {class}"),
        Event::NoBuilder { class, cause } => {
            format!("each device of {class} builds for itself: {}", text::or_unknown(*cause))
        }
        Event::Counted { group, devices, done, failed, offline } => {
            format!("{}: {done} of {devices} done, {failed} failed, {offline} offline", group.title())
        }
        Event::Soaking { group, time } => format!("{}: soaking for {time}", group.title()),
        Event::Waiting(reason) => reason.to_string(),
        Event::Reached { model, record, milestone } => match milestone {
            Milestone::AwaitsApproval(group) => format!("{}: passed, and awaiting approval", group.title()),
            Milestone::Overdue => record.describe(),
            Milestone::Halted | Milestone::Withdrawn => stoppage(model, record).1.message,
            Milestone::Complete => "complete".into(),
        },
    }
}

fn describe_cleared(rules: &[Rule], verb: &str) -> String {
    let line = |Rule { select, target }: &Rule| {
        let what = target.version.as_ref().map_or("removed".into(), |version| format!("version {version}"));
        format!("{verb} the rule for {select} ({what})\n")
    };
    rules.iter().map(line).collect()
}

fn describe_pinned(devices: &[Name]) -> String {
    match text::excerpt(&text::join(devices, ", ")) {
        names if names.is_empty() => names,
        names => format!("left alone, for a pin or a local override: {names}\n"),
    }
}

fn describe(outcome: &Outcome, options: &Options) -> String {
    let Outcome { name, version, generation, .. } = outcome;
    let done = outcome.done.len();
    let rest = format!("{} unfinished, {} offline", outcome.unfinished.len(), outcome.offline.len());
    let mut text = match outcome.outcome {
        Ending::Published => {
            format!("published {name} {version} to {} as generation {generation}\n", options.select)
        }
        Ending::Detached => format!(
            "recorded the rollout of {name} {version}; `stoker fleet advance` or `stoker fleet controller` moves it on\n"
        ),
        Ending::Withdrawn => {
            format!("{name} {version} is withdrawn, and the devices that tried it go back\n")
        }
        Ending::Complete if outcome.staged => format!("{name} {version} is staged: {done} ready, {rest}\n"),
        ending => format!("{name} {version} is {ending}: {done} done, {rest}\n"),
    };
    if outcome.outcome == Ending::Complete && !outcome.offline.is_empty() {
        text += "`stoker fleet advance` or `stoker fleet controller` keeps the late devices under the same policy.\n";
    }
    if outcome.staged && outcome.error.is_none() {
        text += "Devices stop before the switch; the same command without --stage makes it.\n";
    }
    text += &(describe_pinned(&outcome.pinned) + &describe_cleared(&outcome.cleared_rules, "cleared"));
    text += &describe_failures(&outcome.failures);
    if options.hosting.is_broker_alone() && matches!(outcome.outcome, Ending::Published | Ending::Complete) {
        text += "No --url was given, so devices that lack it need `stoker fleet serve` to be running.";
    } else if options.hosting.is_broker_alone() && outcome.outcome == Ending::Detached {
        text += "No --url was given, so devices need the controller or `stoker fleet serve` for its files.";
    }
    text
}

fn describe_dry_run(run: &DryRun) -> String {
    let row = |group: &Forecast| {
        let verdict = match (group.verdict, &group.builder, &group.error) {
            (_, _, Some(error)) => format!("cannot ({}): {error}", error.code),
            (Verdict::Build, Some(builder), _) => {
                format!("will build once, on {builder}; each device then also gets that plan")
            }
            (Verdict::Build, ..) => "will build, on each device".into(),
            (Verdict::Current, ..) => "has it already".into(),
            _ => "prebuilt".into(),
        };
        let megabytes = format!("{:.1}", group.bytes as f64 / 1e6);
        [or_dash(group.class.as_ref()), group.devices.len().to_string(), megabytes, verdict]
    };
    let sent = match run.saved_bytes {
        0 => Bytes(run.bytes).to_string(),
        saved => format!(
            "{}, as patches and the files that devices hold save {}",
            Bytes(run.bytes.saturating_sub(saved)),
            Bytes(saved)
        ),
    };
    table(["CLASS", "DEVICES", "MB", "VERDICT"], run.classes.iter().map(row))
        + &describe_pinned(&run.pinned)
        + &describe_cleared(&run.cleared_rules, "would clear")
        + &describe_warnings(&run.warnings)
        + &format!("{} {} would send {sent}; nothing was published", run.name, run.version)
}
