"""Computes beforehand what depends on no input, such as a table of positions.

It is then computed in FP32 whatever the builder does.
"""

from typing import Set

import numpy
from onnx import ValueInfoProto, shape_inference

from . import graphs, running
from .model import Model

# A result larger than this, and than the largest weight, would only make the download grow.
ELEMENTS = 1 << 20
RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


def with_fixed_sizes(model: Model) -> Model:
    """Exporters read even a fixed dimension with Shape and Gather. Here it becomes a constant."""
    # The shapes that an exporter wrote down may be older than the inputs'.
    bare = model.with_outputs([])
    del bare.graph.value_info[:]
    inferred = shape_inference.infer_shapes(bare.proto, data_prop=True).graph
    shapes = {value.name: value.type.tensor_type.shape.dim for value in (*inferred.input, *inferred.value_info)}
    fixed, nodes = model.copy(), []
    constants, writers = fixed.constants(), graphs.writers(fixed.graph)
    outputs = {value.name for value in fixed.graph.output}
    for node in fixed.graph.node:
        source = writers.get(node.input[0]) if node.op_type == "Gather" and node.input[1] in constants else None
        if source and source.op_type == "Shape" and not source.attribute and node.output[0] not in outputs:
            sizes = numpy.array([size.dim_value for size in shapes.get(source.input[0], [])], numpy.int64)
            chosen = sizes[fixed.store.values(constants[node.input[1]])] if sizes.size else numpy.zeros(1)
            if (chosen > 0).all():
                fixed.add_constant(node.output[0], chosen)
                continue
        nodes.append(node)
    graphs.replace(fixed.graph.node, nodes)
    used = graphs.used_in(fixed.graph)
    graphs.replace(fixed.graph.node, (node for node in nodes if node.op_type != "Shape" or node.output[0] in used))
    return fixed


def fold(model: Model) -> Model:
    model = with_fixed_sizes(model)
    constants, types = model.constants(), model.types()
    known, outputs = set(constants), {value.name for value in model.graph.output}
    nodes = []
    for node in model.graph.node:
        is_plain = model.schema(node) and not graphs.subgraphs(node) and not node.op_type.startswith(RANDOM)
        if is_plain and known.issuperset(graphs.reads(node)) and all(name in types for name in node.output):
            known.update(node.output)
            nodes.append(node)
    names = {node.name for node in nodes}
    read: Set[str] = set().union(*(graphs.reads(node) for node in model.graph.node if node.name not in names))
    wanted = sorted((known & read) - outputs - set(constants))
    if not wanted:
        return model

    part = model.copy()
    graphs.replace(part.graph.node, nodes)
    graphs.replace(part.graph.input, [])
    graphs.replace(part.graph.output, (ValueInfoProto(name=name) for name in wanted))
    part.prune()
    (results,) = running.run(part, [{}])

    folded = model.copy()
    limit = max([ELEMENTS, *(int(numpy.prod(tensor.dims)) for tensor in constants.values())])
    small = {name for name in wanted if results[name].size <= limit}
    # A node with several outputs goes only if none of them is needed any more.
    needed, kept = outputs | (read - small), []
    for node in reversed(folded.graph.node):
        if node.name not in names or needed.intersection(node.output):
            kept.append(node)
            needed |= graphs.reads(node) - small
    for name in sorted(small.difference(*(node.output for node in kept))):
        folded.add_constant(name, results[name])
    graphs.replace(folded.graph.node, reversed(kept))
    folded.prune()
    return folded


def froze_a_mask(model: Model, folded: Model) -> bool:
    """Whether something that was computed, and is added just before a softmax, has become a constant."""
    frozen, writers = set(folded.constants()).difference(model.constants()), graphs.writers(folded.graph)
    sources = (writers.get(node.input[0]) for node in folded.graph.node if node.op_type == "Softmax")
    return any(source and source.op_type == "Add" and frozen.intersection(source.input) for source in sources)
