//! Devices as they really are, and as a broker shows them.

use stoker::advance::requirement::Verdict;
use stoker::advance::standing::Standing;
use stoker::advance::{self, Link};
use stoker::base::{Code, Digest, Error, Name};
use stoker::protocol::desired::{Desired, Target};
use stoker::protocol::selector::{Candidate, Labels};

pub fn model() -> Name {
    "det".parse().unwrap()
}

/// What the release does to a device that switches to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Well,
    Fails,
    /// It fails, and takes the device's link with it.
    FailsSilently,
    LowersNumbers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Old,
    Working,
    Staged,
    Live,
    Failed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    pub generation: u64,
    pub state: State,
}

#[derive(Debug)]
pub struct Device {
    pub id: Name,
    pub class: &'static str,
    pub fate: Fate,
    pub is_away: bool,
    /// It hears the broker, and nothing that it says arrives.
    pub is_muted: bool,
    pub truth: Report,
    /// It has been told to switch, and to stop short of that otherwise.
    is_to_switch: bool,
    retried_at: u64,
    pub retained: Option<Report>,
    pub seems_online: bool,
}

pub fn target_of<'a>(desired: &'a Desired, device: &Device, release: Digest) -> Option<&'a Target> {
    let candidate = Candidate { id: &device.id, labels: &Labels::new(), classes: vec![device.class.into()] };
    desired.target_for(&model(), &candidate).filter(|target| target.release == Some(release))
}

impl Device {
    pub fn new(number: usize, class: &'static str, fate: Fate) -> Self {
        Self {
            id: format!("cam-{number}").parse().unwrap(),
            class,
            fate,
            is_away: false,
            is_muted: false,
            truth: Report::default(),
            is_to_switch: false,
            retried_at: 0,
            retained: Some(Report::default()),
            seems_online: true,
        }
    }

    pub fn hear(&mut self, desired: &Desired, release: Digest) {
        if self.is_away || desired.generation <= self.truth.generation {
            return;
        }
        let retry = desired.orders.get(&model()).map_or(0, |orders| orders.latest());
        let is_retried = std::mem::replace(&mut self.retried_at, retry) < retry;
        let target = target_of(desired, self, release);
        self.is_to_switch = target.is_some_and(|target| !target.stage);
        let state = match self.truth.state {
            _ if target.is_none() => State::Old,
            State::Old => State::Working,
            State::Failed if is_retried => State::Working,
            State::Staged if self.is_to_switch => State::Working,
            state => state,
        };
        self.truth = Report { generation: desired.generation, state };
    }

    /// It needs no link for that.
    pub fn finish_work(&mut self) {
        if self.truth.state == State::Working {
            self.truth.state = match self.fate {
                _ if !self.is_to_switch => State::Staged,
                Fate::Well | Fate::LowersNumbers => State::Live,
                Fate::Fails | Fate::FailsSilently => State::Failed,
            };
            self.is_away |= self.truth.state == State::Failed && self.fate == Fate::FailsSilently;
        }
    }

    pub fn is_heard(&self) -> bool {
        !self.is_away && !self.is_muted
    }

    /// The broker takes its time to notice that a device has gone.
    pub fn tell_broker(&mut self, notices_absence: bool) {
        if self.is_heard() {
            (self.retained, self.seems_online) = (Some(self.truth), true);
        } else if self.is_away && notices_absence {
            self.seems_online = false;
        }
    }

    /// As a step sees it by `report`, where the rollout began with the generation `first`.
    pub fn seen_by(&self, report: Option<Report>, first: u32, judges_numbers: bool) -> advance::Device {
        let fault = |code| Error::new(code, "simulated");
        let current = report.filter(|report| report.generation >= first.into());
        let is_low = judges_numbers && self.fate == Fate::LowersNumbers;
        advance::Device {
            link: match report {
                None => Link::Unseen,
                Some(_) if self.seems_online => Link::Online,
                Some(_) => Link::Offline,
            },
            standing: match current.map(|report| report.state) {
                Some(State::Live) => Standing::Done,
                Some(State::Failed) => Standing::Failed(fault(Code::NotConfirmed)),
                _ => Standing::Working,
            },
            runs_it: report.is_some_and(|report| report.state == State::Live),
            numbers: if is_low { Verdict::Unmet(fault(Code::RequirementUnmet)) } else { Verdict::Met },
        }
    }
}
