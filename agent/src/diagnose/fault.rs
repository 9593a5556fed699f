//! The faults that a log can show, each with its code and the next step.

use crate::base::Code;
use serde::Serialize;

/// A cause, in more detail than its code gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    UnknownOption,
    NoDlaCore,
    InputFileSize,
    SampleDoesNotFit,
    PrecisionFlagGone,
    PrecisionNotPossible,
    FormatNotPossible,
    LibraryMissing,
    DlaCompilerMissing,
    CudaDoesNotStart,
    CudaLibraryDoesNotStart,
    CudaLibraryFailed,
    GpuNotSupported,
    AllocationFailed,
    NvmapAllocationFailed,
    TacticsExceedMemory,
    Killed,
    WorkspaceTooSmall,
    FileMissing,
    ExternalDataMissing,
    LfsPointer,
    NotOnnx,
    ParserRefused,
    InconsistentGraph,
    OperatorNotImported,
    OnnxRuntimeOperator,
    NotInRtx,
    UnsupportedUse,
    DlaNeedsFallback,
    PluginNotFound,
    PluginDoesNotLoad,
    NoProfile,
    ShapesDefaulted,
    ProfileInvalid,
    ShapesConflict,
    NoScales,
    ScalesUnusable,
    SaveFailed,
    PlanVersion,
    PlanGpu,
    PlanDamaged,
    NoImplementation,
    GpuFault,
    Unknown,
}

impl Fault {
    pub(super) fn code_and_advice(self) -> (Code, &'static str) {
        let code = match self {
            Self::UnknownOption | Self::NoDlaCore | Self::InputFileSize => Code::BadArguments,
            Self::SampleDoesNotFit => Code::InvalidSample,
            Self::PrecisionFlagGone | Self::PrecisionNotPossible => Code::PrecisionUnavailable,
            Self::FormatNotPossible => Code::OptionUnavailable,
            Self::LibraryMissing
            | Self::DlaCompilerMissing
            | Self::CudaDoesNotStart
            | Self::CudaLibraryDoesNotStart
            | Self::CudaLibraryFailed
            | Self::GpuNotSupported => Code::RuntimeBroken,
            Self::AllocationFailed
            | Self::NvmapAllocationFailed
            | Self::TacticsExceedMemory
            | Self::Killed => Code::OutOfMemory,
            Self::WorkspaceTooSmall => Code::WorkspaceTooSmall,
            Self::FileMissing => Code::FileMissing,
            Self::ExternalDataMissing => Code::ExternalDataMissing,
            Self::LfsPointer => Code::LfsPointer,
            Self::NotOnnx | Self::ParserRefused | Self::InconsistentGraph => Code::InvalidModel,
            Self::OperatorNotImported
            | Self::OnnxRuntimeOperator
            | Self::UnsupportedUse
            | Self::NotInRtx
            | Self::DlaNeedsFallback => Code::UnsupportedOperator,
            Self::PluginNotFound | Self::PluginDoesNotLoad => Code::PluginMissing,
            Self::NoProfile | Self::ShapesDefaulted => Code::ShapesMissing,
            Self::ProfileInvalid | Self::ShapesConflict => Code::ShapesInvalid,
            Self::NoScales | Self::ScalesUnusable => Code::CalibrationMissing,
            Self::SaveFailed => Code::SaveFailed,
            Self::PlanVersion => Code::VersionMismatch,
            Self::PlanGpu => Code::GpuMismatch,
            Self::PlanDamaged => Code::PlanUnreadable,
            Self::NoImplementation | Self::GpuFault | Self::Unknown => Code::BuilderCrashed,
        };
        (code, self.own_advice().unwrap_or(outlook(code).1))
    }

