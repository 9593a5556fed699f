//! Tensors, their types, and a model's inputs and outputs.

use crate::base::{Result, text};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, ops::Range};

/// NumPy's own. TensorRT's is 8.
pub const RANK_LIMIT: usize = 64;

keywords!(
/// The type of a tensor's elements, by NumPy's name for it.
DType {
    Float32 = "float32", Uint8 = "uint8", Int8 = "int8", Uint16 = "uint16", Int16 = "int16", Int32 = "int32",
    Int64 = "int64", Text = "string", Bool = "bool", Float16 = "float16", Float64 = "float64", Uint32 = "uint32",
    Uint64 = "uint64", Complex64 = "complex64", Complex128 = "complex128", Bfloat16 = "bfloat16",
    Float8E4M3Fn = "float8e4m3fn", Float8E4M3Fnuz = "float8e4m3fnuz", Float8E5M2 = "float8e5m2",
    Float8E5M2Fnuz = "float8e5m2fnuz", Uint4 = "uint4", Int4 = "int4", Float4E2M1 = "float4e2m1",
    Float8E8M0 = "float8e8m0", Uint2 = "uint2", Int2 = "int2", Float6E2M3 = "float6e2m3",
    Float6E3M2 = "float6e3m2",
});

impl DType {
    pub fn from_onnx(code: u64) -> Option<Self> {
        use DType::*;
        #[rustfmt::skip]
        const FROM_ONE: [DType; 28] = [
            Float32, Uint8, Int8, Uint16, Int16, Int32, Int64, Text, Bool, Float16, Float64, Uint32, Uint64,
            Complex64, Complex128, Bfloat16, Float8E4M3Fn, Float8E4M3Fnuz, Float8E5M2, Float8E5M2Fnuz, Uint4,
            Int4, Float4E2M1, Float8E8M0, Uint2, Int2, Float6E2M3, Float6E3M2,
        ];
        FROM_ONE.get(usize::try_from(code.checked_sub(1)?).ok()?).copied()
    }

    /// Bytes per element, for the types that a sample can have.
    pub fn width(self) -> Option<usize> {
        use DType::*;
        match self {
            Bool | Int8 | Uint8 => Some(1),
            Float16 | Bfloat16 | Int16 | Uint16 => Some(2),
            Float32 | Int32 | Uint32 => Some(4),
            Float64 | Int64 | Uint64 => Some(8),
            _ => None,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Bfloat16 | Self::Float32 | Self::Float64)
    }

    fn decode(self, element: &[u8]) -> f64 {
        let mut wide = [0; 8];
        wide[..element.len()].copy_from_slice(element);
        let bits = u64::from_le_bytes(wide);
        match self {
            Self::Float16 => f16::from_bits(bits as u16).into(),
            Self::Bfloat16 => bf16::from_bits(bits as u16).into(),
            Self::Float32 => f32::from_bits(bits as u32).into(),
            Self::Float64 => f64::from_bits(bits),
            Self::Int8 => (bits as i8).into(),
            Self::Int16 => (bits as i16).into(),
            Self::Int32 => (bits as i32).into(),
            Self::Int64 => bits as i64 as f64,
            Self::Bool => f64::from(bits != 0),
            _ => bits as f64,
        }
    }

    fn encode(self, value: f64) -> [u8; 8] {
        let bits = match self {
            Self::Float16 => f16::from_f64(value).to_bits().into(),
            Self::Bfloat16 => bf16::from_f64(value).to_bits().into(),
            Self::Float32 => (value as f32).to_bits().into(),
            Self::Float64 => value.to_bits(),
            _ => value as i64 as u64,
        };
        u64::to_le_bytes(bits)
    }
}

/// One size of a declared shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Dimension {
    Fixed(u64),
    Named(String),
    Open,
}

impl Dimension {
    pub fn fixed(&self) -> Option<u64> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(&text::excerpt(name)),
            Self::Open => f.write_str("?"),
        }
    }
}

/// An input or output as a model declares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Dimension>>,
}

impl TensorSpec {
    pub fn is_open(&self) -> bool {
        self.shape.as_ref().is_none_or(|shape| shape.iter().any(|dimension| dimension.fixed().is_none()))
    }

    pub fn admits(&self, sizes: &[u64]) -> bool {
        self.shape.as_ref().is_none_or(|shape| {
            shape.len() == sizes.len()
                && shape
                    .iter()
                    .zip(sizes)
                    .all(|(dimension, size)| dimension.fixed().is_none_or(|fixed| fixed == *size))
        })
    }

    /// What an open dimension is called makes no difference to an app.
    fn signature(&self) -> (Option<DType>, Option<Vec<Option<u64>>>) {
        (self.dtype, self.shape.as_ref().map(|shape| shape.iter().map(Dimension::fixed).collect()))
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape.as_ref().map_or("…".into(), |shape| text::join(shape, ", "));
        write!(f, "{} {}[{shape}]", text::excerpt(&self.name), text::or_unknown(self.dtype))
    }
}

/// What an app must know of a model to run it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
}

impl Interface {
    pub fn input(&self, name: &str) -> Option<&TensorSpec> {
        self.inputs.iter().find(|input| input.name == name)
    }

    pub fn output(&self, name: &str) -> Option<&TensorSpec> {
        self.outputs.iter().find(|output| output.name == name)
    }

