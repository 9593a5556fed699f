//! `fleet status` and `fleet classes`.

use super::filter::{self, Check};
use crate::advance::{Time, failure::Failure};
use crate::base::{Error, Name, Result, Span, durable, text};
use crate::cli::output::{self, or_dash, table};
use crate::cli::{Context, Output};
use crate::config::Config;
use crate::fleet::carried::{self, CarriedBack};
use crate::fleet::census::Census;
use crate::fleet::file::{Contents, FleetFile, follow_links};
use crate::fleet::history::Recorder;
use crate::fleet::listing::{self, Filter};
use crate::fleet::observer::Observer;
use crate::fleet::overview::{ClassSummary, Counts, Device, Overview, Progress};
use crate::fleet::{editor, page, rollout::leases};
use crate::protocol::status::State;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
#[group(id = "status")]
pub struct Args {
    /// Keep showing it as it changes
    #[arg(long)]
    watch: bool,
    /// Write it as one self-contained page [default: standard output]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    html: Option<PathBuf>,
    /// Fail if a device is failing, offline or behind, if a rollout has stopped, or if there is a warning
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Let --check excuse a device that has been offline for less than this
    #[arg(long, value_name = "TIME", requires = "check")]
    grace: Option<Span>,
    /// Ask no broker, and read what `stoker report` wrote: files, or folders of them
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with = "watch")]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    filter: filter::Flags,
}

/// The JSON of `fleet status`.
#[derive(serde::Serialize)]
struct Status<'a> {
    #[serde(flatten)]
    overview: Overview<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<Check>,
}

impl<'a> Status<'a> {
    fn of(
        census: &'a Census,
        file: &'a Contents,
        last_seen: &BTreeMap<Name, Time>,
        warnings: Vec<Error>,
        filter: &Filter,
        args: &Args,
    ) -> Self {
        let (mut behind, mut check, now) = (BTreeMap::new(), args.check.then(Check::default), leases::now());
        for row in listing::rows(census, file, last_seen).filter(|row| filter.admits(row)) {
            if let Some(check) = &mut check {
                check.examine(&row, filter.model.as_ref(), args.grace.unwrap_or_default(), now);
            }
            behind.insert(row.id, row.behind);
        }
        let mut overview = Overview::of_some(census, file, warnings, &|id| behind.contains_key(id));
        filter.model.iter().for_each(|model| overview.keep_to(model));
        for device in &mut overview.devices {
            device.behind = behind.remove(device.id).unwrap_or_default();
            device.last_seen = last_seen.get(device.id).copied();
        }
        Self { overview, check }
    }

    fn show(&self, context: &Context, args: &Args, filter: &Filter) -> Result<Output> {
        let overview = &self.overview;
        let verdict = self.check.as_ref().and_then(|check| check.verdict(overview, filter));
        let text = match args.write_page(overview)? {
            _ if args.page_is_printed() => page::render(overview, false),
            _ if context.json && verdict.is_none() => return Output::streamed(self),
            _ if context.json => return Ok(Output::new(self, "")?.failing(verdict)),
            Some(path) => format!("wrote {}", path.display()),
            None => {
                describe_devices(&overview.devices, filter.model.as_ref(), leases::now())
                    + &summarise(overview)
            }
        };
        Ok(Output::new(json!({}), text)?.failing(verdict))
    }
}

impl Args {
    fn page_is_printed(&self) -> bool {
        self.html.as_deref() == Some(Path::new("-"))
    }

    /// Returns the file, if one was asked for.
    fn write_page(&self, overview: &Overview) -> Result<Option<PathBuf>> {
        let Some(path) = self.html.as_deref().filter(|_| !self.page_is_printed()) else { return Ok(None) };
        let (path, page) = (follow_links(path)?, page::render(overview, self.watch));
        durable::replace_keeping_access(&path, page.as_bytes(), durable::PUBLIC).map(|()| Some(path))
    }
}

pub fn status(context: &Context, args: &Args) -> Result<Output> {
    let (config, watch, to_stdout) = (&*context.config, args.watch, args.page_is_printed());
    if (watch || to_stdout) && context.json || (watch && to_stdout) {
        fail!(
            BadArguments,
            "standard output can take only one of --json, --watch and a page; give --html a file"
        );
    }
    let (mut file, mut history) = (FleetFile::read(config)?.contents, Recorder::for_reading(config)?);
    if !args.reports.is_empty() {
        let CarriedBack { census, made_at, warnings } =
            carried::read(&config.mqtt.fleet, &file, &args.reports)?;
        let filter = args.filter.to_filter(leases::now())?;
        return Status::of(&census, &file, &made_at, warnings, &filter, args).show(context, args, &filter);
    }
    let (mut observer, mut shown) = (Observer::open(&config.mqtt, &file)?, String::new());
    let mut unreadable = None;
    loop {
        let of_file =
            editor::warnings(config, &observer, &file)?.into_iter().chain(leases::warnings(config, &file));
        let warnings = unreadable.into_iter().chain(of_file).collect();
        let filter = args.filter.to_filter(leases::now())?;
        if observer.outage.is_none() {
            history.look(&observer.census, &file);
        }
        let status = Status::of(&observer.census, &file, &history.last_seen, warnings, &filter, args);
        if !watch {
            return status.show(context, args, &filter);
        }
        let overview = &status.overview;
        args.write_page(overview)?;
        let summary = output::printable(&summarise(overview));
        if summary != shown {
            let clear = if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
            if write!(std::io::stdout(), "{clear}{summary}").is_err() {
                return Output::new(json!({}), "");
            }
            shown = summary;
        }
        observer.listen(Duration::from_secs(1));
        // It may be in the middle of an edit, so the last good one stays in use.
        unreadable = FleetFile::read(config).map(|read| file = read.contents).err();
        if observer.outage.is_none() {
            unreadable = unreadable.or(observer.follow(&file).err());
        }
    }
}

