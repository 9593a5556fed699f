//! The flags for further optimisation profiles, and for the values of shape tensors.

use crate::base::{Result, text};
use crate::model::onnx::graph::shape_tensor_length;
use crate::model::tensor::Interface;
use crate::release::shapes::{self, Profile, ShapeFlags, Shapes};
use std::collections::BTreeSet;

/// `--shape-values` and `--profile`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ProfileFlags {
    /// The values of an input that sets a shape; each is N, MIN..MAX or MIN..OPT..MAX
    #[arg(long, value_name = "size=1x3x32..64x32..64")]
    pub shape_values: Vec<String>,
    /// One more optimisation profile, with the shapes and values in which it differs from the first
    #[arg(long, value_name = "images=8x3x320x320,…")]
    pub profile: Vec<String>,
}

fn ranges(specs: &[String]) -> Result<Shapes> {
    ShapeFlags { shape: specs.to_vec(), ..Default::default() }.parse()
}

/// trtexec's way: each `--profile=N` is followed by its own `--minShapes`, `--optShapes` and `--maxShapes`.
fn numbered(numbers: &[usize], flags: &ShapeFlags) -> Result<Vec<Shapes>> {
    let ShapeFlags { shape, min_shapes, opt_shapes, max_shapes } = flags;
    let is_even =
        [min_shapes, opt_shapes, max_shapes].iter().all(|given| [0, numbers.len()].contains(&given.len()));
    let positions = (0..numbers.len()).map(|wanted| numbers.iter().position(|number| *number == wanted));
    let Some(positions) = positions.collect::<Option<Vec<_>>>().filter(|_| is_even && shape.is_empty())
    else {
        fail!(
            ShapesInvalid,
            "numbered profiles count from 0, and each needs the same of --minShapes, --optShapes and --maxShapes; \
             or give each as in --profile images=1..4x3x640x640"
        );
    };
    let parse = |position: usize| {
        let [min_shapes, opt_shapes, max_shapes] =
            [min_shapes, opt_shapes, max_shapes].map(|given| Vec::from_iter(given.get(position).cloned()));
        ShapeFlags { shape: Vec::new(), min_shapes, opt_shapes, max_shapes }.parse()
    };
    positions.into_iter().map(parse).collect()
}

impl ProfileFlags {
    pub(super) fn is_blank(&self) -> bool {
        self.shape_values.is_empty() && self.profile.is_empty()
    }

    /// What each profile says, with shapes and values still mixed, as trtexec has them.
    fn as_given(&self, flags: &ShapeFlags) -> Result<Vec<Shapes>> {
        let numbers = self.profile.iter().map(|spec| spec.trim().parse().ok()).collect::<Option<Vec<_>>>();
        if let Some(numbers) = numbers.filter(|numbers| !numbers.is_empty()) {
            return numbered(&numbers, flags);
        }
        let mut given = self.profile.chunks(1).map(ranges).collect::<Result<Vec<_>>>()?;
        let first = flags.parse()?;
        if given.is_empty() || !first.is_empty() || !self.shape_values.is_empty() {
            given.insert(0, first);
        }
        Ok(given)
    }

    /// Returns at least one profile. `shape_tensors` are the inputs that are known to need values.
    pub(super) fn resolve(
        &self,
        flags: &ShapeFlags,
        interface: &Interface,
        shape_tensors: &BTreeSet<&str>,
    ) -> Result<Vec<Profile>> {
        let values = ranges(&self.shape_values)?;
        let mut profiles: Vec<Profile> = Vec::new();
        for given in self.as_given(flags)? {
            let first = profiles.first().cloned();
            let mut profile =
                first.unwrap_or_else(|| Profile { shapes: Shapes::new(), values: values.clone() });
            for (name, range) in given {
                if profiles.is_empty() && values.contains_key(&name) {
                    fail!(ShapesInvalid, "input {name:?} has --shape-values, and needs no --shape");
                }
                let is_values = values.contains_key(&name) || shape_tensors.contains(&*name);
                if is_values { &mut profile.values } else { &mut profile.shapes }.insert(name, range);
            }
            profile.check(interface)?;
            // trtexec refuses even the right shape for a fixed input.
            profile.shapes.retain(|name, _| interface.input(name).is_some_and(|input| input.is_open()));
            profiles.push(profile);
        }
        let lacks_values = |name: &str| profiles.iter().any(|profile| !profile.values.contains_key(name));
        let lacking =
            shape_tensors.iter().filter(|name| lacks_values(name)).filter_map(|name| interface.input(name));
        if let Some(input) = lacking.into_iter().next() {
            let example = shapes::values_example(&input.name, shape_tensor_length(input).unwrap_or(1));
            fail!(
                ShapesMissing,
                "the values of the input {input} set a shape, so the build needs their range; add {example}"
            );
        }
        if let Some(twice) =
            (1..profiles.len()).find(|number| profiles[..*number].contains(&profiles[*number]))
        {
            fail!(
                ShapesInvalid,
                "profile {twice} repeats an earlier one; the inputs are: {}",
                text::join(&interface.inputs, "; ")
            );
        }
        Ok(profiles)
    }
}
