//! `fleet enroll`, `replace` and `label`: their flags, whose comments are the `--help` text, and what they print.

use super::flags::Select;
use crate::base::{Name, Result};
use crate::cli::output::{confirm, table};
use crate::cli::{Output, operator::signing_key};
use crate::config::{Config, parse_label};
use crate::fleet::editor::{self, Extent};
use crate::fleet::enrolment::{self, Entrant, describe_labels, replacement::Replacement, sheet};
use crate::fleet::file::FleetFile;
use crate::protocol::selector::Labels;
use crate::release::keys::Fingerprint;
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(Args)]
#[command(group(ArgGroup::new("whom").required(true).args(["device", "csv", "reported"])))]
#[command(group(ArgGroup::new("only").multiple(true).args(["label", "class", "id"]).conflicts_with_all(["device", "csv"])))]
pub struct Enroll {
    /// The device's id, as `stoker identity` shows it
    #[arg(requires = "fingerprint")]
    device: Option<Name>,
    /// As `stoker identity` shows it on the device
    #[arg(long, conflicts_with_all = ["csv", "reported"])]
    fingerprint: Option<Fingerprint>,
    /// Let it build for its class; whoever controls it can then run code on the others
    #[arg(long, conflicts_with_all = ["csv", "reported"])]
    builder: bool,
    /// Enroll the devices of a spreadsheet with the columns id, fingerprint and perhaps builder; others are labels
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Make no label of this column; can be repeated
    #[arg(long, value_name = "HEADING", conflicts_with_all = ["device", "reported"])]
    ignore_column: Vec<String>,
    /// Enroll the devices that have reported, after showing their fingerprints; none becomes a builder
    #[arg(long)]
    reported: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// Show and check the devices, and change nothing
    #[arg(long, conflicts_with = "device")]
    dry_run: bool,
    #[command(flatten)]
    publish: Publish,
    #[command(flatten)]
    select: Select,
}

#[derive(Args)]
pub struct Replace {
    /// The id of the device that was reflashed or taken away
    device: Name,
    /// The id of the board that takes its place [default: the same]
    #[arg(long, value_name = "ID")]
    with: Option<Name>,
    /// As `stoker identity` shows it on the new board [default: as it has reported, which makes no builder]
    #[arg(long)]
    fingerprint: Option<Fingerprint>,
    /// Take the reported fingerprint without asking
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    publish: Publish,
}

#[derive(Args)]
pub struct Label {
    /// The devices' ids, with commas between them
    #[arg(value_name = "ID", value_delimiter = ',', num_args = 1, required = true, action = clap::ArgAction::Set)]
    devices: Vec<Name>,
    /// The labels to set
    #[arg(value_name = "KEY=VALUE", value_parser = parse_label, required_unless_present = "remove")]
    labels: Vec<(Name, String)>,
    /// Take this label away; can be repeated
    #[arg(long, value_name = "KEY")]
    remove: Vec<Name>,
    #[command(flatten)]
    publish: Publish,
}

#[derive(Args)]
struct Publish {
    /// The operator's secret key, in case this changes what some device should run
    #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
    key: Option<PathBuf>,
}

impl Publish {
    /// Labels and pins reach the devices only through desired state.
    fn if_needed(&self, config: &Config, mut json: Value, mut text: String) -> Result<Output> {
        let file = FleetFile::read(config)?.contents;
        let is_due = !file.devices.keys().map(Some).chain([None]).all(|device| file.is_published(device));
        let publish = |key| editor::publish(config, &signing_key(key)?, Extent::Changed, false);
        let published = self.key.as_deref().filter(|_| is_due).map(publish);
        json["unpublished"] = (is_due && !matches!(published, Some(Ok(_)))).into();
        text += match published {
            Some(Ok(_)) => "\nThat changes what some devices should run, and is published.",
            _ if is_due => "\nThat changes what some devices should run; `stoker fleet publish` tells them.",
            _ => "",
        };
        Ok(Output::new(json, text)?.failing(published.and_then(Result::err)))
    }
}

