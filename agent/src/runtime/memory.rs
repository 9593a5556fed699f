//! How much memory each TensorRT takes, and the ways in which a build can do with less.

use super::Class;
use crate::base::{text, units::MIB};
use crate::model::plan::Flavour;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

keywords!(
    /// A way to build with less memory. They are tried in this order.
    Saving {
        Workspace = "workspace", Tactics = "tactics", OptimizationLevel = "optimization_level", Apps = "apps";
        /// From a newer Stoker.
        Other
    }
);

/// The savings that one build makes.
pub type Savings = BTreeSet<Saving>;

/// Such as "a smaller workspace and the app stopped".
pub(crate) fn describe(savings: &Savings) -> String {
    let words = savings.iter().map(|saving| match saving {
        Saving::Workspace => "a smaller workspace".into(),
        Saving::Tactics => "no cuDNN or cuBLAS tactics".into(),
        Saving::OptimizationLevel => "a lower optimisation level".into(),
        Saving::Apps => "the app stopped".into(),
        Saving::Other(word) => word.to_string(),
    });
    text::join(words, " and ")
}

/// What `Saving::Workspace` leaves of a workspace.
pub(crate) fn smaller_workspace_mib(usual_mib: u64) -> u64 {
    (usual_mib / 4).clamp(16, 256)
}

/// What a build took, in bytes, and what that depended on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BuildMemory {
    /// Unknown where the system's figures did not show it.
    pub peak: Option<u64>,
    /// The size of the model's files.
    pub weights: u64,
    pub workspace: u64,
    pub savings: Savings,
}

/// Swap on a disk, in bytes. zram is left out, since it lives in the same RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Swap {
    pub free: u64,
    /// The memory that could move there. The GPU's never can.
    pub swappable: u64,
}

impl Swap {
    fn is_full(&self) -> bool {
        self.free == 0
    }

    /// The RAM that swapping can free, once `coming` more bytes are in use. Half must stay for work to go on,
    /// which is also how the kernel counts its page cache.
    pub(crate) fn frees(self, coming: u64) -> u64 {
        self.free.min(self.swappable.saturating_add(coming) / 2)
    }
}

/// What a device has for builds, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub total: u64,
    /// The RAM that could be had without swapping, when it was read.
    pub available: u64,
    #[serde(default, skip_serializing_if = "Swap::is_full")]
    pub swap: Swap,
    pub reserve: u64,
    /// What its config says that every build takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_memory: Option<u64>,
    /// It may stop an app to make room.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stops_apps: bool,
}

impl Capacity {
    /// Without what changes from second to second.
    pub(crate) fn lasting(self) -> Self {
        Self { available: 0, swap: Swap { free: self.swap.free.min(1), swappable: 0 }, ..self }
    }
}

/// What one TensorRT takes before any model, in MiB.
struct Row {
    since: (u32, u32),
    /// CUDA, and the builder's kernel library.
    builder: u64,
    /// CUDA, and what loads an engine.
    runner: u64,
    /// cuDNN and cuBLAS, while they are among the tactic sources. From 8.6, only plugins use them.
    libraries: u64,
}

/// No posted log shows this where CUDA loads its kernels lazily, so it is a guess.
const LAZY_RUNNER: u64 = 400;

/// From `MemUsageChange` lines. On a Jetson, their GPU figure is the whole board's and includes their CPU figure.
const JETSON: [Row; 6] = [
    // A Nano loading an engine on 8.0.1: 232 after CUDA, and 866 after cuBLAS and cuDNN.
    Row { since: (0, 0), builder: 240, runner: 240, libraries: 630 },
    // A Nano on 8.2.1, in NVIDIA/TensorRT#2217: 269 after CUDA; cuBLAS takes 182, and cuDNN 241.
    Row { since: (8, 2), builder: 270, runner: 270, libraries: 430 },
    // YOLOv5s on JetPack 5: 249 after CUDA, and 574 after the kernel library; cuBLAS takes 689, and cuDNN 132.
    Row { since: (8, 4), builder: 580, runner: 250, libraries: 820 },
    // sample_onnx_mnist on JetPack 6.0: 1223 after the kernel library.
    Row { since: (8, 6), builder: 1230, runner: LAZY_RUNNER, libraries: 0 },
    // The same on 10.3: 1001.
    Row { since: (10, 0), builder: 1010, runner: LAZY_RUNNER, libraries: 0 },
    // A Thor on 10.13, in OE4T/meta-tegra#2120: 1459. Later versions split the library, and may take less.
    Row { since: (10, 13), builder: 1460, runner: LAZY_RUNNER, libraries: 0 },
];

