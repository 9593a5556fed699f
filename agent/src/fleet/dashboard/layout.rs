//! What all the live pages share. Links are relative, so that a proxy can put the pages under any path.

use super::snapshot::Snapshot;
use crate::advance::Time;
use crate::base::{Name, Span, text};
use crate::fleet::history::{Entry, Event};
use crate::fleet::listing::Row;
use crate::fleet::page::{self, heading, link, prose};
use maud::{DOCTYPE, Markup, html};
use std::collections::BTreeMap;

/// A snapshot that is older than this was taken before an upload, or whatever else the controller is busy with.
const STALE_AFTER: Span = Span::seconds(10);

/// The parameters of a request, without those that are empty.
pub(super) type Query = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tab {
    Overview,
    Devices,
    Neither,
}

fn document(title: &str, body: Markup) -> String {
    page::without_controls(html! { (DOCTYPE) html lang="en" {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            link rel="icon" href="data:,";
            link rel="stylesheet" href="style.css";
            script src="live.js" defer {}
        }
        body { (body) }
    } })
}

/// `controls` stay as they are while the script renews `content`.
pub(super) fn frame(snapshot: &Snapshot, title: &str, tab: Tab, controls: Markup, content: Markup) -> String {
    let age = Span(snapshot.taken.elapsed().as_millis() as u64);
    let current = |of| (tab == of).then_some("page");
    let body = html! {
        nav {
            a.brand href="./" { "Fleet " b { (snapshot.fleet) } }
            a href="./" aria-current=[current(Tab::Overview)] { "Overview" }
            a href="devices" aria-current=[current(Tab::Devices)] { "Devices" }
            a href="metrics" { "Metrics" }
            @if tab != Tab::Devices { form action="devices" role="search" {
                input type="search" name="q" placeholder="Find a device" aria-label="Find a device";
            } }
        }
        p #lost .banner hidden role="alert" { "The controller does not answer. This is what it last showed." }
        (controls)
        main #live {
            @if age > STALE_AFTER { p.banner { "The controller is busy. This is how things stood " (age) " ago." } }
            @for it in &snapshot.warnings { p.banner { b { (it.code) } " " (prose(&it.message)) } }
            (content)
        }
        footer #stamp { "Generation " (snapshot.generation) " · " (in_full(snapshot.at)) " · read-only" }
    };
    document(&format!("{title} · {}", snapshot.fleet), body)
}

pub(super) fn starting() -> String {
    document("Starting", html! { main #live { p.banner { "The controller is starting." } } })
}

pub(super) fn refusal(snapshot: &Snapshot, message: &str) -> String {
    frame(snapshot, "Not found", Tab::Neither, html! {}, html! { section { .prose { (message) } } })
}

fn in_full(time: Time) -> String {
    time.to_the_second().replace('T', " ").replace('Z', " UTC")
}

pub(super) fn ago(time: Time, now: Time) -> Markup {
    let span = time.until(now);
    html! { time datetime=(time.to_the_second()) title=(in_full(time)) {
        @if span < Span::seconds(5) { "just now" } @else { (span) " ago" }
    } }
}

pub(super) fn device_link(id: &Name) -> Markup {
    html! { a href=(link("device", [("id", &**id)])) { code { (id) } } }
}

pub(super) fn last_seen(row: &Row, now: Time) -> Markup {
    html! { @match (row.online, row.last_seen) {
        (true, _) => span.dot.good { "online" },
        (false, Some(time)) => span.dot.soft { "seen " (ago(time, now)) },
        (false, None) => span.dot.soft { "not seen yet" },
    } }
}

pub(super) fn labels(row: &Row) -> Markup {
    html! { @for label in &row.labels { a.tag href=(link("devices", [("label", &**label)])) { (label) } " " } }
}

/// In the order given. Only the fleet's own list needs to say which devices an entry is about.
pub(super) fn history<'a>(entries: impl Iterator<Item = &'a Entry>, names_devices: bool) -> Markup {
    html! { table.history {
        (heading(["When", "Model", "What", "Ordered by"]))
        @for entry in entries { tr {
            td { time { (in_full(entry.at)) } }
            td { (entry.model.as_deref().unwrap_or("–")) }
            td { .prose {
                @for id in entry.devices.iter().filter(|_| names_devices) { (device_link(id)) " " }
                span.bad[entry.event == Event::Failed] { (prose(&entry.describe())) }
                @if let Some(message) = entry.cause.as_ref().and_then(|it| it.message.as_ref()) { small { q { (message) } } }
            } }
            td { @if let Some(cause) = &entry.cause {
                @if let Some(key) = &cause.key { code { (key) } }
                small { (text::join(cause.command.iter().map(|command| format!("fleet {command}")), "")) }
            } }
        } }
    } }
}
