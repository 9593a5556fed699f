//! The memory that can really be freed, and how much of it a job takes.

use super::SystemFiles;
use crate::base::units::MIB;
use crate::config::{BuildPolicy, Config, StopFor};
use crate::runtime::memory::{Capacity, Swap};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// What a Nano's kernel leaves out of `MemAvailable` for its own use.
const KERNEL_KEEPS: u64 = 170 * MIB;
const SAMPLE_EVERY: Duration = Duration::from_millis(50);
/// No TensorRT starts in less, so a smaller change was not the job's.
const LEAST_PEAK: u64 = 32 * MIB;

/// One look at the system's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Memory {
    total: Option<u64>,
    /// The RAM that can be had without swapping.
    pub available: u64,
    pub swap: Swap,
    swapped: u64,
}

/// The size and the used part of all swap that is on a disk.
fn disk_swap(table: &str) -> (u64, u64) {
    let area = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let bytes = |index: usize| Some(u64::from(fields.get(index)?.parse::<u32>().ok()?) * 1024);
        let is_zram = fields.first()?.rsplit('/').next()?.starts_with("zram") && fields.get(1)? != &"file";
        bytes(2).zip(bytes(3)).filter(|_| !is_zram)
    };
    table.lines().filter_map(area).fold((0, 0), |sum, area| (sum.0 + area.0, sum.1 + area.1))
}

impl Memory {
    pub fn read(files: &SystemFiles) -> Option<Self> {
        Self::parse(&files.read("/proc/meminfo")?, &files.read("/proc/swaps").unwrap_or_default())
    }

    fn parse(meminfo: &str, swaps: &str) -> Option<Self> {
        let figure = |key: &str| super::files::meminfo_figure(meminfo, key);
        let sum = |keys: &[&str]| keys.iter().filter_map(|key| figure(key)).fold(0, u64::saturating_add);
        // nvmap keeps pages that the GPU has freed, and gives them back on demand. JetPack 4 shows how many.
        let (stated, pool) = (figure("MemAvailable")?, sum(&["NvMapMemFree"]));
        // Some of NVIDIA's kernels have added them already, and this bound keeps them from counting twice.
        let parts = sum(&["MemFree", "Active(file)", "Inactive(file)", "SReclaimable", "NvMapMemFree"]);
        let available = parts.saturating_sub(KERNEL_KEEPS).clamp(stated, stated.saturating_add(pool));
        let (size, swapped) = disk_swap(swaps);
        let swap =
            Swap { free: size.saturating_sub(swapped), swappable: sum(&["Active(anon)", "Inactive(anon)"]) };
        Some(Self { total: figure("MemTotal"), available, swap, swapped })
    }

    /// With what swapping can free.
    pub fn freeable(&self) -> u64 {
        self.available.saturating_add(self.swap.frees(0))
    }

    /// Falls by as much as programs take, whether that stays in RAM or not.
    fn level(&self) -> i128 {
        i128::from(self.available) - i128::from(self.swapped)
    }
}

/// What this device has for builds, if it makes any.
pub(crate) fn capacity(config: &Config) -> Option<Capacity> {
    let builds = config.idle.build != BuildPolicy::Never;
    let memory = builds.then(|| Memory::read(&SystemFiles::new(&config.root)))??;
    let makes_room = |purpose: &StopFor| matches!(purpose, StopFor::Build | StopFor::Memory);
    Some(Capacity {
        total: memory.total?,
        available: memory.available,
        swap: memory.swap,
        reserve: config.limits.memory_reserve.0,
        build_memory: config.limits.build_memory.map(|bytes| bytes.0),
        stops_apps: config.apps.values().flat_map(|app| &app.stop_for).any(makes_room),
    })
}

/// Does `work`, and returns the most memory that it took. Only the system's figure shows a Jetson's GPU memory.
/// What does not come back afterwards was taken by someone else, and does not count.
pub(crate) fn with_peak<T>(files: &SystemFiles, work: impl FnOnce() -> T) -> (T, Option<u64>) {
    let level = || Memory::read(files).map(|memory| memory.level());
    let (before, (working, ended)) = (level(), channel::<()>());
    let (outcome, lowest) = std::thread::scope(|scope| {
        let tick = move || (ended.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout)).then_some(());
        let sampler = scope.spawn(|| std::iter::from_fn(tick).filter_map(|()| level()).min());
        let outcome = work();
        drop(working);
        (outcome, sampler.join().ok().flatten())
    });
    let peak = || u64::try_from(before?.min(level()?) - lowest?).ok();
    (outcome, peak().filter(|peak| *peak >= LEAST_PEAK))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(figures: &[(&str, u64)], swaps: &str) -> Memory {
        let lines = figures.iter().map(|(key, mib)| format!("{key}:   {} kB\n", mib * 1024));
        Memory::parse(&lines.collect::<String>(), &format!("Filename\tType\tSize\tUsed\tPriority\n{swaps}"))
            .unwrap()
    }

    #[test]
    fn nvmap_s_pool_counts_once() {
        let with = |stated| {
            let figures =
                [("MemAvailable", stated), ("MemFree", 120), ("Inactive(file)", 150), ("NvMapMemFree", 400)];
            memory(&figures, "").available / MIB
        };
        assert_eq!((with(100), with(500)), (500, 500));
        assert_eq!(memory(&[("MemAvailable", 100), ("MemFree", 900)], "").available, 100 * MIB);
    }

    #[test]
    fn a_swap_file_frees_only_what_can_move_there_and_zram_frees_nothing() {
        let zram = "/dev/zram0 partition 1048576 0 5\n/dev/zram1 partition 1048576 512 5\n";
        let freeable = |anonymous, file: &str| {
            let figures = [("MemAvailable", 100), ("Active(anon)", anonymous), ("SwapFree", 9000)];
            memory(&figures, &format!("{zram}{file}")).freeable() / MIB
        };
        assert_eq!(freeable(1000, ""), 100);
        assert_eq!(freeable(1000, "/mnt/my\\040swap file 4194304 0 -2\n"), 600);
        assert_eq!(freeable(1000, "/swapfile file 4194304 4091904 -2\n"), 200);
        // The GPU has the RAM, and no swap helps.
        assert_eq!(freeable(40, "/swapfile file 4194304 0 -2\n"), 120);
    }
}
