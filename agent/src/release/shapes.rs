//! Shape profiles: reading them from flags, and checking them against a model.

use crate::base::{Result, text};
use crate::model::onnx::graph::shape_tensor_length;
use crate::model::tensor::{Interface, Tensor, TensorSpec};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Ranges by the input's name.
pub type Shapes = BTreeMap<String, ShapeRange>;

/// The least, the usual and the greatest size of each dimension.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShapeRange {
    pub min: Vec<u64>,
    pub opt: Vec<u64>,
    pub max: Vec<u64>,
}

impl ShapeRange {
    pub fn contains(&self, shape: &[u64]) -> bool {
        let within = |((size, min), max)| min <= size && size <= max;
        [self.min.len(), self.max.len()] == [shape.len(); 2]
            && shape.iter().zip(&self.min).zip(&self.max).all(within)
    }
}

/// An optimisation profile: the ranges of inputs for which one set of kernels is chosen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub shapes: Shapes,
    /// For shape tensors, whose values set a shape inside the model. The range is of each element.
    pub values: Shapes,
}

impl Profile {
    /// Shapes and values together, as trtexec takes them.
    pub fn ranges(&self) -> impl Iterator<Item = (&String, &ShapeRange)> {
        self.shapes.iter().chain(&self.values)
    }

    /// `sizes` has each input's shape, or for a shape tensor its values.
    pub fn admits(&self, sizes: &BTreeMap<String, Vec<u64>>) -> bool {
        self.ranges().all(|(name, range)| sizes.get(name).is_none_or(|sizes| range.contains(sizes)))
    }

    pub(crate) fn check(&self, interface: &Interface) -> Result<()> {
        for (name, range) in &self.values {
            let input = find_input(interface, name)?;
            let Some(length) = shape_tensor_length(input) else {
                fail!(
                    ShapesInvalid,
                    "the input {input} is no short list of integers, so it takes --shape, not values"
                );
            };
            if range.opt.len() != length {
                fail!(
                    ShapesInvalid,
                    "the input {input} takes {length} values; use {}",
                    values_example(name, length)
                );
            }
            if !range.contains(&range.opt) || range.max.iter().any(|value| *value > i32::MAX as u64) {
                fail!(ShapesInvalid, "the values of {name:?} must rise from min to opt to max, up to 2^31");
            }
        }
        check(&self.shapes, interface)
    }
}

/// A shape tensor's values. A negative one lies in no range.
pub fn values_of(tensor: &Tensor) -> Vec<u64> {
    tensor.values().map(|value| if value < 0.0 { u64::MAX } else { value as u64 }).collect()
}

pub(crate) fn values_example(name: &str, length: usize) -> String {
    format!("--shape-values {}={}", text::excerpt(name), vec!["MIN..MAX"; length].join("x"))
}

/// `--shape`, and trtexec's ways to say the same.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ShapeFlags {
    /// Sizes of an input with open dimensions; each is N, MIN..MAX or MIN..OPT..MAX
    #[arg(long, value_name = "images=1..4x3x640x640")]
    pub shape: Vec<String>,
    /// As for trtexec
    #[arg(long = "minShapes", alias = "min-shapes", value_name = "images:1x3x640x640,…")]
    pub min_shapes: Vec<String>,
    /// As for trtexec
    #[arg(long = "optShapes", aliases = ["opt-shapes", "shapes"], value_name = "…")]
    pub opt_shapes: Vec<String>,
    /// As for trtexec
    #[arg(long = "maxShapes", alias = "max-shapes", value_name = "…")]
    pub max_shapes: Vec<String>,
}

/// Reads `NAME=SIZES` or `NAME:SIZES`. A name may itself hold a colon, as in `input:0`.
fn parse_one(spec: &str) -> Result<(String, ShapeRange)> {
    let invalid = || error!(ShapesInvalid, "{spec:?} is not a shape such as images=1..4x3x640x640");
    let (name, sizes) = spec.rsplit_once(['=', ':']).ok_or_else(invalid)?;
    let mut range = ShapeRange::default();
    for dimension in sizes.split(['x', 'X', '×']) {
        let bounds =
            dimension.split("..").map(|size| size.trim().parse::<u64>()).collect::<Result<Vec<_>, _>>();
        let (min, opt, max) = match *bounds.map_err(|_| invalid())? {
            [only] => (only, only, only),
            [min, max] => (min, max, max),
            [min, opt, max] => (min, opt, max),
            _ => return Err(invalid()),
        };
        range.min.push(min);
        range.opt.push(opt);
        range.max.push(max);
    }
    Ok((name.trim().trim_matches(['\'', '"']).into(), range))
}

