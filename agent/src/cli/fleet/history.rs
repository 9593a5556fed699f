//! `fleet history`.

use crate::advance::Time;
use crate::base::{Name, Result, Span, text};
use crate::cli::Output;
use crate::cli::output::{or_dash, table};
use crate::config::Config;
use crate::fleet::history::{Entry, Excerpt, Recorder, Running};
use crate::fleet::{file::FleetFile, observer::Observer};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Args {
    /// Only what concerns this device
    #[arg(long, value_name = "ID")]
    device: Option<Name>,
    /// Only what concerns this model
    #[arg(long)]
    model: Option<Name>,
    /// Show what ran where at this time, such as "2027-01-31 08:00" (local), "2027-01-31T07:00Z" or "3d ago"
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "limit")]
    at: Option<Time>,
    /// Only the last so many entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Do not ask the broker what is new
    #[arg(long)]
    offline: bool,
}

fn parse_time(text: &str) -> Result<Time> {
    let (text, now) = (text.trim(), Time::from(Timestamp::now()));
    let exact = || text.trim_end_matches(" UTC").parse::<jiff::civil::DateTime>().ok();
    let zone = if text.ends_with(" UTC") { TimeZone::UTC } else { TimeZone::system() };
    let dated = text.parse::<Timestamp>().ok().or_else(|| zone.to_timestamp(exact()?).ok());
    let ago = || text.trim_end_matches("ago").parse().ok().map(|Span(ago)| Time(now.0.saturating_sub(ago)));
    (dated.map(Time::from).or_else(ago).or((text == "now").then_some(now))).ok_or_else(|| {
        error!(
            BadArguments,
            "{text:?} is not a time such as \"2027-01-31 08:00\", \"2027-01-31T07:00Z\" or \"3d ago\""
        )
    })
}

fn who_and_why(entry: &Entry) -> [String; 3] {
    let cause = entry.cause.clone().unwrap_or_default();
    [or_dash(cause.key), or_dash(cause.command), cause.message.unwrap_or_default()]
}

/// Every key is there, where the file leaves out those that say nothing.
fn to_json(entry: &Entry) -> Value {
    let cause = entry.cause.as_ref();
    json!({
        "model": entry.model, "runtime": entry.runtime, "version": entry.version, "release": entry.release,
        "key": cause.and_then(|it| it.key.as_ref()),
        "command": cause.and_then(|it| it.command.as_ref()),
        "message": cause.and_then(|it| it.message.as_ref()),
        "ordered_at": cause.filter(|it| it.command.is_some()).map(|it| it.at),
        "local": entry.local, "unenrolled": entry.unenrolled,
    })
}

fn with(mut json: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut json, more) {
        fields.extend(more);
    }
    json
}

fn list(entries: &[Entry]) -> (Value, String) {
    let json = |it: &Entry| {
        let own = json!({
            "at": it.at, "after": it.after, "event": it.event, "devices": it.devices, "detail": it.describe(),
            "code": it.code, "generation": it.generation,
        });
        with(to_json(it), own)
    };
    let row = |it: &Entry| {
        let [key, command, message] = who_and_why(it);
        let whom = if it.devices.is_empty() { "(fleet)".into() } else { text::some_of(&it.devices) };
        [
            it.at.to_the_second(),
            whom,
            or_dash(it.model.as_ref()),
            key,
            command,
            it.describe() + &quoted(&message),
        ]
    };
    let text = match entries.is_empty() {
        true => "the history has nothing of that".into(),
        false => table(["TIME", "DEVICES", "MODEL", "KEY", "COMMAND", "WHAT"], entries.iter().map(row)),
    };
    (json!({"entries": Vec::from_iter(entries.iter().map(json))}), text)
}

fn quoted(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(" — \"{message}\"") }
}

fn running(rows: &[Running], at: Time) -> (Value, String) {
    let json = |it: &Running| {
        let until = it.until.map(|next| next.at);
        with(
            to_json(it.since),
            json!({"device": it.device, "since": it.since.at, "until": until, "uncertain": it.is_uncertain}),
        )
    };
    let row = |it: &Running| {
        let ([key, _, message], since) = (who_and_why(it.since), it.since);
        let next =
            it.until.filter(|_| it.is_uncertain).map(|next| next.version.as_ref().map_or("none", |it| it));
        let version = or_dash(since.version.as_ref())
            + &next.map(|it| format!(", or already {it}")).unwrap_or_default();
        let model = text::join(
            since.model.iter().chain(since.runtime.iter().filter(|it| **it != Name::default_name())),
            " on ",
        );
        let (until, key) = (
            or_dash(it.until.map(|next| next.at.to_the_second())),
            if since.local { "(local)".into() } else { key },
        );
        [it.device.to_string(), model, version, since.at.to_the_second(), until, key, message]
    };
    let text = match rows.is_empty() {
        true => format!("the history knows of no such engine that was live at {}", at.to_the_second()),
        false => {
            table(["DEVICE", "MODEL", "VERSION", "SINCE", "UNTIL", "KEY", "MESSAGE"], rows.iter().map(row))
        }
    };
    (json!({"at": at, "running": Vec::from_iter(rows.iter().map(json))}), text)
}

pub fn history(config: &Config, args: &Args) -> Result<Output> {
    let (file, mut recorder, mut warnings) =
        (FleetFile::read(config)?, Recorder::for_reading(config)?, Vec::new());
    if !file.path.exists() {
        fail!(
            FileMissing,
            "there is no fleet file at {}, and so no history; set fleet_file",
            file.path.display()
        );
    }
    if !args.offline && config.mqtt.url.is_some() {
        match Observer::open(&config.mqtt, &file.contents) {
            Ok(observer) => recorder.look(&observer.census, &file.contents),
            Err(error) => warnings.push(error.about("what is new is left out")),
        }
    }
    let excerpt = Excerpt::read(&file.path, args.device.as_ref(), args.model.as_ref())?;
    let is_unknown = |id: &&Name| {
        excerpt.entries.is_empty() && args.model.is_none() && !file.contents.devices.contains_key(id)
    };
    if let Some(id) = args.device.as_ref().filter(is_unknown) {
        fail!(UnknownDevice, "neither the fleet file nor its history knows {id}");
    }
    let (json, text) = match args.at {
        Some(at) => running(&excerpt.running_at(at), at),
        None => list(
            &excerpt.entries[args.limit.map_or(0, |limit| excerpt.entries.len().saturating_sub(limit))..],
        ),
    };
    warnings.extend(recorder.fault.into_iter().chain(excerpt.warnings));
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Output::new(with(json, json!({"warnings": warnings})), text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it() {
        for text in
            ["2027-01-31T07:00:00Z", "2027-01-31 07:00Z", " 2027-01-31T08:00+01:00", "2027-01-31 07:00 UTC"]
        {
            assert_eq!(parse_time(text).unwrap().to_the_second(), "2027-01-31T07:00:00Z", "{text}");
        }
        assert_eq!(parse_time("2027-01-31"), parse_time("2027-01-31 00:00"));
        assert_eq!(parse_time("36h ago").unwrap().until(parse_time("now").unwrap()).0 / 60_000, 36 * 60);
        for text in ["", "ago", "31.1.2027", "01/02/2027", "2027-02-30", "2027"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
