//! Samples the board while some build waits or runs. At other times it does not exist.

use super::cpu::CpuMeter;
use super::governor::GpuSample;
use super::window::QuietWindow;
use crate::base::{Name, Span};
use crate::config::Config;
use crate::decide::readings::{Quiet, Readings};
use crate::device::memory::Memory;
use crate::device::nvml::{Company, Gpu};
use crate::device::{Board, SystemFiles, sensors};
use crate::runtime::Facts;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// A Jetson's load file shows one instant, and bursty inference often reads zero.
const AVERAGE_OVER_MS: u64 = 2000;
const SLOW_SENSORS_EVERY_MS: u64 = 1000;
/// How long a stopped builder still shows: NVML reports its last whole period, which is from 1/6 s
/// to 1 s, by product.
const SYSFS_SETTLES_MS: u64 = 60;
const NVML_SETTLES_MS: u64 = 450;
const NVML_SETTLES_AT_WORST_MS: u64 = 2100;
/// The per-process figures change no faster, and asking keeps the driver busy for milliseconds.
const COMPANY_EVERY_MS: u64 = 200;

#[derive(Default)]
struct Watch {
    load_file: Option<String>,
    nvml: Option<Gpu>,
    has_gpu: bool,
    celsius: Option<f64>,
    gpu_free: Option<u64>,
    slow_read_at: Option<u64>,
    loads: VecDeque<(u64, f64)>,
    window: QuietWindow,
    company: Option<(u64, Company)>,
}

impl Watch {
    fn load(&self, files: &SystemFiles) -> Option<f64> {
        match &self.load_file {
            Some(path) => sensors::gpu_load_percent(files, path),
            None => self.nvml.as_ref()?.load_percent(),
        }
    }
}

/// The board's sensors, and their recent readings.
pub struct Monitor {
    config: Arc<Config>,
    files: SystemFiles,
    is_jetson: bool,
    cpu: CpuMeter,
    watches: BTreeMap<Name, Watch>,
}

impl Monitor {
    pub fn new(config: Arc<Config>) -> Self {
        let files = SystemFiles::new(&config.root);
        let cpu = CpuMeter::new(config.state_dir.join("work"));
        Self { is_jetson: Board::detect(&files).jetson, files, cpu, config, watches: BTreeMap::new() }
    }

    /// All that can be freed, by swapping too.
    pub fn system_memory(&self) -> Option<u64> {
        Memory::read(&self.files).map(|memory| memory.freeable())
    }

    /// What the GPU could take: the RAM that is free without swapping, or a discrete GPU's if that is less.
    pub fn available(&self, runtime: &Name) -> Option<u64> {
        Memory::read(&self.files)
            .map(|memory| memory.available)
            .into_iter()
            .chain(self.watches.get(runtime).and_then(|watch| watch.gpu_free))
            .min()
    }

    pub fn sample_cpu(&mut self, now: u64, builder_exists: bool) {
        self.cpu.sample(&self.files, now, builder_exists);
    }

    pub fn cpu_busy(&self) -> Option<String> {
        let limit = self.config.idle.cpu_below_percent;
        self.cpu
            .others_percent()
            .filter(|load| *load >= limit)
            .map(|load| format!("CPU load is {load:.0}% (limit {limit}%)"))
    }

    fn watch(&mut self, runtime: &Name, facts: &Facts, now: u64) -> &mut Watch {
        let watch = self.watches.entry(runtime.clone()).or_default();
        if watch.slow_read_at.is_none_or(|then| now >= then + SLOW_SENSORS_EVERY_MS) {
            watch.slow_read_at = Some(now);
            // A Jetson may have a discrete GPU as well, which its load file does not cover.
            let index = self.config.runtimes.get(runtime).and_then(|runtime| runtime.gpu);
            if watch.load_file.is_none() && index.is_none_or(|index| index == 0) {
                watch.load_file = sensors::find_gpu_load_file(&self.files);
            }
            if watch.load_file.is_none() && watch.nvml.is_none() && facts.has_gpu() {
                watch.nvml = Gpu::open(facts.gpu_uuid.as_deref(), index.unwrap_or(0));
            }
            watch.has_gpu = self.is_jetson || facts.has_gpu() || watch.load_file.is_some();
            watch.celsius = sensors::celsius(&self.files)
                .into_iter()
                .chain(watch.nvml.as_ref().and_then(Gpu::celsius))
                .reduce(f64::max);
            watch.gpu_free = watch.nvml.as_ref().and_then(Gpu::free_memory);
        }
        watch
    }

