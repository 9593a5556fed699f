//! Which kinds of TensorRT will build a variant, so that nothing is made for the others.

use crate::base::{Result, Version};
use crate::model::plan::Flavour;
use crate::pack::draft::LocalClasses;
use crate::release::{Variant, variant::Condition};
use crate::runtime::{Class, is_strongly_typed};

/// TensorRT versions that are told a precision in the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Before 8.5, it gets the FP32 model, with layer constraints or a calibration cache.
    Early,
    /// From 8.5 to 10, it gets the converted model, with layer constraints. If that fails, it goes on as `Early`.
    WeaklyTyped,
    /// 11 and TensorRT-RTX follow the converted model's types.
    StronglyTyped,
}

impl Family {
    fn of(class: &Class) -> Self {
        if is_strongly_typed(class) {
            Self::StronglyTyped
        } else if class.is_at_least(8, 5) {
            Self::WeaklyTyped
        } else {
            Self::Early
        }
    }

    /// Each is the condition of one variant. They hold once the later families have had their turn.
    pub fn conditions(self) -> &'static [&'static str] {
        match self {
            Self::StronglyTyped => &["tensorrt>=11", "tensorrt_rtx>=1"],
            Self::WeaklyTyped => &["tensorrt>=8.5"],
            Self::Early => &[],
        }
    }
}

/// The classes that may take a variant.
pub struct Takers {
    classes: Vec<Class>,
    are_local: bool,
}

impl Takers {
    /// `earlier` are the variants that come before it, and so are preferred.
    pub fn of(variant: &Variant, earlier: &[Variant], local: Option<LocalClasses>) -> Result<Self> {
        let local = local.map(|classes| classes()).transpose()?.filter(|classes| !classes.is_empty());
        let are_local = local.is_some();
        let all = local.unwrap_or_else(every_library);
        // The libraries have no GPU, so a condition that none of them meets is about the GPU, and may hold.
        let decisive = |condition: &&Condition| are_local || all.iter().any(|class| condition.holds(class));
        let own: Vec<_> = variant.when.iter().filter(decisive).collect();
        let takes = |class: &&Class| {
            let is_taken =
                earlier.iter().any(|other| other.when.iter().all(|condition| condition.holds(class)));
            !is_taken && own.iter().all(|condition| condition.holds(class))
        };
        Ok(Self { classes: all.iter().filter(takes).cloned().collect(), are_local })
    }

    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn include(&self, family: Family) -> bool {
        self.classes.iter().any(|class| Family::of(class) == family)
    }

    /// A runtime of this device, if all of them need a converted model.
    pub fn only_strongly_typed(&self) -> Option<String> {
        let is_so = self.are_local && self.classes.iter().all(is_strongly_typed);
        self.classes.first().filter(|_| is_so).map(Class::library)
    }
}

/// Stands for a fleet that is not known: each minor version of both flavours, with room for those to come.
fn every_library() -> Vec<Class> {
    let flavours = [(Flavour::Standard, 7..20), (Flavour::Rtx, 1..10)];
    let majors = flavours.into_iter().flat_map(|(flavour, majors)| majors.map(move |major| (flavour, major)));
    let class = |flavour, tensorrt| Class { gpu: None, arch: String::new(), flavour, tensorrt };
    majors
        .flat_map(|(flavour, major)| {
            (0..20).map(move |minor| class(flavour, Version(vec![major, minor, 0, 0])))
        })
        .collect()
}
