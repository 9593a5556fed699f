//! What one build will take, and whether a device can give it that.

use crate::base::{Bytes, Error, units::MIB};
use crate::release::{Variant, recipe::Tactic};
use crate::runtime::Class;
use crate::runtime::memory::{self, BuildMemory, Capacity, Saving, Savings};

/// For a build that does not fit.
pub(crate) const ADVICE: &str = "publish a prebuilt plan, add a swap file, stop the desktop, \
    or let Stoker stop the app with stop_for = [\"memory\"]";

/// All that is known about the memory that one variant takes to build on one class.
pub(crate) struct Estimate<'a> {
    pub class: &'a Class,
    pub variant: &'a Variant,
    /// By the runtime's config.
    pub excluded: &'a [Tactic],
    /// A build of this model on this class, in any version.
    pub same_model: Option<&'a BuildMemory>,
    pub other_models: Vec<&'a BuildMemory>,
    /// `build_memory`, which outranks all else.
    pub configured: Option<u64>,
}

/// How a build will go for memory.
#[derive(Debug, PartialEq)]
pub(crate) enum Outlook {
    Fits,
    /// Not as things are, or only with savings.
    Tight(Error),
    /// Not even on an empty board.
    Hopeless(Error),
}

impl<'a> Estimate<'a> {
    /// By the table alone.
    pub fn new(class: &'a Class, variant: &'a Variant) -> Self {
        Self { class, variant, excluded: &[], same_model: None, other_models: Vec::new(), configured: None }
    }

