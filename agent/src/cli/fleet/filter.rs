//! The flags with which `fleet status` chooses devices, and `--check`. The comments are the `--help` text.

use super::flags::Select;
use crate::advance::Time;
use crate::base::{Error, Name, Result, Span, text};
use crate::fleet::listing::{Condition, Filter, Row};
use crate::fleet::overview::Overview;
use crate::protocol::status::State;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    select: Select,
    /// Only devices that have this model, or should have it
    #[arg(long)]
    model: Option<Name>,
    /// Only devices on which this version is live
    #[arg(long)]
    version: Option<Name>,
    /// Only devices with a model in one of these states, such as waiting or building
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    /// Only devices that are connected
    #[arg(long, conflicts_with_all = ["offline", "offline_for"])]
    online: bool,
    /// Only devices that are not
    #[arg(long)]
    offline: bool,
    /// Only devices that have not been seen for this long
    #[arg(long, value_name = "TIME")]
    offline_for: Option<Span>,
    /// Only devices with a failure
    #[arg(long, alias = "failed")]
    failing: bool,
    /// Only devices that do not yet run what the fleet file asks of them
    #[arg(long)]
    behind: bool,
    /// Only devices with a local override
    #[arg(long)]
    overridden: bool,
    /// Only devices that are not enrolled
    #[arg(long)]
    unenrolled: bool,
    /// Only devices with these words in their id, labels, class, board, models or error codes
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

fn ago(Span(time): Span, now: Time) -> Time {
    Time(now.0.saturating_sub(time))
}

impl Flags {
    pub fn to_filter(&self, now: Time) -> Result<Filter> {
        if let Some(state) = self.state.iter().find(|state| matches!(state, State::Other(_))) {
            fail!(BadArguments, "{state} is no state; those are {}", text::join(State::KNOWN, ", "));
        }
        let conditions = [
            (self.online, Condition::Online),
            (self.offline, Condition::Offline),
            (self.failing, Condition::Failing),
            (self.behind, Condition::Behind),
            (self.overridden, Condition::Overridden),
            (self.unenrolled, Condition::Unenrolled),
        ];
        Ok(Filter {
            select: self.select.to_selector()?,
            model: self.model.clone(),
            version: self.version.clone(),
            states: self.state.clone(),
            conditions: conditions.into_iter().filter(|(is_given, _)| *is_given).map(|(_, it)| it).collect(),
            offline_since: self.offline_for.map(|time| ago(time, now)),
            search: self.search.clone().unwrap_or_default(),
        })
    }
}

/// The chosen devices that are not well, by the reason.
#[derive(Default, serde::Serialize)]
pub struct Check {
    failing: Vec<Name>,
    offline: Vec<Name>,
    behind: Vec<Name>,
}

impl Check {
    /// One that has been offline for less than `grace` is excused for that, and for being behind.
    pub fn examine(&mut self, row: &Row, model: Option<&Name>, grace: Span, now: Time) {
        let reasons = [
            (&mut self.failing, row.is(Condition::Failing, model)),
            (&mut self.offline, row.is_offline_since(ago(grace, now))),
            (&mut self.behind, row.online && row.is(Condition::Behind, model)),
        ];
        reasons.into_iter().filter(|(_, applies)| *applies).for_each(|(ids, _)| ids.push(row.id.clone()));
    }

    pub fn verdict(&self, overview: &Overview, filter: &Filter) -> Option<Error> {
        // A search for trouble may well find nobody. Any other empty choice is a mistake, or a lost fleet.
        let is_search = filter.offline_since.is_some()
            || !filter.states.is_empty()
            || filter.conditions.iter().any(|condition| *condition != Condition::Online);
        let groups = [("failing", &self.failing), ("offline", &self.offline), ("behind", &self.behind)];
        let groups = groups.into_iter().filter(|(_, ids)| !ids.is_empty());
        let stopped = overview.rollouts.iter().filter(|it| it.is_stopped());
        let problems: Vec<_> = groups
            .map(|(title, ids)| format!("{} {title} ({})", ids.len(), text::some_of(ids)))
            .chain(stopped.map(|it| format!("the rollout of {} is {}", it.model, it.stage())))
            .chain(overview.warnings.iter().map(|warning| warning.message.clone()))
            .chain((overview.devices.is_empty() && !is_search).then(|| "there is no such device".into()))
            .collect();
        (!problems.is_empty()).then(|| error!(Unhealthy, "{}", problems.join("; ")))
    }
}
