//! An ONNX file's nodes and the tensors between them, for the checks that need more than its interface.

use crate::base::{AtPath, Result};
use crate::model::protobuf::Reader;
use crate::model::protobuf::Value::{Number, Until};
use crate::model::tensor::{DType, Interface, TensorSpec};
use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::{fs::File, path::Path};

/// TensorRT's limit for the elements of a shape tensor.
const SHAPE_TENSOR_LIMIT: u64 = 64;

/// Operators whose result is no float, whatever they read.
#[rustfmt::skip]
const NEVER_FLOAT: &[&str] = &[
    "And", "ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual",
    "NonMaxSuppression", "NonZero", "Not", "Or", "QuantizeLinear", "Shape", "Size", "Xor",
];

#[derive(Default)]
struct Node {
    name: String,
    operator: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    /// What a Cast, a Constant or a ConstantOfShape says that it gives.
    stated_type: Option<DType>,
}

impl Node {
    /// Whether TensorRT must know the values of this input to work out the output's shape.
    fn takes_a_shape_at(&self, position: usize) -> bool {
        match &*self.operator {
            "ConstantOfShape" | "Range" => true,
            "Expand" | "OneHot" | "Pad" | "Reshape" | "Split" | "Tile" => position == 1,
            "Resize" => position == 3,
            "Slice" => position >= 1,
            _ => false,
        }
    }

    /// Whether it is the kind of arithmetic that exporters do on shapes.
    fn passes_values_on(&self, position: usize) -> bool {
        match &*self.operator {
            "Add" | "Concat" | "Div" | "Max" | "Min" | "Mul" | "Sub" => true,
            "Cast" | "Gather" | "Identity" | "Reshape" | "Slice" | "Squeeze" | "Unsqueeze" => position == 0,
            _ => false,
        }
    }
}

/// The nodes of a model in the order in which they run, with those of its subgraphs and functions.
#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    weights: Vec<(String, Option<DType>)>,
}

impl Graph {
    /// For a file that `onnx::Model::read` has accepted, which bounds how deep its graphs nest.
    pub fn read(path: &Path) -> Result<Self> {
        let mut graph = Self::default();
        let file = File::open(path).at(path)?;
        let size = file.metadata().at(path)?.len();
        Reader::new(file).fields(size, |reader, field, value| match (field, value) {
            (7, Until(end)) => graph.graph(reader, end),
            (25, Until(end)) => reader.fields(end, |reader, field, value| match (field, value) {
                (7, Until(end)) => graph.node(reader, end),
                _ => Ok(()),
            }),
            _ => Ok(()),
        })?;
        Ok(graph)
    }

