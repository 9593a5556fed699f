//! An overview as one page that needs no other file, and runs no script. The live page shares its tables.

use super::overview::{ClassSummary, Counts, Device, Failure, Overview, Progress};
use crate::base::{Name, Span, clock, text};
use crate::protocol::status::State;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::collections::{BTreeMap, BTreeSet};

/// A broker can invent classes, models and versions, and a table grows with their product.
const MODELS_SHOWN: usize = 50;
const CLASSES_SHOWN: usize = 100;
const VERSIONS_SHOWN: usize = 12;
const FAILURES_SHOWN: usize = 200;

pub(super) fn link<'a>(page: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{page}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

/// On the live page, a count leads to its devices.
fn count<'a>(number: usize, is_live: bool, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { @if is_live { a href=(link("devices", query)) { b { (number) } } } @else { b { (number) } } }
}

/// A message, with its `commands` set off.
pub(super) fn prose(message: &str) -> Markup {
    html! { @for (index, part) in message.split('`').enumerate() { @if index % 2 == 1 { kbd { (part) } } @else { (part) } } }
}

fn the_rest(all: usize, shown: usize, what: &str) -> Markup {
    html! { @if all > shown { small { (all - shown) " more " (what) " are left out; " code { "stoker fleet status" } " has them." } } }
}

fn tiles(overview: &Overview) -> Markup {
    let failing: BTreeSet<_> = overview.failures.iter().flat_map(|failure| &failure.devices).collect();
    let count = |has: fn(&&Device) -> bool| overview.devices.iter().filter(has).count();
    let tone = if failing.is_empty() { "good" } else { "bad" };
    html! { .tiles {
        .tile { b { (count(|it| it.online)) } small { "of " (overview.devices.len()) " devices online" } }
        .tile { b { (count(|it| it.enrolled)) } small { "enrolled" } }
        .tile { b { (overview.classes.len()) } small { "classes" } }
        .tile { b.(tone) { (failing.len()) } small { "with a failure" } }
    } }
}

pub(super) fn bar(counts: &Counts, done_title: &str, more: Markup) -> Markup {
    let parts = [
        (counts.done, "good", done_title),
        (counts.working, "busy", "under way"),
        (counts.failed, "bad", "failed"),
    ];
    let width = |count| format!("width:{:.2}%", 100.0 * count as f64 / counts.devices.max(1) as f64);
    html! {
        .bar { @for (count, tone, _) in parts { .(tone) style=(width(count)) {} } }
        small {
            @for (count, tone, title) in parts { span.(tone) { (count) " " (title) } ", " }
            @for (count, title) in counts.others() { (count) " " (title) ", " }
            "of " (counts.devices) (more)
        }
    }
}

fn rollout(progress: &Progress) -> Markup {
    let canaries =
        html! { @if !progress.canaries.is_empty() { "; canaries: " (text::join(progress.canaries, ", ")) } };
    html! { .rollout {
        b { (text::join([&progress.model].into_iter().chain(&progress.version), " ")) } " · "
        span.bad[progress.is_stopped()] { (progress.stage()) }
        (bar(&progress.counts, progress.done_title(), canaries))
    } }
}

/// So that 1.10 follows 1.9.
fn natural_order(version: &Option<&Name>) -> Vec<(u64, String)> {
    let parts = version.iter().flat_map(|version| version.trim_start_matches('v').split(['.', '-', '_']));
    parts.map(|part| (part.parse().unwrap_or(u64::MAX), part.into())).collect()
}

fn cell(class: &ClassSummary, model: &Name, version: Option<&Name>, is_live: bool) -> Markup {
    let Some(live) = class.versions.iter().find(|live| live.model == model && live.version == version) else {
        return html! { "–" };
    };
    let build = live.build_seconds.map(|seconds| format!("build {}", Span((seconds * 1000.0) as u64)));
    let latency = live.latency_ms.map(|ms| format!("latency {ms:.2} ms"));
    let query = [("class", &*class.class), ("model", &**model), ("version", version.map_or("", |it| it))];
    html! {
        (count(live.devices, is_live && version.is_some(), query))
        small { (text::join(build.into_iter().chain(latency), " · ")) }
        @if let Some(judged) = live.judged { small { (judged) } }
    }
}

