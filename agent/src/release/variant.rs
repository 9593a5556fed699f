//! An ONNX model with its recipe, and the classes that it is for.

use super::manifest::{NamedFile, check_distinct, contents};
use super::{
    engine_key,
    recipe::{LayerPrecision, Recipe},
};
use crate::base::{Digest, Error, FileRef, Result, Version, text};
use crate::model::{onnx, plan::Flavour};
use crate::runtime::Class;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{cmp::Ordering, collections::BTreeSet, fmt, str::FromStr};

/// Begins the keys of a variant's metadata that hold what Stoker inferred. Format 1 has no other place for
/// that: a device that knows only the first fields refuses any more, but ignores a key that it does not know.
pub const INFERRED_PREFIX: &str = "stoker.";
const KEEP_FP32: &str = "stoker.keep_fp32";
const CONVERTED_FROM: &str = "stoker.converted_from";

/// One way to build a release, for the classes that meet all of `when`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct Variant {
    pub when: Vec<Condition>,
    pub onnx: FileRef,
    pub external_data: Vec<NamedFile>,
    pub model: onnx::Facts,
    pub recipe: Recipe,
}

/// `Recipe::keep_fp32`, as the metadata carries it. An older Stoker copied a model's own metadata whole, but no
/// model can hold its own hash.
#[derive(Serialize, Deserialize)]
struct KeptNodes {
    onnx: Digest,
    nodes: BTreeSet<String>,
}

impl Serialize for Variant {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut written = self.clone();
        let kept = KeptNodes { onnx: self.onnx.sha256, nodes: std::mem::take(&mut written.recipe.keep_fp32) };
        if !kept.nodes.is_empty() {
            let kept = serde_json::to_string(&kept).map_err(serde::ser::Error::custom)?;
            written.model.metadata.insert(KEEP_FP32.into(), kept);
        }
        Self::serialize(&written, to)
    }
}

impl<'de> Deserialize<'de> for Variant {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut variant = Self::deserialize(from)?;
        let kept = variant.model.metadata.get(KEEP_FP32).and_then(|kept| serde_json::from_str(kept).ok());
        if let Some(KeptNodes { nodes, .. }) =
            kept.filter(|kept: &KeptNodes| kept.onnx == variant.onnx.sha256)
        {
            variant.model.metadata.remove(KEEP_FP32);
            variant.recipe.keep_fp32 = nodes;
        }
        Ok(variant)
    }
}

impl Variant {
    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        contents(&self.external_data)
            .chain(contents(&self.recipe.plugins))
            .chain(self.recipe.calibration)
            .chain([self.onnx])
    }

    /// The same variant with a model that Stoker made of its own, in one file.
    pub fn converted(&self, onnx: FileRef) -> Self {
        let mut converted = Self { onnx, external_data: Vec::new(), ..self.clone() };
        converted
            .model
            .metadata
            .insert(CONVERTED_FROM.into(), serde_json::json!(self.given_files()).to_string());
        converted
    }

    /// The model's files as the operator gave them, before any conversion.
    pub(super) fn given_files(&self) -> Vec<FileRef> {
        let originals =
            self.model.metadata.get(CONVERTED_FROM).and_then(|files| serde_json::from_str(files).ok());
        originals.unwrap_or_else(|| contents(&self.external_data).chain([self.onnx]).collect())
    }

    /// Equal keys mean that one engine serves both.
    pub fn engine_key(&self, class: &Class) -> Digest {
        engine_key::of(self.onnx, &self.external_data, &self.recipe, class)
    }

    /// Whether an engine with this key was built from it, perhaps by a Stoker that ignored what was inferred.
    pub(super) fn has_key(&self, key: Digest, class: &Class) -> bool {
        let as_asked = Recipe { keep_fp32: BTreeSet::new(), ..self.recipe.clone() };
        key == self.engine_key(class)
            || key == engine_key::of(self.onnx, &self.external_data, &as_asked, class)
    }

    /// Refuses the recipes for which TensorRT would build something wrong without complaint.
    pub fn check(&self) -> Result<()> {
        let Recipe { precision, calibration, .. } = &self.recipe;
        for profile in self.recipe.profiles() {
            profile.check(&self.model.interface)?;
            if !profile.values.keys().eq(self.recipe.shape_values.keys()) {
                fail!(ShapesMissing, "every profile needs values for the same shape tensors");
            }
        }
        check_distinct(self.recipe.plugins.iter().map(|plugin| &*plugin.path))?;
        if precision.allows_int8() && calibration.is_none() && !self.model.is_quantised() {
            fail!(
                CalibrationMissing,
                "INT8 needs --calibrate DIR, --calibration-cache FILE, or a model with QuantizeLinear nodes"
            );
        }
        if calibration.is_some() && (!precision.allows_int8() || self.model.is_quantised()) {
            fail!(
                BadArguments,
                "a calibration cache is only for --precision int8 and a model without quantise nodes"
            );
        }
        if self.recipe.workspace_mib.is_some_and(|mib| !(1..=1 << 20).contains(&mib)) {
            fail!(BadArguments, "the workspace must be from 1MiB to 1TiB");
        }
        if self.recipe.optimization_level.is_some_and(|level| level > 5) {
            fail!(BadArguments, "the optimisation level must be from 0 to 5");
        }
        self.check_layer_precisions()?;
        self.check_io_formats()
    }

    fn check_layer_precisions(&self) -> Result<()> {
        let precision = self.recipe.precision;
        let is_allowed = |wanted| match wanted {
            LayerPrecision::Fp32 => true,
            LayerPrecision::Fp16 => precision.allows_fp16(),
            LayerPrecision::Int8 => precision.allows_int8(),
        };
        if let Some((node, wanted)) =
            self.recipe.layer_precisions.iter().find(|(_, wanted)| !is_allowed(**wanted))
        {
            fail!(
                BadArguments,
                "{:?} is to be {wanted}, which --precision {precision} does not allow",
                text::excerpt(node)
            );
        }
        Ok(())
    }

    fn check_io_formats(&self) -> Result<()> {
        let interface = &self.model.interface;
        for (name, format) in &self.recipe.io {
            let Some(tensor) =
                interface.inputs.iter().chain(&interface.outputs).find(|tensor| tensor.name == *name)
            else {
                fail!(BadArguments, "the model has no input or output {:?}", text::excerpt(name));
            };
            format.check(tensor)?;
            if format.is_int8() && format.scale.is_none() {
                fail!(
                    CalibrationMissing,
                    "{tensor} can be INT8 only with --precision int8 and a calibration cache that has its scale"
                );
            }
        }
        Ok(())
    }
}

