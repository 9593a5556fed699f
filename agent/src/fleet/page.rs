//! An overview as one page that needs no other file, and runs no script.

use super::file::Step;
use super::overview::{ClassSummary, Device, Overview, Progress};
use crate::base::{Name, Span, clock, text};
use crate::protocol::status::State;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::collections::BTreeSet;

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

fn rollout(progress: &Progress) -> Markup {
    let counts = &progress.counts;
    let parts = [
        (counts.done, "good", progress.done_title()),
        (counts.working, "busy", "under way"),
        (counts.failed, "bad", "failed"),
    ];
    let width = |count| format!("width:{:.2}%", 100.0 * count as f64 / counts.devices.max(1) as f64);
    html! { .rollout {
        b { (text::join([&progress.model].into_iter().chain(&progress.version), " ")) } " · "
        span.bad[matches!(progress.step, Some(Step::Halted | Step::Withdrawn))] { (progress.stage()) }
        .bar { @for (count, tone, _) in parts { .(tone) style=(width(count)) {} } }
        small {
            @for (count, tone, title) in parts { span.(tone) { (count) " " (title) } ", " }
            @for (count, title) in counts.others() { (count) " " (title) ", " }
            "of " (counts.devices)
            @if !progress.canaries.is_empty() { "; canaries: " (text::join(progress.canaries, ", ")) }
        }
    } }
}

/// So that 1.10 follows 1.9.
fn natural_order(version: &Option<&Name>) -> Vec<(u64, String)> {
    let parts = version.iter().flat_map(|version| version.trim_start_matches('v').split(['.', '-', '_']));
    parts.map(|part| (part.parse().unwrap_or(u64::MAX), part.into())).collect()
}

fn cell(class: &ClassSummary, model: &Name, version: Option<&Name>) -> Markup {
    let Some(live) = class.versions.iter().find(|live| live.model == model && live.version == version) else {
        return html! { "–" };
    };
    let build = live.build_seconds.map(|seconds| format!("build {}", Span((seconds * 1000.0) as u64)));
    let latency = live.latency_ms.map(|ms| format!("latency {ms:.2} ms"));
    html! {
        b { (live.devices) }
        small { (text::join(build.into_iter().chain(latency), " · ")) }
        @if let Some(judged) = live.judged { small { (judged) } }
    }
}

fn matrix(model: &Name, classes: &[ClassSummary]) -> Markup {
    let all = classes.iter().flat_map(|class| &class.versions).filter(|live| live.model == model);
    let mut versions = Vec::from_iter(all.map(|live| live.version).collect::<BTreeSet<_>>());
    versions.sort_by_key(natural_order);
    let classes = classes.iter().filter(|class| class.versions.iter().any(|live| live.model == model));
    let title = |version: &Option<&Name>| version.map_or("No engine".into(), |it| format!("Version {it}"));
    html! { section id={ "model-" (model) } {
        h2 { (model) ": devices by class and live version" }
        table {
            (heading(["Class".to_owned()].into_iter().chain(versions.iter().map(title))))
            @for class in classes { tr {
                td { code { (class.class) } small {
                    @if let Some(board) = class.board { (board) " · " }
                    (class.online) " of " (class.devices) " online"
                } }
                @for version in &versions { td { (cell(class, model, *version)) } }
            } }
        }
    } }
}

fn heading(titles: impl IntoIterator<Item = impl maud::Render>) -> Markup {
    html! { thead { tr { @for title in titles { th scope="col" { (title) } } } } }
}

fn failures(overview: &Overview) -> Markup {
    html! { section #failures {
        h2 { "Failures by cause" }
        @if overview.failures.is_empty() { "None." } @else { table {
            (heading(["Cause", "Devices", "Example"]))
            @for failure in &overview.failures { tr {
                td { code.bad { (failure.code) } small { (failure.subject()) } }
                td { b { (failure.devices.len()) } small { (failure.some_devices()) } }
                td { .prose { (failure.message) } }
            } }
        } }
    } }
}

fn device_row(device: &Device) -> Markup {
    let labels = device.labels.into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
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
    let live = overview.classes.iter().flat_map(|class| &class.versions);
    let models: BTreeSet<_> = live.map(|live| live.model).collect();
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
                @for model in models { (matrix(model, &overview.classes)) }
                (failures(overview))
                section #devices { details { summary { "All devices" } table {
                    (heading(["Device", "Link", "Board", "Models"]))
                    @for device in &overview.devices { (device_row(device)) }
                } } }
            }
        }
    } };
    // Escaping leaves the characters with which a device's text could steer a terminal, or reverse a line.
    let reverses = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    page.into_string().replace(|c: char| c.is_control() || reverses(c), " ")
}
