//! Runs NVIDIA's builder and tests what it made, always in a child process.

pub mod diagnose;
mod event;
mod io_format;
pub mod log;
pub mod probe;
mod python;
pub mod raw;
pub mod settings;
pub mod trtexec;
pub mod work_folder;

use crate::base::{Result, Version};
use crate::model::plan::Flavour;
use crate::model::tensor::Interface;
use crate::release::samples::Tensors;
use crate::runtime::{BuilderKind, Class};
use serde::Deserialize;
use settings::{BuildSettings, TestSettings};
use std::path::{Path, PathBuf};
use work_folder::WorkFolder;

/// Names in a job's folder, which the Python worker knows too.
pub const TIMING_CACHE: &str = "timing.cache";
pub(crate) const SHARED_TIMING_CACHE: &str = "shared.cache";
pub const LAYERS: &str = "layers.json";

/// A way to drive TensorRT: its Python bindings, or trtexec.
pub trait Builder {
    fn probe(&self, work_folder: &WorkFolder) -> Result<ProbeResult>;

    /// Leaves `PLAN` in the work folder. `checkpoint` is called whenever `TIMING_CACHE` there has grown.
    fn build(
        &self,
        work_folder: &WorkFolder,
        class: &Class,
        settings: &BuildSettings,
        checkpoint: &mut dyn FnMut(),
    ) -> Result<BuildResult>;

    /// Runs `PLAN` on each sample, or once on made-up data, and leaves `LAYERS` where it can.
    fn test(&self, work_folder: &WorkFolder, class: &Class, settings: &TestSettings) -> Result<TestRun>;
}

pub fn choose(kind: BuilderKind, program: &Path) -> Box<dyn Builder> {
    match kind {
        BuilderKind::Python => Box::new(python::Python(program.into())),
        BuilderKind::Trtexec => Box::new(trtexec::Trtexec(program.into())),
    }
}

/// What a probe saw from inside the runtime.
#[derive(Debug, Deserialize)]
pub struct ProbeResult {
    pub flavour: Flavour,
    pub version: Version,
    pub arch: String,
    pub gpu: Option<ProbedGpu>,
    pub gpu_problem: Option<String>,
    pub dla_cores: Option<u32>,
    /// The program and the libraries that it loaded.
    pub files: Vec<PathBuf>,
}

/// The GPU as the runtime sees it. trtexec tells less than the bindings.
#[derive(Debug, Default, Deserialize)]
pub struct ProbedGpu {
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub compute_capability: Option<Version>,
    pub sm_count: Option<u32>,
    pub integrated: Option<bool>,
    pub memory: Option<u64>,
    pub driver: Option<Version>,
}

/// What a builder reports besides its plan.
#[derive(Default, Deserialize)]
pub struct BuildResult {
    /// Those whose timings the cache did not have. trtexec does not say.
    pub layers_timed: Option<u64>,
    /// What Stoker inferred, and this builder could not be told.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// TensorRT would not take the timings of another device.
    #[serde(default)]
    pub rejected_shared_timings: bool,
}

/// What an engine did, before anyone has judged it.
#[derive(Default)]
pub struct TestRun {
    pub outputs: Vec<Tensors>,
    pub latencies_ms: Vec<f64>,
    pub interface: Option<Interface>,
}

old_paths!(builder);