    pub fn can_see_gpu_load(&mut self, runtime: &Name, facts: &Facts) -> bool {
        let files = self.files.clone();
        let watch = self.watch(runtime, facts, 0);
        !watch.has_gpu || watch.load(&files).is_some()
    }

    /// With `disturbed`, a builder is on the GPU, so the window starts again.
    pub fn read(&mut self, runtime: &Name, facts: &Facts, now: u64, disturbed: bool) -> Readings {
        let (config, files) = (self.config.clone(), self.files.clone());
        let celsius = self.watch(runtime, facts, now).celsius;
        let (cpu_busy, warming_up, memory) =
            (self.cpu_busy(), self.cpu.is_warming_up(), Memory::read(&files));
        let watch = self.watch(runtime, facts, now);
        let mut readings = Readings {
            quiet: Quiet::Listening(config.idle.quiet_for),
            available: memory.map(|memory| memory.available),
            swap: memory.map(|memory| memory.swap).unwrap_or_default(),
            gpu_free: watch.gpu_free,
            celsius,
        };
        if disturbed {
            watch.loads.clear();
            watch.window = QuietWindow::default();
            return readings;
        }
        let load = watch.load(&files);
        watch.loads.retain(|(then, _)| now < then + AVERAGE_OVER_MS);
        watch.loads.extend(load.map(|load| (now, load)));
        let mean = watch.loads.iter().map(|(_, load)| load).sum::<f64>() / watch.loads.len().max(1) as f64;
        let limit = config.idle.gpu_below_percent;
        let gpu_busy = match load {
            // No limit is the way to opt out of a signal that a board does not have.
            None if watch.has_gpu && limit <= 100.0 => Some("the GPU's load cannot be read".into()),
            _ => (mean >= limit).then(|| format!("GPU load is {mean:.0}% (limit {limit}%)")),
        };
        let busy = gpu_busy.or(cpu_busy);
        if readings.too_hot(config.idle.temperature_below_celsius).is_some() {
            watch.window = QuietWindow::default();
        }
        let left = watch.window.observe(now, busy.is_some(), config.idle.quiet_for.0);
        readings.quiet = match busy {
            Some(reason) => Quiet::Busy(reason),
            None if left > 0 || warming_up => Quiet::Listening(Span(left)),
            None => Quiet::Yes,
        };
        readings
    }

    /// One look at the GPU, builder and all. `None` on a machine without one.
    pub fn sample_gpu(&mut self, runtime: &Name, facts: &Facts, now: u64) -> Option<GpuSample> {
        let (files, ours, limit) =
            (self.files.clone(), self.cpu.our_pids(), self.config.idle.gpu_below_percent);
        let watch = self.watch(runtime, facts, now);
        let percent = watch.load(&files).unwrap_or(100.0);
        let nvml = watch.nvml.as_mut().filter(|_| watch.load_file.is_none());
        let by_nvml = nvml.is_some();
        let is_due = watch.company.is_none_or(|(then, _)| now >= then + COMPANY_EVERY_MS);
        if let Some(gpu) = nvml.filter(|_| is_due && percent >= limit) {
            watch.company = Some((now, gpu.company(&ours)));
        }
        watch.has_gpu.then(|| GpuSample {
            percent,
            settles_ms: if by_nvml { NVML_SETTLES_MS } else { SYSFS_SETTLES_MS },
            settles_at_worst_ms: by_nvml.then_some(NVML_SETTLES_AT_WORST_MS),
            company: watch.company.map_or(Company::Possible, |(_, company)| company),
        })
    }
}
