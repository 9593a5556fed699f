//! The flags that say what to test an engine with.

use super::preprocessing::PictureFlags;
use crate::release::samples::Task;
use std::path::PathBuf;

keywords!(
    /// Where the expected outputs come from, for samples that bring none.
    ReferenceSource { Onnxruntime = "onnxruntime", Fp32Build = "fp32", Nothing = "none" }
);

/// `--sample` and all that goes with it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct SampleFlags {
    /// A real input to test with: a picture, an .npy, an .npz with arrays named after inputs and
    /// outputs, or a folder of these
    #[arg(long, value_name = "PATH")]
    pub sample: Vec<PathBuf>,
    /// The expected outputs of each --sample, in the same order [default: from onnxruntime]
    #[arg(long, value_name = "FILE")]
    pub expect: Vec<PathBuf>,
    /// How to judge the outputs: detect, classify, segment, embed or tensors [default: inferred]
    #[arg(long)]
    pub task: Option<Task>,
    /// Compare every value, with this relative tolerance [with --atol alone: 0.01 for fp32, 0.05 for
    /// fp16, 0.25 for int8]
    #[arg(long)]
    pub rtol: Option<f64>,
    /// Compare every value, with this absolute tolerance [with --rtol alone: rtol times the root mean
    /// square of each output]
    #[arg(long)]
    pub atol: Option<f64>,
    /// Where expected outputs come from: onnxruntime, fp32 (a second build, for install) or none
    /// [default: the first of these that can be had]
    #[arg(long, value_name = "SOURCE")]
    pub reference: Option<ReferenceSource>,
    /// A Python that has onnxruntime, and Pillow for pictures
    #[arg(long, value_name = "PYTHON", env = "STOKER_REFERENCE_PYTHON", default_value = "python3")]
    pub reference_python: PathBuf,
    /// The most files to take from a --sample folder, evenly spread [default: 16]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub max_samples: Option<u16>,
    #[command(flatten)]
    pub pictures: PictureFlags,
}

impl SampleFlags {
    pub fn is_blank(&self) -> bool {
        (self.sample.is_empty() && self.expect.is_empty())
            && (self.task, self.reference, self.max_samples) == (None, None, None)
            && self.atol.or(self.rtol).is_none()
            && self.pictures == PictureFlags::default()
    }
}
