//! What a rollout was asked to do. It names no command, since whoever can edit the fleet file must not run one.

use super::requirement::Requirement;
use super::time::write_exactly;
use crate::base::{Error, Result, Span};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// The steps of a rollout, and what each must show before the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// Without this, the release goes to every device as soon as the builders are done.
    pub wait: bool,
    /// Percentages. The last wave is everyone, and is not listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<u8>,
    #[serde(serialize_with = "write_exactly")]
    pub soak: Span,
    #[serde(serialize_with = "write_exactly")]
    pub timeout: Span,
    pub max_failures: Allowance,
    pub min_done: Option<Allowance>,
    /// The steps after which it waits for `fleet promote`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approve: Vec<Group>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub require: Vec<Requirement>,
    /// Late devices stop before the switch until the rollout lets them in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hold_late: bool,
    /// Patterns of the classes that are known to be absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub no_canary_for: Vec<String>,
}

impl Policy {
    pub fn wave_after(&self, percent: u8) -> u8 {
        self.waves.iter().copied().filter(|wave| *wave > percent).min().unwrap_or(100).min(100)
    }

    /// Nothing follows the last wave, so it soaks only to give the apps time for their numbers.
    pub fn soak_of(&self, group: Group) -> Span {
        if group == Group::LAST && self.require.is_empty() { Span(0) } else { self.soak }
    }
}

/// The devices that one step watches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Canaries,
    Wave { percent: u8 },
}

impl Group {
    pub const LAST: Self = Self::Wave { percent: 100 };

    /// As a sentence names it.
    pub fn title(self) -> String {
        match self {
            Self::Canaries => "canaries".into(),
            Self::Wave { percent } => format!("wave {percent}%"),
        }
    }
}

pub(crate) fn parse_wave(text: &str) -> Result<u8> {
    let number = text.trim().trim_end_matches('%').parse().ok().filter(|percent| (1..=100).contains(percent));
    number.ok_or_else(|| error!(BadArguments, "a wave is a whole percentage from 1 to 100"))
}

impl FromStr for Group {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if ["canaries", "canary"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
            return Ok(Self::Canaries);
        }
        let wave = parse_wave(text).map(|percent| Self::Wave { percent });
        wave.map_err(|_| error!(BadArguments, "{text:?} is neither \"canaries\" nor a wave such as 50"))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Canaries => f.write_str("canaries"),
            Self::Wave { percent } => write!(f, "{percent}%"),
        }
    }
}

serde_as_text!(Group);

/// A number of devices, or a share of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Devices(usize),
    Percent(f64),
}

impl Allowance {
    /// As an upper limit, so rounded down.
    pub fn among(self, devices: usize) -> usize {
        match self {
            Self::Devices(count) => count,
            Self::Percent(percent) => (devices as f64 * percent / 100.0) as usize,
        }
    }

    /// As a lower limit, so rounded up.
    pub fn at_least(self, devices: usize) -> usize {
        match self {
            Self::Devices(count) => count,
            Self::Percent(percent) => (devices as f64 * percent / 100.0).ceil() as usize,
        }
    }
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(number) => number
                .trim()
                .parse()
                .ok()
                .filter(|percent| (0.0..=100.0).contains(percent))
                .map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Devices),
        };
        parsed.ok_or_else(|| {
            error!(BadArguments, "{text:?} is neither a number of devices nor a share such as 5%")
        })
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Devices(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

serde_as_text!(Allowance);