    /// What an app written for `self` would trip over in `new`.
    pub fn changes(&self, new: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for (role, before, after) in
            [("input", &self.inputs, &new.inputs), ("output", &self.outputs, &new.outputs)]
        {
            let (known, current) = (by_name(before), by_name(after));
            for old in before {
                match current.get(&*old.name) {
                    None => changes.push(format!("{role} {old} is gone")),
                    Some(spec) if spec.signature() != old.signature() => {
                        changes.push(format!("{role} {old} becomes {spec}"))
                    }
                    Some(_) => {}
                }
            }
            let added = after.iter().filter(|spec| !known.contains_key(&*spec.name));
            changes.extend(added.map(|spec| format!("{role} {spec} is new")));
        }
        changes
    }
}

fn by_name(specs: &[TensorSpec]) -> BTreeMap<&str, &TensorSpec> {
    specs.iter().map(|spec| (&*spec.name, spec)).collect()
}

/// An array of numbers, little-endian and row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    dtype: DType,
    width: usize,
    shape: Vec<u64>,
    bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(dtype: DType, shape: Vec<u64>, bytes: Vec<u8>) -> Result<Self> {
        let width = Self::width_of(dtype)?;
        Self::check_size(dtype, &shape, bytes.len() as u64)?;
        Ok(Self { dtype, width, shape, bytes })
    }

    pub fn check_size(dtype: DType, shape: &[u64], bytes: u64) -> Result<()> {
        if shape.len() > RANK_LIMIT {
            fail!(TooLarge, "the tensor has over {RANK_LIMIT} dimensions");
        }
        let width = Self::width_of(dtype)? as u64;
        if shape.iter().try_fold(width, |size, dimension| size.checked_mul(*dimension)) != Some(bytes) {
            fail!(InvalidSample, "{bytes} bytes do not make a {dtype} tensor of shape {shape:?}");
        }
        Ok(())
    }

    fn width_of(dtype: DType) -> Result<usize> {
        dtype.width().ok_or_else(|| error!(InvalidSample, "{dtype} tensors cannot be compared"))
    }

    pub fn from_values(dtype: DType, shape: Vec<u64>, values: impl Iterator<Item = f64>) -> Result<Self> {
        let width = Self::width_of(dtype)?;
        Self::new(
            dtype,
            shape,
            values.flat_map(|value| dtype.encode(value).into_iter().take(width)).collect(),
        )
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> {
        self.bytes.chunks_exact(self.width).map(|element| self.dtype.decode(element))
    }

    /// Floats are rounded; any value that the type cannot hold is refused.
    pub fn into_dtype(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        let converted = Self::from_values(dtype, self.shape.clone(), self.values())?;
        if !dtype.is_float() && !converted.values().eq(self.values()) {
            fail!(InvalidSample, "its {} values do not fit the model's {dtype}", self.dtype);
        }
        let mut pairs = self.values().zip(converted.values());
        if let Some((value, _)) =
            pairs.find(|(value, converted)| value.is_finite() && converted.is_infinite())
        {
            fail!(InvalidSample, "its value {value} is too large for {dtype}, and would become infinity");
        }
        drop(pairs);
        Ok(converted)
    }

    /// Whole numbers where the model gives those, and floats where it gives floats.
    pub(crate) fn into_kind_of(self, declared: Option<DType>) -> Result<Self> {
        match declared.filter(|dtype| dtype.width().is_some() && dtype.is_float() != self.dtype.is_float()) {
            Some(dtype) => self.into_dtype(if dtype.is_float() { DType::Float32 } else { dtype }),
            None => Ok(self),
        }
    }

    /// A part of the first dimension.
    pub(crate) fn rows(&self, rows: Range<u64>) -> Result<Self> {
        let (count, rest) = self.shape.split_first().unwrap_or((&1, &[]));
        let size = self.bytes.len() / (*count).max(1) as usize;
        let bytes = self.bytes.get(rows.start as usize * size..rows.end as usize * size).unwrap_or_default();
        Self::new(self.dtype, [&[rows.end - rows.start], rest].concat(), bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(dtype: DType, values: &[f64]) -> Tensor {
        Tensor::from_values(dtype, vec![values.len() as u64], values.iter().copied()).unwrap()
    }

    #[test]
    fn conversion_keeps_values_or_refuses() {
        let narrowed = tensor(DType::Int64, &[-2.0, 300.0]).into_dtype(DType::Int32).unwrap();
        assert_eq!(narrowed.bytes(), [254, 255, 255, 255, 44, 1, 0, 0]);
        assert_eq!(tensor(DType::Float64, &[1.5]).into_dtype(DType::Float16).unwrap().bytes(), [0x00, 0x3e]);
        assert!(tensor(DType::Int64, &[300.0]).into_dtype(DType::Uint8).is_err());
        assert!(tensor(DType::Float32, &[0.5]).into_dtype(DType::Int32).is_err());
    }

    #[test]
    fn renaming_an_open_dimension_is_no_change_but_a_class_count_is() {
        let with = |batch: &str, classes| Interface {
            inputs: vec![],
            outputs: vec![TensorSpec {
                name: "scores".into(),
                dtype: Some(DType::Float32),
                shape: Some(vec![Dimension::Named(batch.into()), Dimension::Fixed(classes)]),
            }],
        };
        assert!(with("N", 10).changes(&with("batch", 10)).is_empty());
        assert_eq!(
            with("N", 10).changes(&with("N", 12)),
            ["output scores float32[N, 10] becomes scores float32[N, 12]"]
        );
    }
}
