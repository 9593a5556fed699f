//! What people are told of a rollout. It follows from the fleet file and from what they were last told, so a
//! process that is killed after a step, or a webhook that is down, only delays it.

use super::outcome::stoppage;
use crate::advance::failure::Failure;
use crate::advance::{Record, Step};
use crate::base::{Digest, Name, text};
use crate::fleet::file::Contents;
use serde::{Deserialize, Serialize};

keywords!(
    /// What has become of a rollout.
    News {
        Approval = "approval", Overdue = "overdue", Halted = "halted", Withdrawn = "withdrawn",
        Complete = "complete",
        /// Another rollout or a rollback has taken its place.
        Cancelled = "cancelled",
    }
);

/// Where one model's rollout stood when people were last told, or there was nothing to tell.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Told {
    release: Option<Digest>,
    version: Option<Name>,
    news: Option<News>,
    percent: Option<u8>,
    /// Tells a second halt from the first.
    attempt: Option<u32>,
}

/// The JSON that a webhook gets. Slack, Mattermost and their like show its `text`.
#[derive(Serialize)]
pub(super) struct Notice {
    pub fleet: Name,
    pub event: News,
    pub model: Name,
    pub version: Option<Name>,
    pub percent: Option<u8>,
    pub failures: Vec<Failure>,
    pub text: String,
}

impl Told {
    pub fn of(record: &Record) -> Self {
        let news = match record.step {
            Step::Halted => Some(News::Halted),
            Step::Withdrawn => Some(News::Withdrawn),
            Step::Late => Some(News::Complete),
            _ if record.progress.overdue => Some(News::Overdue),
            _ => record.awaits_approval().then_some(News::Approval),
        };
        Self {
            release: record.target.release,
            version: record.target.version.clone(),
            news,
            percent: record.percent,
            attempt: record.is_stopped().then_some(record.progress.generation),
        }
    }

    /// For a rollout whose record has gone.
    fn ending(&self, model: &Name, file: &Contents) -> Option<News> {
        let is_placed = file.all.placement(model).rolled_out().any(|it| it.release == self.release);
        match self.news {
            Some(News::Complete) => None,
            _ if is_placed => Some(News::Complete),
            Some(News::Halted | News::Withdrawn) => None,
            _ => Some(News::Cancelled),
        }
    }

    fn notice(&self, event: News, model: &Name, file: &Contents, record: Option<&Record>) -> Notice {
        let what = match (event, record) {
            (News::Approval, Some(record)) => {
                let step = text::or_unknown(record.group().map(|group| group.title()));
                format!("{step} passed; `stoker fleet promote {model}` goes on")
            }
            (News::Overdue, Some(record)) => {
                format!("a step has outlasted its timeout ({})", record.describe())
            }
            (News::Halted, Some(record)) => format!("{}: {}", record.describe(), stoppage(model, record).1),
            (News::Withdrawn, Some(record)) => stoppage(model, record).1.message,
            (News::Complete, Some(record)) => {
                format!("complete, with {} late device(s)", record.progress.late.len())
            }
            (News::Complete, None) => "complete".into(),
            _ => "another rollout or a rollback has taken its place".into(),
        };
        Notice {
            fleet: file.fleet.clone(),
            event,
            model: model.clone(),
            version: self.version.clone(),
            percent: record.and_then(|record| record.percent),
            failures: record.map(|record| record.failures.clone()).unwrap_or_default(),
            text: format!(
                "{model} {} in the fleet {}: {what}",
                text::or_unknown(self.version.as_ref()),
                file.fleet
            ),
        }
    }
}

/// One step from `told` towards the file: what to remember, and what to tell first. `None` once it has caught up.
pub(super) fn next(
    model: &Name,
    told: Option<&Told>,
    file: &Contents,
) -> Option<(Option<Told>, Option<Notice>)> {
    let record = file.rollouts.get(model);
    if let Some(old) = told.filter(|old| record.is_none_or(|record| record.target.release != old.release)) {
        return Some((None, old.ending(model, file).map(|news| old.notice(news, model, file, None))));
    }
    let now = Some(Told::of(record?)).filter(|now| told != Some(now))?;
    let notice = now.news.map(|news| now.notice(news, model, file, record));
    Some((Some(now), notice))
}