    /// Where there is more to say than for its code.
    fn own_advice(self) -> Option<&'static str> {
        Some(match self {
            Self::NoDlaCore => "this device has no such DLA core; choose another, or build for the GPU",
            Self::InputFileSize => "give an input file of the size that the engine's input has",
            Self::PrecisionFlagGone => {
                "this TensorRT takes precision from the model's own types; export it in them"
            }
            Self::DlaCompilerMissing => {
                "the model is not at fault; install nvidia-l4t-dla-compiler, and give a container its library"
            }
            Self::CudaDoesNotStart => {
                "the model is not at fault; check the driver, and that this user or container may use the GPU"
            }
            Self::CudaLibraryDoesNotStart | Self::CudaLibraryFailed => {
                "the model is not at fault; repair cuBLAS or cuDNN, or list them in the runtime's exclude_tactics"
            }
            Self::GpuNotSupported => "the model is not at fault; install a TensorRT that supports this GPU",
            Self::NvmapAllocationFailed => {
                "the Jetson's GPU could not get memory, and cannot use swap; free memory, or publish a prebuilt plan"
            }
            Self::NotOnnx => "the parser cannot read this as ONNX; `stoker inspect` says what the file is",
            Self::OnnxRuntimeOperator => {
                "only ONNX Runtime runs it; export the model again, without its optimiser"
            }
            Self::UnsupportedUse => {
                "this TensorRT lacks that type, attribute or input; fold the model's constants, or export it otherwise"
            }
            Self::NotInRtx => {
                "this TensorRT-RTX lacks the operator; export the model without it, or use TensorRT"
            }
            Self::DlaNeedsFallback => "the DLA cannot run the whole model; add --gpu-fallback",
            Self::PluginDoesNotLoad => "build the plugin library for this architecture and this TensorRT",
            Self::ShapesConflict => {
                "the model's layers do not work at these sizes; narrow --shape, or export it for them"
            }
            Self::ScalesUnusable => {
                "the calibration has scales that TensorRT cannot use, such as zero; calibrate again"
            }
            Self::NoImplementation => {
                "the log does not say why no tactic was left; try a larger --workspace, another precision or TensorRT"
            }
            Self::GpuFault => {
                "a kernel failed on the GPU; try once more, then check the power supply and any plugins"
            }
            _ => return None,
        })
    }

    /// Many causes lead to these messages, so any other in the log comes first.
    pub(super) fn is_vague(self) -> bool {
        matches!(
            self,
            Self::ParserRefused
                | Self::NotOnnx
                | Self::PlanDamaged
                | Self::GpuFault
                | Self::CudaLibraryFailed
        )
    }
}

/// Whether a retry helps, and what to do.
pub fn outlook(cause: Code) -> (bool, &'static str) {
    use Code::*;
    let advice = match cause {
        OutOfMemory => "free memory, lower the workspace, or publish a prebuilt plan",
        SaveFailed => "free disk space, and check that the folder is writable",
        BuilderCrashed => {
            "the cause is unknown; one more try may pass; otherwise change the recipe or the TensorRT version"
        }
        RuntimeBroken => "the model is not at fault; repair this TensorRT, its libraries or its GPU access",
        BadArguments => "this trtexec or this device does not take that argument",
        FileMissing | ExternalDataMissing => "restore the file",
        LfsPointer => "run `git lfs pull`",
        PluginMissing => "add the plugin library with --plugin",
        VersionMismatch | GpuMismatch | PlanUnreadable => "build the engine here, from ONNX",
        ShapesMissing | ShapesInvalid => "give each open input a correct --shape",
        PrecisionUnavailable => "this GPU or this TensorRT lacks that precision; choose another",
        OptionUnavailable => "this TensorRT lacks that type in that layout; choose another format",
        WorkspaceTooSmall => "raise --workspace, or free memory if the recipe sets none",
        UnsupportedOperator => "export the model with an opset and operators that this TensorRT has",
        CalibrationMissing => "INT8 needs a calibration cache that this TensorRT accepts, or quantise nodes",
        InvalidSample => "give samples that fit the engine's inputs",
        _ => "export the model again",
    };
    (matches!(cause, OutOfMemory | SaveFailed | BuilderCrashed), advice)
}
