"""The models that the GPU checks and benchmarks build."""

import warnings

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from rig import HOME


def resnet18(seed):
    """Random weights, batch 8. Returns the model and a sample."""
    import torch
    import torchvision

    torch.manual_seed(seed)
    model, sample = HOME / f"resnet18-{seed}.onnx", HOME / f"resnet18-{seed}.npy"
    images, network = torch.randn(8, 3, 224, 224), torchvision.models.resnet18().eval()
    # Untrained biases are all equal, and the exporter turns such twins into Identity nodes.
    for name, values in network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(values, std=0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            images,
            model,
            input_names=["images"],
            output_names=["scores"],
            opset_version=13,
            dynamo=False,
        )
    np.save(sample, images.numpy())
    return model, sample


def save(name, nodes, inputs, outputs, weights):
    weights = [numpy_helper.from_array(values, key) for key, values in weights.items()]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(*spec) for spec in inputs],
        [helper.make_tensor_value_info(*spec) for spec in outputs],
        weights,
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), HOME / f"{name}.onnx"
    )
    return HOME / f"{name}.onnx"


def classifier(name, seed, batch=1):
    nodes = [
        helper.make_node("Conv", ["images", "w"], ["features"], pads=[1] * 4),
        helper.make_node("Relu", ["features"], ["active"]),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["scores"]),
    ]
    weights = {"w": np.random.default_rng(seed).normal(0, 0.1, (32, 32, 3, 3)).astype("f")}
    return save(
        name,
        nodes,
        [("images", TensorProto.FLOAT, [batch, 32, 32, 32])],
        [("scores", TensorProto.FLOAT, [batch, 32])],
        weights,
    )


def to_uint8(name):
    cast = helper.make_node("Cast", ["levels"], ["mask"], to=TensorProto.UINT8)
    return save(name, [cast], [("levels", TensorProto.FLOAT, [1, 256])], [("mask", TensorProto.UINT8, [1, 256])], {})


def quantised(name):
    def round_trip(source, target):
        return [
            helper.make_node("QuantizeLinear", [source, "scale", "zero"], [target + "8"]),
            helper.make_node("DequantizeLinear", [target + "8", "scale", "zero"], [target]),
        ]

    nodes = [
        *round_trip("images", "x"),
        *round_trip("w", "k"),
        helper.make_node("Conv", ["x", "k"], ["features"], kernel_shape=[1, 1]),
    ]
    weights = {
        "scale": np.array(1 / 127, "f"),
        "zero": np.array(0, "i1"),
        "w": np.random.default_rng(1).normal(0, 0.1, (32, 32, 1, 1)).astype("f"),
    }
    shape = [1, 32, 32, 32]
    return save(name, nodes, [("images", TensorProto.FLOAT, shape)], [("features", TensorProto.FLOAT, shape)], weights)


def lookup(name):
    """Takes INT64, which TensorRT 8 narrows, and gives an output whose shape depends on the data."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["values"]),
        helper.make_node("NonZero", ["values"], ["found"]),
    ]
    outputs = [("values", TensorProto.FLOAT, ["length"]), ("found", TensorProto.INT64, [1, "count"])]
    return save(
        name, nodes, [("ids", TensorProto.INT64, ["length"])], outputs, {"table": np.array([0, 1.5, 0, -2], "f")}
    )


def sample(name, values):
    np.save(HOME / f"{name}.npy", values)
    return HOME / f"{name}.npy"


def images(name, batch=1):
    return sample(name, np.random.default_rng(7).uniform(-1, 1, (batch, 32, 32, 32)).astype("f"))
