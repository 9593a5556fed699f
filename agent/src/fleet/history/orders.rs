//! Finds what a fleet file asks for that the history does not have yet.

use super::entry::{Cause, Entry, Event, Wanted};
use super::state::State;
use crate::advance::Step;
use crate::base::{Name, text};
use crate::fleet::file::{Contents, Section};
use crate::protocol::{desired::Target, selector::Selector};
use std::collections::BTreeSet;

fn wanted(select: &Selector, target: &Target) -> Wanted {
    Wanted {
        select: select.clone(),
        version: target.version.clone(),
        release: target.release,
        stage: target.stage,
    }
}

fn name_of(wanted: &Wanted) -> String {
    let staged = if wanted.stage { ", staged," } else { "" };
    wanted.release.map_or("removal".into(), |_| {
        format!("version {}{staged}", text::or_unknown(wanted.version.as_ref()))
    })
}

/// In words, and in the order of the rules.
fn plan(file: &Contents, device: Option<&Name>, section: &Section, model: &Name) -> (String, Vec<Wanted>) {
    let everyone = section.models.get(model).map(|target| wanted(&Selector::default(), target));
    let rules = section.rules.get(model).into_iter().flatten().map(|rule| wanted(&rule.select, &rule.target));
    let mut all: Vec<_> = everyone.into_iter().chain(rules).collect();
    if device.is_some() {
        return (all.first().map_or("not pinned".into(), |pin| format!("pinned to {}", name_of(pin))), all);
    }
    let for_whom = |it: &Wanted| format!("{} for {}", name_of(it), text::excerpt(&it.select.to_string()));
    let Some(record) = file.rollouts.get(model) else {
        let placed = text::join(all.iter().map(for_whom), "; ");
        return (if all.is_empty() { "no version is asked for".into() } else { placed }, all);
    };
    let heading = wanted(&record.select, &record.target);
    let has_no_builders =
        record.progress.queues.is_empty() && record.progress.builds.is_empty() && record.builders.is_empty();
    let stage =
        if record.step == Step::Build && has_no_builders { "starting".into() } else { record.describe() };
    let mut detail = format!("{}: {stage}", for_whom(&heading));
    if let Some(failure) = record.failures.first().filter(|_| record.is_stopped()) {
        detail += &format!(" ({})", failure.code);
    }
    all.extend((record.step != Step::Withdrawn).then_some(heading));
    for rule in &record.progress.rolled_back {
        let exception = wanted(&rule.select, &rule.target);
        detail += &format!("; {}", for_whom(&exception));
        all.push(exception);
    }
    (detail, all)
}

/// An entry for each model whose plan has changed. `cause_of` leaves a section out by giving none.
pub(super) fn news(
    state: &State,
    file: &Contents,
    cause_of: impl Fn(Option<&Name>, &Section) -> Option<Cause>,
) -> Vec<Entry> {
    let mut subjects =
        BTreeSet::from_iter(state.plans.keys().map(|(device, model)| (device.as_ref(), model)));
    subjects.extend(file.rollouts.keys().map(|model| (None, model)));
    for (device, section) in file.devices.iter().map(|(id, it)| (Some(id), it)).chain([(None, &file.all)]) {
        let models = section.models.keys().chain(section.rules.keys()).chain(section.orders.keys());
        subjects.extend(models.map(|model| (device, model)));
    }
    let entry = |(device, model): (Option<&Name>, &Name)| {
        let (section, noted) = (file.section(device)?, state.plans.get(&(device.cloned(), model.clone())));
        let (detail, wanted) = plan(file, device, section, model);
        let given =
            section.orders.get(model).map(|it| it.since(noted.map_or(0, |plan| plan.generation.into())));
        let order = given.filter(|given| !given.is_empty()).map(|given| text::join(given, " and "));
        let is_noted = noted.is_some_and(|plan| {
            plan.detail == detail && plan.requests.iter().map(|request| &request.wanted).eq(&wanted)
        });
        if is_noted && order.is_none() {
            return None;
        }
        let cause = cause_of(device, section)?;
        let entry = Entry::new(cause.at, Event::Ordered);
        Some(Entry {
            model: Some(model.clone()),
            version: wanted.last().and_then(|latest| latest.version.clone()),
            release: wanted.last().and_then(|latest| latest.release),
            generation: Some(section.generation),
            devices: Vec::from_iter(device.cloned()),
            cause: Some(cause),
            detail,
            order,
            wanted,
            ..entry
        })
    };
    subjects.into_iter().filter_map(entry).collect()
}
