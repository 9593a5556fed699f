//! The flags that give an engine's inputs and outputs other types and layouts than the model's.

use crate::base::{Result, text};
use crate::model::tensor::{DType, Interface, TensorSpec};
use crate::release::io_format::{IoFormat, IoFormats, IoType, Layout};

/// `--input-format` and `--output-format`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct IoFlags {
    /// The type and layout of the engine's inputs: one for all, one for each in order, or by name
    #[arg(long, alias = "inputIOFormats", value_delimiter = ',', value_name = "[NAME=]fp16:chw")]
    pub input_format: Vec<String>,
    /// The same for its outputs
    #[arg(long, alias = "outputIOFormats", value_delimiter = ',', value_name = "[NAME=]fp16:chw")]
    pub output_format: Vec<String>,
}

/// Reads `TYPE:LAYOUT`, or either alone. The type that the tensor has anyway is no change.
fn parse(spec: &str, tensor: &TensorSpec) -> Result<IoFormat> {
    let mut format = IoFormat::default();
    for word in spec.split(':') {
        if let Ok(io_type) = word.parse::<IoType>() {
            format.io_type = Some(io_type).filter(|wanted| tensor.dtype != Some(wanted.dtype()));
        } else if let Ok(layout) = word.parse() {
            format.layout = layout;
        } else if !word.parse::<DType>().is_ok_and(|own| tensor.dtype == Some(own)) {
            fail!(
                BadArguments,
                "{word:?} is no format that Stoker can test for {tensor}; give one type of {}, and one layout of {}",
                text::join(IoType::KNOWN, ", "),
                text::join(Layout::KNOWN, ", ")
            );
        }
    }
    format.check(tensor).map(|()| format)
}

fn assign<'a>(
    specs: &'a [String],
    role: &str,
    tensors: &'a [TensorSpec],
) -> Result<Vec<(&'a TensorSpec, &'a str)>> {
    let listed = || text::join(tensors, "; ");
    let Some(named) = specs.iter().map(|spec| spec.rsplit_once('=')).collect::<Option<Vec<_>>>() else {
        if specs.iter().any(|spec| spec.contains('=')) || ![1, tensors.len()].contains(&specs.len()) {
            fail!(
                BadArguments,
                "give one --{role}-format for all, one for each, or each with a name: {}",
                listed()
            );
        }
        return Ok(tensors.iter().zip(specs.iter().map(String::as_str).cycle()).collect());
    };
    let find = |(name, spec): (&str, &'a str)| match tensors.iter().find(|tensor| tensor.name == name.trim())
    {
        Some(tensor) => Ok((tensor, spec)),
        None => Err(error!(BadArguments, "the model has no {role} {name:?}, only: {}", listed())),
    };
    named.into_iter().map(find).collect()
}

impl IoFlags {
    pub(super) fn is_blank(&self) -> bool {
        self.input_format.is_empty() && self.output_format.is_empty()
    }

    /// Only what differs from the model. INT8 gets its scales later, when the calibration cache is there.
    pub(super) fn resolve(&self, interface: &Interface) -> Result<IoFormats> {
        let inputs = assign(&self.input_format, "input", &interface.inputs)?;
        let outputs = assign(&self.output_format, "output", &interface.outputs)?;
        let mut formats = IoFormats::new();
        for (tensor, spec) in inputs.into_iter().chain(outputs) {
            if formats.insert(tensor.name.clone(), parse(spec, tensor)?).is_some() {
                fail!(BadArguments, "{tensor} is given two formats");
            }
        }
        formats.retain(|_, format| *format != IoFormat::default());
        Ok(formats)
    }
}
