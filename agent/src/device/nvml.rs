//! NVML, for discrete GPUs and Thor. Older Jetsons lack it, and Orin answers little of it.

use crate::base::Version;
use nvml_wrapper::{Device, Nvml, enum_wrappers::device::TemperatureSensor};
use serde::Serialize;
use std::sync::OnceLock;

/// Only success is kept, because the driver may come up after the daemon.
fn library() -> Option<&'static Nvml> {
    static LOADED: OnceLock<Nvml> = OnceLock::new();
    LOADED.get().or_else(|| Nvml::init().ok().map(|nvml| LOADED.get_or_init(|| nvml)))
}

#[derive(Clone, Debug, Serialize)]
pub struct GpuInfo {
    pub index: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub compute_capability: Option<Version>,
    pub memory_bytes: Option<u64>,
    pub driver: Option<String>,
}

pub fn list() -> Vec<GpuInfo> {
    let Some(nvml) = library() else { return Vec::new() };
    let describe = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let capability = device.cuda_compute_capability().ok();
        Some(GpuInfo {
            index,
            name: device.name().ok(),
            uuid: device.uuid().ok(),
            compute_capability: capability.map(|found| Version(vec![found.major as u32, found.minor as u32])),
            memory_bytes: device.memory_info().ok().map(|memory| memory.total),
            driver: nvml.sys_driver_version().ok(),
        })
    };
    (0..nvml.device_count().unwrap_or(0)).filter_map(describe).collect()
}

/// Who else is on the GPU while a builder runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Company {
    Nobody,
    /// There is no telling.
    Possible,
    /// Another process has a context, but the per-process figures do not show it running.
    Unseen,
    /// Another process was seen running.
    Active,
}

pub struct Gpu {
    device: Device<'static>,
    last_process_sample: u64,
}

impl Gpu {
    pub fn open(uuid: Option<&str>, index: u32) -> Option<Self> {
        let nvml = library()?;
        let by_uuid = uuid.and_then(|uuid| nvml.device_by_uuid(uuid).ok());
        Some(Self { device: by_uuid.or_else(|| nvml.device_by_index(index).ok())?, last_process_sample: 0 })
    }

    pub fn load_percent(&self) -> Option<f64> {
        self.device.utilization_rates().ok().map(|rates| rates.gpu.into())
    }

    pub fn celsius(&self) -> Option<f64> {
        self.device.temperature(TemperatureSensor::Gpu).ok().map(Into::into)
    }

    pub fn free_memory(&self) -> Option<u64> {
        self.device.memory_info().ok().map(|memory| memory.free)
    }

    /// NVML credits each 200 ms to a single process, so a busy builder hides a light app:
    /// its figures can show that the app is back, but not that it is away.
    pub fn company(&mut self, ours: &[u32]) -> Company {
        let Ok(computing) = self.device.running_compute_processes() else { return Company::Possible };
        let drawing = self.device.running_graphics_processes().unwrap_or_default();
        let (mine, others): (Vec<_>, Vec<_>) =
            computing.iter().chain(&drawing).partition(|process| ours.contains(&process.pid));
        // Without ours in the list, it may be another PID namespace's, and proves nothing.
        if mine.is_empty() {
            return Company::Possible;
        }
        if others.is_empty() {
            return Company::Nobody;
        }
        let samples = self.device.process_utilization_stats(self.last_process_sample).unwrap_or_default();
        self.last_process_sample =
            samples.iter().map(|sample| sample.timestamp).fold(self.last_process_sample, u64::max);
        let seen = samples.iter().any(|sample| sample.sm_util > 0 && !ours.contains(&sample.pid));
        match (seen, self.last_process_sample) {
            (true, _) => Company::Active,
            // This GPU has never given such figures.
            (false, 0) => Company::Possible,
            (false, _) => Company::Unseen,
        }
    }
}
