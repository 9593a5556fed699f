//! Gathers what a log shows, line by line, so that its length costs no memory.

use super::fault::Fault;
use super::line::{self, Severity};
use super::signs::{Sign, Stage, signs_in};
use crate::base::text;
use serde::Serialize;
use std::collections::VecDeque;

const ERRORS_KEPT: usize = 5;
const WARNINGS_KEPT: usize = 3;

/// A line of the log, cut short and safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Line {
    pub number: usize,
    pub text: String,
}

/// The first line that shows a fault.
#[derive(Clone)]
pub(super) struct Finding {
    pub fault: Fault,
    pub line: Line,
}

/// Findings in the log's order, at most one for each fault.
#[derive(Default)]
pub(super) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn get(&self, fault: Fault) -> Option<&Finding> {
        self.0.iter().find(|finding| finding.fault == fault)
    }

    fn add(&mut self, fault: Fault, line: impl FnOnce() -> Line) {
        if self.get(fault).is_none() {
            self.0.push(Finding { fault, line: line() });
        }
    }
}

/// All that a log has shown so far.
#[derive(Default)]
pub struct Evidence {
    lines: usize,
    pub(super) last_line: Line,
    /// The stage under way, or the one that failed.
    pub(super) stage: Option<Stage>,
    /// The first line that says that the run has failed.
    pub(super) failure: Option<Line>,
    has_failed_stage: bool,
    has_passed: bool,
    /// Errors with a known cause that the builder has not been seen to survive.
    pub(super) causes: Findings,
    /// The first of all such errors, known or not, and the last warnings before them.
    pub(super) errors: Vec<Line>,
    pub(super) warnings: VecDeque<Line>,
    /// Warnings, and errors that were survived. They explain a failure that does not explain itself.
    pub(super) hints: Findings,
    pub(super) hidden: Findings,
    excused: Vec<Fault>,
    /// The operator that the parser was last at, or that it did not find.
    pub(super) operator: Option<(String, Line)>,
    pub(super) says_it_lacks: bool,
}

impl Evidence {
    pub(super) fn of(log: &str) -> Self {
        let mut evidence = Self::default();
        log.lines().for_each(|line| evidence.take_in(line));
        evidence
    }

    pub fn is_blank(&self) -> bool {
        self.last_line.text.is_empty()
    }

    pub fn take_in(&mut self, line: &str) {
        self.lines += 1;
        let plain = line.contains('\x1b').then(|| line::without_colours(line));
        let line = plain.as_deref().unwrap_or(line).trim();
        if line.is_empty() {
            return;
        }
        if self.is_blank() || !text::only_points_to_help(line) {
            self.last_line.number = self.lines;
            line.clone_into(&mut self.last_line.text);
        }
        // The rest of trtexec's banner is the command line, which may hold any words.
        match line.split_once('&').and_then(|(_, rest)| rest.strip_prefix("&&& ")) {
            Some(banner) if banner.starts_with("FAILED") => self.fail(None, line),
            Some(banner) if banner.starts_with("PASSED") => {
                self.finish();
                self.has_passed = true;
            }
            Some(_) => self.has_passed = false,
            None => self.take_in_message(line),
        }
    }

    fn take_in_message(&mut self, line: &str) {
        let (signs, mut severity) = (signs_in(line), Severity::of(line));
        if severity != Severity::Info || signs.contains(&Sign::Noise) {
            self.note_operator(line);
        }
        if signs.contains(&Sign::Noise) {
            return;
        }
        if signs.contains(&Sign::Survived) {
            self.survive();
            severity = Severity::Warning;
        }
        let is_grave = matches!(severity, Severity::Error | Severity::Unmarked);
        let this = self.quote(line);
        let mut has_cause = false;
        for sign in signs {
            match sign {
                Sign::Began(stage) if self.failure.is_none() && self.errors.is_empty() => {
                    self.stage = Some(stage)
                }
                Sign::Finished(stage) if severity != Severity::Error && self.failure.is_none() => {
                    self.finish();
                    self.stage = Some(stage);
                }
                Sign::Failed(stage) if is_grave => self.fail(stage, line),
                Sign::Shows(fault) if is_grave && !has_cause && !is_only_advice(fault, severity) => {
                    self.causes.add(fault, this);
                    has_cause = true;
                }
                Sign::Shows(fault) => self.hints.add(fault, this),
                Sign::Hides(fault) if !self.excused.contains(&fault) => self.hidden.add(fault, this),
                Sign::Excuses(fault) if !self.excused.contains(&fault) => {
                    self.hidden.0.retain(|finding| finding.fault != fault);
                    self.excused.push(fault);
                }
                Sign::Lacks => self.says_it_lacks |= is_grave,
                _ => {}
            }
        }
        if severity == Severity::Unmarked {
            self.take_in_shells_word(line);
        }
        // After a run has passed, TensorRT may still complain as it is taken down.
        if has_cause || (severity == Severity::Error && !self.has_passed) {
            if self.errors.len() < ERRORS_KEPT {
                self.errors.push(this());
            }
        } else if severity == Severity::Warning && self.errors.is_empty() && self.failure.is_none() {
            if self.warnings.len() == WARNINGS_KEPT {
                self.warnings.pop_front();
            }
            self.warnings.push_back(this());
        }
    }

    fn take_in_shells_word(&mut self, line: &str) {
        if line::shell_says(line, "Killed") {
            self.causes.add(Fault::Killed, self.quote(line));
            self.fail(None, line);
        } else if line::shell_says(line, "Aborted") {
            self.fail(None, line);
        }
    }

    /// Most lines are never kept, so they are copied only when asked for.
    fn quote<'a>(&self, line: &'a str) -> impl Fn() -> Line + Copy + use<'a> {
        let number = self.lines;
        move || Line { number, text: text::excerpt(line) }
    }

    fn note_operator(&mut self, line: &str) {
        let is_settled = self.operator.is_some() && self.causes.get(Fault::OperatorNotImported).is_some();
        if !is_settled && let Some(name) = line::operator_named_in(line) {
            self.operator = Some((text::excerpt(name), self.quote(line)()));
        }
    }

    /// Each step that gives up says so in turn, and the first is the one that failed.
    fn fail(&mut self, stage: Option<Stage>, line: &str) {
        if self.failure.is_none() {
            self.failure = Some(self.quote(line)());
        }
        if stage.is_some() && !self.has_failed_stage {
            (self.stage, self.has_failed_stage) = (stage, true);
        }
    }

    fn survive(&mut self) {
        if self.failure.is_none() {
            self.causes.0.drain(..).for_each(|cause| self.hints.add(cause.fault, || cause.line));
            self.errors.clear();
            (self.operator, self.says_it_lacks) = (None, false);
        }
    }

    fn finish(&mut self) {
        if self.failure.is_none() {
            self.survive();
            self.hints.0.clear();
            self.warnings.clear();
        }
    }
}

/// Healthy builds say that more memory would allow more tactics, and some programs print that with no severity.
fn is_only_advice(fault: Fault, severity: Severity) -> bool {
    severity == Severity::Unmarked && matches!(fault, Fault::WorkspaceTooSmall | Fault::TacticsExceedMemory)
}