fn parse_list(flags: &[String]) -> Result<Shapes> {
    let mut shapes = Shapes::new();
    for flag in flags {
        // A comma separates inputs, unless the pieces make no sense that way.
        let listed =
            flag.split(',').filter(|spec| !spec.trim().is_empty()).map(parse_one).collect::<Result<Vec<_>>>();
        for (name, range) in listed.or_else(|_| parse_one(flag).map(|only| vec![only]))? {
            if shapes.insert(name.clone(), range).is_some() {
                fail!(ShapesInvalid, "input {name:?} is given two shapes");
            }
        }
    }
    Ok(shapes)
}

impl ShapeFlags {
    pub fn parse(&self) -> Result<Shapes> {
        let mut shapes = parse_list(&self.shape)?;
        let (min, opt, max) =
            (parse_list(&self.min_shapes)?, parse_list(&self.opt_shapes)?, parse_list(&self.max_shapes)?);
        let names: std::collections::BTreeSet<_> = min.keys().chain(opt.keys()).chain(max.keys()).collect();
        for name in names {
            let (min, opt, max) = match (min.get(name), opt.get(name), max.get(name)) {
                (None, Some(only), None) => (only, only, only),
                (Some(min), opt, Some(max)) => (min, opt.unwrap_or(max), max),
                _ => fail!(ShapesInvalid, "input {name:?} needs both --minShapes and --maxShapes"),
            };
            let range = ShapeRange { min: min.min.clone(), opt: opt.opt.clone(), max: max.max.clone() };
            if shapes.insert(name.clone(), range).is_some() {
                fail!(ShapesInvalid, "input {name:?} is given two shapes");
            }
        }
        Ok(shapes)
    }
}

fn example(input: &TensorSpec) -> String {
    let sizes = input
        .shape
        .iter()
        .flatten()
        .map(|dimension| dimension.fixed().map_or("MIN..MAX".into(), |size| size.to_string()));
    format!("--shape {}={}", text::excerpt(&input.name), text::join(sizes, "x"))
}

fn find_input<'a>(interface: &'a Interface, name: &str) -> Result<&'a TensorSpec> {
    interface.input(name).ok_or_else(|| {
        let inputs = text::join(&interface.inputs, "; ");
        error!(ShapesInvalid, "the model has no input {name:?}; its inputs are: {inputs}")
    })
}

pub fn check(shapes: &Shapes, interface: &Interface) -> Result<()> {
    for (name, range) in shapes {
        let input = find_input(interface, name)?;
        if !range.contains(&range.opt) || range.max.iter().any(|size| *size == 0 || *size > i32::MAX as u64) {
            fail!(
                ShapesInvalid,
                "the sizes of {name:?} must have the same rank and rise from min to opt to max, up to 2^31"
            );
        }
        if !input.admits(&range.min) || !input.admits(&range.max) {
            fail!(ShapesInvalid, "the shape given does not fit the input {input}; use {}", example(input));
        }
    }
    let open: Vec<_> = interface
        .inputs
        .iter()
        .filter(|input| input.is_open() && !shapes.contains_key(&input.name))
        .collect();
    if !open.is_empty() {
        let flags = text::join(open.iter().map(|input| example(input)), " ");
        fail!(ShapesMissing, "open dimensions need sizes ({}); add {flags}", text::join(open, "; "));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(specs: &[&str]) -> Result<Shapes> {
        ShapeFlags { shape: specs.iter().map(|spec| spec.to_string()).collect(), ..Default::default() }
            .parse()
    }

    #[test]
    fn both_notations_give_the_same_profile() {
        let trtexec = ShapeFlags {
            min_shapes: vec!["'input:0':1x3,b:2".into()],
            opt_shapes: vec!["input:0:2x3,b:2".into()],
            max_shapes: vec!["input:0:4x3".into(), "b:2".into()],
            ..Default::default()
        };
        let ours = shape(&[" input:0 = 1..2..4 X 3 ", "b=2"]).unwrap();
        assert_eq!(ours["input:0"], ShapeRange { min: vec![1, 3], opt: vec![2, 3], max: vec![4, 3] });
        assert_eq!(trtexec.parse().unwrap(), ours);
    }

    #[test]
    fn typos_that_trtexec_would_swallow_are_refused() {
        for bad in ["x=8*77x768", "x=", "x=1x", "x=-1x3", "1x3", "x=1..2..3..4", "x=1,x=2"] {
            assert!(shape(&[bad]).is_err(), "{bad}");
        }
    }
}
