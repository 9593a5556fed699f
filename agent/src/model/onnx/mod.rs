//! An ONNX file's interface, operators and external data, read without its weights.

pub(crate) mod graph;
mod look_alikes;

use crate::base::Result;
use crate::model::protobuf::Reader;
use crate::model::protobuf::Value::{Number, Until};
use crate::model::tensor::{DType, Dimension, Interface, RANK_LIMIT, TensorSpec};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, SeekFrom};

/// Protobuf, and so TensorRT's parser, reads no larger file.
pub const FILE_SIZE_LIMIT: u64 = i32::MAX as u64;
const NESTING_LIMIT: usize = 32;
const LIST_LIMIT: usize = 10_000;
const METADATA_VALUE_LIMIT: u64 = 256 << 10;

/// What a release records about its model, so that a device can judge it before downloading it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facts {
    pub opset: Option<u64>,
    pub interface: Interface,
    /// Those outside the standard domain are written `domain::name`.
    pub operators: BTreeSet<String>,
    /// The types of its weights, constants and casts.
    pub data_types: BTreeSet<DType>,
    pub metadata: BTreeMap<String, String>,
}

impl Facts {
    pub fn is_quantised(&self) -> bool {
        self.operators
            .iter()
            .any(|name| name.ends_with("QuantizeLinear") || name.ends_with("DequantizeLinear"))
    }

    pub fn has_fp16(&self) -> bool {
        self.data_types.contains(&DType::Float16)
            || self.interface.inputs.iter().any(|input| input.dtype == Some(DType::Float16))
    }

    /// Whether the model itself states a precision below FP32.
    pub(crate) fn is_typed(&self) -> bool {
        self.has_fp16() || self.is_quantised()
    }
}

/// An ONNX file, as far as Stoker reads it.
#[derive(Debug, Default)]
pub struct Model {
    pub facts: Facts,
    pub ir_version: Option<u64>,
    pub producer: Option<String>,
    /// Each location as the file gives it, and the least size that it must have.
    pub external_data: BTreeMap<String, u64>,
}

impl Model {
    pub fn read(mut source: impl Read + Seek) -> Result<Self> {
        Self::parse(&mut source).or_else(|error| {
            let mut head = Vec::new();
            source.rewind()?;
            source.take(512).read_to_end(&mut head)?;
            Err(look_alikes::explain(&head).map_or(error, |what| error!(InvalidModel, "the file is {what}")))
        })
    }

    fn parse(mut source: impl Read + Seek) -> Result<Self> {
        let size = source.seek(SeekFrom::End(0))?;
        source.rewind()?;
        if size == 0 {
            fail!(InvalidModel, "the file is empty; copy or export it again");
        }
        let mut model = Self::default();
        let mut opsets = 0;
        Reader::new(source).fields(size, |reader, field, value| {
            match (field, value) {
                (1, Number(version)) => model.ir_version = Some(version),
                (2, Until(end)) => model.producer = Some(reader.text(end)?),
                (7, Until(end)) => model.facts.interface = model.graph(reader, end, 0)?,
                (8, Until(end)) => {
                    opsets += 1;
                    model.facts.opset = standard_opset(reader, end)?.or(model.facts.opset);
                }
                (14, Until(end)) if reader.remaining(end) <= METADATA_VALUE_LIMIT => {
                    model.facts.metadata.extend([key_and_value(reader, end)?]);
                }
                (25, Until(end)) => reader.fields(end, |reader, field, value| match (field, value) {
                    (7, Until(end)) => model.node(reader, end, 1),
                    _ => Ok(()),
                })?,
                _ => {}
            }
            bounded(model.facts.metadata.len(), "metadata entries")
        })?;
        // The opsets follow the graph, so a file cut between two fields lacks them.
        if model.facts.interface.outputs.is_empty() || opsets == 0 {
            fail!(InvalidModel, "the file has no graph or no opset, so it is cut short or not an ONNX model");
        }
        Ok(model)
    }