    fn graph<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64) -> Result<()> {
        reader.fields(end, |reader, field, value| match (field, value) {
            (1, Until(end)) => self.node(reader, end),
            (5, Until(end)) => name_and_type(reader, end).map(|weights| self.weights.push(weights)),
            _ => Ok(()),
        })
    }

    fn node<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64) -> Result<()> {
        reader.claim(2 * size_of::<Node>() as u64)?;
        let mut node = Node::default();
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (1, Until(end)) => node.inputs.push(reader.text(end)?),
                (2, Until(end)) => node.outputs.push(reader.text(end)?),
                (3, Until(end)) => node.name = reader.text(end)?,
                (4, Until(end)) => node.operator = reader.text(end)?,
                (5, Until(end)) => node.stated_type = self.attribute(reader, end)?.or(node.stated_type),
                _ => {}
            }
            Ok(())
        })?;
        if let Some(output) = node.outputs.first().filter(|_| node.name.is_empty()) {
            // As TensorRT's parser calls it.
            node.name = format!("node_of_{output}");
        }
        self.nodes.push(node);
        Ok(())
    }

    /// Returns the type that the attribute gives to the node's output, if it does.
    fn attribute<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64) -> Result<Option<DType>> {
        let (mut name, mut number, mut of_tensor) = (String::new(), None, None);
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (1, Until(end)) => name = reader.text(end)?,
                (3, Number(code)) => number = Some(code),
                (5, Until(end)) => of_tensor = name_and_type(reader, end)?.1,
                (6 | 11, Until(end)) => self.graph(reader, end)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(match &*name {
            "to" => number.and_then(DType::from_onnx),
            "value" => of_tensor,
            "value_int" | "value_ints" => Some(DType::Int64),
            _ => None,
        })
    }

    /// The names of all tensors that its nodes read or write.
    pub fn tensors(&self) -> BTreeSet<&str> {
        self.nodes
            .iter()
            .flat_map(|node| node.inputs.iter().chain(&node.outputs))
            .map(String::as_str)
            .collect()
    }

    /// The nodes that compute nothing but floats, which are the ones that have a precision.
    pub fn float_nodes(&self, interface: &Interface) -> BTreeSet<&str> {
        let is_other = |dtype: Option<DType>| dtype.is_some_and(|dtype| !dtype.is_float());
        let inputs = interface.inputs.iter().map(|input| (&*input.name, input.dtype));
        let given = inputs.chain(self.weights.iter().map(|(name, dtype)| (&**name, *dtype)));
        let mut not_float: BTreeSet<_> =
            given.filter(|given| is_other(given.1)).map(|given| given.0).collect();
        let mut found = BTreeSet::new();
        for node in &self.nodes {
            let follows =
                |position| node.inputs.get(position).is_some_and(|name: &String| not_float.contains(&**name));
            // How many of its outputs, from the first on, are floats.
            let floats = match &*node.operator {
                operator if NEVER_FLOAT.contains(&operator) => 0,
                "Cast" | "Constant" | "ConstantOfShape" if is_other(node.stated_type) => 0,
                "Cast" | "Constant" | "ConstantOfShape" | "DequantizeLinear" => 1,
                "CastLike" | "Where" => usize::from(!follows(1)),
                "OneHot" => usize::from(!follows(2)),
                _ if follows(0) => 0,
                "MaxPool" | "TopK" => 1,
                _ => node.outputs.len(),
            };
            not_float.extend(node.outputs.iter().skip(floats).map(String::as_str));
            if floats >= node.outputs.len() && node.operator != "Constant" {
                found.insert(&*node.name);
            }
        }
        found
    }

    /// The inputs whose values plainly set a shape. TensorRT may find more.
    pub fn shape_tensors<'a>(&self, interface: &'a Interface) -> BTreeSet<&'a str> {
        let mut needed: BTreeSet<_> = interface.outputs.iter().map(|output| &*output.name).collect();
        let mut shapes = BTreeSet::new();
        for node in self.nodes.iter().rev() {
            let writes_one_of =
                |tensors: &BTreeSet<&str>| node.outputs.iter().any(|name| tensors.contains(&**name));
            if !writes_one_of(&needed) {
                continue;
            }
            let gives_a_shape = writes_one_of(&shapes);
            for (position, input) in node.inputs.iter().enumerate() {
                needed.insert(input);
                if node.takes_a_shape_at(position) || (gives_a_shape && node.passes_values_on(position)) {
                    shapes.insert(input);
                }
            }
        }
        let inputs = interface.inputs.iter().filter(|input| shape_tensor_length(input).is_some());
        inputs.map(|input| &*input.name).filter(|name| shapes.contains(name)).collect()
    }
}

/// How many values the input has, if it is of the kind that a shape tensor is.
pub(crate) fn shape_tensor_length(input: &TensorSpec) -> Option<usize> {
    let length = match input.shape.as_deref()? {
        [] => 1,
        [only] => only.fixed()?,
        _ => return None,
    };
    let is_integer = matches!(input.dtype, Some(DType::Int32 | DType::Int64));
    (is_integer && length <= SHAPE_TENSOR_LIMIT).then_some(length as usize)
}

fn name_and_type<R: Read + Seek>(reader: &mut Reader<R>, end: u64) -> Result<(String, Option<DType>)> {
    reader.claim(2 * size_of::<(String, Option<DType>)>() as u64)?;
    let mut tensor = (String::new(), None);
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            (2, Number(code)) => tensor.1 = DType::from_onnx(code),
            (8, Until(end)) => tensor.0 = reader.text(end)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(tensor)
}
