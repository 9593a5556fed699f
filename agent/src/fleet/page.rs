//! An overview as one page that needs no other file, and runs no script.

use super::overview::{ClassSummary, Device, Overview, Progress};
use super::rollout::Step;
use crate::base::{Name, Span, clock, text};
use std::collections::BTreeSet;
use std::fmt::Display;

/// Devices choose their own labels and messages, so all text goes through here.
fn escape(text: impl Display) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string()
        .replace(steers, " ")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn small(text: impl Display) -> String {
    format!("<small>{}</small>", escape(text))
}

fn code(text: impl Display) -> String {
    format!("<code>{}</code>", escape(text))
}

fn prose(text: impl Display) -> String {
    format!("<div class=\"prose\">{}</div>", escape(text))
}

/// The cells are HTML already.
fn table(heading: &[String], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading: String =
        heading.iter().map(|title| format!("<th scope=\"col\">{}</th>", escape(title))).collect();
    let row = |cells: Vec<String>| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"));
    format!(
        "<table><thead><tr>{heading}</tr></thead><tbody>\n{}</tbody></table>",
        rows.map(row).collect::<String>()
    )
}

fn section(id: impl Display, title: impl Display, body: String) -> String {
    format!("<section id=\"{}\"><h2>{}</h2>\n{body}</section>\n", escape(id), escape(title))
}

fn tiles(overview: &Overview) -> String {
    let failing: BTreeSet<_> = overview.failures.iter().flat_map(|failure| &failure.devices).collect();
    let count = |has: fn(&&Device) -> bool| overview.devices.iter().filter(has).count();
    let tile = |(number, title, tone): (usize, String, &str)| {
        format!("<div class=\"tile\"><b class=\"{tone}\">{number}</b>{}</div>", small(title))
    };
    let tiles = [
        (count(|device| device.online), format!("of {} devices online", overview.devices.len()), ""),
        (count(|device| device.enrolled), "enrolled".into(), ""),
        (overview.classes.len(), "classes".into(), ""),
        (failing.len(), "with a failure".into(), if failing.is_empty() { "good" } else { "bad" }),
    ];
    format!("<div class=\"tiles\">{}</div>\n", tiles.map(tile).concat())
}

fn rollout(progress: &Progress) -> String {
    let parts = [
        (progress.counts.done, "good", progress.done_title()),
        (progress.counts.working, "busy", "under way"),
        (progress.counts.failed, "bad", "failed"),
    ];
    let share = |(count, tone, _): (usize, &str, &str)| {
        format!(
            "<div class=\"{tone}\" style=\"width:{:.2}%\"></div>",
            100.0 * count as f64 / progress.counts.devices.max(1) as f64
        )
    };
    let counts = text::join(
        parts.map(|(count, tone, title)| format!("<span class=\"{tone}\">{count} {title}</span>")),
        ", ",
    );
    let tone = if matches!(progress.step, Some(Step::Halted | Step::Withdrawn)) { "bad" } else { "" };
    let canaries = (!progress.canaries.is_empty())
        .then(|| format!("; canaries: {}", text::join(progress.canaries, ", ")));
    format!(
        "<div class=\"rollout\"><b>{}</b> · <span class=\"{tone}\">{}</span><div class=\"bar\">{}</div><small>{counts}{}, of {}{}</small></div>\n",
        escape(text::join([&progress.model].into_iter().chain(&progress.version), " ")),
        escape(progress.stage()),
        parts.map(share).concat(),
        progress.counts.describe_others(),
        progress.counts.devices,
        escape(canaries.unwrap_or_default())
    )
}

/// So that 1.10 follows 1.9.
fn natural_order(version: &Option<&Name>) -> Vec<(u64, String)> {
    let parts = version.iter().flat_map(|version| version.trim_start_matches('v').split(['.', '-', '_']));
    parts.map(|part| (part.parse().unwrap_or(u64::MAX), part.into())).collect()
}

