//! What a release can ask of a device beyond what every Stoker understands.
//!
//! A release that needs no feature is written in format 1. One that needs any lists them, and is written
//! in format 2. A device that lacks one refuses that release alone, so desired state can stay in format 1.

use crate::base::{Result, text};
use std::collections::BTreeSet;

keywords!(
    /// One thing that a device must understand to build or test a release as it was meant.
    Feature {
        ShapeValues = "shape_values",
        Profiles = "profiles",
        IoFormats = "io_formats",
        LayerPrecisions = "layer_precisions",
        NoTf32 = "no_tf32",
        Sparsity = "sparsity",
        Task = "task",
        InputsAlone = "inputs_alone",
        CompactSamples = "compact_samples",
        Fp32Reference = "fp32_reference",
        Set = "set";
        /// From a newer Stoker.
        Other
    }
);

/// Refuses a release that needs what only a newer Stoker has.
pub(crate) fn check_known(needs: &BTreeSet<Feature>) -> Result<()> {
    let unknown = text::join(needs.iter().filter(|feature| !Feature::KNOWN.contains(feature)), ", ");
    if !unknown.is_empty() {
        fail!(NewerFormat, "this release needs {unknown}, which this Stoker lacks; upgrade Stoker");
    }
    Ok(())
}
