//! The monthly byte budget, and the rate limit.

use crate::base::{Bytes, Result, clock, document::Document, durable, lock};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{path::PathBuf, sync::Mutex};

/// `traffic.json`
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub month: Option<String>,
    pub bytes: u64,
}

impl Document for Traffic {
    const KIND: &'static str = "traffic";
}

impl Traffic {
    /// A clock that is unset, or has gone back, brings no new budget.
    fn enter(&mut self, month: Option<String>) {
        if month > self.month {
            *self = Self { bytes: if self.month.is_some() { 0 } else { self.bytes }, month };
        }
    }
}

/// Counts this month's downloads against the budget.
pub struct Meter {
    path: PathBuf,
    budget: Option<Bytes>,
    /// As it is, and as last saved.
    traffic: Mutex<(Traffic, Traffic)>,
}

impl Meter {
    pub fn open(path: PathBuf, budget: Option<Bytes>) -> Self {
        let traffic = Traffic::load(&path).unwrap_or_default();
        Self { path, budget, traffic: Mutex::new((traffic.clone(), traffic)) }
    }

    pub fn check_budget(&self, needed: u64) -> Result<()> {
        let traffic = &mut lock(&self.traffic).0;
        traffic.enter(clock::plausible_now().map(|now| now.strftime("%Y-%m").to_string()));
        match self.budget {
            Some(budget) if needed > 0 && traffic.bytes + needed > budget.0 => fail!(
                BudgetExceeded,
                "the download needs {}, and {} of the monthly budget of {budget} is used",
                Bytes(needed),
                Bytes(traffic.bytes)
            ),
            _ => Ok(()),
        }
    }

    pub fn add(&self, bytes: u64) -> Result<()> {
        let traffic = &mut lock(&self.traffic).0;
        traffic.bytes += bytes;
        match self.budget {
            Some(budget) if traffic.bytes > budget.0 => {
                fail!(BudgetExceeded, "the monthly budget of {budget} is used up")
            }
            _ => Ok(()),
        }
    }

    pub fn save(&self) {
        let (traffic, saved) = &mut *lock(&self.traffic);
        if traffic.bytes != saved.bytes && traffic.save(&self.path, durable::GROUP).is_ok() {
            *saved = traffic.clone();
        }
    }
}

/// Holds one download to the rate limit.
pub struct Pace {
    rate: Option<Bytes>,
    free_at: Instant,
}

impl Pace {
    pub fn new(rate_per_second: Option<Bytes>) -> Self {
        Self { rate: rate_per_second, free_at: Instant::now() }
    }

    pub fn delay_after(&mut self, bytes: u64) -> Duration {
        let Some(Bytes(rate)) = self.rate else { return Duration::ZERO };
        let now = Instant::now();
        // A stall earns no burst afterwards.
        let earliest = now.checked_sub(Duration::from_millis(100)).unwrap_or(now);
        self.free_at = self.free_at.max(earliest) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        self.free_at.saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_month_renews_the_budget() {
        let mut traffic = Traffic { month: Some("2026-12".into()), bytes: 9 };
        for (month, bytes) in [(None, 9), (Some("2026-11"), 9), (Some("2026-12"), 9), (Some("2027-01"), 0)] {
            traffic.enter(month.map(Into::into));
            assert_eq!(traffic.bytes, bytes);
        }
    }

    #[test]
    fn delays_add_up_to_the_rate() {
        let mut pace = Pace::new(Some(Bytes(1000)));
        let started = pace.free_at;
        (0..3).for_each(|_| _ = pace.delay_after(1_000_000));
        assert_eq!((pace.free_at - started).as_secs() / 100, 30);
        assert_eq!(Pace::new(None).delay_after(u64::MAX), Duration::ZERO);
    }
}