fn matrix(model: &Name, classes: &[ClassSummary]) -> String {
    let all = classes.iter().flat_map(|class| &class.versions).filter(|summary| summary.model == model);
    let mut versions = Vec::from_iter(all.map(|summary| summary.version).collect::<BTreeSet<_>>());
    versions.sort_by_key(natural_order);
    let cell = |class: &ClassSummary, version| {
        let Some(summary) =
            class.versions.iter().find(|summary| summary.model == model && summary.version == version)
        else {
            return "–".into();
        };
        let build = summary.build_seconds.map(|seconds| format!("build {}", Span((seconds * 1000.0) as u64)));
        let latency = summary.latency_ms.map(|ms| format!("latency {ms:.2} ms"));
        format!("<b>{}</b>{}", summary.devices, small(text::join(build.into_iter().chain(latency), " · ")))
    };
    let row = |class: &ClassSummary| {
        let about = class
            .board
            .map(String::from)
            .into_iter()
            .chain([format!("{} of {} online", class.online, class.devices)]);
        [code(&class.class) + &small(text::join(about, " · "))]
            .into_iter()
            .chain(versions.iter().map(|version| cell(class, *version)))
            .collect()
    };
    let titles = versions
        .iter()
        .map(|version| version.map_or("No engine".into(), |version| format!("Version {version}")));
    let heading: Vec<_> = ["Class".into()].into_iter().chain(titles).collect();
    let rows =
        classes.iter().filter(|class| class.versions.iter().any(|summary| summary.model == model)).map(row);
    section(
        format!("model-{model}"),
        format!("{model}: devices by class and live version"),
        table(&heading, rows),
    )
}

fn failures(overview: &Overview) -> String {
    let rows = overview.failures.iter().map(|failure| {
        vec![
            format!("<span class=\"bad\">{}</span>{}", code(failure.code), small(failure.subject())),
            format!("<b>{}</b>{}", failure.devices.len(), small(failure.some_devices())),
            prose(&failure.message),
        ]
    });
    let body = if overview.failures.is_empty() {
        "None.".into()
    } else {
        table(&["Cause", "Devices", "Example"].map(Into::into), rows)
    };
    section("failures", "Failures by cause", body)
}

fn device_row(device: &Device) -> Vec<String> {
    let labels = device.labels.into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let models = device.models.iter().map(|model| {
        let subject = text::join([&model.name].into_iter().chain(&model.version), " ");
        prose(format!("{subject}: {}", model.reason))
    });
    vec![
        code(device.id) + &small(text::join(labels, ", ")),
        if device.online { "online" } else { "offline" }.to_owned()
            + &small(if device.enrolled { "enrolled" } else { "not enrolled" }),
        escape(device.board.unwrap_or("–"))
            + &small(device.jetpack.map(|jetpack| format!("JetPack {jetpack}")).unwrap_or_default()),
        device.error.into_iter().chain(device.warnings).map(prose).chain(models).collect(),
    ]
}

/// With `refreshes`, a browser loads the page again every few seconds.
pub fn render(overview: &Overview, refreshes: bool) -> String {
    let models: BTreeSet<_> =
        overview.classes.iter().flat_map(|class| &class.versions).map(|summary| summary.model).collect();
    let devices = table(
        &["Device", "Link", "Board", "Models"].map(Into::into),
        overview.devices.iter().map(device_row),
    );
    let body = [tiles(overview)]
        .into_iter()
        .chain(overview.warnings.iter().map(|warning| section("warning", format!("Warning: {}", warning.code), prose(warning))))
        .chain((!overview.rollouts.is_empty()).then(|| section("rollouts", "Rollouts", overview.rollouts.iter().map(rollout).collect())))
        .chain(models.into_iter().map(|model| matrix(model, &overview.classes)))
        .chain([failures(overview), format!("<section id=\"devices\"><details><summary>All devices</summary>{devices}</details></section>\n")]);
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">{refresh}\n\
         <title>Fleet {fleet}</title>\n<style>\n{style}</style></head>\n\
         <body><header><h1>Fleet {fleet}</h1><p>{generation}{time}</p></header><main>\n{body}</main></body></html>\n",
        refresh = if refreshes { "<meta http-equiv=\"refresh\" content=\"5\">" } else { "" },
        fleet = escape(overview.fleet),
        style = include_str!("page.css"),
        generation = overview.generation.map(|number| format!("Generation {number} · ")).unwrap_or_default(),
        time = clock::timestamp().replace('T', " ").replace('Z', " UTC"),
        body = body.collect::<String>(),
    )
}
