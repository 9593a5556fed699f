//! Brings samples into the formats that an engine takes, and its outputs back, so that they are judged as usual.

use crate::base::Result;
use crate::model::tensor::{DType, Tensor};
use crate::release::io_format::{IoFormat, Layout};

/// Where each element of a row-major tensor lies in a layout, and how many places the layout has.
fn places(layout: Layout, shape: &[u64]) -> Result<(impl Iterator<Item = usize> + use<>, usize)> {
    let Some(axis) = shape.len().checked_sub(layout.least_rank()) else {
        fail!(InvalidSample, "shape {shape:?} has too few dimensions for the layout {layout}");
    };
    let size = |sizes: &[u64]| sizes.iter().fold(1usize, |size, next| size.saturating_mul(*next as usize));
    let (outer, inner) = shape.split_at(axis);
    let (channels, pixels) = inner.split_at(inner.len().min(1));
    let (images, channels, pixels) = (size(outer), size(channels), size(pixels));
    let padded = channels.div_ceil(layout.lanes()).saturating_mul(layout.lanes());
    let together = if layout.has_channels_last() { padded } else { layout.lanes() };
    let place = move |index: usize| {
        let (image, channel, pixel) = (index / pixels / channels, index / pixels % channels, index % pixels);
        (image * padded + channel / together * together) * pixels + pixel * together + channel % together
    };
    Ok(((0..size(shape)).map(place), images.saturating_mul(padded).saturating_mul(pixels)))
}

/// Returns the type and the bytes that the engine takes.
pub(super) fn encode(format: &IoFormat, tensor: Tensor) -> Result<(DType, Vec<u8>)> {
    let tensor = match (format.scale, format.io_type) {
        (Some(scale), _) => {
            let steps = |value: f64| (value / f64::from(scale)).round_ties_even().clamp(-128.0, 127.0);
            Tensor::from_values(DType::Int8, tensor.shape().into(), tensor.values().map(steps))?
        }
        (None, Some(io_type)) => tensor.into_dtype(io_type.dtype())?,
        (None, None) => tensor,
    };
    let width = tensor.dtype().width().unwrap_or(1);
    let (places, count) = places(format.layout, tensor.shape())?;
    let mut bytes = vec![0; count * width];
    for (place, element) in places.zip(tensor.bytes().chunks(width)) {
        bytes[place * width..][..width].copy_from_slice(element);
    }
    Ok((tensor.dtype(), bytes))
}

/// Makes a row-major tensor of the bytes that the engine gave.
pub(super) fn in_row_order(layout: Layout, dtype: DType, shape: Vec<u64>, bytes: &[u8]) -> Result<Tensor> {
    let width = dtype.width().unwrap_or(1);
    let (places, count) = places(layout, &shape)?;
    if count.checked_mul(width) != Some(bytes.len()) {
        fail!(
            WrongOutputs,
            "{} bytes do not make a {dtype} tensor of shape {shape:?} in {layout}",
            bytes.len()
        );
    }
    Tensor::new(dtype, shape, places.flat_map(|place| &bytes[place * width..][..width]).copied().collect())
}

/// Turns steps of INT8 into the values that they stand for.
pub(super) fn rescale(format: &IoFormat, tensor: Tensor) -> Result<Tensor> {
    let Some(scale) = format.scale else { return Ok(tensor) };
    Tensor::from_values(
        DType::Float32,
        tensor.shape().into(),
        tensor.values().map(|steps| steps * f64::from(scale)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::io_format::IoType;

    fn counting(shape: &[u64]) -> Tensor {
        let values = (1..=shape.iter().product::<u64>()).map(|value| value as f64);
        Tensor::from_values(DType::Uint8, shape.into(), values).unwrap()
    }

    #[test]
    fn elements_lie_where_tensorrt_documents_them() {
        let arranged =
            |layout| encode(&IoFormat { layout, ..Default::default() }, counting(&[1, 3, 1, 2])).unwrap().1;
        assert_eq!(arranged(Layout::Chw), [1, 2, 3, 4, 5, 6]);
        assert_eq!(arranged(Layout::Hwc), [1, 3, 5, 2, 4, 6]);
        assert_eq!(arranged(Layout::Chw2), [1, 3, 2, 4, 5, 0, 6, 0]);
        assert_eq!(arranged(Layout::Hwc8), [1, 3, 5, 0, 0, 0, 0, 0, 2, 4, 6, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn every_layout_comes_back_as_it_went() {
        for &layout in Layout::KNOWN {
            let tensor = counting(&[2, 5, 3, 2, 3]);
            let (dtype, bytes) = encode(&IoFormat { layout, ..Default::default() }, tensor.clone()).unwrap();
            assert_eq!(
                in_row_order(layout, dtype, tensor.shape().into(), &bytes).unwrap(),
                tensor,
                "{layout}"
            );
            assert!(in_row_order(layout, dtype, tensor.shape().into(), &bytes[1..]).is_err());
        }
    }

    #[test]
    fn int8_is_rounded_and_clipped_by_its_scale() {
        let format = IoFormat { io_type: Some(IoType::Int8), layout: Layout::Chw, scale: Some(0.5) };
        let tensor = Tensor::from_values(DType::Float32, vec![3], [1.3, -500.0, 500.0].into_iter()).unwrap();
        let (dtype, bytes) = encode(&format, tensor).unwrap();
        let back = rescale(&format, Tensor::new(dtype, vec![3], bytes).unwrap()).unwrap();
        assert_eq!(back.values().collect::<Vec<_>>(), [1.5, -64.0, 63.5]);
    }
}
