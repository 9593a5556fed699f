//! A model of one convolution, with a sample and the outputs that it must give.

const CHANNELS: usize = 4;
const SIDE: usize = 8;
const PIXELS: usize = SIDE * SIDE;
const SHAPE: [usize; 4] = [1, CHANNELS, SIDE, SIDE];

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn nested(field: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.as_ref().len()), bytes.as_ref()].concat()
}

fn little_endian(values: impl Iterator<Item = f32>) -> Vec<u8> {
    values.flat_map(f32::to_le_bytes).collect()
}

/// Quarters and small whole numbers, which every precision holds exactly.
fn weight(version: usize, index: usize) -> f32 {
    ((index * version) % 5) as f32 / 4.0
}

fn input(index: usize) -> f32 {
    (index % 7) as f32 - 3.0
}

/// The field numbers are those of `onnx.proto`.
pub fn onnx(version: usize) -> Vec<u8> {
    let shape = SHAPE.map(|size| nested(1, number(1, size))).concat();
    let float_tensor = nested(2, nested(1, [number(1, 1), nested(2, shape)].concat()));
    let value = |field, name: &str| nested(field, [nested(1, name), float_tensor.clone()].concat());
    let weights = [
        [CHANNELS, CHANNELS, 1, 1].map(|size| number(1, size)).concat(),
        number(2, 1),
        nested(8, "weights"),
        nested(9, little_endian((0..CHANNELS * CHANNELS).map(|index| weight(version, index)))),
    ];
    let node = [nested(1, "x"), nested(1, "weights"), nested(2, "y"), nested(4, "Conv")];
    let graph = [
        nested(1, node.concat()),
        nested(2, "selftest"),
        nested(5, weights.concat()),
        value(11, "x"),
        value(12, "y"),
    ];
    // IR 6 and opset 11, which TensorRT 7.1 reads.
    [number(1, 6), nested(7, graph.concat()), nested(8, number(2, 11))].concat()
}

fn npy(value: impl Fn(usize) -> f32) -> Vec<u8> {
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': (1, {CHANNELS}, {SIDE}, {SIDE}), }}\n");
    let values = little_endian((0..CHANNELS * PIXELS).map(value));
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &values].concat()
}

pub fn sample() -> Vec<u8> {
    npy(input)
}

pub fn expected(version: usize) -> Vec<u8> {
    npy(|index| {
        let (channel, pixel) = (index / PIXELS, index % PIXELS);
        (0..CHANNELS)
            .map(|from| weight(version, channel * CHANNELS + from) * input(from * PIXELS + pixel))
            .sum()
    })
}
