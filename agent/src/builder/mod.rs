//! Runs NVIDIA's builder and tests what it made, always in a child process.

pub mod diagnose;
pub mod log;
mod operators;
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
pub const LAYERS: &str = "layers.json";

pub trait Builder {
    fn probe(&self, work_folder: &WorkFolder) -> Result<Sighting>;

    /// Leaves `PLAN` in the work folder. `checkpoint` is called whenever `TIMING_CACHE` there has grown.
    fn build(
        &self,
        work_folder: &WorkFolder,
        class: &Class,
        settings: &BuildSettings,
        checkpoint: &mut dyn FnMut(),
    ) -> Result<Built>;

    /// Runs `PLAN` on each sample, or once on made-up data, and leaves `LAYERS` where it can.
    fn test(&self, work_folder: &WorkFolder, class: &Class, settings: &TestSettings) -> Result<Trial>;
}

pub fn choose(kind: BuilderKind, program: &Path) -> Box<dyn Builder> {
    match kind {
        BuilderKind::Python => Box::new(python::Python(program.into())),
        BuilderKind::Trtexec => Box::new(trtexec::Trtexec(program.into())),
    }
}

/// What a probe saw from inside the runtime.
#[derive(Debug, Deserialize)]
pub struct Sighting {
    pub flavour: Flavour,
    pub version: Version,
    pub arch: String,
    pub gpu: Option<SightedGpu>,
    pub gpu_problem: Option<String>,
    pub dla_cores: Option<u32>,
    /// The program and the libraries that it loaded.
    pub files: Vec<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
pub struct SightedGpu {
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub compute_capability: Option<Version>,
    pub sm_count: Option<u32>,
    pub integrated: Option<bool>,
    pub memory: Option<u64>,
    pub driver: Option<Version>,
}

#[derive(Default, Deserialize)]
pub struct Built {
    /// Those whose timings the cache did not have. trtexec does not say.
    pub layers_timed: Option<u64>,
}

/// What an engine did, before anyone has judged it.
#[derive(Default)]
pub struct Trial {
    pub outputs: Vec<Tensors>,
    pub latencies_ms: Vec<f64>,
    pub interface: Option<Interface>,
}
