//! What the phrases of TensorRT, CUDA and the programs around them mean.
//!
//! A phrase matches from the start of a word, in any letter case.

use super::fault::Fault::{self, *};
use super::line::word_starts;
use Sign::*;
use Stage::*;
use std::sync::LazyLock;

keywords!(
    /// The steps of a run, in their order.
    Stage { Start = "start", Parse = "parse", Build = "build", Save = "save", Load = "load", Run = "run" }
);

/// What a phrase says about the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    /// The line says nothing about this run's fate, whatever else is in it.
    Noise,
    /// The builder goes on, so it has survived the errors before this line.
    Survived,
    /// A stage has begun.
    Began(Stage),
    /// A stage has ended well, so nothing before this line explains a later failure.
    Finished(Stage),
    /// The run has failed, in this stage if the phrase tells.
    Failed(Option<Stage>),
    /// The cause if it is an error, and a hint if it is less.
    Shows(Fault),
    /// The engine is wrong even if the build passes.
    Hides(Fault),
    /// That hidden fault is none after all.
    Excuses(Fault),
    /// Words that make a parser's refusal one of something it lacks, and not of a broken model.
    Lacks,
}

/// Of two faults on one line, the earlier in this table is taken.
#[rustfmt::skip]
const PHRASES: &[(Sign, &[&str])] = &[
    (Noise, &[
        "myelinCache.h", "Could not register plugin creator", "Plugin creator already registered", "dlerror:",
        "Attempting to import as plugin", "Attempting to check as plugin", "falling back to GPU",
        "Switching this layer's device type", "Unable to register cu", "driver shutting down", "pip's dependency",
        // A destructor runs when the work is over, and DeepStream builds the engine that it does not find.
        "::~", "Deserialize engine failed because file path",
    ]),
    (Survived, &["Skipping tactic", "The timing cache will not be used", "Successfully created plugin"]),
    (Began(Parse), &["Start parsing network model", "ONNX IR version", "Beginning ONNX file parsing"]),
    (Began(Build), &["timing cache in use", "Graph construction and optimization completed", "Layers running on GPU"]),
    (Began(Load), &["Loaded engine size"]),
    (Began(Run), &["Starting inference", "Created input binding", "Input binding for"]),
    (Finished(Build), &[
        "Engine generation completed", "Engine built in", "Total Host Persistent Memory", "Created engine with size",
        "serialize cuda engine to file:", "export success",
    ]),
    (Finished(Load), &["Engine deserialized in"]),
    (Failed(Some(Start)), &["Builder creation failed"]),
    (Failed(Some(Parse)), &[
        "Failed to parse", "Parsing model failed", "failed to load ONNX file", "Could not parse", "While parsing node",
        "Network must have at least one output",
    ]),
    (Failed(Some(Build)), &[
        "Engine could not be created", "Unable to create engine", "Network And Config setup failed",
        "Building engine failed", "Build engine failed", "failed to build", "Network validation failed",
        "Could not find any implementation",
    ]),
    (Failed(Some(Save)), &["Saving engine to file failed"]),
    (Failed(Some(Load)), &["Engine deserialization failed", "Got invalid engine", "Deserialize the cuda engine failed"]),
    (Failed(Some(Run)), &["Inference set up failed", "Error occurred during inference"]),
    (Failed(None), &[
        "Engine set up failed", "Engine creation failed", "Cuda failure", "terminate called", "Uncaught exception",
        "Traceback (most recent", "Segmentation fault", "core dumped", "Bus error", "Illegal instruction",
        "error while loading shared libraries", "export failure", "Unknown option", "Assertion `", "Aborting...",
    ]),

    (Shows(UnknownOption), &["Unknown option"]),
    (Shows(NoDlaCore), &["Cannot create DLA engine"]),
    (Shows(InputFileSize), &["Unexpected file size for input file"]),
    (Shows(SampleDoesNotFit), &["The sample does not fit"]),
    (Shows(PrecisionFlagGone), &[
        "has no attribute 'FP16'", "has no attribute 'INT8'", "has no attribute 'BF16'", "has no attribute 'platform_has_fast",
    ]),
    (Shows(PluginDoesNotLoad), &["Could not load plugin library"]),

    (Shows(NvmapAllocationFailed), &["NvMapMemAlloc", "NvMapMemHandleAlloc"]),
    (Shows(NoImplementation), &["Could not find any implementation", "OutOfMemory Error in computeCosts"]),
    (Shows(AllocationFailed), &[
        "out of memory", "OutOfMemory", "OUT_OF_MEMORY", "bad_alloc", "MemoryError", "Cannot allocate memory",
        "could not be allocated", "STATUS_ALLOC_FAILED", "cudaErrorMemoryAllocation", "memory allocation fail",
        "memory allocation error", "allocator error", "CUDA error 2 ", "failure with error: 2.", "failure with error 2.",
        "Error in allocate: 2", "failed to allocate", "could not allocate",
    ]),
    (Shows(TacticsExceedMemory), &["Device memory is insufficient"]),
    (Shows(WorkspaceTooSmall), &[
        "insufficient workspace", "sufficient workspace memory", "increasing the workspace size", "exceeds workspace",
        "insufficient memory on requested size", "insuficient memory on requested size", "Exceeded mem budget",
    ]),
    (Shows(Killed), &["OOMKilled", "oom-kill", "exit code 137", "exited with code 137", "exit status 137", "SIGKILL"]),

    (Shows(DlaCompilerMissing), &["libnvdla_compiler"]),
    (Shows(GpuNotSupported), &[
        "Unsupported SM", "no kernel image is available", "is not supported by this TensorRT release",
        "STATUS_ARCH_MISMATCH", "Unknown embedded device detected. Please update",
    ]),
    (Shows(CudaDoesNotStart), &[
        "no CUDA-capable device", "driver version is insufficient", "CUDA initialization failure", "cuInit returned",
        "cuInit failed", "NvRmMemInit", "NvRmGpuLibOpen failed", "Driver/library version mismatch", "(initialization error",
        "Cuda failure: initialization error", "Cuda failure: unknown error", "forward compatibility was attempted",
        "unsupported display driver", "busy or unavailable", "unsupported toolchain", "CUDA_ERROR_NO_DEVICE",
        "Found no NVIDIA driver", "system not yet initialized",
    ]),
    (Shows(CudaLibraryDoesNotStart), &[
        "Could not initialize cu", "STATUS_NOT_INITIALIZED", "STATUS_VERSION_MISMATCH", "STATUS_SUBLIBRARY",
        "CUBLAS_STATUS_SUCCESS", "cublasLtWrapper", "cublasWrapper", "initializeCommonContext", "cudnnCreate(",
        "cublasCreate", "SymbolAddress for", "but running against",
    ]),
    (Shows(LibraryMissing), &[
        "error while loading shared libraries", "Unable to load library", "Could not load library",
        "Unable to open library", "cannot open shared object file", "undefined symbol", "symbol lookup error",
        "not found (required by", "No module named 'tensorrt", "trtexec: command not found", "trtexec: not found",
    ]),

    (Shows(SaveFailed), &[
        "Saving engine to file failed", "No space left on device", ".lock!", "Cannot write to FileStreamWriter",
        "Cannot open engine file", "Read-only file system",
    ]),
    (Shows(ExternalDataMissing), &["Failed to open file:", "Failed to read weights from external file"]),
    (Shows(FileMissing), &[
        "Input file cannot be found", "Could not open file", "Cannot open file", "Error opening engine file",
        "FileNotFoundError",
    ]),
    (Shows(LfsPointer), &["has no field named \"version\""]),

    (Shows(PluginNotFound), &["IPluginCreator not found", "Cannot deserialize plugin"]),
    (Shows(OperatorNotImported), &[
        "could not find plugin", "Cannot find plugin", "Plugin not found", "No importer registered for op",
    ]),
    (Shows(NotInRtx), &["is not supported in TensorRT-RTX"]),
    (Shows(PlanVersion), &[
        "not compatible with this version of TensorRT", "Version tag does not match", "Platform specific tag mismatch",
        "expectedPlatformTag", "stdVersionRead ==",
    ]),
    (Shows(PlanGpu), &["generated on an incompatible device"]),
    (Shows(PlanDamaged), &[
        "Magic tag does not match", "MAGIC_TAG failed", "magicTag", "does not match archive size", "Engine blob is empty",
        "Engine deserialization failed", "Serialization assertion", "Serialization Error in",
    ]),

    (Shows(NoProfile), &["no optimization profile has been defined", "is missing dimensions in profile", "is missing values for"]),
    (Shows(ProfileInvalid), &[
        "optimization profile is invalid", "Cannot find input tensor with name", "does not take explicit shapes",
        "dimensions in profile", "dimensions for profile", "but input has static dimensions", "but profile ", "in profile 0",
        "does not satisfy any optimization profile", "profileMaxDims", "profileMinDims", "validateDims",
        "Static dimension mismatch", "MIN <= OPT",
    ]),
    (Shows(ShapesConflict), &[
        "violate shape constraints", "Profile kMIN values", "Profile kOPT values", "Profile kMAX values",
        "reshape would change volume", "reshaping failed", "must be conformable", "dimensions not compatible",
        "must have same dimensions", "must have the same dimensions", "out of bounds access", "volume mismatch",
        "reshape wildcard", "shape constraints are",
    ]),
    (Shows(NoScales), &["Calibration failure occurred", "no scaling factors", "does not have dynamic range"]),
    (Shows(ScalesUnusable), &["quantizeBiasCommon", "getter(i) != 0", "DynamicRange: min(", "Calibration table does not match"]),
    (Shows(PrecisionNotPossible), &[
        "not configured in the builder", "does not support FP8", "requires hardware support", "only supported on Ampere",
        "no implementation obeys reformatting-free", "obeys the requested constraints",
    ]),
    (Shows(FormatNotPossible), &["unsupported by tensor's allowed TensorFormats"]),
    (Shows(DlaNeedsFallback), &[
        "GPU fallback is not", "GPU fallback not", "no conformant implementation exists", "is not supported on DLA",
    ]),
    (Shows(UnsupportedUse), &[
        "Attribute not found", "cannot be used to compute a shape tensor", "is_weights()", "UNSUPPORTED_NODE",
        "UNSUPPORTED_GRAPH", "[7] Assertion failed", "[8] Assertion failed", "Unsupported ONNX data type",
        "must be an initializer", "unsupported input type", "unsupported datatype", "Unsupported data type",
        "cannot use precision", "invalid weights type", "failed validation",
    ]),
    (Shows(NotOnnx), &["Failed to parse ONNX model", "Failed to parse the ONNX model", "MODEL_DESERIALIZE_FAILED", "Error parsing text-format"]),
    (Shows(ParserRefused), &[
        "[4] Assertion failed", "[5] Assertion failed", "[6] Assertion failed", "Invalid Node", "INVALID_NODE",
        "INVALID_GRAPH", "INVALID_VALUE: Assertion",
    ]),
    (Shows(GpuFault), &[
        "illegal memory access", "launch failure", "launch timed out", "misaligned address",
    ]),
    (Shows(CudaLibraryFailed), &["STATUS_EXECUTION_FAILED", "STATUS_INTERNAL_ERROR", "STATUS_MAPPING_ERROR"]),
    (Lacks, &["not supported", "unsupported", "not support", "only support", "not yet supported", "not implemented"]),

    (Hides(ShapesDefaulted), &["but no shapes were provided"]),
    // trtexec calibrates on one batch of random values when it cannot read the cache.
    (Hides(ScalesUnusable), &["Calibrated batch 0", "did not accept the cache"]),
    (Excuses(ScalesUnusable), &["Calibrated batch 1"]),
    (Hides(NoScales), &["Calibrator is not being used"]),
    (Excuses(NoScales), &["explicit precision", "explicit quantization"]),
];

