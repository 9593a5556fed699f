//! A rollout as a row of steps, with the time that it still needs.

use super::snapshot::Rollout;
use crate::advance::{Group, Phase, Record, Step, Time};
use crate::base::{Span, text};
use crate::fleet::page::{self, link, prose};
use maud::{Markup, html};

/// A step. The builders' has no group.
type Stage = Option<Group>;

fn stages(record: &Record) -> Vec<Stage> {
    let progress = &record.progress;
    let has_builders =
        !(record.builders.is_empty() && progress.builds.is_empty() && progress.queues.is_empty());
    // A record of 0.1.0 knows only the wave that is out.
    let planned = record.policy.iter().flat_map(|policy| policy.waves.iter().copied());
    let mut waves = Vec::from_iter(planned.chain(record.percent).chain([100]));
    waves.sort_unstable();
    waves.dedup();
    let first =
        [has_builders.then_some(None), (!record.canaries.is_empty()).then_some(Some(Group::Canaries))];
    first
        .into_iter()
        .flatten()
        .chain(waves.into_iter().map(|percent| Some(Group::Wave { percent })))
        .collect()
}

/// Past the last, once only late devices are left.
fn position(record: &Record, stages: &[Stage]) -> usize {
    match record.step {
        Step::Late => stages.len(),
        Step::Withdrawn if !record.progress.queues.is_empty() => 0,
        _ => stages.iter().position(|stage| *stage == record.group()).unwrap_or(0),
    }
}

fn soak_of(record: &Record, stage: Stage) -> Span {
    record.policy.as_ref().zip(stage).map_or(Span(0), |(policy, group)| policy.soak_of(group))
}

/// The soaks that are still to come. How long devices and people will take is not known.
pub(super) fn time_left(record: &Record, now: Time) -> Span {
    let stages = stages(record);
    let mut ahead = stages[position(record, &stages)..].iter().map(|stage| soak_of(record, *stage));
    let current = match (ahead.next(), record.progress.phase) {
        (Some(whole), Phase::Opening | Phase::Working) => whole,
        _ => record.soak_ends().map_or(Span(0), |end| now.until(end)),
    };
    ahead.chain([current]).fold(Span(0), |sum, soak| Span(sum.0.saturating_add(soak.0)))
}

fn title(stage: Stage) -> String {
    match stage {
        None => "Builders".into(),
        Some(Group::Canaries) => "Canaries".into(),
        Some(Group::LAST) => "Everyone".into(),
        Some(Group::Wave { percent }) => format!("Wave {percent}%"),
    }
}

/// The tone and the words for where it stands.
fn standing(record: &Record, now: Time) -> (&'static str, String) {
    match (record.step, record.soak_ends()) {
        (Step::Halted | Step::Withdrawn, _) => ("bad", record.step.to_string()),
        _ if record.progress.paused => ("warn", "paused".into()),
        _ if record.awaits_approval() => ("warn", "awaits approval".into()),
        _ if record.progress.overdue => ("warn", "overdue".into()),
        (Step::Late, _) => ("good", "complete but for late devices".into()),
        (_, Some(end)) if now.until(end) >= Span::seconds(1) => {
            ("busy", format!("soaking, {} left", now.until(end)))
        }
        (Step::Build, _) => ("busy", "building".into()),
        _ => ("busy", "under way".into()),
    }
}

fn plan_of(record: &Record, stage: Stage) -> String {
    let soak = Some(soak_of(record, stage)).filter(|soak| soak.0 > 0).map(|soak| format!("soak {soak}"));
    let is_held =
        record.policy.as_ref().zip(stage).is_some_and(|(policy, group)| policy.approve.contains(&group));
    text::join(soak.into_iter().chain(is_held.then(|| "approval".into())), ", then ")
}

fn steps(record: &Record, now: Time) -> Markup {
    let stages = stages(record);
    let (position, (tone, words)) = (position(record, &stages), standing(record, now));
    html! { ol.steps { @for (index, stage) in stages.iter().enumerate() {
        @if index < position {
            li.good { b { (title(*stage)) } small { "done" } }
        } @else if index == position {
            li.(tone) aria-current="step" { b { (title(*stage)) } small { (words) } }
        } @else {
            li { b { (title(*stage)) } small { (plan_of(record, *stage)) } }
        }
    } } }
}

fn remarks(rollout: &Rollout, record: &Record) -> Markup {
    let required = record.policy.iter().flat_map(|policy| &policy.require);
    html! { dl {
        @if let Some(reason) = rollout.waits_for.as_ref().filter(|_| !record.is_stopped()) { dt { "Now" } dd { (prose(reason)) } }
        @for failure in &record.failures {
            dt.bad { (failure.code) } dd { (failure.some_devices()) ": " (prose(&failure.message)) }
        }
        @if !record.select.is_everyone() { dt { "For" } dd { (text::excerpt(&record.select.to_string())) } }
        @if !record.canaries.is_empty() {
            dt { "Canaries" } dd { @for id in &record.canaries { (super::layout::device_link(id)) " " } }
        }
        @if required.clone().next().is_some() { dt { "Requires" } dd { (text::join(required, ", ")) } }
    } }
}

pub(super) fn card(rollout: &Rollout, now: Time) -> Markup {
    let Rollout { model, version, counts, record, .. } = rollout;
    let (tone, words) = record.as_ref().map_or(("good", "published".into()), |record| standing(record, now));
    let left = record.as_ref().filter(|record| !record.is_stopped()).map(|record| time_left(record, now));
    html! { section.rollout {
        header {
            h2 { a href=(link("devices", [("model", &**model)])) { (text::join([model].into_iter().chain(version), " ")) } }
            span.pill.(tone) { (words) }
            @if let Some(left) = left.filter(|left| *left >= Span::seconds(1)) { span.left { "at least " b { (left) } " to go" } }
        }
        @if let Some(record) = record { (steps(record, now)) }
        (page::bar(counts, if rollout.staged { "staged" } else { "done" }, html! {}))
        @if let Some(record) = record { (remarks(rollout, record)) }
    } }
}