pub fn classes(config: &Config) -> Result<Output> {
    let file = FleetFile::read(config)?.contents;
    let observer = Observer::open(&config.mqtt, &file)?;
    let classes = Overview::of(&observer.census, &file, Vec::new()).classes;
    let text = if classes.is_empty() {
        "no device has reported a working runtime".into()
    } else {
        describe_classes(&classes)
    };
    Output::new(json!({"classes": classes}), text)
}

fn describe_classes(classes: &[ClassSummary]) -> String {
    let row = |class: &ClassSummary| {
        let versions = class.versions.iter().map(|live| {
            let version = live.version.map_or("(no engine)".into(), Name::to_string);
            format!("{} {version} ×{}", live.model, live.devices)
        });
        let builders = Some(text::join(&class.builders, ", ")).filter(|names| !names.is_empty());
        [
            class.class.clone(),
            or_dash(class.board),
            format!("{}/{}", class.online, class.devices),
            or_dash(builders),
            text::join(versions, ", "),
        ]
    };
    table(["CLASS", "BOARD", "ONLINE", "BUILDERS", "LIVE"], classes.iter().map(row))
}

pub fn describe_failures(failures: &[Failure]) -> String {
    let describe = |failure: &Failure| {
        let with = if failure.model.is_some() { " with " } else { "" };
        let (code, subject, count) = (failure.code, failure.subject(), failure.devices.len());
        let (devices, example) = (failure.some_devices(), text::excerpt(&failure.message));
        format!("{code}{with}{subject} on {count} device(s): {devices}\n  {example}\n")
    };
    failures.iter().map(describe).collect()
}

pub fn describe_warnings(warnings: &[Error]) -> String {
    warnings.iter().map(|warning| format!("warning ({}): {warning}\n", warning.code)).collect()
}

fn summarise(overview: &Overview) -> String {
    let online = overview.devices.iter().filter(|device| device.online).count();
    let rollout = |progress: &Progress| {
        let Counts { done, working, failed, devices, .. } = progress.counts;
        format!(
            "{} {}: {}; {done} of {devices} {}, {working} under way, {failed} failed{}\n",
            progress.model,
            or_dash(progress.version.as_ref()),
            progress.stage(),
            progress.done_title(),
            String::from_iter(progress.counts.others().map(|(count, title)| format!(", {count} {title}")))
        )
    };
    let parts = [
        if overview.classes.is_empty() { String::new() } else { describe_classes(&overview.classes) },
        overview.rollouts.iter().map(rollout).collect(),
        describe_failures(&overview.failures),
        describe_warnings(&overview.warnings),
        format!("fleet {}: {online} of {} devices online\n", overview.fleet, overview.devices.len()),
    ];
    text::join(parts.iter().filter(|part| !part.is_empty()), "\n")
}

fn describe_devices(devices: &[Device], only: Option<&Name>, now: Time) -> String {
    let mut rows = Vec::new();
    for device in devices {
        let link = match (device.online, device.last_seen) {
            (true, _) => "online".into(),
            (false, Some(seen)) => format!("offline (seen {} ago)", seen.until(now).max(Span::seconds(1))),
            (false, None) => "offline".to_owned(),
        };
        let id = device.id.to_string();
        let models =
            Vec::from_iter(device.models.iter().filter(|it| only.is_none_or(|only| it.name == *only)));
        if models.is_empty() || device.error.is_some() {
            let problem = device.error.map(|error| error.code.to_string()).unwrap_or_default();
            rows.push([id.clone(), link.clone(), "-".into(), "-".into(), "-".into(), problem]);
        }
        for model in models {
            let unverified = if model.verified == Some(false) { ", unverified" } else { "" };
            let state =
                format!("{}{unverified}{}", model.state, if model.pinned { ", local override" } else { "" });
            let needs_reason =
                model.is_on_its_way() || model.error.is_some() || matches!(model.state, State::Other(_));
            let remarks = || text::join(model.notes.iter().chain(&model.judged), "; ");
            let detail = text::excerpt(&if needs_reason { model.reason.clone() } else { remarks() });
            rows.push([
                id.clone(),
                link.clone(),
                model.name.to_string(),
                or_dash(model.version.as_ref()),
                state,
                detail,
            ]);
        }
    }
    if rows.is_empty() {
        String::new()
    } else {
        table(["DEVICE", "LINK", "MODEL", "LIVE", "STATE", "DETAIL"], rows) + "\n"
    }
}
