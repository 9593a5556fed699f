//! When a running builder must pause. Pure: time and samples come in as arguments.
//!
//! The GPU's load includes the builder's own. So, unless NVML shows that nobody else is there, the
//! builder is stopped for a moment now and then, and what load remains is the app's.

use crate::device::nvml::Company;

const LISTEN_EVERY_MS: u64 = 1800;
const LISTEN_SOONEST_MS: u64 = 400;
/// Where per-process figures have not shown the app: in time to give way within 3 s all the same.
const GLANCE_EVERY_MS: u64 = 2400;
/// The same for a build that need not give way.
const GLANCE_SELDOM_MS: u64 = 10_000;
const LISTEN_FOR_MS: u64 = 160;
const LISTEN_AGAIN_FOR_MS: u64 = 1000;
/// For a load that shows one instant. The idle wait takes its mean over as long.
const OUTLASTS_A_BLIP_MS: u64 = 2000;
/// Stopping the builder does not take back the kernels that it has queued, and a small GPU is slow to run them.
const DRAINS_WITHIN_MS: u64 = 2000;

/// One look at the GPU while a builder exists.
#[derive(Clone, Copy, Debug)]
pub struct GpuSample {
    pub percent: f64,
    pub company: Company,
    /// How long a stopped builder still shows in `percent`.
    pub settles_ms: u64,
    /// The same on the slowest GPUs of its kind. `None` for a load that shows one instant, as in sysfs.
    pub settles_at_worst_ms: Option<u64>,
}

/// What a governor is told at each look.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub now: u64,
    /// A hold, or heat.
    pub must_pause: Option<String>,
    /// The build need not give way; it listens only to learn whether it is contended.
    pub may_disturb: bool,
    pub gpu: Option<GpuSample>,
    pub cpu_busy: Option<String>,
    /// The board has been idle for the whole window, with the builder stopped.
    pub quiet: bool,
}

/// How long a stopped builder waits for the app's load to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listen {
    /// Ends at the first low reading, which with NVML is the mean of a whole period.
    Glance,
    /// For a load that shows one instant: lasts until the GPU has run what the builder had queued.
    Drain,
    Whole,
    /// What was heard at first may still have been the builder, or a blip.
    Again,
}

/// Whether the builder runs, and if not, why.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Running {
        since: u64,
        load_seen: bool,
    },
    Listening {
        since: u64,
        heard: Vec<f64>,
        kind: Listen,
    },
    /// For the app, until the board is idle again.
    Yielded(String),
    Held(String),
}

/// Decides when one builder pauses.
pub struct Governor {
    pub phase: Phase,
    pub contended: bool,
    gpu_limit: f64,
    /// Never twice in a row, or a process that is too light to count would halve the builder's speed.
    listened_early: bool,
}

impl Governor {
    pub fn new(now: u64, gpu_limit: f64) -> Self {
        let phase = Phase::Running { since: now, load_seen: false };
        Self { phase, contended: false, gpu_limit, listened_early: false }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub fn pause_reason(&self) -> Option<&str> {
        if let Phase::Yielded(reason) | Phase::Held(reason) = &self.phase { Some(reason) } else { None }
    }

    pub fn observe(&mut self, seen: Observation) {
        let Observation { now, may_disturb, gpu, .. } = seen;
        let run = Phase::Running { since: now, load_seen: false };
        let listen = |kind| Phase::Listening { since: now, heard: Vec::new(), kind };
        if let Some(reason) = seen.must_pause {
            self.phase = Phase::Held(reason);
            return;
        }
        self.phase = match (std::mem::replace(&mut self.phase, run.clone()), seen.cpu_busy) {
            (Phase::Held(_), _) => listen(Listen::Whole),
            (Phase::Yielded(_), _) if may_disturb => listen(Listen::Whole),
            (Phase::Yielded(_), _) if seen.quiet => run,
            (yielded @ Phase::Yielded(_), _) => yielded,
            (_, Some(reason)) if !may_disturb => Phase::Yielded(reason),
            (Phase::Running { since, load_seen }, _) => {
                let load_seen = load_seen || gpu.is_some_and(|gpu| self.may_be_shared(gpu));
                let due = gpu
                    .filter(|_| load_seen && !(may_disturb && self.contended))
                    .and_then(|gpu| self.next_listen(gpu, may_disturb))
                    .filter(|(after, _)| now >= since + after);
                if let Some((after, _)) = due {
                    self.listened_early = after == LISTEN_SOONEST_MS;
                }
                due.map_or(Phase::Running { since, load_seen }, |(_, kind)| listen(kind))
            }
            (Phase::Listening { since, kind: Listen::Drain, .. }, _) => match gpu {
                None => run,
                Some(gpu) if gpu.percent < self.gpu_limit => {
                    let since = now.saturating_sub(gpu.settles_ms);
                    Phase::Listening { since, heard: Vec::new(), kind: Listen::Whole }
                }
                Some(_) if now >= since + DRAINS_WITHIN_MS => listen(Listen::Again),
                Some(_) => Phase::Listening { since, heard: Vec::new(), kind: Listen::Drain },
            },
            (Phase::Listening { since, mut heard, kind }, _) => {
                let Some(gpu) = gpu else { return };
                let (settles_ms, length) = match kind {
                    Listen::Again => gpu
                        .settles_at_worst_ms
                        .map_or((0, OUTLASTS_A_BLIP_MS), |worst| (worst, LISTEN_AGAIN_FOR_MS)),
                    _ => (gpu.settles_ms, LISTEN_FOR_MS),
                };
                heard.extend(Some(gpu.percent).filter(|_| now >= since + settles_ms));
                let mean = heard.iter().sum::<f64>() / heard.len().max(1) as f64;
                if kind == Listen::Glance && gpu.percent < self.gpu_limit {
                    run
                } else if now < since + settles_ms + length {
                    Phase::Listening { since, heard, kind }
                } else if mean < self.gpu_limit {
                    run
                } else if kind != Listen::Again {
                    let since = if gpu.settles_at_worst_ms.is_some() { since } else { now };
                    Phase::Listening { since, heard: Vec::new(), kind: Listen::Again }
                } else if may_disturb {
                    self.contended = true;
                    run
                } else {
                    self.listened_early = false;
                    Phase::Yielded(format!("the app is using the GPU ({mean:.0}%)"))
                }
            }
        };
    }

    fn may_be_shared(&self, gpu: GpuSample) -> bool {
        gpu.company != Company::Nobody && gpu.percent >= self.gpu_limit
    }

    /// How long the builder may run before it is stopped, and how to listen then.
    fn next_listen(&self, gpu: GpuSample, may_disturb: bool) -> Option<(u64, Listen)> {
        let usually = if may_disturb { GLANCE_SELDOM_MS } else { GLANCE_EVERY_MS };
        match gpu.company {
            Company::Possible if gpu.settles_at_worst_ms.is_none() => Some((LISTEN_EVERY_MS, Listen::Drain)),
            Company::Possible => Some((LISTEN_EVERY_MS, Listen::Whole)),
            // Waiting for a high reading makes sure that a low one, which ends a glance, is new.
            _ if !self.may_be_shared(gpu) => None,
            Company::Active if self.listened_early => Some((usually, Listen::Whole)),
            Company::Active => Some((LISTEN_SOONEST_MS, Listen::Whole)),
            Company::Unseen | Company::Nobody => Some((usually, Listen::Glance)),
        }
    }
}

#[cfg(test)]
mod tests;
