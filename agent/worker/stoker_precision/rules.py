"""Which nodes FP16 is good for, and which must be kept in FP32."""

from enum import Enum
from typing import Dict, Iterator, Set

import numpy
from onnx import NodeProto

from . import graphs, masks
from .model import Model

FP16_LARGEST = 65504.0
FP16_SMALLEST_NORMAL = 2.0**-14
FP16_LARGEST_EXACT_INTEGER = 2048.0
# A quarter of FP16's range, as other inputs will go higher than the samples.
ACTIVATION_LIMIT = 16384.0
# Constants with more elements than this are weights, not parameters of index arithmetic.
WEIGHT_ELEMENTS = 1024
PRODUCTS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
ARITHMETIC = {"Add", "Cast", "Cos", "Div", "Exp", "Floor", "Log", "Mul", "Pow", "Sin", "Sqrt", "Sub"}
COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
SUMS_OF_SQUARES = {"LpNormalization", "ReduceL2", "ReduceSumSquare"}


class Reason(Enum):
    ASKED = "asked"
    OVERFLOW = "overflow"
    UNDERFLOW = "underflow"
    WHOLE_NUMBERS = "whole_numbers"
    NORMALISATION = "normalisation"
    SENSITIVE = "sensitive"


def approximate_nodes(model: Model) -> Set[str]:
    """The nodes that work on float inputs or weights. The others compute shapes and indices, which must be exact."""
    floats = model.floats()
    weights = {name for name, tensor in model.constants().items() if numpy.prod(tensor.dims) > WEIGHT_ELEMENTS}
    inputs = {value.name for graph in graphs.all_graphs(model.graph) for value in graph.input}
    reached, nodes = (weights | inputs) & floats, set()
    for node in model.nodes():
        if reached & graphs.reads(node) or node.op_type in PRODUCTS:
            nodes.add(node.name)
            reached.update(floats.intersection(node.output))
    return nodes


def constant_peaks(model: Model) -> Dict[str, float]:
    """Also for the tensors that hand on a stand-in for infinity, which the samples may never have selected."""
    found: Dict[str, float] = {}
    stand_ins, floats = set(), model.floats()
    for name, tensor in masks.holders(model):
        if name in floats:
            values = model.store.values(tensor)
            found[name] = float(numpy.abs(values[numpy.isfinite(values)]).max(initial=0))
            if masks.is_huge(values).any():
                stand_ins.add(name)
    for node in model.nodes():
        if node.op_type in masks.CARRIERS and stand_ins.intersection(node.input):
            for name in floats.intersection(node.output):
                found[name] = max(found[source] for source in stand_ins.intersection(node.input))
                stand_ins.add(name)
    return found


def normalisations(model: Model) -> Iterator[NodeProto]:
    """The nodes from a square to the division by its root. Squares overflow first, and an epsilon underflows."""
    readers, constants = graphs.readers(model.graph), model.constants()
    steps = [{"ReduceMean", "ReduceSum"}, {"Add", "Clip", "Max"}, {"Sqrt"}, {"Div", "Reciprocal"}]
    for node in model.nodes():
        exponent = constants.get(node.input[1]) if node.op_type == "Pow" else None
        is_square = exponent is not None and bool((model.store.values(exponent) == 2).all())
        if node.op_type in SUMS_OF_SQUARES:
            yield node
        elif is_square or (node.op_type == "Mul" and node.input[0] == node.input[1]):
            chain = [node]
            for step in steps:
                chain += [reader for reader in readers.get(chain[-1].output[0], []) if reader.op_type in step][:1]
            if any(link.op_type in steps[0] for link in chain):
                yield from chain


def whole_numbers(model: Model, peaks: Dict[str, float]) -> Iterator[NodeProto]:
    """Arithmetic on large integers that were cast to floats, such as the indices from a TopK."""
    floats, approximate = model.floats(), approximate_nodes(model)
    large: Set[str] = set()
    for node in model.nodes():
        from_integer = node.op_type == "Cast" and node.input[0] not in floats
        starts = from_integer and peaks.get(node.output[0], 0) > FP16_LARGEST_EXACT_INTEGER
        if starts or large.intersection(node.input):
            yield node
            if node.name not in approximate:
                large.update(floats.intersection(node.output))


def positions(model: Model) -> Iterator[NodeProto]:
    """Arithmetic on counted positions. Rounding moves a position into another bucket, or turns its angle."""
    floats, approximate = model.floats(), approximate_nodes(model)
    counted: Set[str] = set()
    for node in model.nodes():
        follows = counted.intersection(node.input) and node.op_type not in ("Shape", "Size")
        # A mask is counted too, but holds no positions.
        is_mask = node.op_type in COMPARISONS
        if node.name not in approximate and not is_mask and (follows or node.op_type in ("CumSum", "Range")):
            counted.update(node.output)
            if node.op_type in ARITHMETIC and floats.issuperset(node.output):
                yield node


def biases(model: Model) -> Dict[str, Set[str]]:
    """What each node adds to a product's channels. A single number is left out, as it may be an epsilon."""
    vectors = {name for name, tensor in model.constants().items() if numpy.prod(tensor.dims) > 1}
    products = {node.output[0] for node in model.nodes() if node.op_type in PRODUCTS}
    found = {}
    for node in model.nodes():
        if node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            found[node.name] = vectors.intersection(node.input[2:])
        elif node.op_type == "Add" and products.intersection(node.input):
            found[node.name] = vectors.intersection(node.input)
    return found


def out_of_range(model: Model, activations: Dict[str, float]) -> Dict[str, Reason]:
    constants, found = constant_peaks(model), {}
    too_large = {name for name, peak in constants.items() if peak > FP16_LARGEST}
    too_large |= {name for name, peak in activations.items() if peak > ACTIVATION_LIMIT}
    too_small = {name for name, peak in {**constants, **activations}.items() if 0 < peak < FP16_SMALLEST_NORMAL}
    # A bias near zero, which attention's keys often have, is lost in the product's own rounding.
    harmless = biases(model)
    for node in model.nodes():
        tensors = {*node.input, *node.output}
        # A bound beyond FP16 is no bound.
        bounds = set(node.input[1:]) if node.op_type == "Clip" else set()
        if (tensors - bounds) & too_large:
            found[node.name] = Reason.OVERFLOW
        elif tensors.difference(harmless.get(node.name, ())) & too_small:
            found[node.name] = Reason.UNDERFLOW
    return found


def choose(model: Model, activations: Dict[str, float]) -> Dict[str, Reason]:
    """The nodes to keep in FP32. Without measured activations, only the constants and the graph's form count."""
    ranged = out_of_range(model, activations)
    return {
        **ranged,
        **{node.name: Reason.WHOLE_NUMBERS for node in (*whole_numbers(model, activations), *positions(model))},
        **{node.name: Reason.NORMALISATION for node in normalisations(model)},
        **{name: reason for name, reason in ranged.items() if reason == Reason.OVERFLOW},
    }
