//! Whose fault a failure is. Only positive evidence blames the release, since that withdraws it from a fleet.

use crate::base::Code;
use crate::release::Manifest;

keywords!(
    /// What has to change before a build can succeed.
    Blame { Release = "release", Device = "device", Unknown = "unknown" }
);

impl Blame {
    /// A log does not say who chose the workspace, so by its code alone a small one is the device's fault.
    pub(super) fn of(code: Code) -> Self {
        use Code::*;
        match code {
            WrongOutputs | TooSlow | InvalidSample | InvalidModel | UnsupportedOperator | PluginMissing
            | ShapesMissing | ShapesInvalid | CalibrationMissing | PrecisionUnavailable
            | InterfaceChanged => Self::Release,
            OutOfMemory | WorkspaceTooSmall | RuntimeBroken | SaveFailed => Self::Device,
            _ => Self::Unknown,
        }
    }
}

/// Whether any other builder of the class would fail in the same way.
pub(crate) fn blames_release(code: Code, manifest: &Manifest) -> bool {
    // Otherwise Stoker sizes the workspace, by the memory that this one device has to spare.
    let fixes_workspace = || manifest.variants.iter().all(|variant| variant.recipe.workspace_mib.is_some());
    Blame::of(code) == Blame::Release || (code == Code::WorkspaceTooSmall && fixes_workspace())
}
