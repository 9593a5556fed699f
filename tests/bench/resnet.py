"""Writes timm's trained ResNet-18 as ONNX, without PyTorch."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def read_safetensors(path):
    data = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header, body = json.loads(data[8 : 8 + length]), data[8 + length :]
    return {
        name: np.frombuffer(body[slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in header.items()
        if entry.get("dtype") == "F32"
    }


def write(weights, path):
    """Batch normalisation is folded into the convolutions, as PyTorch's exporter does."""
    nodes, constants = [], []

    def node(operator, inputs, arrays=(), **attributes):
        name = f"{operator}_{len(nodes)}"
        own = [numpy_helper.from_array(array, f"{name}_{index}") for index, array in enumerate(arrays)]
        constants.extend(own)
        nodes.append(helper.make_node(operator, [*inputs, *(each.name for each in own)], [name], name, **attributes))
        return name

    def convolve(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + np.float32(1e-5))
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        arrays = [kernel * scale[:, None, None, None], bias]
        return node("Conv", [x], arrays, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    x = node("Relu", [convolve("images", "conv1", "bn1", 2)])
    x = node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", [convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1)])
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = node("Relu", [node("Add", [convolve(y, f"{block}.conv2", f"{block}.bn2", 1), shortcut])])
    x = node("Flatten", [node("GlobalAveragePool", [x])])
    x = node("Gemm", [x], [weights["fc.weight"], weights["fc.bias"]], transB=1)
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("images", [1, 3, 224, 224]), (x, [1, 1000]))
    ]
    graph = helper.make_graph(nodes, "resnet18", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def with_new_head(weights):
    """Every weight of the head moves a little, as it does in fine-tuning."""
    random = np.random.default_rng(1)
    head = {name: array for name, array in weights.items() if name.startswith("fc.")}
    noise = {name: random.normal(0, array.std() / 10, array.shape) for name, array in head.items()}
    return weights | {name: (array + noise[name]).astype(np.float32) for name, array in head.items()}
