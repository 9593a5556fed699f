//! Asks a runtime what it is, in a child process, and notices when that may have changed.

use crate::base::control::Control;
use crate::base::{Digest, Result, Span, Version, clock};
use crate::builder;
use crate::builder::ProbeResult;
use crate::builder::work_folder::WorkFolder;
use crate::config::{self, Config};
use crate::device::{Board, SystemFiles, board::nominal_gib};
use crate::model::plan::Flavour;
use crate::runtime::{BuilderKind, Class, ClassGpu, Environment, Facts, probe::Probe};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const TIME_LIMIT: Span = Span::minutes(5);
/// For a runtime behind a prefix and without a fingerprint, whose changes cannot be seen from outside.
const BLIND_INTERVAL: Span = Span::minutes(60);
const USUAL_TRTEXECS: [&str; 2] = ["trtexec", "/usr/src/tensorrt/bin/trtexec"];
/// Whatever else decides what a probe sees.
const VARIABLES: [&str; 4] = ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"];

/// Probes one runtime of the config.
pub struct Prober<'a> {
    pub config: &'a Config,
    pub runtime: &'a config::Runtime,
    pub control: &'a Control,
}

impl Prober<'_> {
    pub fn is_blind(&self) -> bool {
        self.runtime.prefix.is_some() && self.runtime.fingerprint.is_none()
    }

    /// An image can be replaced while nothing watches it, so a blind probe holds only for `watched_since`.
    pub fn still_holds(&self, probe: &Probe, watched_since: u64) -> bool {
        let recent =
            probe.since_boot_ms >= watched_since.max(clock::since_boot().saturating_sub(BLIND_INTERVAL.0));
        // A new power mode takes a reboot, and changes the SM count.
        probe.boot_id == clock::boot_id()
            && (!self.is_blind() || recent)
            && probe.stamp == self.stamp(&probe.watched)
    }

    fn stamp(&self, watched: &[PathBuf]) -> Digest {
        let stat = |path: &PathBuf| {
            path.metadata().ok().map(|found| (found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
        };
        let files = SystemFiles::new(&self.config.root);
        let fingerprint = self.runtime.fingerprint.as_ref().map(|command| {
            crate::apps::hook::run(&mut command.command(), self.config.limits.hook_time, self.control).ok()
        });
        Digest::of_json(&(
            (self.runtime, &self.config.root, fingerprint),
            watched.iter().map(stat).collect::<Vec<_>>(),
            VARIABLES.map(|name| std::env::var(name).ok()),
            ["/var/lib/nvpmodel/status", "/etc/nv_tegra_release", "/proc/driver/nvidia/version"]
                .map(|path| files.line(path)),
        ))
    }

    /// Python's bindings come first, because only they can checkpoint a build.
    fn candidates(&self) -> Vec<(BuilderKind, PathBuf)> {
        let config::Runtime { python, trtexec, .. } = self.runtime;
        let (pythons, trtexecs) = match (python, trtexec) {
            (None, None) => (vec!["python3".into()], USUAL_TRTEXECS.map(PathBuf::from).into()),
            _ => (Vec::from_iter(python.clone()), Vec::from_iter(trtexec.clone())),
        };
        let of_kind = |kind, programs: Vec<PathBuf>| programs.into_iter().map(move |program| (kind, program));
        of_kind(BuilderKind::Python, pythons).chain(of_kind(BuilderKind::Trtexec, trtexecs)).collect()
    }

    /// `new_folder` names a fresh folder for each child.
    pub fn probe(&self, new_folder: impl Fn() -> PathBuf) -> Probe {
        let board = Board::detect(&SystemFiles::new(&self.config.root));
        let (mut watched, mut problems) = (vec![PathBuf::from("/etc/ld.so.cache")], Vec::new());
        let mut found = None;
        for (builder, program) in self.candidates() {
            watched.push(program.clone());
            let work_folder = WorkFolder::new(new_folder(), self.runtime, self.control, TIME_LIMIT);
            let probed =
                work_folder.and_then(|work_folder| builder::choose(builder, &program).probe(&work_folder));
            watched.extend(probed.iter().flat_map(|probed| probed.files.clone()));
            match probed.and_then(|probed| facts(builder, &program, probed, &board)) {
                Ok(facts) => found = Some(facts),
                Err(error) => problems.push(error.about(program.display()).message),
            }
            if found.is_some() {
                break;
            }
        }
        if self.runtime.prefix.is_some() {
            // Those paths are the container's.
            watched.clear();
        }
        Probe {
            facts: found.ok_or_else(|| error!(RuntimeBroken, "no working TensorRT: {}", problems.join("; "))),
            stamp: self.stamp(&watched),
            watched,
            boot_id: clock::boot_id(),
            since_boot_ms: clock::since_boot(),
        }
    }
}

/// The most exact version in the file names of a loaded library, as in `libcudnn.so.8.6.0`.
fn library_version(files: &[PathBuf], library: &str) -> Option<Version> {
    let versions =
        files.iter().filter_map(|path| path.file_name()?.to_str()?.strip_prefix(library)?.parse().ok());
    versions.max_by_key(|version: &Version| version.0.len())
}

fn facts(builder: BuilderKind, program: &Path, probed: ProbeResult, board: &Board) -> Result<Facts> {
    let ProbeResult { flavour, version, gpu, files, .. } = probed;
    if flavour == Flavour::Standard {
        if gpu.is_none() {
            let problem = probed.gpu_problem.unwrap_or_default();
            fail!(RuntimeBroken, "TensorRT {version} cannot reach a GPU: {problem}");
        }
        if !version.at_least(7, 1) {
            fail!(RuntimeBroken, "TensorRT {version} is older than 7.1, the oldest that Stoker drives");
        }
    }
    let class_gpu = gpu.as_ref().map(|gpu| {
        // Every Orin calls itself "Orin", so a Jetson is known by its module.
        let on_module = gpu.integrated.unwrap_or(board.jetson);
        let emulated = if board.emulated_on.is_some() { "-emulated" } else { "" };
        ClassGpu {
            model: if on_module {
                board.module.as_ref().map(|module| format!("{module}{emulated}"))
            } else {
                gpu.name.clone()
            },
            ram_gib: gpu.memory.map(nominal_gib).or(board.ram_gib.filter(|_| on_module)),
            sm_count: gpu.sm_count,
            compute_capability: gpu.compute_capability.clone().or(board.compute_capability.clone()),
        }
    });
    Ok(Facts {
        builder,
        program: program.into(),
        class: Class { gpu: class_gpu, arch: probed.arch, flavour, tensorrt: version },
        environment: Environment {
            cuda: library_version(&files, "libcudart.so."),
            cudnn: library_version(&files, "libcudnn.so."),
            cublas: library_version(&files, "libcublas.so."),
            driver: gpu.as_ref().and_then(|gpu| gpu.driver.clone()),
            l4t: board.l4t.clone(),
        },
        dla_cores: probed.dla_cores,
        gpu_uuid: gpu.and_then(|gpu| gpu.uuid),
    })
}
