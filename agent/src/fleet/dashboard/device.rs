//! One device: when it was seen, what it runs and waits for, its last failure and its history.

use super::devices::{state_pill, versions};
use super::layout::{self, Query, Tab};
use super::snapshot::Snapshot;
use crate::base::{Name, Result, text};
use crate::fleet::history::{Entry, Event, Excerpt};
use crate::fleet::listing::Row;
use crate::fleet::page::{heading, link, prose};
use maud::{Markup, html};

const ENTRIES_SHOWN: usize = 200;

fn facts(snapshot: &Snapshot, row: &Row) -> Markup {
    let role = match (row.enrolled, row.builder) {
        (true, true) => "enrolled as a builder",
        (true, false) => "enrolled",
        (false, _) => "not enrolled, so all this is only the broker's word",
    };
    let jetpack = row.jetpack.iter().map(|version| format!("JetPack {version}"));
    let software =
        text::join(jetpack.chain(row.stoker.iter().map(|version| format!("Stoker {version}"))), " · ");
    html! { dl #facts {
        dt { "Last seen" } dd { (layout::last_seen(row, snapshot.at)) }
        @if let Some(board) = &row.board { dt { "Board" } dd { (board) } }
        @if !software.is_empty() { dt { "Software" } dd { (software) } }
        @for class in &row.classes { dt { "Class" } dd { a href=(link("devices", [("class", &**class)])) { (class) } } }
        @if !row.labels.is_empty() { dt { "Labels" } dd { (layout::labels(row)) } }
        dt { "Key" } dd { (role) }
        @if !row.behind.is_empty() { dt { "Behind with" } dd { (text::join(&row.behind, ", ")) } }
        @for fault in &row.faults { dt.bad { (fault.code) } dd { (prose(&fault.message)) } }
    } }
}

fn models(row: &Row) -> Markup {
    html! { section #models {
        h2 { "Models" @if !row.online { ", as last reported" } }
        @if row.stoker.is_none() { "The broker has no report of it." } @else if row.models.is_empty() { "None." } @else { table {
            (heading(["Model", "State", "Reason"]))
            @for model in &row.models { tr {
                td { (versions(model)) small { "runtime " (model.runtime) } }
                td { (state_pill(model)) }
                td { .prose { (prose(&model.reason)) small { (model.remarks) } } }
            } }
        } }
    } }
}

fn last_failure(snapshot: &Snapshot, entries: &[Entry]) -> Markup {
    html! { section #failure {
        h2 { "Last failure" }
        @if let Some(entry) = entries.iter().rfind(|entry| entry.event == Event::Failed) {
            span.pill.bad { (text::or_unknown(entry.code)) } " "
            b { (text::join(entry.model.iter().chain(&entry.version), " ")) } " "
            span.soft { (layout::ago(entry.at, snapshot.at)) }
            p.prose { (prose(&entry.detail)) }
        } @else { "None is on record." }
    } }
}

/// One that was forgotten still has its history.
pub(super) fn render(snapshot: &Snapshot, query: &Query) -> Result<String> {
    let id: Name = query.get("id").map_or("", String::as_str).parse()?;
    let read = Excerpt::read(&snapshot.fleet_file, Some(&id), None);
    let Excerpt { entries, warnings } =
        read.unwrap_or_else(|error| Excerpt { entries: Vec::new(), warnings: vec![error] });
    let row = snapshot.row(&id);
    if row.is_none() && entries.is_empty() {
        fail!(UnknownDevice, "neither the fleet file nor the broker knows {id}");
    }
    let content = html! {
        section { h1 { (id) } @if let Some(row) = row { (facts(snapshot, row)) } @else { "It has left the fleet." } }
        @if let Some(row) = row { (models(row)) }
        (last_failure(snapshot, &entries))
        section #history {
            h2 { "History" }
            @for warning in &warnings { p.banner { (warning) } }
            @if entries.is_empty() { "Nothing is on record." } @else { (layout::history(entries.iter().rev().take(ENTRIES_SHOWN), false)) }
            @if entries.len() > ENTRIES_SHOWN { small { code { "stoker fleet history --device " (id) } " has the rest." } }
        }
    };
    Ok(layout::frame(snapshot, &id, Tab::Neither, html! {}, content))
}
