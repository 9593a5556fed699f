//! `fleet rollout`, and its dry run.

use super::args;
use crate::base::{Bytes, Name, Result, text};
use crate::cli::follow::Display;
use crate::cli::operator::signing_key;
use crate::cli::output::{or_dash, printable, table};
use crate::cli::{Context, Output};
use crate::config::Config;
use crate::fleet::editor::Editor;
use crate::fleet::file::FleetFile;
use crate::fleet::forecast::{self, Forecast, Release, Way};
use crate::fleet::observer::Observer;
use crate::fleet::rollout::{
    Ending, Hosting, Options, Outcome, Rollout, builders, cautions, check_host, refuse_widening,
};
use crate::fleet::serve::Server;
use crate::protocol::desired::Rule;
use crate::protocol::selector::Selector;
use crate::release::folder::Folder;
use crate::release::keys::TrustedKeys;
use serde_json::json;

fn options(args: &args::Rollout) -> Result<Options> {
    if args.soak.0 > 0 && !args.canaries && args.canary.is_empty() && args.waves.is_empty() {
        fail!(BadArguments, "--soak is the time between steps, so it needs --canaries or --waves");
    }
    Ok(Options {
        select: args
            .device
            .clone()
            .map_or_else(|| args.select.to_selector(), |device| Ok(Selector::of_ids([device])))?,
        hosting: Hosting {
            urls: args.url.clone(),
            file_urls: args.file_urls.clone(),
            upload: args.upload.clone(),
            serve: args.serve,
        },
        stage: args.stage,
        wait: args.wait,
        builders: args.builder.clone(),
        no_builders: args.no_builders || args.device.is_some(),
        canaries: args.canaries,
        named_canaries: args.canary.clone(),
        no_canary_for: args.no_canary_for.clone(),
        waves: args.waves.clone(),
        soak: args.soak,
        max_failures: args.max_failures,
        timeout: args.timeout,
        force: args.force,
        skip_checks: args.skip_checks,
    })
}

pub fn rollout(context: &Context, args: &args::Rollout) -> Result<Output> {
    let (config, options, folder) = (&*context.config, options(args)?, Folder::open(&args.release)?);
    let Some(key) = args.key.as_ref().filter(|_| !args.dry_run) else {
        return dry_run(config, folder, &options, args.device.as_ref());
    };
    let key = signing_key(key)?;
    let editor = Editor::open(config, &key)?;
    let release = Release::read(folder, &editor.keys)?;
    if options.hosting.serve {
        let server = Server::open(&config.mqtt, vec![release.folder.0.clone()])?;
        std::thread::spawn(|| server.run());
    }
    let mut display = Display::new(context);
    let started = std::time::Instant::now();
    let mut say = |message: &str| {
        // A log gets the counts twice a minute, and not once for each device.
        let topic = message
            .split_once(" done, ")
            .and_then(|(head, _)| head.split_once(':'))
            .map(|(step, _)| format!("{step} {}", started.elapsed().as_secs() / 30));
        display.show(topic.as_deref().unwrap_or(message), &printable(message), None)
    };
    let rollout = Rollout::new(editor, release, &options, &mut say);
    let outcome = match &args.device {
        Some(device) => rollout.pin(device)?,
        None => rollout.run()?,
    };
    Ok(Output::new(&outcome, describe(&outcome, &options))?.failing(outcome.error))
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
    let mut text = match outcome.outcome {
        Ending::Published => {
            format!("published {name} {version} to {} as generation {generation}\n", options.select)
        }
        Ending::Withdrawn => {
            format!("{name} {version} is withdrawn, and the devices that tried it go back\n")
        }
        Ending::Complete if outcome.staged => format!(
            "{name} {version} is staged: {} ready, {} unfinished, {} offline\n",
            outcome.done.len(),
            outcome.unfinished.len(),
            outcome.offline.len()
        ),
        ending => format!(
            "{name} {version} is {ending}: {} done, {} unfinished, {} offline\n",
            outcome.done.len(),
            outcome.unfinished.len(),
            outcome.offline.len()
        ),
    };
    if outcome.staged && outcome.error.is_none() {
        text += "Devices stop before the switch; the same command without --stage makes it.\n";
    }
    text += &(describe_pinned(&outcome.pinned) + &describe_cleared(&outcome.cleared_rules, "cleared"));
    text += &super::status::describe_failures(&outcome.failures);
    if options.hosting.is_broker_alone() && matches!(outcome.outcome, Ending::Published | Ending::Complete) {
        text += "No --url was given, so devices that lack it need `stoker fleet serve` to be running.";
    }
    text
}

fn dry_run(config: &Config, folder: Folder, options: &Options, pinned: Option<&Name>) -> Result<Output> {
    let release = Release::read(folder, &TrustedKeys::load(&config.trust.keys)?)?;
    let (model, mut file) = (&release.manifest.name, FleetFile::read(config)?.contents);
    file.refuse_reused_version(model, &release.manifest.version, release.id)?;
    let census = &Observer::open(&config.mqtt, &file)?.census;
    let refusal = refuse_widening(&file, &release, options).err().filter(|_| pinned.is_none());
    let mut warnings = cautions(census, &file, &release, &options.select, None);
    warnings.retain(|_| pinned.is_none());
    let hosting = &options.hosting;
    if hosting.upload.is_none() && !options.skip_checks {
        // It may be uploaded after this dry run.
        let checked = hosting
            .target(&release, options.stage)
            .and_then(|target| check_host(config, &release, &target, hosting.serve));
        warnings.extend(checked.unwrap_or_else(|error| vec![error]));
    }
    let cleared = file.rules_cleared_by(model, &options.select);
    pinned.into_iter().for_each(|device| drop(file.unpin(device, model)));
    let builders = builders::candidates(census, &file, &release, options)?;
    let classes =
        forecast::forecast(&release, forecast::audience(census, &file, model, &options.select), &builders);
    let pinned = forecast::left_alone(census, &file, model, &options.select);
    let row = |group: &Forecast| {
        let verdict = match (group.verdict, &group.builder, &group.error) {
            (_, _, Some(error)) => format!("cannot ({}): {error}", error.code),
            (Way::Build, Some(builder), _) => {
                format!("will build once, on {builder}; each device then also gets that plan")
            }
            (Way::Build, ..) => "will build, on each device".into(),
            (Way::Current, ..) => "has it already".into(),
            _ => "prebuilt".into(),
        };
        [
            or_dash(group.class.as_ref()),
            group.devices.len().to_string(),
            format!("{:.1}", group.bytes as f64 / 1e6),
            verdict,
        ]
    };
    let bytes = classes.iter().fold(0, |sum: u64, group| sum.saturating_add(group.bytes));
    let mut text = table(["CLASS", "DEVICES", "MB", "VERDICT"], classes.iter().map(row));
    text += &(describe_pinned(&pinned) + &describe_cleared(&cleared, "would clear"));
    text.extend(warnings.iter().map(|warning| format!("warning ({}): {warning}\n", warning.code)));
    text +=
        &format!("{model} {} would send {}; nothing was published", release.manifest.version, Bytes(bytes));
    let failure = classes.iter().find_map(|group| {
        Some(group.error.clone()?.about(format!("{} cannot take it", or_dash(group.class.as_ref()))))
    });
    let json = json!({"name": model, "version": release.manifest.version, "release": release.id, "classes": classes, "pinned": pinned, "bytes": bytes,
        "cleared_rules": cleared, "warnings": warnings});
    Ok(Output::new(json, text)?.failing(refusal.or(failure)))
}