    pub fn weights(&self) -> u64 {
        self.variant.files().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    fn uses_libraries(&self) -> bool {
        let is_excluded =
            |tactic| self.excluded.contains(tactic) || self.variant.recipe.exclude_tactics.contains(tactic);
        !Tactic::KNOWN.iter().all(is_excluded)
    }

    /// Those among the builder's settings that the recipe leaves open, and this TensorRT has.
    pub fn savings(&self) -> Savings {
        let recipe = &self.variant.recipe;
        // A plugin is handed cuDNN and cuBLAS only while they are tactic sources.
        let tactics_are_open = recipe.exclude_tactics.is_empty() && recipe.plugins.is_empty();
        let has_libraries = self.uses_libraries() && memory::can_drop_libraries(self.class);
        let open = [
            (Saving::Workspace, recipe.workspace_mib.is_none()),
            (Saving::Tactics, tactics_are_open && has_libraries),
            (Saving::OptimizationLevel, recipe.optimization_level.is_none() && self.class.is_at_least(8, 6)),
        ];
        open.into_iter().filter_map(|(saving, is_open)| is_open.then_some(saving)).collect()
    }

    fn by_table(&self, weights: u64, savings: &Savings) -> u64 {
        memory::for_build(self.class, weights, self.uses_libraries() && !savings.contains(&Saving::Tactics))
    }

    /// A measured peak, moved by what the table says of the difference between that build and this one.
    fn by_peak(&self, then: &BuildMemory, savings: &Savings) -> Option<u64> {
        let table = self.by_table(self.weights(), savings);
        let peak =
            then.peak?.saturating_add(table).saturating_sub(self.by_table(then.weights, &then.savings));
        if !savings.contains(&Saving::Workspace) || then.savings.contains(&Saving::Workspace) {
            return Some(peak);
        }
        // How much of its workspace that build used is not known.
        let freed = then.workspace.saturating_sub(memory::smaller_workspace_mib(then.workspace / MIB) * MIB);
        Some(peak.saturating_sub(freed).max(peak.min(table)))
    }

    /// In bytes, without the reserve.
    pub fn with(&self, savings: &Savings) -> u64 {
        let savings = &(savings & &self.savings());
        let learnt = self.same_model.and_then(|then| self.by_peak(then, savings));
        // Much of a peak is the model's own, so that of a larger model can only lower the estimate.
        let larger = self.other_models.iter().filter(|other| other.weights >= self.weights());
        let bounds = larger.filter(|other| other.savings.is_subset(savings)).filter_map(|other| other.peak);
        let by_table = || bounds.fold(self.by_table(self.weights(), savings), u64::min);
        self.configured.or(learnt).unwrap_or_else(by_table)
    }

    pub fn outlook(&self, device: &Capacity) -> Outlook {
        let needed = |savings: &Savings| self.with(savings).saturating_add(device.reserve);
        let free = |ram: u64, needed: u64| ram.saturating_add(device.swap.frees(needed));
        let (usual, least) = (needed(&Savings::new()), needed(&self.savings()));
        if usual <= free(device.available, usual) {
            return Outlook::Fits;
        }
        if least > free(device.total, least) {
            return Outlook::Hopeless(error!(
                OutOfMemory,
                "a build needs about {}, and the board has {} in all; publish a prebuilt plan, or add a swap file",
                Bytes(least),
                Bytes(device.total)
            ));
        }
        let (needed, then) = if least <= free(device.available, least) {
            let helps = |saving: &Saving| needed(&[*saving].into()) < usual;
            let savings = self.savings().into_iter().filter(helps).collect();
            (usual, format!("so it will be made with {}", memory::describe(&savings)))
        } else if device.stops_apps {
            (least, "so the app will be stopped for it".into())
        } else {
            (least, format!("so it will wait; {ADVICE}"))
        };
        let free = Bytes(free(device.available, needed));
        Outlook::Tight(error!(
            OutOfMemory,
            "a build needs about {}, and {free} is free, {then}",
            Bytes(needed)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::{NamedFile, recipe::Recipe};
    use crate::runtime::memory::Swap;
    use crate::testing::{class, variant};

    fn model(mib: u64) -> Variant {
        let mut variant = variant(1);
        variant.onnx.size = mib * MIB;
        variant
    }

    #[test]
    fn nothing_that_the_recipe_fixes_or_the_version_lacks_is_a_saving() {
        let open = |version, recipe| {
            let savings = Estimate::new(&class(version), &Variant { recipe, ..model(1) }).savings();
            crate::base::text::join(savings, " ")
        };
        assert_eq!(open("7.1.3.0", Recipe::default()), "workspace");
        assert_eq!(open("8.2.1.9", Recipe::default()), "workspace tactics");
        assert_eq!(open("10.3.0.30", Recipe::default()), "workspace optimization_level");
        let fixed = Recipe { workspace_mib: Some(64), optimization_level: Some(5), ..Recipe::default() };
        assert_eq!(open("10.3.0.30", fixed.clone()), "");
        assert_eq!(open("8.5.2.2", Recipe { exclude_tactics: [Tactic::Cudnn].into(), ..fixed.clone() }), "");
        let plugins = vec![NamedFile { path: "a.so".parse().unwrap(), file: model(1).onnx }];
        assert_eq!(open("8.5.2.2", Recipe { plugins, ..fixed }), "");
    }

    #[test]
    fn a_measured_peak_outranks_the_table() {
        let (class, variant) = (class("10.3.0.30"), model(60));
        let built = |peak, weights| BuildMemory {
            peak: Some(peak * MIB),
            weights: weights * MIB,
            workspace: 1024 * MIB,
            savings: Savings::new(),
        };
        let mib = |same_model, other_models, savings: &[Saving]| {
            let estimate = Estimate { same_model, other_models, ..Estimate::new(&class, &variant) };
            estimate.with(&savings.iter().copied().collect()) / MIB
        };
        let (high, low, larger) = (built(3000, 50), built(800, 50), built(900, 70));
        assert_eq!(mib(None, vec![], &[]), 1010 + 128 + 4 * 60);
        assert_eq!((mib(Some(&high), vec![], &[]), mib(Some(&low), vec![], &[])), (3040, 840));
        assert_eq!(mib(Some(&high), vec![], &[Saving::Workspace]), 3040 - 768);
        assert_eq!(mib(None, vec![&high, &low], &[]), 1378);
        assert_eq!(mib(None, vec![&larger], &[]), 900);
    }

    #[test]
    fn a_small_board_is_told_what_would_help() {
        let outlook = |weights, available, swap| {
            let swap = Swap { free: swap * MIB, swappable: 500 * MIB };
            let (total, available, reserve) = (1980 * MIB, available * MIB, 200 * MIB);
            let nano = Capacity { total, available, swap, reserve, build_memory: None, stops_apps: false };
            format!("{:?}", Estimate::new(&class("8.2.1.9"), &model(weights)).outlook(&nano))
        };
        assert_eq!(outlook(30, 1400, 0), "Fits");
        assert!(outlook(30, 900, 0).contains("will be made with no cuDNN or cuBLAS tactics"));
        assert!(outlook(30, 500, 0).contains("add a swap file"));
        assert_eq!(outlook(30, 500, 4096), "Fits");
        assert!(
            outlook(400, 1400, 0).starts_with("Hopeless") && outlook(400, 500, 4096).starts_with("Tight")
        );
    }
}
