//! Finds the one cause in a builder's log.

use crate::base::{AtPath, Code, Code::*, Error, Result, text};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::{fs::File, path::Path};

/// The cause of a failure, with the line that shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub cause: Code,
    pub line: String,
    pub line_number: usize,
    /// Whether the same build may succeed later, with nothing about it changed.
    pub retry: bool,
    pub advice: &'static str,
}

impl From<Diagnosis> for Error {
    fn from(diagnosis: Diagnosis) -> Self {
        Self::new(diagnosis.cause, format!("{} ({})", diagnosis.line, diagnosis.advice))
    }
}

/// Any of these shows that the run did not succeed. `[E]` alone does not: healthy builds print it.
#[rustfmt::skip]
const FAILURE: &[&str] = &[
    "&&&& FAILED", "Engine set up failed", "Engine could not be created", "Unable to create engine",
    "Engine deserialization failed", "Failed to parse onnx file", "Builder creation failed", "Got invalid engine",
    "Cuda failure", "terminate called", "Uncaught exception", "Traceback (most recent", "egmentation fault",
    "core dumped", "error while loading shared libraries", "Could not find any implementation",
    "The engine plan file is", "Version tag does not match", "Unknown option",
];

/// The first rule with a matching line wins, so specific causes come before their consequences.
#[rustfmt::skip]
const CAUSES: &[(Code, &[&str])] = &[
    (BadArguments, &["Unknown option", "Cannot create DLA engine", "Unexpected file size for input file"]),
    (InvalidSample, &["The sample does not fit"]),
    (PluginMissing, &["Could not load plugin library", "IPluginCreator not found"]),
    (OutOfMemory, &["Cuda failure: out of memory"]),
    (RuntimeBroken, &[
        "error while loading shared libraries", "Unable to load library", "SymbolAddress for", "Could not load library",
        "no CUDA-capable device", "CUDA driver version is insufficient", "CUDA initialization failure", "cuInit returned",
        "NvRmMemInit", "Unsupported SM", "cannot open shared object file", "Driver/library version mismatch",
    ]),
    (FileMissing, &[
        "Input file cannot be found", "Could not open file", "Cannot open file", "Error opening engine file",
    ]),
    (LfsPointer, &["has no field named \"version\""]),
    (ExternalDataMissing, &["Failed to open file:"]),
    (SaveFailed, &[
        "Saving engine to file failed", "No space left on device", ".lock!",
        "Cannot write to FileStreamWriter",
    ]),
    (VersionMismatch, &[
        "not compatible with this version of TensorRT", "Version tag does not match",
        "Platform specific tag mismatch",
    ]),
    (GpuMismatch, &["generated on an incompatible device"]),
    (ShapesInvalid, &[
        "optimization profile is invalid", "Cannot find input tensor with name",
        "Static model does not take explicit shapes",
    ]),
    (OptionUnavailable, &["unsupported by tensor's allowed TensorFormats"]),
    (WorkspaceTooSmall, &["due to insufficient workspace"]),
    (OutOfMemory, &["(out of memory)", "OutOfMemory", "std::bad_alloc", "MemoryError", "Cannot allocate memory"]),
    // An unknown operator is looked up as a plugin; `refine` tells the two apart.
    (UnsupportedOperator, &[
        "could not find plugin", "Plugin not found", "Attribute not found", "cannot be used to compute a shape tensor",
        "is_weights()", "UNSUPPORTED_NODE", "No importer registered for op", "Could not find any implementation",
    ]),
    (CalibrationMissing, &["Calibration failure occurred", "did not accept the cache"]),
    (InvalidModel, &["Assertion failed:", "Failed to parse ONNX model", "Failed to parse onnx file"]),
    (PlanUnreadable, &[
        "Magic tag does not match", "MAGIC_TAG failed", "does not match archive size", "Engine blob is empty",
        "Engine deserialization failed",
    ]),
];

/// Builds that pass, and are wrong.
const SILENT_FAULTS: &[(Code, &[&str])] = &[
    (ShapesMissing, &["but no shapes were provided"]),
    (CalibrationMissing, &["Calibrator is not being used", "Calibrated batch 0", "did not accept the cache"]),
];

