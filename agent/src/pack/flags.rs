//! The flags that `install` and `release create` share.

use super::samples::SampleFlags;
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
    /// fp32 (the model's own types), fp16, int8 or int8+fp16 [default: fp32]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// The builder's scratch memory, such as 512MiB [default: sized from free memory]
    #[arg(long, value_name = "SIZE", value_parser = workspace_mib)]
    pub workspace: Option<u64>,
    /// Scales for INT8, as TensorRT's calibrator wrote them
    #[arg(long, alias = "calib", value_name = "FILE")]
    pub calibration_cache: Option<PathBuf>,
    /// Build for this DLA core
    #[arg(long, value_name = "CORE")]
    pub dla: Option<u32>,
    /// Let the GPU run the layers that the DLA cannot
    #[arg(long, requires = "dla")]
    pub gpu_fallback: bool,
    /// A plugin library that building and running need
    #[arg(long, value_name = "FILE")]
    pub plugin: Vec<PathBuf>,
    /// From 0 to 5; needs TensorRT 8.6
    #[arg(long, alias = "optimisation-level", value_name = "LEVEL")]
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
    pub fn steers_a_build(&self) -> bool {
        let ShapeFlags { shape, min_shapes, opt_shapes, max_shapes } = &self.shapes;
        [shape, min_shapes, opt_shapes, max_shapes, &self.variant].iter().any(|flags| !flags.is_empty())
            || self.precision.is_some()
            || self.workspace.is_some()
            || self.calibration_cache.is_some()
            || self.dla.is_some()
            || self.optimization_level.is_some()
            || !self.exclude_tactics.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        let adds_files = [&self.plugin, &self.side_file, &self.samples.sample, &self.samples.expect]
            .iter()
            .any(|files| !files.is_empty());
        let sets_limits =
            [self.max_latency, self.samples.atol, self.samples.rtol].iter().any(Option::is_some);
        !(self.steers_a_build() || adds_files || sets_limits || self.interface_change)
    }
}

/// A bare number is MiB, as for trtexec.
fn workspace_mib(text: &str) -> Result<u64> {
    text.trim().parse().or_else(|_| text.parse().map(|Bytes(bytes)| bytes / MIB))
}

fn milliseconds(text: &str) -> Result<f64> {
    let number =
        text.trim().trim_end_matches("ms").trim().parse().ok().filter(|ms: &f64| ms.is_finite() && *ms > 0.0);
    number.map_or_else(|| text.parse().map(|Span(ms)| ms as f64), Ok)
}
