"""Attention masks, which stand for minus infinity with a number far beyond FP16.

In FP16 such a number becomes infinite, and the usual `(1 - mask) * number` gives NaN. Keeping every attention in
FP32 would cure that at a high price. A smaller number does so for nothing, as it leaves the softmax the same.
"""

from typing import Dict, List, Set, Tuple

import numpy
from onnx import NodeProto, TensorProto, numpy_helper

from . import graphs, running
from .model import Model
from .running import Sample
from .weights import Array

HUGE = 1e9
# BERT's own choice. Several of them can be added within FP16.
SOFT = -10000.0
# These hand an input's values on, more or less as they are.
CARRIERS = {
    *("Add", "Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Max", "Mul", "Reshape", "Slice"),
    *("Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
}


def is_huge(values: Array) -> Array:
    return numpy.isfinite(values) & (values <= -HUGE)


def ends_in_softmax(start: str, readers: Dict[str, List[NodeProto]], outputs: Set[str], floats: Set[str]) -> bool:
    waiting, seen = [start], {start}
    while waiting:
        tensor = waiting.pop()
        if tensor in outputs or tensor not in floats:
            return False
        for node in readers.get(tensor, []):
            if node.op_type in CARRIERS:
                waiting += set(node.output) - seen
                seen.update(node.output)
            elif node.op_type not in ("Softmax", "Shape"):
                return False
    return True


def holders(model: Model) -> List[Tuple[str, TensorProto]]:
    """Each constant, under the name that nodes read it by."""
    filled = [node for node in model.nodes() if node.op_type == "ConstantOfShape" and node.attribute]
    return [*model.constants().items(), *((node.output[0], node.attribute[0].t) for node in filled)]


def soften(model: Model, samples: List[Sample]) -> Tuple[Model, int]:
    """Returns the model to go on with, and how many of its constants were changed."""
    soft, count = model.copy(), 0
    readers, floats = graphs.readers(soft.graph), soft.floats()
    outputs = {value.name for graph in graphs.all_graphs(soft.graph) for value in graph.output}
    for name, tensor in holders(soft):
        values = soft.store.values(tensor) if name in floats else numpy.zeros(0)
        if is_huge(values).any() and ends_in_softmax(name, readers, outputs, floats):
            softer = numpy.where(is_huge(values), numpy.float32(SOFT), values)
            is_weight = name == tensor.name
            tensor.CopyFrom(soft.store.add(name, softer) if is_weight else numpy_helper.from_array(softer))
            count += 1
    if count and samples and not running.has_plugins(model):
        for before, after in zip(running.run(model, samples), running.run(soft, samples)):
            if not all(numpy.allclose(before[name], after[name], rtol=1e-4, atol=1e-6) for name in before):
                return model, 0
    return soft, count
