//! Whether a plan made elsewhere, or earlier, can be used here.

use super::Class;
use crate::base::{Code, Error, Version, text::or_unknown};
use crate::model::plan::{Flavour, Header};
use serde::Serialize;

keywords!(
    /// Whether a plan can be used, from best to worst.
    Verdict { Fits = "fits", MayLoad = "may_load", CannotLoad = "cannot_load" }
);

/// A verdict on a plan for one class, with its reasons.
#[derive(Clone, Debug, Serialize)]
pub struct Fit {
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// Why it cannot load.
    pub code: Option<Code>,
}

impl Fit {
    fn new() -> Self {
        Self { verdict: Verdict::Fits, reasons: Vec::new(), code: None }
    }

    fn refuse(&mut self, code: Code, reason: String) {
        if self.code.is_none() {
            *self = Self { verdict: Verdict::CannotLoad, reasons: Vec::new(), code: Some(code) };
        }
        self.reasons.push(reason);
    }

    fn doubt(&mut self, reason: String) {
        if self.code.is_none() {
            self.verdict = Verdict::MayLoad;
            self.reasons.push(reason);
        }
    }

    pub fn refusal(&self) -> Option<Error> {
        self.code.map(|code| Error::new(code, self.reasons.join("; ")))
    }

    fn compare_library(&mut self, flavour: Flavour, version: Option<&Version>, here: &Class) {
        // A header has one byte for each part.
        let same =
            |version: &Version| version.0.iter().zip(&here.tensorrt.0).all(|(a, b)| a % 256 == b % 256);
        // Every plan since 8.2 states its version.
        if flavour != here.flavour || !version.map_or(!here.is_at_least(8, 2), same) {
            let made_by =
                format!("{} {}", flavour.title(), version.map_or("8.0 or older".into(), Version::to_string));
            self.refuse(
                Code::VersionMismatch,
                format!("it was built by {made_by}, and this is {}", here.library()),
            );
        } else if version.is_none() {
            self.doubt("its header does not state its TensorRT version".into());
        }
    }

    fn compare_capability(&mut self, built_for: Option<&Version>, here: &Class) {
        let (Some(built_for), Some(found)) = (built_for, here.compute_capability()) else { return };
        if built_for != found && here.flavour != Flavour::Rtx {
            self.refuse(
                Code::GpuMismatch,
                format!("it is for compute capability {built_for}, and this GPU has {found}"),
            );
        }
    }

    fn compare_sm_count(&mut self, tuned_for: Option<u32>, here: &Class) {
        let found = here.gpu.as_ref().and_then(|gpu| gpu.sm_count);
        if tuned_for != found {
            self.doubt(format!(
                "it is tuned for {} SMs, and this GPU has {}",
                or_unknown(tuned_for),
                or_unknown(found)
            ));
        }
    }

    pub fn of_class(built_for: &Class, here: &Class) -> Self {
        let mut fit = Self::new();
        fit.compare_library(built_for.flavour, Some(&built_for.tensorrt), here);
        if built_for.arch != here.arch {
            fit.refuse(
                Code::VersionMismatch,
                format!("it was built on {}, and this is {}", built_for.arch, here.arch),
            );
        }
        fit.compare_capability(built_for.compute_capability(), here);
        fit.compare_sm_count(built_for.gpu.as_ref().and_then(|gpu| gpu.sm_count), here);
        if fit.verdict == Verdict::Fits && built_for != here {
            fit.doubt(format!("it is tuned for {}, and this is {}", built_for.name(), here.name()));
        }
        fit
    }

    /// A header names no GPU model, so `Fits` means that nothing in it differs.
    pub fn of_header(header: &Header, here: &Class) -> Self {
        let mut fit = Self::new();
        fit.compare_library(header.flavour, header.tensorrt.as_ref(), here);
        fit.compare_capability(header.compute_capability.as_ref(), here);
        match header.sm_count {
            _ if header.flavour == Flavour::Rtx => {}
            None => fit.doubt("its header does not show which GPU it was built for".into()),
            count => fit.compare_sm_count(count, here),
        }
        fit
    }
}
