//! Build once: one device of each class builds, and the next takes over if it cannot.

use super::record::{Build, Queue, Record};
use super::sight::Sight;
use super::standing::Standing;
use super::time::Time;
use super::turn::{Next, Reason};
use crate::base::{Error, Name, Result, Span};
use std::collections::BTreeMap;

/// Long enough for a reboot, or for a broker's restart and the pause before reconnecting.
const OFFLINE_PATIENCE: Span = Span::minutes(3);

/// Where the builders' step stands.
pub(super) enum Building {
    Busy(Next),
    /// By the release's fault.
    Failed(Name, Error),
    Finished,
}

impl Record {
    /// `queues` has the builders of each class that needs a build, best first.
    pub fn plan_builds(&mut self, queues: BTreeMap<String, Vec<Name>>) {
        self.progress.builds.retain(|build| build.builder.is_some() && !queues.contains_key(&build.class));
        self.progress.queues.clear();
        for (class, builders) in queues {
            if builders.is_empty() {
                self.end_build(&class, Err(error!(Unreachable, "no builder is online")));
            } else {
                self.progress.queues.insert(class, Queue { builders, offline_since: None });
            }
        }
    }

    /// Takes the outcome of `Next::Collect`, or a builder's own failure.
    pub fn note_plan(&mut self, class: &str, builder: &Name, outcome: Result<()>) {
        let Some(queue) = self.progress.queues.get_mut(class) else { return };
        queue.builders.retain(|other| other != builder);
        queue.offline_since = None;
        if outcome.is_ok() || queue.builders.is_empty() {
            self.end_build(class, outcome.map(|()| builder.clone()).map_err(|error| error.about(builder)));
        }
    }

    fn end_build(&mut self, class: &str, built_by: Result<Name>) {
        self.progress.queues.remove(class);
        let (builder, error) = (built_by.clone().ok(), built_by.err());
        self.progress.builds.push(Build { class: class.into(), builder, error });
    }

    /// Each class, and its builder.
    pub fn at_work(&self) -> Vec<(String, Name)> {
        let queues = self.progress.queues.iter();
        queues.filter_map(|(class, queue)| Some((class.clone(), queue.builders.first()?.clone()))).collect()
    }
}

pub(super) fn follow(record: &mut Record, sight: &Sight, timeout: Span, now: Time) -> Building {
    let (is_overdue, mut ready) = (now > record.progress.since + timeout, None);
    for (class, id) in record.at_work() {
        let builder = sight.builders.get(&id).and_then(|classes| classes.get(&class));
        let is_online = builder.is_some_and(|builder| builder.is_online);
        let offline_since = record.progress.queues.get_mut(&class).and_then(|queue| {
            queue.offline_since = (!is_online).then(|| queue.offline_since.unwrap_or(now).min(now));
            queue.offline_since
        });
        match builder.filter(|_| record.builders.contains(&id)).map(|it| (&it.standing, it.blames_release)) {
            Some((Standing::Done, _)) if is_online => {
                ready = ready.or(Some(Next::Collect { class, builder: id }))
            }
            Some((Standing::Failed(error), true)) => return Building::Failed(id, error.clone()),
            Some((Standing::Failed(error), false)) => record.note_plan(&class, &id, Err(error.clone())),
            _ if offline_since.is_some_and(|since| now > since + OFFLINE_PATIENCE) => {
                record.note_plan(&class, &id, Err(error!(Unreachable, "it went offline")))
            }
            Some(_) if is_overdue => {
                record.end_build(&class, Err(error!(TimedOut, "{id}: it had not finished after {timeout}")))
            }
            _ => {}
        }
    }
    let working: Vec<_> = record.at_work().into_iter().map(|(_, builder)| builder).collect();
    record.builders.extend(working.iter().cloned());
    record.builders.sort();
    record.builders.dedup();
    match ready {
        Some(collect) => Building::Busy(collect),
        None if !working.is_empty() => Building::Busy(Next::Wait(Reason::Builders(working))),
        None if record.target.supplements != sight.supplements => Building::Busy(Next::Upload),
        None => Building::Finished,
    }
}
