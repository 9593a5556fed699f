//! NumPy's `.npy` and `.npz` files.
//!
//! The `npyz` crate is not used. It refuses headers that NumPy and Stoker 0.1.0 take (the byte orders `=`
//! and `|` for floats), and its count of the elements overflows on a hostile shape.

use super::tensor::{DType, Tensor};
use crate::base::{AtPath, Bytes, Result, text};
use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::path::Path;
use zip::write::SimpleFileOptions;

pub const SIZE_LIMIT: u64 = 256 << 20;
const ARRAY_LIMIT: usize = 10_000;
/// NumPy itself reads no header beyond 10,000 bytes unless it is told to.
const HEADER_LIMIT: usize = 64 << 10;

/// A file's arrays with their names. That of an `.npy` file has none.
pub type Arrays = Vec<(Option<String>, Tensor)>;

pub fn read(path: &Path) -> Result<Arrays> {
    super::refuse_stand_in(path).at(path)?;
    parse(text::read_bytes(path, SIZE_LIMIT)?).at(path)
}

pub fn parse(bytes: Vec<u8>) -> Result<Arrays> {
    if bytes.starts_with(b"PK") { archive(&bytes) } else { array(bytes).map(|tensor| vec![(None, tensor)]) }
}

/// An `.npz` file of tensors whose types NumPy has.
pub(crate) fn archive_of(tensors: &BTreeMap<String, Tensor>) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in tensors {
        let (dtype, sizes) =
            (tensor.dtype(), text::join(tensor.shape().iter().map(|size| format!("{size},")), ""));
        let descr = format!("<{:.1}{}", dtype.to_string(), dtype.width().unwrap_or(1));
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes})}}\n");
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), options).map_err(std::io::Error::from)?;
        for part in [
            b"\x93NUMPY\x01\x00",
            &(header.len() as u16).to_le_bytes()[..],
            header.as_bytes(),
            tensor.bytes(),
        ] {
            archive.write_all(part)?;
        }
    }
    Ok(archive.finish().map_err(std::io::Error::from)?.into_inner())
}

fn archive(bytes: &[u8]) -> Result<Arrays> {
    let damaged = |cause: &dyn std::fmt::Display| error!(InvalidSample, "not a readable .npz file: {cause}");
    // The zip reader lists every entry in memory before it can be asked how many there are.
    if bytes.windows(4).filter(|mark| mark == b"PK\x01\x02").nth(ARRAY_LIMIT).is_some() {
        fail!(TooLarge, "it holds over {ARRAY_LIMIT} arrays");
    }
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|cause| damaged(&cause))?;
    let mut room = SIZE_LIMIT;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(|cause| damaged(&cause))?;
        let (name, size) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size());
        room = (room.checked_sub(size))
            .ok_or_else(|| error!(TooLarge, "its arrays take more than {}", Bytes(SIZE_LIMIT)))?;
        let mut bytes = Vec::new();
        // Asking for one byte more reaches the checksum, or shows that the stated size is a lie.
        entry.take(size + 1).read_to_end(&mut bytes).map_err(|cause| damaged(&cause))?;
        if bytes.len() as u64 != size {
            return Err(damaged(&"an entry does not have the size that it states"));
        }
        let tensor = array(bytes).map_err(|error| error.about(text::excerpt(&name)))?;
        arrays.push((Some(name.strip_suffix(".npy").unwrap_or(&name).into()), tensor));
    }
    Ok(arrays)
}

fn array(mut bytes: Vec<u8>) -> Result<Tensor> {
    let (header, data) =
        split(&bytes).ok_or_else(|| error!(InvalidSample, "not a NumPy file; write it with numpy.save"))?;
    if header.len() > HEADER_LIMIT {
        fail!(TooLarge, "its header is longer than {}", Bytes(HEADER_LIMIT as u64));
    }
    let header = super::python_literal::parse(&String::from_utf8_lossy(header)).unwrap_or_default();
    let descr = header["descr"].as_str().unwrap_or_default();
    let shape: Option<Vec<_>> =
        header["shape"].as_array().and_then(|sizes| sizes.iter().map(|size| size.as_u64()).collect());
    let (Some(dtype), Some(shape)) = (descr.get(1..).and_then(dtype), shape) else {
        fail!(InvalidSample, "only arrays of plain numbers can be samples, not {:?}", text::excerpt(descr));
    };
    Tensor::check_size(dtype, &shape, data.len() as u64)?;
    let width = dtype.width().unwrap_or(1);
    if header["fortran_order"] == true {
        bytes = row_major(data, &shape, width);
    } else {
        bytes.drain(..bytes.len() - data.len());
    }
    if descr.starts_with('>') {
        bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
    }
    Tensor::new(dtype, shape, bytes)
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match bytes.strip_prefix(b"\x93NUMPY")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    rest.split_at_checked(length as usize)
}

fn dtype(code: &str) -> Option<DType> {
    let kind = match code.get(..1)? {
        "b" => return (code == "b1").then_some(DType::Bool),
        "f" => "float",
        "i" => "int",
        "u" => "uint",
        _ => return None,
    };
    format!("{kind}{}", u32::from(code.get(1..)?.parse::<u8>().ok()?) * 8).parse().ok()
}

/// `numpy.save` keeps a transposed array in column-major order.
fn row_major(data: &[u8], shape: &[u64], width: usize) -> Vec<u8> {
    let source_of = |index: usize| {
        let (mut rest, mut source) = (index, 0);
        for size in shape.iter().rev().map(|size| *size as usize) {
            source = source * size + rest % size;
            rest /= size;
        }
        source * width
    };
    (0..data.len() / width).map(source_of).flat_map(|start| &data[start..start + width]).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
    }

    #[test]
    fn transposed_and_big_endian_arrays_read_in_row_order() {
        let data = [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6];
        let tensor =
            array(file("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n", &data)).unwrap();
        assert_eq!(tensor.values().collect::<Vec<_>>(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    }

    #[test]
    fn pickles_and_cut_files_are_refused() {
        assert!(array(file("{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", &[0; 8])).is_err());
        assert!(array(file("{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }", &[0; 8])).is_err());
    }
}