keywords!(Subject { Tensorrt = "tensorrt", Rtx = "tensorrt_rtx", Capability = "compute_capability", Module = "module" });

/// Such as `tensorrt<8.4`, `compute_capability=11.0` or `module=p3448`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    subject: Subject,
    operator: String,
    value: String,
}

impl Condition {
    /// Whether every class that meets it takes its precisions from the model's own types.
    pub(crate) fn means_strongly_typed(&self) -> bool {
        let is_from_11 = !self.operator.contains('<')
            && self.value.parse().is_ok_and(|least: Version| least.at_least(11, 0));
        self.subject == Subject::Rtx || (self.subject == Subject::Tensorrt && is_from_11)
    }

    pub fn holds(&self, class: &Class) -> bool {
        let compare = |found: Option<&Version>| Some(found?.compare(&self.value.parse::<Version>().ok()?.0));
        let ordering = match self.subject {
            Subject::Tensorrt => {
                compare(Some(&class.tensorrt).filter(|_| class.flavour == Flavour::Standard))
            }
            Subject::Rtx => compare(Some(&class.tensorrt).filter(|_| class.flavour == Flavour::Rtx)),
            Subject::Capability => compare(class.compute_capability()),
            Subject::Module => {
                let model = class.gpu.as_ref().and_then(|gpu| gpu.model.as_ref());
                model.filter(|model| model.to_lowercase().starts_with(&self.value)).map(|_| Ordering::Equal)
            }
        };
        ordering.is_some_and(|ordering| {
            self.operator.contains(match ordering {
                Ordering::Less => '<',
                Ordering::Equal => '=',
                Ordering::Greater => '>',
            })
        })
    }
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let split = ["<=", ">=", "<", ">", "="]
            .into_iter()
            .find_map(|operator| Some((operator, text.split_once(operator)?)));
        let Some((operator, (subject, value))) = split else {
            fail!(BadArguments, "{text:?} is not a condition such as tensorrt<8.4");
        };
        let condition =
            Self { subject: subject.parse()?, operator: operator.into(), value: value.trim().to_lowercase() };
        if condition.subject != Subject::Module {
            condition.value.parse::<Version>()?;
        } else if operator != "=" || condition.value.is_empty() {
            fail!(BadArguments, "a module is matched by its start, as in module=p3448");
        }
        Ok(condition)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.subject, self.operator, self.value)
    }
}
serde_as_text!(Condition);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{class, variant};
    use serde_json::json;

    #[test]
    fn inferred_nodes_travel_in_the_metadata_and_count_in_the_key() {
        let (plain, mut repaired, class) = (variant(1), variant(1), class("8.5.2.2"));
        repaired.recipe.keep_fp32.insert("/block.7/Pow".into());
        let mut written = json!(repaired);
        assert_eq!(written["recipe"], json!(plain)["recipe"]);
        assert_eq!(serde_json::from_value::<Variant>(written.clone()).unwrap(), repaired);
        assert_eq!(json!(repaired.recipe)["keep_fp32"], json!(["/block.7/Pow"]));
        assert_ne!(repaired.engine_key(&class), plain.engine_key(&class));
        assert!(repaired.has_key(plain.engine_key(&class), &class));
        assert!(!plain.has_key(repaired.engine_key(&class), &class));

        // The same entry in another model's own metadata, as an older Stoker would have copied it.
        written["onnx"] = json!(variant(2).onnx);
        assert_eq!(serde_json::from_value::<Variant>(written).unwrap().recipe, plain.recipe);
    }
}