fn enroll_many(config: &Config, args: &Enroll, entrants: &[Entrant]) -> Result<Output> {
    let row = |it: &Entrant| {
        let role = if it.builder == Some(true) { "yes" } else { "" };
        [it.device.to_string(), it.fingerprint.to_string(), role.into(), describe_labels(&it.labels)]
    };
    let mut shown = table(["DEVICE", "FINGERPRINT", "BUILDER", "LABELS"], entrants.iter().map(row));
    let question = "These are the broker's word. Enroll them?";
    if args.reported && !args.yes && !args.dry_run && !confirm(&mut shown, question)? {
        let refusal = error!(Cancelled, "nobody was enrolled; compare the fingerprints, and then give --yes");
        return Ok(Output::new(json!({"devices": entrants}), shown)?.failing(Some(refusal)));
    }
    let intake = enrolment::enroll_all(config, entrants, args.dry_run)?;
    let json = json!({"devices": entrants, "changed": intake.changed, "checked": intake.checked});
    shown += &format!(
        "{} {} device(s): {} new or changed, {} with a report that has this fingerprint",
        if args.dry_run { "would enroll" } else { "enrolled" },
        entrants.len(),
        intake.changed,
        intake.checked
    );
    if args.dry_run { Output::new(json, shown) } else { args.publish.if_needed(config, json, shown) }
}

pub fn enroll(config: &Config, args: &Enroll) -> Result<Output> {
    if let Some((device, fingerprint)) = args.device.clone().zip(args.fingerprint.clone()) {
        let entrant = Entrant { device, fingerprint, builder: Some(args.builder), labels: Labels::new() };
        let (checked, Entrant { device, fingerprint, builder, .. }) =
            (enrolment::enroll(config, &entrant)?, entrant);
        let role = if args.builder { " as a builder" } else { "" };
        let caveat = if checked { "" } else { "; no report of it was there to check" };
        let json =
            json!({"device": device, "fingerprint": fingerprint, "builder": builder, "checked": checked});
        return Output::new(json, format!("enrolled {device}{role}{caveat}"));
    }
    let entrants = match &args.csv {
        Some(path) => sheet::read(path, &args.ignore_column)?,
        None => enrolment::reported(config, &args.select.to_selector()?)?,
    };
    if entrants.is_empty() {
        let json = json!({"devices": [], "changed": 0, "checked": 0});
        return Output::new(json, "no device that has reported is left to enroll");
    }
    enroll_many(config, args, &entrants)
}

pub fn replace(config: &Config, args: &Replace) -> Result<Output> {
    let new = args.with.as_ref().unwrap_or(&args.device);
    let replacement = Replacement::plan(config, &args.device, new, args.fingerprint.clone())?;
    let mut shown = format!("{new} has the fingerprint {}\n", replacement.fingerprint);
    if args.fingerprint.is_none() && !args.yes && !confirm(&mut shown, "That is the broker's word. Take it?")?
    {
        let refusal =
            error!(Cancelled, "nothing was replaced; give --fingerprint, or --yes for the reported one");
        return Ok(Output::new(&replacement, shown)?.failing(Some(refusal)));
    }
    replacement.make(config)?;
    shown += &format!("{new} takes the place of the old {}, with its labels and pins", args.device);
    if replacement.lost_builder {
        shown += "; it is no builder until you enroll it with --builder and the fingerprint from its screen";
    }
    args.publish.if_needed(config, json!(replacement), shown)
}

pub fn label(config: &Config, args: &Label) -> Result<Output> {
    let devices =
        enrolment::label(config, &args.devices, &args.labels.iter().cloned().collect(), &args.remove)?;
    let rows = devices.iter().map(|(id, labels)| [id.to_string(), describe_labels(labels)]);
    args.publish.if_needed(
        config,
        json!({"devices": devices}),
        table(["DEVICE", "LABELS"], rows).trim_end().into(),
    )
}
