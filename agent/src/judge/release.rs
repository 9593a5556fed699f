//! What a release's manifest tells the judge. The operator's machine and the device read it alike.

use super::Judge;
use crate::base::{FileRef, Result, text};
use crate::model::{onnx, ultralytics};
use crate::release::recipe::Precision;
use crate::release::samples::{Reference, Sample, Tolerance};
use crate::release::{Manifest, Variant};

/// The key of the main model's metadata that lists the samples' names, where 0.1.0 ignores them.
pub const SAMPLE_NAMES: &str = "stoker.samples";

fn precision_of_types(model: &onnx::Facts) -> Precision {
    match (model.is_quantised(), model.has_fp16()) {
        (true, _) => Precision::Int8,
        (_, true) => Precision::Fp16,
        _ => Precision::Fp32,
    }
}

fn precision_of(variant: &Variant) -> Precision {
    variant.recipe.precision.max(precision_of_types(&variant.model))
}

/// That of the least exact variant. A plan does not say, and is taken for FP16.
pub fn loosest_precision(variants: &[Variant]) -> Precision {
    variants.iter().map(precision_of).max().unwrap_or(Precision::Fp16)
}

/// An engine of `variant` is as exact as that is, and as the main model that gave the references.
pub fn precision_for(manifest: &Manifest, variant: Option<&Variant>) -> Precision {
    match variant.zip(manifest.variants.last()) {
        Some((own, main)) => precision_of(own).max(precision_of_types(&main.model)),
        None => loosest_precision(&manifest.variants),
    }
}

pub fn judge_for(manifest: &Manifest, precision: Precision) -> Judge {
    let of_model = manifest.variants.last().and_then(|main| ultralytics::from_onnx(&main.model.metadata));
    let of_plan = manifest.plans.first().and_then(|plan| plan.metadata.as_ref());
    Judge::new(
        manifest.samples.iter().find_map(|sample| sample.task),
        precision,
        of_model.as_ref().or(of_plan),
    )
}

/// What messages call each sample.
pub fn sample_names(manifest: &Manifest) -> Vec<String> {
    let listed = manifest.variants.last().and_then(|main| main.model.metadata.get(SAMPLE_NAMES));
    let names: Vec<String> = listed.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
    let name = |index| {
        names.get(index).map_or_else(|| format!("sample {}", index + 1), |it: &String| text::excerpt(it))
    };
    (0..manifest.samples.len()).map(name).collect()
}

/// Every release holds tolerances, for 0.1.0 to test with. They are the user's own, and then kept to,
/// where they are not what the default rule gives. That holds for releases that 0.1.0 made, too.
pub fn reference(
    manifest: &Manifest,
    sample: &Sample,
    read: &dyn Fn(&FileRef) -> Result<Vec<u8>>,
) -> Result<Reference> {
    let (mut reference, mut are_defaults) = (Reference::default(), true);
    for (name, expected) in &sample.outputs {
        let (tensor, tolerance) =
            (expected.tensor.load(read)?, Tolerance { atol: expected.atol, rtol: expected.rtol });
        are_defaults &=
            tolerance == Tolerance::of(&tensor, loosest_precision(&manifest.variants), None, None);
        // 0.1.0 stored the type of the --expect file, and not the model's.
        let declared = manifest.variants.last().and_then(|main| main.model.interface.output(name)?.dtype);
        reference.outputs.insert(name.clone(), tensor.clone().into_kind_of(declared).unwrap_or(tensor));
        reference.tolerances.insert(name.clone(), tolerance);
    }
    if are_defaults {
        reference.tolerances.clear();
    }
    Ok(reference)
}
