//! How a picture becomes a model's input: the flags, the presets, and what is inferred.

use crate::base::{Result, text};
use crate::model::tensor::{DType, TensorSpec};
use crate::model::ultralytics;
use crate::release::Variant;
use crate::release::samples::Scaling;
use serde::Serialize;
use std::fmt;

keywords!(
    /// The usual preprocessing of a family of models.
    Preset { Yolo = "yolo", Imagenet = "imagenet" }
);
keywords!(
    /// How a picture is brought to the input's size.
    Resize { Letterbox = "letterbox", Crop = "crop", Stretch = "stretch" }
);

/// The flags for samples that are pictures.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct PictureFlags {
    /// For pictures: yolo (letterbox, 0 to 1) or imagenet (centre crop, its mean and std) [default:
    /// inferred for Ultralytics exports]
    #[arg(long, value_name = "PRESET")]
    pub preprocess: Option<Preset>,
    /// How pictures get the input's size: letterbox, crop or stretch
    #[arg(long, value_name = "HOW")]
    pub resize: Option<Resize>,
    /// The share of a picture's shorter side that a crop keeps [default: 0.875 for imagenet, else 1]
    #[arg(long, value_name = "SHARE")]
    pub crop: Option<f64>,
    /// The value of a white pixel, before --mean and --std apply, such as 255 [default: 1]
    #[arg(long, value_name = "VALUE")]
    pub pixel_max: Option<f64>,
    /// Subtracted from each channel, in the input's order: one number, or one for each
    #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
    pub mean: Vec<f64>,
    /// What each channel is then divided by
    #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
    pub std: Vec<f64>,
    /// The model takes blue, green and red, in that order
    #[arg(long)]
    pub bgr: bool,
}

/// What `pictures.py` does to each picture, and the scaling that is left for later.
#[derive(Serialize)]
pub struct Preprocessing {
    pub input: String,
    pub shape: Vec<u64>,
    pub batch: usize,
    height: u64,
    width: u64,
    channels: u64,
    channels_last: bool,
    resize: Resize,
    crop: f64,
    bgr: bool,
    /// None for a model that takes the pixels as they are.
    pub scaling: Option<Scaling>,
    #[serde(skip)]
    values: String,
}

/// The model's one input, and the shape at which pictures are given to it.
fn picture_input(variant: &Variant) -> Result<(&TensorSpec, Vec<u64>)> {
    let inputs = &variant.model.interface.inputs;
    let [spec] = &inputs[..] else {
        fail!(
            InvalidSample,
            "a picture fills one input, and the model has these: {}; give an .npz file with an array for each",
            text::join(inputs, "; ")
        );
    };
    let shape = match variant.recipe.shapes.get(&spec.name) {
        // The smallest batch, so that a message can name one picture.
        Some(range) if range.opt.len() == 4 => [&[range.min[0].max(1)], &range.opt[1..]].concat(),
        Some(range) => range.opt.clone(),
        None => spec.shape.iter().flatten().filter_map(|dimension| dimension.fixed()).collect(),
    };
    Ok((spec, shape))
}