    fn graph<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64, depth: usize) -> Result<Interface> {
        if depth > NESTING_LIMIT {
            fail!(TooLarge, "the model's graphs are nested more than {NESTING_LIMIT} deep");
        }
        let mut interface = Interface::default();
        let mut initializers = BTreeSet::new();
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (1, Until(end)) => self.node(reader, end, depth)?,
                (5, Until(end)) => drop(initializers.insert(self.tensor(reader, end)?)),
                (15, Until(end)) => drop(initializers.insert(self.sparse_tensor(reader, end)?)),
                (11, Until(end)) => interface.inputs.push(tensor_spec(reader, end)?),
                (12, Until(end)) => interface.outputs.push(tensor_spec(reader, end)?),
                _ => {}
            }
            Ok(())
        })?;
        // Old exporters list every weight as an input too.
        interface.inputs.retain(|input| !initializers.contains(&input.name));
        bounded(interface.inputs.len() + interface.outputs.len(), "inputs and outputs").map(|()| interface)
    }

    fn node<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64, depth: usize) -> Result<()> {
        let (mut operator, mut domain) = (String::new(), String::new());
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (4, Until(end)) => operator = reader.text(end)?,
                (7, Until(end)) => domain = reader.text(end)?,
                (5, Until(end)) => self.attribute(reader, end, depth)?,
                _ => {}
            }
            Ok(())
        })?;
        self.facts.operators.insert(if is_standard(&domain) {
            operator
        } else {
            format!("{domain}::{operator}")
        });
        bounded(self.facts.operators.len(), "operator types")
    }

    fn attribute<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64, depth: usize) -> Result<()> {
        let mut is_cast_target = false;
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (1, Until(end)) if reader.remaining(end) == 2 => is_cast_target = reader.text(end)? == "to",
                (3, Number(code)) if is_cast_target => self.facts.data_types.extend(DType::from_onnx(code)),
                (5 | 10, Until(end)) => drop(self.tensor(reader, end)?),
                (22 | 23, Until(end)) => drop(self.sparse_tensor(reader, end)?),
                (6 | 11, Until(end)) => drop(self.graph(reader, end, depth + 1)?),
                _ => {}
            }
            Ok(())
        })
    }

    /// Returns the tensor's name.
    fn tensor<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64) -> Result<String> {
        let (mut name, mut location, mut extent) = (String::new(), None, 0u64);
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (2, Number(code)) => self.facts.data_types.extend(DType::from_onnx(code)),
                (8, Until(end)) => name = reader.text(end)?,
                (13, Until(end)) => match key_and_value(reader, end)? {
                    (key, value) if key == "location" => location = Some(value),
                    (key, value) if key == "offset" || key == "length" => {
                        extent = extent.saturating_add(value.parse().unwrap_or(0));
                    }
                    _ => {}
                },
                _ => {}
            }
            Ok(())
        })?;
        if let Some(location) = location {
            let least = self.external_data.entry(location).or_default();
            *least = extent.max(*least);
        }
        bounded(self.external_data.len(), "external data files").map(|()| name)
    }

    fn sparse_tensor<R: Read + Seek>(&mut self, reader: &mut Reader<R>, end: u64) -> Result<String> {
        let mut name = String::new();
        reader.fields(end, |reader, field, value| {
            match (field, value) {
                (1, Until(end)) => name = self.tensor(reader, end)?,
                (2, Until(end)) => drop(self.tensor(reader, end)?),
                _ => {}
            }
            Ok(())
        })?;
        Ok(name)
    }
}

fn bounded(count: usize, what: &str) -> Result<()> {
    if count > LIST_LIMIT {
        fail!(TooLarge, "the model has over {LIST_LIMIT} {what}");
    }
    Ok(())
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn key_and_value<R: Read + Seek>(reader: &mut Reader<R>, end: u64) -> Result<(String, String)> {
    let mut pair = (String::new(), String::new());
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            (1, Until(end)) => pair.0 = reader.text(end)?,
            (2, Until(end)) => pair.1 = reader.text(end)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(pair)
}

fn standard_opset<R: Read + Seek>(reader: &mut Reader<R>, end: u64) -> Result<Option<u64>> {
    let (mut domain, mut version) = (String::new(), None);
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            (1, Until(end)) => domain = reader.text(end)?,
            (2, Number(number)) => version = Some(number),
            _ => {}
        }
        Ok(())
    })?;
    Ok(version.filter(|_| is_standard(&domain)))
}

fn tensor_spec<R: Read + Seek>(reader: &mut Reader<R>, end: u64) -> Result<TensorSpec> {
    reader.claim(2 * size_of::<TensorSpec>() as u64)?;
    let mut spec = TensorSpec { name: String::new(), dtype: None, shape: None };
    reader.fields(end, |reader, field, value| match (field, value) {
        (1, Until(end)) => reader.text(end).map(|name| spec.name = name),
        (2, Until(end)) => reader.fields(end, |reader, field, value| match (field, value) {
            (1, Until(end)) => tensor_type(reader, end, &mut spec),
            _ => Ok(()),
        }),
        _ => Ok(()),
    })?;
    Ok(spec)
}

fn tensor_type<R: Read + Seek>(reader: &mut Reader<R>, end: u64, spec: &mut TensorSpec) -> Result<()> {
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            (1, Number(code)) => spec.dtype = DType::from_onnx(code),
            (2, Until(end)) => {
                let shape = spec.shape.insert(Vec::new());
                reader.fields(end, |reader, field, value| {
                    if let (1, Until(end)) = (field, value) {
                        shape.push(dimension(reader, end)?);
                    }
                    if shape.len() > RANK_LIMIT {
                        fail!(TooLarge, "a tensor of the model has over {RANK_LIMIT} dimensions");
                    }
                    Ok(())
                })?;
            }
            _ => {}
        }
        Ok(())
    })
}

fn dimension<R: Read + Seek>(reader: &mut Reader<R>, end: u64) -> Result<Dimension> {
    reader.claim(2 * size_of::<Dimension>() as u64)?;
    let mut dimension = Dimension::Open;
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            // Some exporters write -1 for an open dimension.
            (1, Number(size)) if size as i64 >= 0 => dimension = Dimension::Fixed(size),
            (2, Until(end)) if reader.remaining(end) > 0 => dimension = Dimension::Named(reader.text(end)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(dimension)
}
