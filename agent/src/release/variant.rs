//! An ONNX model with its recipe, and the classes that it is for.

use super::manifest::{NamedFile, check_distinct, contents};
use super::{engine_key, recipe::Recipe, shapes};
use crate::base::{Digest, Error, FileRef, Result, Version};
use crate::model::{onnx, plan::Flavour};
use crate::runtime::Class;
use serde::{Deserialize, Serialize};
use std::{cmp::Ordering, fmt, str::FromStr};

/// Begins the keys of a variant's metadata that hold what Stoker inferred. Format 1 has no other place for
/// that: a device that knows only the first fields refuses any more, but ignores a key that it does not know.
pub const INFERRED_PREFIX: &str = "stoker.";

/// One way to build a release, for the classes that meet all of `when`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub when: Vec<Condition>,
    pub onnx: FileRef,
    pub external_data: Vec<NamedFile>,
    pub model: onnx::Facts,
    pub recipe: Recipe,
}

impl Variant {
    pub fn files(&self) -> impl Iterator<Item = FileRef> {
        contents(&self.external_data)
            .chain(contents(&self.recipe.plugins))
            .chain(self.recipe.calibration)
            .chain([self.onnx])
    }

    /// Equal keys mean that one engine serves both.
    pub fn engine_key(&self, class: &Class) -> Digest {
        engine_key::of(self.onnx, &self.external_data, &self.recipe, class)
    }

    /// Refuses the recipes for which TensorRT would build something wrong without complaint.
    pub fn check(&self) -> Result<()> {
        let Recipe { precision, calibration, .. } = &self.recipe;
        shapes::check(&self.recipe.shapes, &self.model.interface)?;
        check_distinct(self.recipe.plugins.iter().map(|plugin| &*plugin.path))?;
        if precision.allows_int8() && calibration.is_none() && !self.model.is_quantised() {
            fail!(
                CalibrationMissing,
                "INT8 needs --calibration-cache FILE, or a model with QuantizeLinear nodes"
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
