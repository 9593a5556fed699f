//! CPU load that is not Stoker's own.

use crate::device::{SystemFiles, sensors};
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

const SAMPLE_EVERY_MS: u64 = 250;
const SEARCH_EVERY_MS: u64 = 1000;
const AVERAGE_OVER_SAMPLES: usize = 8;

/// Measures the CPU load that is not Stoker's own.
pub struct CpuMeter {
    work_folder: PathBuf,
    system: Option<System>,
    /// This process and the builder's, with the CPU time that each had used when last seen.
    ours: BTreeMap<Pid, u64>,
    our_total: u64,
    samples: VecDeque<(sensors::CpuTime, u64)>,
    sampled_at: Option<u64>,
    searched_at: u64,
}

impl CpuMeter {
    pub fn new(work_folder: PathBuf) -> Self {
        let ours = BTreeMap::from([(Pid::from_u32(std::process::id()), 0)]);
        Self {
            work_folder,
            system: System::new().ok(),
            ours,
            our_total: 0,
            samples: VecDeque::new(),
            sampled_at: None,
            searched_at: 0,
        }
    }

    pub fn our_pids(&self) -> Vec<u32> {
        self.ours.keys().map(|pid| pid.as_u32()).collect()
    }

    /// In a container the builder is no child of ours, but its supervisor names a job's folder.
    fn search(&mut self) {
        let Some(system) = &mut self.system else { return };
        let commands = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::OnlyIfNotSet);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, commands);
        let supervises = |process: &sysinfo::Process| {
            process.cmd().iter().any(|word| Path::new(word).starts_with(&self.work_folder))
        };
        for (pid, process) in system.processes() {
            let ancestors = std::iter::successors(Some(process), |child| system.process(child.parent()?));
            if ancestors.take(16).any(supervises) {
                self.ours.entry(*pid).or_default();
            }
        }
    }

    pub fn sample(&mut self, files: &SystemFiles, now: u64, builder_exists: bool) {
        if self.sampled_at.is_some_and(|then| now < then + SAMPLE_EVERY_MS) {
            return;
        }
        self.sampled_at = Some(now);
        if builder_exists && now >= self.searched_at + SEARCH_EVERY_MS {
            self.searched_at = now;
            self.search();
        }
        if let Some(system) = &mut self.system {
            let pids: Vec<_> = self.ours.keys().copied().collect();
            system.refresh_processes_specifics(
                ProcessesToUpdate::Some(&pids),
                true,
                ProcessRefreshKind::nothing().without_tasks().with_cpu(),
            );
            self.ours.retain(|pid, seen| {
                let used = system.process(*pid).map(sysinfo::Process::accumulated_cpu_time);
                self.our_total += used.map_or(0, |used| used.saturating_sub(std::mem::replace(seen, used)));
                used.is_some()
            });
        }
        self.samples.extend(sensors::cpu_time(files).map(|time| (time, self.our_total)));
        if self.samples.len() > AVERAGE_OVER_SAMPLES + 1 {
            self.samples.pop_front();
        }
    }

    /// Load shows only between two samples.
    pub fn is_warming_up(&self) -> bool {
        self.samples.len() == 1
    }

    pub fn others_percent(&self) -> Option<f64> {
        let ((first, ours_first), (last, ours_last)) = (self.samples.front()?, self.samples.back()?);
        let total = last.total.checked_sub(first.total).filter(|total| *total > 0)?;
        let others = last.busy.saturating_sub(first.busy).saturating_sub(ours_last - ours_first);
        Some(100.0 * others as f64 / total as f64)
    }
}
