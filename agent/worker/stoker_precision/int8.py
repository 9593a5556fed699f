"""Adds quantise and dequantise nodes where TensorRT fuses them: symmetric, and for weights by output channel."""

from typing import Dict, List, Optional, Set

import numpy
from onnx import NodeProto, helper

from . import graphs, rules
from .calibration import LEVELS
from .model import Model
from .weights import Array


def channel_axis(node: NodeProto, rank: int) -> Optional[int]:
    """The axis of a node's weights that its output channels lie along; None if it is not to be quantised."""
    if node.op_type == "Conv":
        return 0
    if node.op_type == "Gemm":
        return 1 - graphs.integer(node, "transB", 0)
    is_plain_product = node.op_type == "MatMul" and rank == 2
    return (
        1 if is_plain_product or (node.op_type == "ConvTranspose" and graphs.integer(node, "group", 1) == 1) else None
    )


def lacks_kernel(node: NodeProto, readers: Dict[str, List[NodeProto]]) -> bool:
    """TensorRT 8 fuses a grouped convolution with the sum after it, and then has no INT8 kernel for the two."""
    followers = [reader.op_type for reader in readers.get(node.output[0], [])]
    return followers in (["Add"], ["Sum"]) and graphs.integer(node, "group", 1) > 1


def candidates(model: Model, scales: Dict[str, float]) -> List[str]:
    """The products of a calibrated activation and constant weights, in their order."""
    constants, readers, found = model.constants(), graphs.readers(model.graph), []
    for node in model.graph.node:
        if node.op_type in rules.PRODUCTS and node.input[0] in scales and node.input[-1:] != node.input[:1]:
            shape = constants[node.input[1]].dims if node.input[1] in constants else None
            axis = None if shape is None else channel_axis(node, len(shape))
            # One channel gains nothing, and is often a weighted sum that gives coordinates.
            if shape is not None and axis is not None and shape[axis] > 1 and not lacks_kernel(node, readers):
                found.append(node.name)
    return found


class Quantiser:
    def __init__(self, model: Model, scales: Dict[str, float]) -> None:
        self.model, self.scales = model, scales
        self.names, self.constants = model.names(), model.constants()
        self.nodes: List[NodeProto] = []
        self.activations: Dict[str, str] = {}

    def round_trip(self, name: str, scale: Array, **axis: int) -> str:
        scale = numpy.asarray(scale, numpy.float32)
        parameters = [
            self.model.add_constant(self.names.fresh(f"{name}_scale"), scale),
            self.model.add_constant(self.names.fresh(f"{name}_zero"), numpy.zeros(scale.shape, numpy.int8)),
        ]
        for operator, suffix in (("QuantizeLinear", "int8"), ("DequantizeLinear", "fp32")):
            source, name = name, self.names.fresh(f"{name}_{suffix}")
            node = helper.make_node(operator, [source, *parameters], [name], self.names.fresh(f"make_{name}"))
            node.attribute.extend(helper.make_attribute(key, value) for key, value in axis.items())
            self.nodes.append(node)
        return name

    def activation(self, name: str) -> str:
        if name not in self.activations:
            self.activations[name] = self.round_trip(name, self.scales[name])
        return self.activations[name]

    def weights(self, node: NodeProto) -> str:
        values = self.model.store.values(self.constants[node.input[1]])
        axis = channel_axis(node, values.ndim) or 0
        largest = numpy.abs(numpy.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(axis=1)
        # TensorRT 8 cannot quantise one constant twice, and refuses a scale of zero.
        own = self.model.add_constant(self.names.fresh(node.input[1]), values)
        return self.round_trip(own, numpy.maximum(largest, 1e-12) / LEVELS, axis=axis)


def convert(model: Model, scales: Dict[str, float], chosen: Set[str]) -> Model:
    converted = model.copy()
    quantiser = Quantiser(converted, scales)
    convolved = {node.output[0] for node in converted.graph.node if node.name in chosen and node.op_type == "Conv"}
    for node in converted.graph.node:
        if node.name in chosen:
            node.input[0], node.input[1] = quantiser.activation(node.input[0]), quantiser.weights(node)
        elif node.op_type == "Add" and convolved.intersection(node.input):
            # With the shortcut in INT8, the sum fuses into the convolution.
            shortcut = 1 if node.input[0] in convolved else 0
            if node.input[shortcut] in scales:
                node.input[shortcut] = quantiser.activation(node.input[shortcut])
        quantiser.nodes.append(node)
    graphs.replace(converted.graph.node, quantiser.nodes)
    converted.prune()
    return converted


def worth_fp16(quantised: Model, lowered: Set[str]) -> Set[str]:
    """Those of `lowered` that are joined to a product in FP16. Casts among INT8 layers would only stop their fusion."""
    writers, readers = graphs.writers(quantised.graph), graphs.readers(quantised.graph)
    dequantised = {name for name, node in writers.items() if node.op_type == "DequantizeLinear"}
    free = {
        node.name: node for node in quantised.nodes() if node.name in lowered and dequantised.isdisjoint(node.input)
    }
    waiting = [node for node in free.values() if node.op_type in rules.PRODUCTS]
    found = {node.name for node in waiting}
    while waiting:
        node = waiting.pop()
        before = [writers[name] for name in node.input if name in writers]
        for neighbour in before + [reader for name in node.output for reader in readers.get(name, [])]:
            if neighbour.name in free and neighbour.name not in found:
                found.add(neighbour.name)
                waiting.append(neighbour)
    return found
