//! The fleet in Prometheus's text format. No series is for one device, so their number does not grow with the fleet.

use super::snapshot::{Rollout, Snapshot};
use super::steps::time_left;
use crate::advance::{Record, Time};
use crate::base::{Span, text};
use crate::fleet::listing::Condition;
use crate::protocol::status::State;
use std::collections::BTreeMap;

/// Devices name their own classes and versions, and a broker can invent devices.
const SERIES_LIMIT: usize = 1000;
const ABSENCES: [(&str, Span); 3] =
    [("1h", Span::minutes(60)), ("1d", Span::minutes(24 * 60)), ("7d", Span::minutes(7 * 24 * 60))];

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Samples with the same labels are added up.
    fn add<const N: usize>(
        &mut self,
        (name, help): (&str, &str),
        keys: [&str; N],
        samples: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let mut sums = BTreeMap::<_, f64>::new();
        samples.into_iter().for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
        let mut sums = Vec::from_iter(sums);
        sums.sort_by(|a, b| b.1.total_cmp(&a.1));
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP stoker_fleet_{name} {help}\n# TYPE stoker_fleet_{name} {kind}\n");
        for (values, value) in sums.into_iter().take(SERIES_LIMIT) {
            let escape =
                |value: &String| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels = text::join(
                keys.iter().zip(&values).map(|(key, it)| format!("{key}=\"{}\"", escape(it))),
                ",",
            );
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            self.0 += &format!("stoker_fleet_{name}{labels} {value}\n");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.add((name, help), [], [([], value)]);
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn controller(out: &mut Exposition, snapshot: &Snapshot) {
    let info = [snapshot.fleet.to_string(), env!("CARGO_PKG_VERSION").into()];
    out.add(("info", "The fleet's name and the controller's version."), ["fleet", "version"], [(info, 1.0)]);
    out.one("generation", "The fleet file's generation.", snapshot.generation.into());
    out.one("broker_connected", "Whether the controller hears the broker.", snapshot.is_connected.into());
    out.one("snapshot_age_seconds", "How old these figures are.", snapshot.taken.elapsed().as_secs_f64());
    out.one(
        "slowest_step_seconds",
        "The longest step of a rollout since the start.",
        snapshot.slowest_step.as_secs_f64(),
    );
    let warnings = snapshot.warnings.iter().map(|warning| ([warning.code.to_string()], 1.0));
    out.add(
        ("warnings", "What is amiss with the controller, the broker or the fleet file."),
        ["code"],
        warnings,
    );
}

fn devices(out: &mut Exposition, snapshot: &Snapshot) {
    let rows = || snapshot.rows.iter();
    out.one("devices", "Devices that have reported, or that the fleet file names.", rows().len() as f64);
    for condition in Condition::KNOWN {
        out.one(
            &format!("devices_{condition}"),
            &format!("Devices that are {condition}."),
            snapshot.count(*condition) as f64,
        );
    }
    let absent = ABSENCES.map(|(title, Span(time))| {
        let since = Time(snapshot.at.0.saturating_sub(time));
        ([title.into()], rows().filter(|row| row.last_seen.is_some_and(|seen| seen <= since)).count() as f64)
    });
    let unseen =
        (["unknown".into()], rows().filter(|row| !row.online && row.last_seen.is_none()).count() as f64);
    out.add(
        ("devices_absent", "Devices that have been offline for this long."),
        ["at_least"],
        absent.into_iter().chain([unseen]),
    );
    let classes = || rows().flat_map(|row| row.classes.iter().map(|class| ([class.clone()], row.online)));
    out.add(("class_devices", "Devices of the class."), ["class"], classes().map(|(class, _)| (class, 1.0)));
    let online = classes().map(|(class, online)| (class, online.into()));
    out.add(("class_devices_online", "Devices of the class that are online."), ["class"], online);
}

fn models(out: &mut Exposition, snapshot: &Snapshot) {
    let slots = || snapshot.rows.iter().flat_map(|row| &row.models).filter(|it| it.state != State::Removed);
    let live = slots()
        .map(|it| ([it.name.to_string(), or_empty(it.version.as_ref()), or_empty(it.class.as_ref())], 1.0));
    out.add(("model_live", "Runtimes on which the version is live."), ["model", "version", "class"], live);
    let states = slots().map(|it| ([it.name.to_string(), it.state.to_string()], 1.0));
    out.add(("model_state", "Runtimes on which the model is in this state."), ["model", "state"], states);
    let own = snapshot
        .rows
        .iter()
        .flat_map(|row| &row.faults)
        .map(|it| ([String::new(), it.code.to_string()], 1.0));
    let faults =
        slots().filter_map(|it| Some(([it.name.to_string(), it.fault.as_ref()?.code.to_string()], 1.0)));
    out.add(("errors", "Errors that devices report now."), ["model", "code"], own.chain(faults));
    let totals = || snapshot.totals.iter().map(|(model, totals)| ([model.to_string()], totals));
    let failures = totals().map(|(model, it)| (model, it.failures as f64));
    out.add(("failures_total", "How often a device has given a release up."), ["model"], failures);
    let rollbacks = totals().map(|(model, it)| (model, it.rollbacks as f64));
    out.add(
        ("rollbacks_total", "How often a device has gone back to an earlier release."),
        ["model"],
        rollbacks,
    );
}

fn rollouts(out: &mut Exposition, snapshot: &Snapshot) {
    let subject = |it: &Rollout| [it.model.to_string(), or_empty(it.version.as_ref())];
    let standings = snapshot.rollouts.iter().flat_map(|it| {
        let [model, version] = subject(it);
        it.counts
            .by_standing()
            .map(|(title, count)| ([model.clone(), version.clone(), title.into()], count as f64))
    });
    out.add(
        ("rollout_devices", "The devices that a release is meant for."),
        ["model", "version", "standing"],
        standings,
    );
    let records = || snapshot.rollouts.iter().filter_map(|it| Some((subject(it), it.record.as_ref()?)));
    let steps = records().map(|([model, version], record)| ([model, version, record.step.to_string()], 1.0));
    out.add(
        ("rollout_step", "The step that an unfinished rollout is at."),
        ["model", "version", "step"],
        steps,
    );
    let mut gauge = |name, help, value: &dyn Fn(&Record) -> f64| {
        out.add(
            (name, help),
            ["model", "version"],
            records().map(|(subject, record)| (subject, value(record))),
        );
    };
    gauge("rollout_wave_ratio", "The share of the devices that its wave reaches.", &|it| {
        f64::from(it.percent.unwrap_or(0)) / 100.0
    });
    gauge("rollout_stopped", "Whether it is halted or withdrawn.", &|it| it.is_stopped().into());
    gauge("rollout_paused", "Whether it is paused.", &|it| (it.progress.paused && !it.is_stopped()).into());
    gauge("rollout_overdue", "Whether its step has outlasted the timeout.", &|it| {
        (it.progress.overdue && !it.is_stopped()).into()
    });
    gauge("rollout_awaiting_approval", "Whether it waits for `fleet promote`.", &|it| {
        it.awaits_approval().into()
    });
    gauge("rollout_soak_left_seconds", "The soaks that it still has before it.", &|it| {
        time_left(it, snapshot.at).duration().as_secs_f64()
    });
}

pub(super) fn render(snapshot: &Snapshot) -> String {
    let mut out = Exposition::default();
    [controller, devices, models, rollouts].iter().for_each(|part| part(&mut out, snapshot));
    out.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_devices_text_stays_inside_its_label_and_cannot_add_series_without_end() {
        let mut out = Exposition::default();
        let invented = (0..2 * SERIES_LIMIT).map(|number| ([number.to_string()], 1.0));
        out.add(("n", "N."), ["class"], invented.chain(vec![(["a\\\"}\nb 1".to_owned()], 1.0); 2]));
        assert_eq!(out.0.lines().nth(2), Some(r#"stoker_fleet_n{class="a\\\"}\nb 1"} 2"#));
        assert_eq!(out.0.lines().count(), 2 + SERIES_LIMIT);
    }
}
