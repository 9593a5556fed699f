//! Files that people take for an ONNX model.

/// What a file with these first bytes is, and what to do with it.
pub(super) fn explain(head: &[u8]) -> Option<&'static str> {
    let holds = |mark: &[u8]| head.windows(mark.len()).any(|window| window == mark);
    Some(match head {
        [b'P', b'K', 3, 4, ..] if holds(b"data.pkl") || holds(b"/data/") => PYTORCH,
        [0x80, 2..=5, ..] => PYTORCH,
        [b'P', b'K', 3, 4, ..] if holds(b"keras_version") => {
            "a Keras model; convert it to ONNX, as with tf2onnx"
        }
        [b'7', b'z', 0xbc, 0xaf, ..] | [b'R', b'a', b'r', b'!', ..] => {
            "a 7z or RAR archive; unpack it, and give the .onnx file from it"
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive; unpack it, and give the .onnx file from it",
        [0x1f, 0x8b, ..] => "compressed with gzip; unpack it, and give the .onnx file",
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'B', b'Z', b'h', ..] => {
            "compressed with xz, zstd or bzip2; unpack it, and give the .onnx file"
        }
        _ if head.get(257..262) == Some(b"ustar") => {
            "a tar archive; unpack it, and give the .onnx file from it"
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "in ONNX Runtime's own .ort format; give the .onnx file that it was converted from"
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "a TensorFlow Lite model; convert it to ONNX, as with tf2onnx"
        }
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file, as Keras saves; convert it to ONNX, as with tf2onnx",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] | [b'G', b'G', b'U', b'F', ..] => {
            "a safetensors or GGUF file, which holds weights and no graph; export the model to ONNX"
        }
        // A SavedModel starts with its schema's version, 1, where ONNX has an IR version of at least 3.
        [0x08, 1, 0x12, ..] => TENSORFLOW,
        [0x0a, ..] if holds(b"\x12\x0bPlaceholder") || holds(b"\x12\x05Const") => TENSORFLOW,
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
            "a NumPy array; give it with --sample, beside the .onnx file"
        }
        _ => return None,
    })
}

const TENSORFLOW: &str = "a TensorFlow graph or SavedModel; convert it to ONNX, as with tf2onnx";
const PYTORCH: &str =
    "a PyTorch checkpoint; export it to ONNX, with torch.onnx.export or `yolo export format=onnx`";