fn matrix(model: &Name, classes: &[ClassSummary], is_live: bool) -> Markup {
    let mut devices = BTreeMap::<_, usize>::new();
    for live in classes.iter().flat_map(|class| &class.versions).filter(|live| live.model == model) {
        *devices.entry(live.version).or_default() += live.devices;
    }
    let mut versions = Vec::from_iter(devices.keys().copied());
    versions.sort_by_key(|version| std::cmp::Reverse(devices.get(version)));
    versions.truncate(VERSIONS_SHOWN);
    versions.sort_by_key(natural_order);
    let classes =
        Vec::from_iter(classes.iter().filter(|class| class.versions.iter().any(|live| live.model == model)));
    let title = |version: &Option<&Name>| version.map_or("No engine".into(), |it| format!("Version {it}"));
    html! { section id={ "model-" (model) } {
        h2 { (model) ": devices by class and live version" }
        table {
            (heading(["Class".to_owned()].into_iter().chain(versions.iter().map(title))))
            @for class in classes.iter().take(CLASSES_SHOWN) { tr {
                td { code { (class.class) } small {
                    @if let Some(board) = class.board { (board) " · " }
                    (class.online) " of " (class.devices) " online"
                } }
                @for version in &versions { td { (cell(class, model, *version, is_live)) } }
            } }
        }
        (the_rest(devices.len(), VERSIONS_SHOWN, "versions")) (the_rest(classes.len(), CLASSES_SHOWN, "classes"))
    } }
}

/// One table for each model.
pub(super) fn matrices(classes: &[ClassSummary], is_live: bool) -> Markup {
    let models = BTreeSet::from_iter(classes.iter().flat_map(|class| &class.versions).map(|live| live.model));
    html! {
        @for model in models.iter().take(MODELS_SHOWN) { (matrix(model, classes, is_live)) }
        (the_rest(models.len(), MODELS_SHOWN, "models"))
    }
}

pub(super) fn heading(titles: impl IntoIterator<Item = impl maud::Render>) -> Markup {
    html! { thead { tr { @for title in titles { th scope="col" { (title) } } } } }
}

pub(super) fn failures(failures: &[Failure], is_live: bool) -> Markup {
    html! { section #failures {
        h2 { "Failures by cause" }
        @if failures.is_empty() { "None." } @else { table {
            (heading(["Cause", "Devices", "Example"]))
            @for failure in failures.iter().take(FAILURES_SHOWN) { tr {
                td { code.bad { (failure.code) } small { (failure.subject()) } }
                td { (count(failure.devices.len(), is_live, [("q", &*failure.code.to_string())])) small { (failure.some_devices()) } }
                td { .prose { (prose(&failure.message)) } }
            } }
        } }
        (the_rest(failures.len(), FAILURES_SHOWN, "causes"))
    } }
}

fn device_row(device: &Device) -> Markup {
    let labels = device
        .operator_labels
        .into_iter()
        .chain(device.labels)
        .flatten()
        .map(|(key, value)| format!("{key}={value}"));
    let enrolment = if device.enrolled { "enrolled" } else { "not enrolled" };
    html! { tr {
        td { code { (device.id) } small { (text::join(labels, ", ")) } }
        td { (if device.online { "online" } else { "offline" }) small { (enrolment) } }
        td { (device.board.unwrap_or("–")) @if let Some(it) = device.jetpack { small { "JetPack " (it) } } }
        td {
            @for error in device.error.into_iter().chain(device.warnings) { .prose { (error) } }
            @for model in device.models { .prose {
                (text::join([&model.name].into_iter().chain(&model.version), " ")) ": "
                @if let State::Other(word) = model.state { (word) ": " }
                (model.reason)
            } }
        }
    } }
}

/// With `refreshes`, a browser loads the page again every few seconds.
pub fn render(overview: &Overview, refreshes: bool) -> String {
    let page = html! { (DOCTYPE) html lang="en" {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            meta name="viewport" content="width=device-width, initial-scale=1";
            @if refreshes { meta http-equiv="refresh" content="5"; }
            title { "Fleet " (overview.fleet) }
            style { (PreEscaped(include_str!("page.css"))) }
        }
        body {
            header { h1 { "Fleet " (overview.fleet) } p {
                @if let Some(number) = overview.generation { "Generation " (number) " · " }
                (clock::timestamp().replace('T', " ").replace('Z', " UTC"))
            } }
            main {
                (tiles(overview))
                @for it in &overview.warnings { section #warning { h2 { "Warning: " (it.code) } .prose { (it) } } }
                @if !overview.rollouts.is_empty() {
                    section #rollouts { h2 { "Rollouts" } @for it in &overview.rollouts { (rollout(it)) } }
                }
                (matrices(&overview.classes, false))
                (failures(&overview.failures, false))
                section #devices { details { summary { "All devices" } table {
                    (heading(["Device", "Link", "Board", "Models"]))
                    @for device in &overview.devices { (device_row(device)) }
                } } }
            }
        }
    } };
    without_controls(page)
}

/// Escaping leaves the characters with which a device's text could steer a terminal, or reverse a line.
pub(super) fn without_controls(page: Markup) -> String {
    let reverses = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    page.into_string().replace(|c: char| c.is_control() || reverses(c), " ")
}
