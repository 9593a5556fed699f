//! Weighs the evidence: whether the run failed, its first cause, and what the warnings before that add.

use super::blame::Blame;
use super::evidence::{Evidence, Finding, Line};
use super::fault::{Fault, outlook};
use super::operators;
use super::signs::Stage;
use crate::base::{Code, Error, text};
use serde::Serialize;

/// What leaves TensorRT without a tactic, or makes it fail without saying why. The strongest comes first.
const STARVATION: [Fault; 2] = [Fault::NvmapAllocationFailed, Fault::AllocationFailed];
const BREAKAGE: [Fault; 5] = [
    Fault::DlaCompilerMissing,
    Fault::GpuNotSupported,
    Fault::CudaDoesNotStart,
    Fault::CudaLibraryDoesNotStart,
    Fault::LibraryMissing,
];
const SKIPPED_TACTICS: [Fault; 2] = [Fault::TacticsExceedMemory, Fault::WorkspaceTooSmall];

/// The cause of a failure, with the line that shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub cause: Code,
    pub line: String,
    pub line_number: usize,
    /// Whether the same build may succeed later, with nothing about it changed.
    pub retry: bool,
    pub advice: &'static str,
    pub detail: Fault,
    pub blame: Blame,
    /// Where the log tells.
    pub stage: Option<Stage>,
    /// The last warnings before the failure, its first errors, and the line that ended it.
    pub lines: Vec<Line>,
}

impl From<Diagnosis> for Error {
    fn from(diagnosis: Diagnosis) -> Self {
        Self::new(diagnosis.cause, format!("{} ({})", diagnosis.line, diagnosis.advice))
    }
}

impl Evidence {
    /// `None` for a healthy log. An error that nothing shows to be survived is a failure, since many logs are cut.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        let has_failed = self.failure.is_some() || !self.errors.is_empty();
        if has_failed { Some(self.cause_of_failure()) } else { self.hidden_fault() }
    }

    pub(super) fn hidden_fault(&self) -> Option<Diagnosis> {
        let found = self.hidden.0.first()?;
        Some(Diagnosis {
            stage: Some(Stage::Build),
            lines: vec![found.line.clone()],
            ..self.report(found.clone())
        })
    }

    pub(super) fn cause_of_failure(&self) -> Diagnosis {
        let causes = &self.causes.0;
        let first = (self.causes.get(Fault::Killed))
            .or_else(|| causes.iter().find(|cause| !cause.fault.is_vague()))
            .or(causes.first());
        let first = first.cloned().unwrap_or_else(|| {
            let line = self.errors.first().or(self.failure.as_ref()).unwrap_or(&self.last_line);
            Finding {
                fault: Fault::Unknown,
                line: Line { number: line.number, text: text::excerpt(&line.text) },
            }
        });
        self.report(self.in_context(first))
    }

    /// One message can have several causes, which the stage and the lines around it tell apart.
    fn in_context(&self, found: Finding) -> Finding {
        let as_fault = |fault| Finding { fault, line: found.line.clone() };
        let better = match found.fault {
            Fault::NoImplementation => self.any_of(&[&STARVATION[..], &BREAKAGE, &SKIPPED_TACTICS].concat()),
            // TensorRT 7 advises a larger workspace whatever went wrong.
            Fault::WorkspaceTooSmall => self.any_of(&[&STARVATION[..], &BREAKAGE].concat()),
            // The builder times its own buffers, but a run's may be anyone's.
            Fault::CudaLibraryFailed if self.stage != Some(Stage::Build) => Some(as_fault(Fault::GpuFault)),
            Fault::CudaLibraryDoesNotStart | Fault::CudaLibraryFailed => self.any_of(&STARVATION),
            Fault::Unknown | Fault::GpuFault | Fault::PlanDamaged => {
                self.any_of(&[&STARVATION[..], &BREAKAGE].concat())
            }
            Fault::OperatorNotImported => self.missing_operator(),
            Fault::ParserRefused if self.says_it_lacks => Some(as_fault(Fault::UnsupportedUse)),
            // The parser has not seen the recipe's shapes yet.
            Fault::ShapesConflict if self.stage == Some(Stage::Parse) => {
                Some(as_fault(Fault::InconsistentGraph))
            }
            Fault::ShapesConflict => self.hidden.get(Fault::ShapesDefaulted).cloned(),
            _ => None,
        };
        better.unwrap_or(found)
    }

    fn any_of(&self, faults: &[Fault]) -> Option<Finding> {
        faults.iter().find_map(|fault| self.hints.get(*fault).or(self.causes.get(*fault))).cloned()
    }

    /// The parser looks every operator that it does not know up as a plugin, so only the name tells what is missing.
    fn missing_operator(&self) -> Option<Finding> {
        let (name, line) = self.operator.clone()?;
        let fault = if operators::is_standard(&name) || operators::is_untranslated(&name) {
            Fault::OperatorNotImported
        } else if operators::is_from_onnx_runtime(&name) {
            Fault::OnnxRuntimeOperator
        } else {
            Fault::PluginNotFound
        };
        Some(Finding { fault, line })
    }

    fn report(&self, Finding { fault, line }: Finding) -> Diagnosis {
        let (cause, advice) = fault.code_and_advice();
        let around = self.warnings.iter().chain(&self.errors).chain(&self.failure);
        let mut lines: Vec<_> = around.chain([&line]).cloned().collect();
        lines.sort();
        lines.dedup();
        Diagnosis {
            cause,
            line: line.text,
            line_number: line.number,
            retry: outlook(cause).0,
            advice,
            detail: fault,
            blame: Blame::of(cause),
            stage: self.stage,
            lines,
        }
    }
}