/// The host's memory beside a discrete GPU, from the same lines.
const DISCRETE: [Row; 5] = [
    // A 1080 Ti on 8.0, in NVIDIA/TensorRT#1221: 245 at the start; cuBLAS takes 234, and cuDNN 188.
    Row { since: (0, 0), builder: 250, runner: 250, libraries: 420 },
    // trtexec 8.5.2 on an H200: 1671. That run was without the libraries, so their figure is 8.0's.
    Row { since: (8, 5), builder: 1680, runner: LAZY_RUNNER, libraries: 420 },
    // 8.6.1 on an H100: 3092.
    Row { since: (8, 6), builder: 3100, runner: LAZY_RUNNER, libraries: 0 },
    // 10.13: CUDA takes 91, and the kernel library 2164.
    Row { since: (10, 0), builder: 2260, runner: LAZY_RUNNER, libraries: 0 },
    // 10.16.1, with a library for each architecture: 768.
    Row { since: (10, 16), builder: 770, runner: LAZY_RUNNER, libraries: 0 },
];

/// TensorRT-RTX 1.7 peaked at 189 MiB with a tiny model, and at 533 MiB with one of 86 MiB.
const RTX: Row = Row { since: (0, 0), builder: 190, runner: LAZY_RUNNER, libraries: 0 };
const COPIES_OF_WEIGHTS: u64 = 4;
/// For the least workspace, and for the tensors that kernels are timed on. A guess.
const TIMING: u64 = 128 * MIB;

fn row(class: &Class) -> &'static Row {
    let table: &[Row] = match class.flavour {
        Flavour::Rtx => &[],
        _ if class.arch == "aarch64" => &JETSON,
        _ => &DISCRETE,
    };
    table.iter().rfind(|row| class.tensorrt.at_least(row.since.0, row.since.1)).unwrap_or(&RTX)
}

/// Whether leaving out cuDNN and cuBLAS saves anything. TensorRT 7 cannot be told to.
pub(crate) fn can_drop_libraries(class: &Class) -> bool {
    row(class).libraries > 0 && class.is_at_least(8, 0)
}

/// What a build takes by the table.
pub(crate) fn for_build(class: &Class, weights: u64, with_libraries: bool) -> u64 {
    let fixed = row(class).builder + if with_libraries { row(class).libraries } else { 0 };
    weights.saturating_mul(COPIES_OF_WEIGHTS).saturating_add(fixed * MIB + TIMING)
}

/// What a test takes by the table. The plan is in memory once as a file, and once as an engine.
pub(crate) fn for_test(class: &Class, plan: u64, with_libraries: bool) -> u64 {
    let fixed = row(class).runner + if with_libraries { row(class).libraries } else { 0 };
    plan.saturating_mul(2).saturating_add(fixed * MIB)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::class;

    #[test]
    fn no_estimate_is_below_what_a_posted_log_shows() {
        let desktop = |version| Class { arch: "x86_64".into(), ..class(version) };
        for (class, logged_mib) in [
            (class("8.5.2.2"), 1220),
            (class("8.6.2.3"), 1223),
            (class("10.3.0.30"), 1001),
            (class("10.13.3.9"), 1459),
            (desktop("8.5.2.2"), 1671),
            (desktop("8.6.1.6"), 3092),
            (desktop("10.16.1.11"), 768),
        ] {
            let mib = for_build(&class, 0, true) / MIB;
            assert!((logged_mib..logged_mib * 3 / 2).contains(&mib), "{}: {mib}", class.name());
        }
        assert!(for_test(&class("8.0.1.6"), 10 * MIB, true) >= 866 * MIB);
    }
}
