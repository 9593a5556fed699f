//! The flags that `install` and `release create` share.

use super::{io_formats::IoFlags, precision::PrecisionFlags, profiles::ProfileFlags, samples::SampleFlags};
use crate::base::units::MIB;
use crate::base::{Bytes, Result, Span};
use crate::release::recipe::{Precision, Tactic};
use crate::release::shapes::ShapeFlags;
use std::path::PathBuf;

/// The recipe, the samples and the side files, as the command line gives them.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Recipe")]
pub struct PackFlags {
    #[command(flatten)]
    pub shapes: ShapeFlags,
    #[command(flatten)]
    pub profiles: ProfileFlags,
    /// fp32 (the model's own types), fp16, int8 or int8+fp16 [default: fp32]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// As for trtexec
    #[arg(long, hide = true, conflicts_with = "precision")]
    pub fp16: bool,
    /// As for trtexec
    #[arg(long, hide = true, conflicts_with = "precision")]
    pub int8: bool,
    #[command(flatten)]
    pub conversion: PrecisionFlags,
    /// Compute some ONNX nodes in fp32, fp16 or int8; * in a name stands for any text
    #[arg(long, alias = "layerPrecisions", value_delimiter = ',', value_name = "NODE=fp32")]
    pub layer_precision: Vec<String>,
    #[command(flatten)]
    pub io: IoFlags,
    /// Keep FP32 exact, where the GPU would round it to TF32
    #[arg(long, alias = "noTF32")]
    pub no_tf32: bool,
    /// Allow faster kernels for weights that were pruned to 2:4 sparsity
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "enable")]
    #[arg(value_name = "enable", value_parser = sparsity)]
    pub sparsity: Option<bool>,
    /// The builder's scratch memory, such as 512MiB [default: sized from free memory]
    #[arg(long, alias = "memPoolSize", value_name = "SIZE", value_parser = workspace_mib)]
    pub workspace: Option<u64>,
    /// Scales for INT8, as TensorRT's calibrator wrote them
    #[arg(long, alias = "calib", value_name = "FILE")]
    pub calibration_cache: Option<PathBuf>,
    /// Build for this DLA core
    #[arg(long, alias = "useDLACore", value_name = "CORE")]
    pub dla: Option<u32>,
    /// Let the GPU run the layers that the DLA cannot
    #[arg(long, alias = "allowGPUFallback", requires = "dla")]
    pub gpu_fallback: bool,
    /// A plugin library that building and running need
    #[arg(long, aliases = ["plugins", "staticPlugins"], value_name = "FILE")]
    pub plugin: Vec<PathBuf>,
    /// From 0 to 5; needs TensorRT 8.6
    #[arg(long, aliases = ["optimisation-level", "builderOptimizationLevel"], value_name = "LEVEL")]
    pub optimization_level: Option<u8>,
    /// Any of cublas, cublas_lt and cudnn
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub exclude_tactics: Vec<Tactic>,
    /// Another model or precision for some classes; the first that matches is used
    #[arg(long, value_name = "tensorrt<8.4,precision=fp32,onnx=FILE")]
    pub variant: Vec<String>,
    /// A file, such as labels, that switches together with the engine
    #[arg(long, value_name = "FILE")]
    pub side_file: Vec<PathBuf>,
    #[command(flatten)]
    pub samples: SampleFlags,
    /// Refuse an engine whose median latency is above this, such as 30ms
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    pub max_latency: Option<f64>,
    /// Declare that inputs or outputs differ from the live version's
    #[arg(long)]
    pub interface_change: bool,
}

impl PackFlags {
    /// By `--precision`, or by trtexec's switches.
    pub fn chosen_precision(&self) -> Option<Precision> {
        match (self.int8, self.fp16) {
            (true, true) => Some(Precision::Int8Fp16),
            (true, false) => Some(Precision::Int8),
            (false, true) => Some(Precision::Fp16),
            (false, false) => self.precision,
        }
    }

    pub fn steers_a_build(&self) -> bool {
        let ShapeFlags { shape, min_shapes, opt_shapes, max_shapes } = &self.shapes;
        [shape, min_shapes, opt_shapes, max_shapes, &self.variant].iter().any(|flags| !flags.is_empty())
            || self.chosen_precision().is_some()
            || !(self.profiles.is_blank() && self.io.is_blank() && self.layer_precision.is_empty())
            || !self.conversion.is_blank()
            || self.no_tf32
            || self.sparsity.is_some()
            || self.workspace.is_some()
            || self.calibration_cache.is_some()
            || self.dla.is_some()
            || self.optimization_level.is_some()
            || !self.exclude_tactics.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        let adds_files = !(self.plugin.is_empty() && self.side_file.is_empty());
        self.samples.is_blank()
            && !(self.steers_a_build() || adds_files || self.max_latency.is_some() || self.interface_change)
    }
}

fn sparsity(text: &str) -> Result<bool> {
    match &*text.trim().to_lowercase() {
        "enable" => Ok(true),
        "disable" => Ok(false),
        "force" => {
            fail!(BadArguments, "trtexec's force overwrites weights; prune the model, and use --sparsity")
        }
        _ => fail!(BadArguments, "--sparsity takes enable, disable or no value"),
    }
}

/// A bare number is MiB, as for trtexec.
fn workspace_mib(text: &str) -> Result<u64> {
    let text = text.trim().trim_start_matches("workspace:");
    if text.contains(':') {
        fail!(
            BadArguments,
            "of trtexec's memory pools, a recipe sets only the workspace; use --workspace 512MiB"
        );
    }
    text.trim().parse().or_else(|_| text.parse().map(|Bytes(bytes)| bytes / MIB))
}

fn milliseconds(text: &str) -> Result<f64> {
    let number =
        text.trim().trim_end_matches("ms").trim().parse().ok().filter(|ms: &f64| ms.is_finite() && *ms > 0.0);
    number.map_or_else(|| text.parse().map(|Span(ms)| ms as f64), Ok)
}
