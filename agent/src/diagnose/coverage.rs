//! Warns of operators that a TensorRT seems to lack.
//!
//! These are no refusals: a plugin may supply an operator, and a patch release may add one.

use super::operators::{self, NEWEST, OLDEST, Release};
use crate::base::{Error, Version, text};
use crate::model::plan::Flavour;
use crate::release::{Manifest, Variant, support};
use crate::runtime::Class;
use std::collections::BTreeMap;

/// The last TensorRT of each line of JetPack, and those of the lines that boards are often left on.
const JETPACKS: [(Release, &str); 6] =
    [((7, 1), "4.5"), ((8, 2), "4.6"), ((8, 4), "5.0"), ((8, 5), "5.1"), ((8, 6), "6.0"), ((10, 3), "6.2")];
const OPERATORS_NAMED: usize = 8;

/// Why a TensorRT may not take an operator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    Before(Release),
    NeverImported,
    OnnxRuntime,
    NeedsPlugin,
}

impl Gap {
    fn of(operator: &str, has_plugins: bool) -> Option<Self> {
        // TensorRT's parser goes by the name alone, whatever the domain.
        let (domain, name) = operator.split_once("::").unwrap_or(("", operator));
        match operators::first_imported_by(name) {
            Some(release) => (release > OLDEST).then_some(Self::Before(release)),
            None if has_plugins => None,
            None if domain.starts_with("com.microsoft") => Some(Self::OnnxRuntime),
            None if operators::is_standard(name) => Some(Self::NeverImported),
            // NVIDIA's own plugins come with TensorRT.
            None if domain.is_empty() || domain.starts_with("trt") || name.contains("TRT") => None,
            None => Some(Self::NeedsPlugin),
        }
    }

    fn affects(self, class: &Class) -> bool {
        !matches!(self, Self::Before((major, minor)) if class.is_at_least(major, minor))
    }

    fn describe(self, operators: &[&str]) -> String {
        let mut names =
            text::join(operators.iter().take(OPERATORS_NAMED).map(|name| text::excerpt(name)), ", ");
        if operators.len() > OPERATORS_NAMED {
            names += " and more";
        }
        match self {
            Self::Before((major, minor)) => format!(
                "TensorRT before {major}.{minor} lacks {names}; add a --variant 'tensorrt<{major}.{minor},onnx=FILE' \
                 that was exported without, as with an older opset"
            ),
            Self::NeverImported => format!(
                "TensorRT up to {}.{} lacks {names}, and later versions may too; try a build first, or export the \
                 model without",
                NEWEST.0, NEWEST.1
            ),
            Self::OnnxRuntime => format!(
                "TensorRT has few of ONNX Runtime's own operators, and the model uses {names}; try a build first, \
                 or use the model from before ONNX Runtime optimised it"
            ),
            Self::NeedsPlugin => format!("ONNX does not define {names}; add the library with --plugin"),
        }
    }
}

fn gaps(variant: &Variant) -> BTreeMap<Gap, Vec<&str>> {
    let mut gaps = BTreeMap::<_, Vec<_>>::new();
    for operator in &variant.model.operators {
        if let Some(gap) = Gap::of(operator, !variant.recipe.plugins.is_empty()) {
            gaps.entry(gap).or_default().push(operator.as_str());
        }
    }
    gaps
}

/// For a new release, whose devices are not known yet: the JetPacks stand in for their classes.
pub(crate) fn notes(manifest: &Manifest) -> Vec<String> {
    let mut notes = Vec::new();
    for variant in &manifest.variants {
        for (gap, operators) in gaps(variant) {
            let is_affected = |((major, minor), _): &&(Release, &str)| {
                let tensorrt = Version(vec![*major, *minor]);
                let class = Class { gpu: None, arch: "aarch64".into(), flavour: Flavour::Standard, tensorrt };
                gap.affects(&class) && manifest.variant_for(&class) == Some(variant)
            };
            let note = match (gap, JETPACKS.iter().rfind(is_affected)) {
                (Gap::Before(_), None) => continue,
                (Gap::Before(_), Some((_, jetpack))) => {
                    format!("On JetPack {jetpack} it may not build: {}.", gap.describe(&operators))
                }
                _ => format!("It may not build: {}.", gap.describe(&operators)),
            };
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}

/// For a rollout to these classes. One that is refused outright needs no warning as well.
pub(crate) fn cautions<'a>(manifest: &Manifest, classes: impl IntoIterator<Item = &'a Class>) -> Vec<Error> {
    let classes: BTreeMap<_, _> = classes.into_iter().map(|class| (class.name(), class)).collect();
    let mut cautions = Vec::new();
    for (name, class) in classes {
        let is_tried = |variant: &&Variant| support::check(variant, class, None).is_ok();
        let gaps = manifest.variant_for(class).filter(is_tried).map(gaps).unwrap_or_default();
        for (gap, operators) in gaps.into_iter().filter(|(gap, _)| gap.affects(class)) {
            cautions.push(error!(
                UnsupportedOperator,
                "{name} may not build it: {}",
                gap.describe(&operators)
            ));
        }
    }
    cautions
}