impl PictureFlags {
    pub fn resolve(&self, variant: &Variant) -> Result<Preprocessing> {
        let (spec, shape) = picture_input(variant)?;
        let (batch, picture) = match shape[..] {
            [batch, a, b, c] => (batch, [a, b, c]),
            [a, b, c] => (1, [a, b, c]),
            _ => (0, [0; 3]),
        };
        let (height, width, channels, channels_last) = match picture {
            [channels @ (1 | 3), height @ (1..), width @ (1..)] if batch > 0 => {
                (height, width, channels, false)
            }
            [height @ (1..), width @ (1..), channels @ (1 | 3)] if batch > 0 => {
                (height, width, channels, true)
            }
            _ => fail!(
                InvalidSample,
                "the input {spec} is no picture of 1 or 3 channels; give an .npy or .npz file"
            ),
        };
        let exported =
            ultralytics::from_onnx(&variant.model.metadata).map(|metadata| match metadata["task"].as_str() {
                Some("classify") => Resize::Crop,
                _ => Resize::Letterbox,
            });
        let is_imagenet = self.preprocess == Some(Preset::Imagenet);
        let of_preset = self.preprocess.map(|_| if is_imagenet { Resize::Crop } else { Resize::Letterbox });
        let Some(resize) = self.resize.or(of_preset).or(exported) else {
            fail!(
                InvalidSample,
                "the model does not say how it takes pictures; add --preprocess yolo or --preprocess imagenet, or \
                 --resize letterbox, crop or stretch with --mean and --std"
            );
        };
        let crop = self.crop.unwrap_or(if is_imagenet { 0.875 } else { 1.0 });
        if !(0.1..=1.0).contains(&crop) || (self.crop.is_some() && resize != Resize::Crop) {
            fail!(BadArguments, "--crop is a share from 0.1 to 1, and goes with --resize crop");
        }
        let axis = if channels_last { shape.len() - 1 } else { shape.len() - 3 };
        let (scaling, values) = self.scaling(spec, axis, channels as usize)?;
        let (input, batch) = (spec.name.clone(), batch as usize);
        let bgr = self.bgr;
        Ok(Preprocessing {
            input,
            shape,
            batch,
            height,
            width,
            channels,
            channels_last,
            resize,
            crop,
            bgr,
            scaling,
            values,
        })
    }

    /// With the words for it.
    fn scaling(&self, spec: &TensorSpec, axis: usize, channels: usize) -> Result<(Option<Scaling>, String)> {
        let dtype = spec.dtype.unwrap_or(DType::Float32);
        if dtype == DType::Uint8 && self.pixel_max.is_none() && self.mean.is_empty() && self.std.is_empty() {
            return Ok((None, "0 to 255".into()));
        }
        if !dtype.is_float() {
            fail!(InvalidSample, "scaled pixels need an input of floats, and the model's is {spec}");
        }
        let white = self.pixel_max.unwrap_or(1.0);
        let per_channel = |flag: &str, given: &[f64], imagenet: [f64; 3], neutral: f64| match given {
            [] if self.preprocess == Some(Preset::Imagenet) => {
                let order = if self.bgr { [2, 1, 0] } else { [0, 1, 2] };
                let colours = order.map(|colour| imagenet[colour] * white);
                Ok(if channels == 3 { colours.into() } else { vec![colours[1]] })
            }
            [] => Ok(vec![neutral; channels]),
            [all] => Ok(vec![*all; channels]),
            each if each.len() == channels => Ok(each.to_vec()),
            _ => {
                Err(error!(BadArguments, "{flag} takes one number, or one for each of {channels} channel(s)"))
            }
        };
        let mean = per_channel("--mean", &self.mean, [0.485, 0.456, 0.406], 0.0)?;
        let std = per_channel("--std", &self.std, [0.229, 0.224, 0.225], 1.0)?;
        if !std.iter().chain([&white]).all(|value| value.is_finite() && *value > 0.0) {
            fail!(BadArguments, "--std and --pixel-max are numbers above zero");
        }
        if !mean.iter().all(|mean| (0.0..=white).contains(mean)) {
            fail!(
                BadArguments,
                "--mean must lie from 0 to {white}; for pixels up to 255, add --pixel-max 255"
            );
        }
        let mut words = format!("0 to {white}");
        if mean.iter().any(|mean| *mean != 0.0) || std.iter().any(|std| *std != 1.0) {
            words += &format!(", less {} and over {}", text::join(&mean, ","), text::join(&std, ","));
        }
        let scale = std.iter().map(|std| white / 255.0 / std).collect();
        let offset = mean.iter().zip(&std).map(|(mean, std)| -mean / std).collect();
        Ok((Some(Scaling { dtype, axis, scale, offset }), words))
    }
}

impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resize, width, height, values, .. } = self;
        let colours = match (self.channels, self.bgr) {
            (1, _) => "grey",
            (_, true) => "BGR",
            _ => "RGB",
        };
        write!(f, "{resize} to {width} × {height}, {colours} from {values}")
    }
}
