"""Writes a model's precision into its types. Its inputs and outputs stay FP32."""

from typing import Dict, List, Set, Tuple

import numpy
from onnx import GraphProto, NodeProto, TensorProto, helper

from . import graphs, rules
from .model import Model

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# ONNX allows FP16 for these, but TensorRT or onnxruntime may not, or they count, or they depend on a type.
FP32_OPERATORS = {
    *("Bernoulli", "CastLike", "Constant", "ConstantOfShape", "CumSum", "DequantizeLinear", "EyeLike", "If", "Loop"),
    *("Multinomial", "OneHot", "QuantizeLinear", "RandomNormalLike", "RandomUniformLike", "Range", "RoiAlign", "Scan"),
    *("BitCast", "MeanVarianceNormalization", "ScatterElements", "ScatterND"),
}
# The names under which a tensor exists in each type, as far as one graph can see.
Versions = Dict[Tuple[str, int], str]


def narrow_inputs(model: Model, node: NodeProto, floats: Set[str]) -> List[int]:
    """The positions of the inputs that become FP16 with the node. A Resize's scales, for one, do not."""
    schema = model.schema(node)
    if schema is None or node.op_type in FP32_OPERATORS:
        return []
    takes_half = {
        rule.type_param_str for rule in schema.type_constraints if "tensor(float16)" in rule.allowed_type_strs
    }
    formal = [schema.inputs[min(position, len(schema.inputs) - 1)] for position in range(len(node.input))]
    count = 1 if node.op_type == "Resize" else len(node.input)
    return [at for at in range(count) if node.input[at] in floats and formal[at].type_str in takes_half]


def candidates(model: Model) -> List[str]:
    """The nodes that can run in FP16, in their order."""
    types, floats, approximate = model.types(), model.floats(), rules.approximate_nodes(model)

    def can(node: NodeProto) -> bool:
        narrowed = narrow_inputs(model, node, floats)
        is_typed = all(name in types for name in (*node.input, *node.output) if name)
        # A Pow of integers has a float exponent, and the statistics of a normalisation have a type of their own.
        is_odd = (node.op_type == "Pow" and 0 not in narrowed) or (
            node.op_type.endswith("Normalization") and len(node.output) > 1
        )
        return bool(narrowed) and is_typed and not is_odd

    return [node.name for node in model.nodes() if node.name in approximate and can(node)]


class Converter:
    def __init__(self, model: Model, lowered: Set[str], simulate: bool) -> None:
        self.model, self.lowered, self.simulate = model, lowered, simulate
        self.floats, self.names, self.constants = model.floats(), model.names(), model.constants()
        self.halves: Dict[str, str] = {}

    def cast(self, nodes: List[NodeProto], source: str, target: str, kind: int) -> str:
        nodes.append(helper.make_node("Cast", [source], [target], self.names.fresh(f"cast_{target}"), to=kind))
        return target

    def half_constant(self, name: str) -> str:
        if name not in self.halves:
            values = self.model.store.values(self.constants[name])
            bounded = numpy.where(numpy.isinf(values), values, values.clip(-rules.FP16_LARGEST, rules.FP16_LARGEST))
            self.halves[name] = self.model.add_constant(self.names.fresh(f"{name}_fp16"), bounded.astype(numpy.float16))
        return self.halves[name]

    def version(self, nodes: List[NodeProto], versions: Versions, name: str, kind: int) -> str:
        """A tensor that `versions` does not list is as the original model had it."""
        if (name, kind) in versions:
            return versions[name, kind]
        if kind == FLOAT and (name, HALF) not in versions:
            return name
        if name in self.constants:
            return self.half_constant(name)
        if kind == HALF:
            versions[name, FLOAT] = name
        source = versions[name, FLOAT if kind == HALF else HALF]
        versions[name, kind] = self.cast(nodes, source, self.fresh(name, kind), kind)
        return versions[name, kind]

    def fresh(self, name: str, kind: int) -> str:
        return self.names.fresh(f"{name}_fp16" if kind == HALF else f"{name}_fp32")

    def convert_node(self, nodes: List[NodeProto], versions: Versions, node: NodeProto) -> None:
        narrowed = narrow_inputs(self.model, node, self.floats) if node.name in self.lowered else []
        for at, name in enumerate(node.input):
            # A shape is the same in both types.
            is_free = node.op_type in ("Shape", "Size")
            is_half = (name, HALF) in versions if is_free else at in narrowed
            node.input[at] = self.version(nodes, versions, name, HALF if is_half else FLOAT)
            if is_half and self.simulate:
                node.input[at] = self.cast(nodes, node.input[at], self.fresh(name, FLOAT), FLOAT)
        for inner in graphs.subgraphs(node):
            self.convert_graph(inner, dict(versions))
        nodes.append(node)
        for at, name in enumerate(node.output):
            if narrowed and name in self.floats:
                node.output[at] = versions[name, HALF] = self.fresh(name, HALF)
                if self.simulate:
                    node.output[at] = self.fresh(name, FLOAT)
                    self.cast(nodes, node.output[at], versions[name, HALF], HALF)
                elif node.op_type == "Cast":
                    next(attribute for attribute in node.attribute if attribute.name == "to").i = HALF

    def convert_graph(self, graph: GraphProto, versions: Versions) -> None:
        nodes: List[NodeProto] = []
        outputs = {value.name for value in graph.output}
        for node in graph.node:
            made = outputs.intersection(node.output)
            self.convert_node(nodes, versions, node)
            for name in sorted(made.difference(node.output)):
                versions[name, FLOAT] = self.cast(nodes, versions[name, HALF], name, FLOAT)
        graphs.replace(graph.node, nodes)


def convert(model: Model, lowered: Set[str], simulate: bool = False) -> Model:
    """Makes the `lowered` nodes FP16.

    onnxruntime computes a run of FP16 nodes in FP32 on a CPU, and rounds only at its end. With `simulate`, each
    node's inputs and outputs are rounded, as on a GPU.
    """
    converted = model.copy()
    Converter(converted, lowered, simulate).convert_graph(converted.graph, {})
    converted.prune()
    return converted
