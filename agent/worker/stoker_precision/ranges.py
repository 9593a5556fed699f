"""Measures the magnitudes of all activations.

Nodes added to the graph reduce each activation to a few numbers as soon as it is made, so measuring takes about
the memory of one plain run, whatever the number of tensors and samples.
"""

from typing import Any, Dict, Iterable, Iterator, List, Tuple

import numpy
from onnx import GraphProto, NodeProto, TensorProto, helper

from . import graphs, running
from .model import Model
from .running import Sample
from .weights import Array

# The row of a tensor that was not computed: its branch was not taken, or its loop did not run.
ABSENT = -1.0


class Probes:
    """Gives each activation a row: how many of its elements are not zero, and then `width` magnitudes.

    The elements are dealt in turn onto `width` piles, and the largest of each pile is kept. So the row holds the
    tensor's peak, and nearly all of its largest values.
    """

    def __init__(self, model: Model, width: int) -> None:
        self.model, self.width = model, width
        self.floats, self.names = model.floats(), model.names()
        self.known: Dict[Tuple[Any, ...], str] = {}

    def constant(self, values: Any, dtype: Any = numpy.int64) -> str:
        array = numpy.array(values, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.known:
            self.known[key] = self.model.add_constant(self.names.fresh(f"probe_constant_{len(self.known)}"), array)
        return self.known[key]

    def add(self, nodes: List[NodeProto], operator: str, *inputs: str, **attributes: Any) -> str:
        output = self.names.fresh(f"probe_{len(self.names.taken)}")
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def column_maxima(self, nodes: List[NodeProto], table: str) -> str:
        if self.model.opset >= 18:
            return self.add(nodes, "ReduceMax", table, self.constant([0]), keepdims=0)
        return self.add(nodes, "ReduceMax", table, axes=[0], keepdims=0)

    def absent(self, rows: int) -> str:
        return self.constant([ABSENT] * rows * (1 + self.width), numpy.float32)

    def row(self, nodes: List[NodeProto], tensor: str) -> str:
        flat = self.add(nodes, "Reshape", tensor, self.constant([-1]))
        padded = self.add(nodes, "Concat", flat, self.constant([0] * self.width, numpy.float32), axis=0)
        sizes = self.add(nodes, "Abs", padded)
        # FP16 has infinity too, so only finite values can overflow.
        finite = self.add(nodes, "Less", sizes, self.constant(numpy.inf, numpy.float32))
        sizes = self.add(nodes, "Where", finite, sizes, self.constant(0, numpy.float32))
        count = self.add(nodes, "ReduceSum", self.add(nodes, "Sign", sizes))
        if self.width == 1:
            return self.add(nodes, "Concat", count, self.add(nodes, "ReduceMax", sizes), axis=0)
        width = self.constant([self.width])
        length = self.add(nodes, "Mul", self.add(nodes, "Div", self.add(nodes, "Shape", sizes), width), width)
        dealt = self.add(nodes, "Slice", sizes, self.constant([0]), length)
        piles = self.add(nodes, "Reshape", dealt, self.constant([-1, self.width]))
        return self.add(nodes, "Concat", count, self.column_maxima(nodes, piles), axis=0)

    def instrument(self, graph: GraphProto, before: int = 0) -> List[str]:
        """Adds a last output with the rows of the tensors that are returned, after `before` absent rows."""
        nodes: List[NodeProto] = []
        tensors: List[str] = []
        rows = [self.absent(before)]

        def watch(names: Iterable[str]) -> None:
            for name in names:
                if name in self.floats:
                    tensors.append(name)
                    rows.append(self.row(nodes, name))

        watch(value.name for value in graph.input)
        for node in graph.node:
            nodes.append(node)
            if node.op_type in ("If", "Loop"):
                inner, their_rows = (self.look_into_if if node.op_type == "If" else self.look_into_loop)(node)
                tensors += inner
                rows.append(their_rows)
            watch(node.output)
        table = self.add(nodes, "Concat", *rows, axis=0)
        graph.output.append(helper.make_tensor_value_info(table, TensorProto.FLOAT, None))
        graphs.replace(graph.node, nodes)
        return tensors

    def look_into_if(self, node: NodeProto) -> Tuple[List[str], str]:
        """Both branches give rows for the tensors of both."""
        first, second = graphs.subgraphs(node)
        of_first = self.instrument(first)
        of_second = self.instrument(second, before=len(of_first))
        first.node[-1].input.append(self.absent(len(of_second)))
        node.output.append(self.names.fresh("probe_branches"))
        return of_first + of_second, node.output[-1]

    def look_into_loop(self, node: NodeProto) -> Tuple[List[str], str]:
        """The loop carries the largest rows so far from turn to turn."""
        (body,), carried = graphs.subgraphs(node), len(node.input) - 2
        tensors = self.instrument(body)
        so_far, outputs, nodes = self.names.fresh("probe_so_far"), list(body.output), list(body.node)
        body.input.append(helper.make_tensor_value_info(so_far, TensorProto.FLOAT, None))
        largest = self.add(nodes, "Max", so_far, outputs.pop().name)
        graphs.replace(body.node, nodes)
        outputs.insert(1 + carried, helper.make_tensor_value_info(largest, TensorProto.FLOAT, None))
        graphs.replace(body.output, outputs)
        node.input.append(self.absent(len(tensors)))
        node.output.insert(carried, self.names.fresh("probe_loop"))
        return tensors, node.output[carried]


def measure(model: Model, samples: Iterable[Sample], width: int) -> Iterator[Tuple[str, float, Array]]:
    """For each sample and activation: its name, how many elements are not zero, and `width` large magnitudes."""
    probed = running.before_plugins(model)
    tensors = Probes(probed, width).instrument(probed.graph)
    for outputs in running.run(probed, samples):
        rows = outputs[probed.graph.output[-1].name].reshape(len(tensors), 1 + width)
        yield from ((name, float(row[0]), row[1:]) for name, row in zip(tensors, rows) if row[0] != ABSENT)


def peaks(model: Model, samples: List[Sample]) -> Dict[str, float]:
    """The largest finite magnitude of each activation that some sample reached."""
    found: Dict[str, float] = {}
    for name, _, largest in measure(model, samples, 1) if samples else ():
        found[name] = max(found.get(name, 0), float(largest[0]))
    return found
