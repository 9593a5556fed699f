"""A model in the one form that the other modules work on.

Every node and tensor has a name of its own, and every constant is an initializer of the main graph.
"""

import copy
import re
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Set

import numpy
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from . import graphs, weights
from .weights import Array, Store

# Protobuf reads no file of 2 GiB; this leaves room for the graph.
ONE_FILE_BYTES = 1900 << 20
# trtexec cannot name a layer whose name holds one of these.
AWKWARD = re.compile(r"""[,:'"*]""")


class Model:
    def __init__(self, proto: ModelProto, store: Store) -> None:
        self.proto, self.store = proto, store
        # The nodes that TensorRT would not find under their names in the user's own file.
        self.renamed: Set[str] = set()

    @property
    def graph(self) -> GraphProto:
        return self.proto.graph

    @property
    def opset(self) -> int:
        return max(int(entry.version) for entry in self.proto.opset_import if entry.domain in ("", "ai.onnx"))

    def copy(self) -> "Model":
        other = copy.copy(self)
        other.proto = copy.deepcopy(self.proto)
        return other

    def nodes(self) -> List[NodeProto]:
        return list(graphs.all_nodes(self.graph))

    def constants(self) -> Dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self.graph.initializer}

    def add_constant(self, name: str, values: Array) -> str:
        self.graph.initializer.append(self.store.add(name, values))
        return name

    def names(self) -> graphs.Names:
        """A source of new names, good for both nodes and tensors."""
        inputs = [value.name for graph in graphs.all_graphs(self.graph) for value in graph.input]
        of_nodes = [name for node in self.nodes() for name in (node.name, *node.output)]
        return graphs.Names([*inputs, *of_nodes, *self.constants()])

    def types(self) -> Dict[str, int]:
        """What comes out of a plugin has no known type, and is left out."""
        inferred = onnx.shape_inference.infer_shapes(self.proto).graph
        values = [value for graph in graphs.all_graphs(inferred) for value in (*graph.input, *graph.value_info)]
        values += [value for graph in graphs.all_graphs(inferred) for value in graph.output]
        types = {value.name: value.type.tensor_type.elem_type for value in values if value.type.tensor_type.elem_type}
        return {**types, **{name: tensor.data_type for name, tensor in self.constants().items()}}

    def floats(self) -> Set[str]:
        return {name for name, kind in self.types().items() if kind == TensorProto.FLOAT}

    def schema(self, node: NodeProto) -> Optional[onnx.defs.OpSchema]:
        """None for a plugin."""
        try:
            return None if node.domain not in ("", "ai.onnx") else onnx.defs.get_schema(node.op_type, self.opset)
        except onnx.defs.SchemaError:
            return None

    def with_outputs(self, names: Iterable[str]) -> "Model":
        """A copy that gives these FP32 tensors in place of its outputs."""
        other = self.copy()
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        graphs.replace(other.graph.output, outputs)
        return other

    def prune(self) -> None:
        """Drops the constants that nothing reads, and the descriptions of tensors that are gone."""
        used = graphs.used_in(self.graph)
        graphs.replace(self.graph.initializer, (tensor for tensor in self.graph.initializer if tensor.name in used))
        for graph in graphs.all_graphs(self.graph):
            graphs.replace(graph.value_info, (value for value in graph.value_info if value.name in used))

    def save(self, path: Path) -> None:
        """Writes a model that stands alone: one file if it fits, else with its weights in PATH.data."""
        path.parent.mkdir()
        whole, fits = self.copy(), weights.stored_size(self.graph.initializer) < ONE_FILE_BYTES
        for tensor in whole.graph.initializer:
            if tensor.data_location == TensorProto.EXTERNAL:
                filled = weights.with_bytes(tensor, self.store.folder)
                if not fits:
                    weights.append(filled, path.with_name(path.name + ".data"))
                tensor.CopyFrom(filled)
        path.write_bytes(whole.proto.SerializeToString())


def load(path: Path, store: Store, least_opset: int) -> Model:
    proto = ModelProto.FromString(path.read_bytes())
    if proto.functions:
        from onnx.inliner import inline_local_functions

        proto = inline_local_functions(proto)
    model = Model(proto, store)
    name_tensors(model.graph, {}, graphs.Names(), model.names())
    gather_constants(model, path.parent)
    # The copy lets go of the weights that were read with the file.
    model = model.copy()
    if model.opset < least_opset:
        model.proto = onnx.version_converter.convert_version(model.proto, least_opset)
        gather_constants(model, store.folder)
    name_nodes(model)
    return model


def name_tensors(graph: GraphProto, outer: Dict[str, str], seen: graphs.Names, unused: graphs.Names) -> None:
    """Subgraphs may use one name for different tensors. The main graph keeps its names."""
    names = dict(outer)
    own = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    for name in dict.fromkeys(own + [name for node in graph.node for name in node.output if name]):
        names[name] = unused.fresh(name) if name in seen.taken else seen.fresh(name)
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    for node in graph.node:
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
        for inner in graphs.subgraphs(node):
            name_tensors(inner, names, seen, unused)


def gather_constants(model: Model, folder: Path) -> None:
    """Exporters also write constants as Constant nodes, and equal weights as an Identity of the first."""
    gathered: Dict[str, TensorProto] = {}

    def gather(name: str, tensor: TensorProto) -> None:
        gathered[name] = model.store.add(name, numpy_helper.to_array(weights.with_bytes(tensor, folder)))

    for graph in graphs.all_graphs(model.graph):
        for tensor in graph.initializer:
            gather(tensor.name, tensor)
        del graph.initializer[:]
        outputs, others = {value.name for value in graph.output}, []
        for node in graph.node:
            form = node.attribute[0].name if node.op_type == "Constant" else None
            if outputs.intersection(node.output):
                others.append(node)
            elif form == "value":
                gather(node.output[0], node.attribute[0].t)
            elif form in ("value_float", "value_floats"):
                values = numpy.array(helper.get_attribute_value(node.attribute[0]), numpy.float32)
                gather(node.output[0], numpy_helper.from_array(values))
            elif node.op_type == "Identity" and node.input[0] in gathered:
                gathered[node.output[0]] = copy.deepcopy(gathered[node.input[0]])
                gathered[node.output[0]].name = node.output[0]
            else:
                others.append(node)
        graphs.replace(graph.node, others)
    model.graph.initializer.extend(gathered.values())
    # Before IR version 4, every weight had to be an input too.
    graphs.replace(model.graph.input, (value for value in model.graph.input if value.name not in gathered))
    model.proto.ir_version = max(model.proto.ir_version, 4)
    model.prune()


def name_nodes(model: Model) -> None:
    """A layer's precision is set by its node's name."""
    seen, unused = set(), graphs.Names(node.name for node in model.nodes())
    for node in model.nodes():
        if not node.name or node.name in seen or AWKWARD.search(node.name):
            node.name = unused.fresh(AWKWARD.sub("_", node.name or f"node_of_{node.output[0]}"))
            model.renamed.add(node.name)
        seen.add(node.name)