/// Whether a retry helps, and what to do.
pub fn outlook(cause: Code) -> (bool, &'static str) {
    match cause {
        OutOfMemory => (true, "free memory, lower the workspace, or publish a prebuilt plan"),
        SaveFailed => (true, "free disk space, and check that the folder is writable"),
        BuilderCrashed => {
            (true, "one more try may pass; otherwise change the recipe or the TensorRT version")
        }
        RuntimeBroken => {
            (false, "the model is not at fault; repair this TensorRT, its libraries or its GPU access")
        }
        BadArguments => (false, "this trtexec or this device does not take that argument"),
        FileMissing | ExternalDataMissing => (false, "restore the file"),
        LfsPointer => (false, "run `git lfs pull`"),
        PluginMissing => (false, "add the plugin library with --plugin"),
        VersionMismatch | GpuMismatch | PlanUnreadable => (false, "build the engine here, from ONNX"),
        ShapesMissing | ShapesInvalid => (false, "give each open input a correct --shape"),
        OptionUnavailable => (false, "this TensorRT lacks that type in that layout; choose another format"),
        WorkspaceTooSmall => (false, "raise --workspace"),
        UnsupportedOperator => (false, "export the model with an opset and operators that this TensorRT has"),
        CalibrationMissing => {
            (false, "INT8 needs a calibration cache that this TensorRT accepts, or quantise nodes")
        }
        InvalidSample => (false, "give samples that fit the engine's inputs"),
        _ => (false, "export the model again"),
    }
}

/// A line's index, and its text.
type Line = (usize, String);

/// All that a log shows, gathered line by line, so that its length costs no memory.
#[derive(Default)]
pub struct Evidence {
    lines: usize,
    /// The first line with each mark of a cause or a silent fault.
    causes: BTreeMap<&'static str, Line>,
    failures: BTreeSet<&'static str>,
    timing_cache_discarded: bool,
    explicit_precision: bool,
    aborted: bool,
    killed: Option<Line>,
    first_error: Option<Line>,
    last_line: Line,
    /// The last line that looks an operator up, and whether ONNX defines that one.
    looked_up: Option<(Line, bool)>,
}

fn at(cause: Code, (index, line): &Line) -> Diagnosis {
    let (retry, advice) = outlook(cause);
    Diagnosis { cause, line: text::excerpt(line), line_number: index + 1, retry, advice }
}

fn operator_named_in(line: &str) -> Option<&str> {
    let marks = ["could not find plugin", "No importer registered for op", "operator: ", "op_type:"];
    let (_, rest) =
        marks.iter().filter(|mark| line.contains(**mark)).find_map(|mark| line.split_once(mark))?;
    rest.split(|c: char| !c.is_alphanumeric() && c != '_').find(|word| !word.is_empty())
}

impl Evidence {
    fn of(log: &str) -> Self {
        let mut evidence = Self::default();
        log.lines().for_each(|line| evidence.take_in(line));
        evidence
    }

    pub fn take_in(&mut self, line: &str) {
        let index = self.lines;
        self.lines += 1;
        if line.trim().is_empty() {
            return;
        }
        let this = || (index, text::excerpt(line));
        // Skipped tactics, and an operator that is found as a plugin, look like causes.
        if !line.contains("Skipping tactic") && !line.starts_with("&&&&") {
            let marks = CAUSES.iter().chain(SILENT_FAULTS).flat_map(|(_, marks)| *marks);
            for mark in marks.filter(|mark| line.contains(**mark)) {
                if *mark != "No importer registered for op"
                    || !line.contains("Attempting to import as plugin")
                {
                    self.causes.entry(mark).or_insert_with(this);
                }
            }
        }
        self.failures.extend(FAILURE.iter().filter(|mark| line.contains(**mark)));
        self.timing_cache_discarded |= line.contains("The timing cache will not be used");
        self.explicit_precision |= line.contains("explicit precision");
        self.aborted |= line.trim() == "Aborted";
        if line.trim() == "Killed" || line.contains(" Killed ") {
            self.killed.get_or_insert_with(this);
        }
        let signs = ["[E]", "ERROR", "what():", "Cuda failure", "egmentation fault"];
        if self.first_error.is_none() && signs.iter().any(|sign| line.contains(sign)) {
            self.first_error = Some(this());
        }
        if let Some(name) = operator_named_in(line) {
            self.looked_up = Some((this(), super::operators::is_standard(name)));
        }
        if self.last_line.1.is_empty() || !text::only_points_to_help(line) {
            self.last_line.0 = index;
            line.clone_into(&mut self.last_line.1);
        }
    }

