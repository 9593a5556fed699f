//! Writes a small ONNX model: `scores = images × weights`.

#[derive(Clone)]
pub struct Onnx {
    weight: f32,
    pub open_batch: bool,
    pub classes: u64,
    /// Applied to the product.
    pub operator: &'static str,
    pub external_data: Option<&'static str>,
    pub metadata: Vec<(&'static str, &'static str)>,
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn nested(field: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

fn pair(field: u64, (key, value): (&str, &str)) -> Vec<u8> {
    nested(field, [nested(1, key), nested(2, value)].concat())
}

impl Onnx {
    /// Models differ in their first weight alone.
    pub fn new(weight: u8) -> Self {
        Self {
            weight: weight.into(),
            open_batch: false,
            classes: 2,
            operator: "Relu",
            external_data: None,
            metadata: vec![],
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn weights(&self) -> Vec<u8> {
        (0..4 * self.classes)
            .flat_map(|index| if index == 0 { self.weight } else { index as f32 }.to_le_bytes())
            .collect()
    }

    fn value(&self, field: u64, name: &str, width: u64) -> Vec<u8> {
        let batch = if self.open_batch { nested(2, "batch") } else { number(1, 1) };
        let shape = [nested(1, batch), nested(1, number(1, width))].concat();
        nested(
            field,
            [nested(1, name), nested(2, nested(1, [number(1, 1), nested(2, shape)].concat()))].concat(),
        )
    }

    pub fn bytes(&self) -> Vec<u8> {
        let length = self.weights().len().to_string();
        let data = match self.external_data {
            Some(location) => {
                [pair(13, ("location", location)), pair(13, ("length", &length)), number(14, 1)].concat()
            }
            None => nested(9, self.weights()),
        };
        let graph = [
            nested(
                1,
                [nested(1, "images"), nested(1, "weights"), nested(2, "product"), nested(4, "MatMul")]
                    .concat(),
            ),
            nested(1, [nested(1, "product"), nested(2, "scores"), nested(4, self.operator)].concat()),
            nested(2, "graph"),
            nested(
                5,
                [number(1, 4), number(1, self.classes), number(2, 1), nested(8, "weights"), data].concat(),
            ),
            self.value(11, "images", 4),
            self.value(12, "scores", self.classes),
        ];
        let metadata = self.metadata.iter().flat_map(|entry| pair(14, *entry)).collect();
        [number(1, 8), nested(7, graph.concat()), nested(8, number(2, 13)), metadata].concat()
    }
}

/// Any small graph without weights. A tensor is `name:type:1x3xN` with ONNX's number for the type, and a node is
/// `name Operator input,input output`.
pub fn graph(inputs: &[&str], nodes: &[&str], outputs: &[&str]) -> Vec<u8> {
    let tensor = |field: u64, spec: &str| {
        let parts: Vec<_> = spec.split(':').collect();
        let dimension = |size: &str| nested(1, size.parse().map_or(nested(2, size), |size| number(1, size)));
        let shape =
            parts.get(2).map(|sizes| nested(2, sizes.split('x').flat_map(dimension).collect::<Vec<_>>()));
        let kind = [number(1, parts[1].parse().unwrap()), shape.unwrap_or_default()].concat();
        nested(field, [nested(1, parts[0]), nested(2, nested(1, kind))].concat())
    };
    let node = |spec: &&str| {
        let [name, operator, inputs, output] = spec.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{spec}")
        };
        let (domain, operator) = operator.split_once("::").unwrap_or(("", operator));
        let inputs = inputs.split(',').flat_map(|input| nested(1, input)).collect();
        nested(
            1,
            [inputs, nested(2, output), nested(3, name), nested(4, operator), nested(7, domain)].concat(),
        )
    };
    let graph = (nodes.iter().flat_map(node).chain(nested(2, "graph")))
        .chain(inputs.iter().flat_map(|spec| tensor(11, spec)))
        .chain(outputs.iter().flat_map(|spec| tensor(12, spec)));
    [number(1, 8), nested(7, graph.collect::<Vec<_>>()), nested(8, number(2, 13))].concat()
}
