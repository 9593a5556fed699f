//! The list of devices, with its search and filters. A browser gets one page of it at a time.

use super::layout::{self, Query, Tab};
use super::snapshot::Snapshot;
use crate::base::Result;
use crate::config::parse_label;
use crate::fleet::listing::{Condition, Filter, Model, Row};
use crate::fleet::page::{heading, link, prose};
use crate::protocol::{selector::Selector, status::State};
use maud::{Markup, html};
use std::collections::BTreeSet;

const ROWS_A_PAGE: usize = 100;
const CHOICES_LIMIT: usize = 500;

fn filter_of(query: &Query) -> Result<Filter> {
    Ok(Filter {
        select: Selector {
            classes: Vec::from_iter(query.get("class").cloned()),
            labels: query.get("label").map(|label| parse_label(label)).into_iter().collect::<Result<_>>()?,
            ..Selector::default()
        },
        model: query.get("model").map(|it| it.parse()).transpose()?,
        version: query.get("version").map(|it| it.parse()).transpose()?,
        states: Vec::from_iter(query.get("state").and_then(|it| it.parse().ok())),
        conditions: query.get("only").map(|it| it.parse()).into_iter().collect::<Result<_>>()?,
        offline_since: None,
        search: query.get("q").cloned().unwrap_or_default(),
    })
}

fn choice<'a>(query: &'a Query, name: &str, title: &str, values: impl Iterator<Item = &'a str>) -> Markup {
    let chosen = query.get(name).map(String::as_str);
    let mut values = BTreeSet::from_iter(BTreeSet::from_iter(values).into_iter().take(CHOICES_LIMIT));
    values.extend(chosen);
    html! { select name=(name) aria-label=(title) {
        option value="" { (title) }
        @for value in values { option value=(value) selected[chosen == Some(value)] { (value) } }
    } }
}

fn controls(snapshot: &Snapshot, query: &Query) -> Markup {
    let (rows, models) = (snapshot.rows.iter(), snapshot.rows.iter().flat_map(|row| &row.models));
    let conditions = Vec::from_iter(Condition::KNOWN.iter().map(Condition::to_string));
    let states = Vec::from_iter(State::KNOWN.iter().map(State::to_string));
    html! { form #filters action="devices" role="search" {
        input type="search" name="q" value=[query.get("q")] aria-label="Search"
            placeholder="Search ids, labels, boards, error codes";
        (choice(query, "only", "Any condition", conditions.iter().map(String::as_str)))
        (choice(query, "class", "Any class", rows.clone().flat_map(|row| &row.classes).map(String::as_str)))
        (choice(query, "label", "Any label", rows.flat_map(|row| &row.labels).map(String::as_str)))
        (choice(query, "model", "Any model", models.clone().map(|model| &*model.name)))
        (choice(query, "version", "Any version", models.filter_map(|model| model.version.as_deref())))
        (choice(query, "state", "Any state", states.iter().map(String::as_str)))
        noscript { button { "Filter" } }
    } }
}

pub(super) fn state_pill(model: &Model) -> Markup {
    let tone = match model.state {
        _ if model.fault.is_some() => "bad",
        State::Serving | State::Installed => "good",
        State::Waiting | State::Paused => "warn",
        State::Staged | State::Removed | State::Retired | State::Other(_) => "soft",
        _ => "busy",
    };
    html! { span.pill.(tone) { (model.state) } @if model.overridden { " " span.pill.warn { "local override" } } }
}

pub(super) fn versions(model: &Model) -> Markup {
    html! {
        (model.name) " " b { (model.version.as_deref().unwrap_or("–")) }
        @if let Some(wanted) = model.wanted.as_ref().filter(|_| model.wanted != model.version) { " → " (wanted) }
    }
}

fn line(snapshot: &Snapshot, row: &Row) -> Markup {
    html! { tr {
        td { (layout::device_link(&row.id)) div { (layout::labels(row)) } }
        td { (layout::last_seen(row, snapshot.at)) @if !row.enrolled { small { "not enrolled" } } }
        td { (row.board.as_deref().unwrap_or("–")) @for class in &row.classes { small { (class) } } }
        td { .prose {
            @for fault in &row.faults { div { span.pill.bad { (fault.code) } small { (prose(&fault.message)) } } }
            @for model in &row.models { div {
                (versions(model)) " " (state_pill(model))
                @if model.pending || model.fault.is_some() { small { (prose(&model.reason)) } }
            } }
            @if row.stoker.is_none() { small { "no report" } }
        } }
    } }
}

pub(super) fn render(snapshot: &Snapshot, query: &Query) -> Result<String> {
    let filter = filter_of(query)?;
    let rows = Vec::from_iter(snapshot.rows.iter().filter(|row| filter.admits(row)));
    let pages = rows.len().div_ceil(ROWS_A_PAGE).max(1);
    let page = query.get("page").and_then(|page| page.parse().ok()).unwrap_or(1).clamp(1, pages);
    let to_page = |number: usize| {
        let kept = query.iter().filter(|(key, _)| *key != "page").map(|(key, value)| (&**key, &**value));
        link("devices", kept.chain([("page", &*number.to_string())]))
    };
    let pager = html! { @if pages > 1 { span.pager {
        @if page > 1 { a rel="prev" href=(to_page(page - 1)) { "← Previous" } }
        span { "Page " (page) " of " (pages) }
        @if page < pages { a rel="next" href=(to_page(page + 1)) { "Next →" } }
    } } };
    let content = html! { section #devices {
        header { h2 { (rows.len()) " of " (snapshot.rows.len()) " devices" } (pager) }
        @if rows.is_empty() { "No device matches. " a href="devices" { "Show all" } } @else { table {
            (heading(["Device", "Link", "Board and class", "Models"]))
            @for row in rows.iter().skip((page - 1) * ROWS_A_PAGE).take(ROWS_A_PAGE) { (line(snapshot, row)) }
        } }
    } };
    Ok(layout::frame(snapshot, "Devices", Tab::Devices, controls(snapshot, query), content))
}
