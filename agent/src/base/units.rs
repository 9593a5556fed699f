//! Durations and sizes, as written in config and on the command line.

use super::{Error, Result};
use std::{fmt, str::FromStr, time::Duration};

pub const MIB: u64 = 1 << 20;

/// A duration such as "90s", "1.5 h" or "1h30m", in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub u64);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes * 60)
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

/// Adds up the number-and-unit pairs in `text`. No crate reads all that configs hold: `bytesize` takes "512M"
/// for decimal, which would change limits silently, and `jiff` and `humantime` refuse "1.5d" or ".5h".
fn sum(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let compact = text.split_whitespace().collect::<String>().to_lowercase();
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = compact.as_str();
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).unwrap_or(rest.len()));
        let (word, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let number: f64 = number.parse().ok()?;
        total += number * if number == 0.0 && word.is_empty() { 0.0 } else { unit(word)? as f64 };
        rest = tail;
        if rest.is_empty() {
            // The bound keeps sums of these values far from overflow.
            return (total < 1e17).then_some(total.round() as u64);
        }
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let milliseconds = sum(text, |word| match word {
            "ms" => Some(1),
            "s" | "sec" | "secs" | "second" | "seconds" => Some(1000),
            "m" | "min" | "mins" | "minute" | "minutes" => Some(60_000),
            "h" | "hour" | "hours" => Some(3_600_000),
            "d" | "day" | "days" => Some(86_400_000),
            _ => None,
        });
        milliseconds.map(Self).ok_or_else(|| {
            error!(BadArguments, "{text:?} is not a duration such as \"90s\", \"10m\" or \"2h\"")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 / 1000 {
            0 => write!(f, "{} ms", self.0),
            seconds @ 1..120 => write!(f, "{seconds} s"),
            seconds @ 120..7200 => write!(f, "{} min", seconds / 60),
            seconds @ 7200..172_800 => write!(f, "{} h", seconds / 3600),
            seconds => write!(f, "{} days", seconds / 86_400),
        }
    }
}

/// A size such as "500MB" (decimal), "512MiB" or "512M" (binary), in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = sum(text, |word| {
            let power = "bkmgt".find(word.chars().next()?)? as u32;
            match word.get(1..)? {
                "b" => Some(1000u64.pow(power)),
                "" | "i" | "ib" => Some(1024u64.pow(power)),
                _ => None,
            }
        });
        bytes
            .map(Self)
            .ok_or_else(|| error!(BadArguments, "{text:?} is not a size such as \"500MB\" or \"2GiB\""))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0 as f64;
        match self.0 {
            0..1000 => write!(f, "{bytes} B"),
            1000..1_000_000 => write!(f, "{:.0} kB", bytes / 1e3),
            1_000_000..500_000_000 => write!(f, "{:.1} MB", bytes / 1e6),
            _ => write!(f, "{:.1} GB", bytes / 1e9),
        }
    }
}

// `Display` rounds, so these are only ever read.
macro_rules! read_from_text {
    ($($type:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = match <serde_json::Value as serde::Deserialize>::deserialize(from)? {
                    serde_json::Value::String(text) => text,
                    other => other.to_string(),
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}
read_from_text!(Span, Bytes);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        for (text, milliseconds) in [("0", 0), ("250ms", 250), (" 1.5 H ", 5_400_000), ("1h30m", 5_400_000)] {
            assert_eq!(text.parse(), Ok(Span(milliseconds)));
        }
        for bad in ["", "60", "-1s", "1,5h", "soon", "1e99s", "99999999999999999999d"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_tell_decimal_from_binary() {
        for (text, bytes) in [("2 kB", 2000), ("2KiB", 2048), ("1g", 1 << 30), ("0.5GB", 500_000_000)] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)));
        }
        for bad in ["512", "5 Mbit", "5é"] {
            assert!(bad.parse::<Bytes>().is_err(), "{bad}");
        }
    }
}
