//! Times and durations, as a rollout's record stores them.

use crate::base::{Error, Result, Span};
use jiff::Timestamp;
use std::{fmt, ops::Add, str::FromStr};

/// Milliseconds since 1970. A rollout outlives the process, and even the machine, that moves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    /// For people, who have no use for milliseconds.
    pub(crate) fn to_the_second(self) -> String {
        Self(self.0 / 1000 * 1000).to_string()
    }

    /// Zero once `end` has passed.
    pub fn until(self, end: Self) -> Span {
        Span(end.0.saturating_sub(self.0))
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(time.as_millisecond().try_into().unwrap_or(0))
    }
}

impl Add<Span> for Time {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = i64::try_from(self.0).ok().and_then(|time| Timestamp::from_millisecond(time).ok());
        time.unwrap_or(Timestamp::MAX).fmt(f)
    }
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = text.trim().parse::<Timestamp>().map(Self::from);
        time.map_err(|_| error!(BadArguments, "{text:?} is not a time such as \"2027-01-31T08:00:00Z\""))
    }
}

serde_as_text!(Time);

/// In the largest unit that loses nothing, since a `Span`'s `Display` rounds.
pub(super) fn write_exactly<S: serde::Serializer>(span: &Span, to: S) -> Result<S::Ok, S::Error> {
    let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| span.0.is_multiple_of(*size) && span.0.max(1000) >= *size)
        .unwrap_or((1, "ms"));
    to.collect_str(&format_args!("{}{unit}", span.0 / size))
}
