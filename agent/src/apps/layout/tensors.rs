//! An engine's inputs and outputs, as an app's own config must state them.

use crate::model::tensor::{DType, Dimension, Interface, TensorSpec};
use crate::records::Engine;
use crate::release::{recipe::Recipe, shapes::ShapeRange};

/// What is known of one engine's inputs and outputs.
pub(crate) struct Tensors {
    pub interface: Interface,
    /// The engine itself gave them. Otherwise TensorRT may have fixed a size that is open here.
    pub is_exact: bool,
    /// The sizes that each input may have in the first profile, where they are known.
    ranges: Vec<Option<ShapeRange>>,
}

/// The model's own, with the types that the recipe asks for.
pub(super) fn declared(interface: &Interface, recipe: &Recipe) -> Interface {
    let retyped = |spec: &TensorSpec| {
        let asked = recipe.io.get(&spec.name).and_then(|format| format.io_type);
        TensorSpec { dtype: asked.map(|io_type| io_type.dtype()).or(spec.dtype), ..spec.clone() }
    };
    Interface {
        inputs: interface.inputs.iter().map(retyped).collect(),
        outputs: interface.outputs.iter().map(retyped).collect(),
    }
}

/// As the engine's test saw them.
pub(super) fn tested(engine: &Engine) -> Option<&Interface> {
    engine.test.as_ref()?.interface.as_ref().filter(|interface| !interface.inputs.is_empty())
}

fn as_built(engine: &Engine) -> Option<Interface> {
    let source = engine.source.as_ref()?;
    let mut interface = declared(&source.interface, &source.recipe);
    for spec in interface.inputs.iter_mut().chain(&mut interface.outputs) {
        spec.dtype = spec.dtype.map(|dtype| match dtype {
            DType::Int64 if !engine.class.is_at_least(10, 0) => DType::Int32,
            DType::Float64 => DType::Float32,
            kept => kept,
        });
    }
    Some(interface)
}

impl Tensors {
    pub fn of(engine: &Engine) -> Option<Self> {
        let interface = tested(engine).cloned().or_else(|| as_built(engine))?;
        let range = |input: &TensorSpec| {
            let asked = engine.source.as_ref().and_then(|source| source.recipe.shapes.get(&input.name));
            let fixed: Option<Vec<_>> = input.shape.iter().flatten().map(Dimension::fixed).collect();
            let only = |sizes: Vec<u64>| ShapeRange { min: sizes.clone(), opt: sizes.clone(), max: sizes };
            asked.cloned().or(fixed.filter(|_| input.shape.is_some()).map(only))
        };
        let ranges = interface.inputs.iter().map(range).collect();
        Some(Self { is_exact: tested(engine).is_some(), ranges, interface })
    }

    /// That of the first input, which is a vision model's picture.
    pub fn first_range(&self) -> Option<&ShapeRange> {
        self.ranges.first()?.as_ref()
    }

    /// The least and the greatest first dimension that every input takes.
    pub fn batch(&self) -> Option<(u64, u64)> {
        let first = |range: &Option<ShapeRange>| {
            range.as_ref().and_then(|range| Some((*range.min.first()?, *range.max.first()?)))
        };
        let each: Vec<_> = self.ranges.iter().map(first).collect::<Option<_>>()?;
        each.into_iter().reduce(|a, b| (a.0.max(b.0), a.1.min(b.1))).filter(|(least, most)| least <= most)
    }

    /// Each input's sizes, with `None` for one that varies.
    pub(super) fn input_sizes(&self) -> impl Iterator<Item = Option<Vec<Option<u64>>>> {
        self.interface.inputs.iter().zip(&self.ranges).map(|(input, range)| match range {
            Some(range) if !self.is_exact => Some(
                range.min.iter().zip(&range.max).map(|(min, max)| (min == max).then_some(*min)).collect(),
            ),
            _ => input.shape.as_ref().map(|shape| shape.iter().map(Dimension::fixed).collect()),
        })
    }
}
