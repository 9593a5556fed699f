//! The variants that carry a conversion to each family of TensorRT.

use super::families::{Family, Takers};
use super::script::{Outcome, Reason};
use crate::base::{AtPath, Result, durable};
use crate::model::onnx;
use crate::release::contents::Contents;
use crate::release::recipe::{self, LayerPrecision, Precision};
use crate::release::{NamedFile, Variant};
use std::{fs::File, io::BufReader, path::Path};

/// `constrains` says whether TensorRT 7 to 10 are told of the outcome, or build the model as it was written.
pub fn make(
    written: &Variant,
    outcome: &Outcome,
    takers: &Takers,
    constrains: bool,
    contents: &mut Contents,
) -> Result<Vec<Variant>> {
    // INT8 inputs and outputs take their scales from a calibration cache.
    if written.recipe.io.values().any(|format| format.is_int8()) {
        return Ok(vec![untyped(written, outcome, contents)?]);
    }
    let typed = with_model(written, &outcome.typed, contents)?;
    let mut variants = for_family(&strongly_typed(&typed), Family::StronglyTyped)?;

    if !(takers.include(Family::Early) || takers.include(Family::WeaklyTyped)) {
        variants.push(constrained(typed, outcome));
        return Ok(variants);
    }
    // A DLA takes no quantise nodes. And where the FP32 model would build, only a proven one may go before it.
    if constrains && written.recipe.dla.is_none() && outcome.confirmed && !outcome.may_lose_fusion() {
        variants.extend(for_family(&constrained(typed, outcome), Family::WeaklyTyped)?);
    }
    variants.push(if constrains { untyped(written, outcome, contents)? } else { written.clone() });
    Ok(variants)
}

fn for_family(variant: &Variant, family: Family) -> Result<Vec<Variant>> {
    let narrowed = |condition: &&str| {
        let mut variant = variant.clone();
        variant.when.push(condition.parse()?);
        Ok(variant)
    };
    family.conditions().iter().map(narrowed).collect()
}

/// `int8+fp16` allows FP16, but a model whose products are all quantised has no use for it.
fn strongly_typed(typed: &Variant) -> Variant {
    let mut variant = typed.clone();
    if typed.model.is_quantised() && !typed.model.has_fp16() {
        variant.recipe.precision = Precision::Int8;
    }
    variant
}

fn untyped(written: &Variant, outcome: &Outcome, contents: &mut Contents) -> Result<Variant> {
    let mut variant = match &outcome.untyped {
        Some(path) => with_model(written, path, contents)?,
        None => written.clone(),
    };
    if let Some(cache) = &outcome.cache {
        variant.recipe.calibration = Some(contents.add_bytes(recipe::clean_calibration(cache)?.into()));
    }
    Ok(constrained(variant, outcome))
}

/// What the user asked for is refused by a device that cannot honour it. What Stoker inferred shuts none out.
fn constrained(mut variant: Variant, outcome: &Outcome) -> Variant {
    for kept in &outcome.kept {
        if kept.reason == Reason::Asked {
            variant.recipe.layer_precisions.insert(kept.node.clone(), LayerPrecision::Fp32);
        } else if variant.recipe.dla.is_none() {
            variant.recipe.keep_fp32.insert(kept.node.clone());
        }
    }
    variant
}

/// The same variant for a model that the script wrote, whose inputs and outputs are the same.
fn with_model(written: &Variant, path: &Path, contents: &mut Contents) -> Result<Variant> {
    let model = onnx::Model::read(BufReader::new(File::open(path).at(path)?)).at(path)?;
    let mut variant = written.converted(contents.add_file(path, 0)?);
    for location in model.external_data.keys() {
        let file = contents.add_file(&durable::parent(path).join(location), 0)?;
        variant.external_data.push(NamedFile { path: location.parse()?, file });
    }
    variant.model =
        onnx::Facts { interface: variant.model.interface, metadata: variant.model.metadata, ..model.facts };
    Ok(variant)
}