    pub fn is_blank(&self) -> bool {
        self.last_line.1.is_empty()
    }

    fn is_harmless(&self, mark: &str) -> bool {
        match mark {
            "Magic tag does not match" | "does not match archive size" | "Version tag does not match" => {
                self.timing_cache_discarded
            }
            "Calibrator is not being used" => self.explicit_precision,
            _ => false,
        }
    }

    fn find(&self, rules: &[(Code, &[&str])]) -> Option<Diagnosis> {
        rules.iter().find_map(|(cause, marks)| {
            let lines =
                marks.iter().filter(|mark| !self.is_harmless(mark)).filter_map(|mark| self.causes.get(mark));
            Some(at(*cause, lines.min()?))
        })
    }

    /// A name that ONNX defines is an operator that this TensorRT lacks; any other is a plugin.
    fn refine(&self, found: Diagnosis) -> Diagnosis {
        let about_plugin = found.cause == UnsupportedOperator && found.line.to_lowercase().contains("plugin");
        match self.looked_up.as_ref().filter(|_| about_plugin) {
            Some((line, true)) => at(UnsupportedOperator, line),
            Some((line, false)) => at(PluginMissing, line),
            None => found,
        }
    }

    fn cause_of_failure(&self) -> Diagnosis {
        (self.killed.as_ref().map(|line| at(OutOfMemory, line)))
            .or_else(|| self.find(CAUSES).map(|found| self.refine(found)))
            .unwrap_or_else(|| at(BuilderCrashed, self.first_error.as_ref().unwrap_or(&self.last_line)))
    }

    /// `None` for a healthy log.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        let failed =
            self.aborted || self.killed.is_some() || self.failures.iter().any(|mark| !self.is_harmless(mark));
        if failed { Some(self.cause_of_failure()) } else { self.find(SILENT_FAULTS) }
    }
}

/// `None` for a healthy log.
pub fn diagnose(log: &str) -> Option<Diagnosis> {
    Evidence::of(log).diagnosis()
}

pub fn silent_fault(log: &str) -> Option<Diagnosis> {
    Evidence::of(log).find(SILENT_FAULTS)
}

/// For a saved log, of any length up to the limit.
pub fn diagnose_file(path: &Path) -> Result<Option<Diagnosis>> {
    let mut evidence = Evidence::default();
    let file = File::open(path).at(path)?;
    super::log::check_size(file.metadata().at(path)?.len()).at(path)?;
    super::log::read_lines(file, |line| evidence.take_in(line)).at(path)?;
    if evidence.is_blank() {
        fail!(BadArguments, "the log is empty, which shows neither success nor a cause");
    }
    Ok(evidence.diagnosis())
}

/// `status` is the shell's: 128 and the signal for a killed child, none if the shell never ran.
pub fn explain_exit(log: &str, status: Option<i32>) -> Error {
    let found = Evidence::of(log).cause_of_failure();
    match status {
        None | Some(126 | 127) => error!(RuntimeBroken, "the runtime did not run to its end: {}", found.line),
        Some(137) => {
            error!(OutOfMemory, "it was killed, most likely for memory ({})", outlook(OutOfMemory).1)
        }
        Some(signal @ 129..) if found.cause == BuilderCrashed => {
            Error::from(found).about(format!("it died of signal {}", signal - 128))
        }
        Some(_) => found.into(),
    }
}