/// A phrase, and its row of `PHRASES`.
type Entry = (&'static [u8], usize);

/// The phrases by their first two bytes, so that a line is read once and not once for each.
static INDEX: LazyLock<Vec<Vec<Entry>>> = LazyLock::new(|| {
    let mut index = vec![Vec::new(); 1 << 10];
    for (row, (_, phrases)) in PHRASES.iter().enumerate() {
        phrases.iter().for_each(|phrase| index[bucket(phrase.as_bytes())].push((phrase.as_bytes(), row)));
    }
    index
});

/// Five bits of a letter are the same in both cases.
fn bucket(text: &[u8]) -> usize {
    match text {
        [first, second, ..] => usize::from(first & 31) << 5 | usize::from(second & 31),
        _ => 0,
    }
}

/// In the order of `PHRASES`.
pub(super) fn signs_in(line: &str) -> Vec<Sign> {
    let (index, mut rows) = (&*INDEX, Vec::new());
    for rest in word_starts(line) {
        for (phrase, row) in &index[bucket(rest)] {
            if rest.get(..phrase.len()).is_some_and(|start| start.eq_ignore_ascii_case(phrase)) {
                rows.push(*row);
            }
        }
    }
    rows.sort_unstable();
    rows.dedup();
    rows.into_iter().map(|row| PHRASES[row].0).collect()
}
