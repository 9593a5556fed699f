"""Sets the precision of the layers that given ONNX nodes became, on weakly typed TensorRT."""

import re
from typing import Any, Dict, List, Set

from . import bindings

EVERY_OTHER = "*"
# One node often becomes several layers. The parser makes up their names, and those of the tensors between them.
HELPER_LAYER = re.compile(r"\(Unnamed Layer\*|ONNXTRT_")


def inputs(layer: Any) -> List[Any]:
    tensors = (layer.get_input(index) for index in range(layer.num_inputs))
    return [tensor for tensor in tensors if tensor is not None]


def outputs(layer: Any) -> List[Any]:
    return [layer.get_output(index) for index in range(layer.num_outputs)]


def is_inside_a_node(tensor: Any, producer: Any) -> bool:
    return bool(HELPER_LAYER.match(tensor.name)) or tensor.name == producer.name + "_output"


class Layers:
    """A network's layers by their number, and which of them came from one node."""

    def __init__(self, trt: Any, network: Any) -> None:
        self.floats = (trt.DataType.FLOAT, trt.DataType.HALF)
        self.all = [network.get_layer(number) for number in range(network.num_layers)]
        self.numbers = {layer.name: number for number, layer in enumerate(self.all)}
        # A constant has the precision of whatever reads it, and several nodes may do that.
        self.computing = [number for number, layer in enumerate(self.all) if layer.type != trt.LayerType.CONSTANT]
        producers = {
            tensor.name: number
            for number in self.computing
            for tensor in outputs(self.all[number])
            if tensor.dtype in self.floats and is_inside_a_node(tensor, self.all[number])
        }
        self.neighbours: Dict[int, List[int]] = {number: [] for number in range(len(self.all))}
        for number in self.computing:
            for tensor in inputs(self.all[number]):
                if tensor.name in producers:
                    self.neighbours[number].append(producers[tensor.name])
                    self.neighbours[producers[tensor.name]].append(number)

    def of_node(self, node: str) -> Set[int]:
        found: Set[int] = set()
        waiting = [self.numbers[node]] if node in self.numbers else []
        while waiting:
            number = waiting.pop()
            name = self.all[number].name
            if number not in found and (HELPER_LAYER.match(name) or re.fullmatch(re.escape(node) + r"(_\d+)?", name)):
                found.add(number)
                waiting += self.neighbours[number]
        return found

    def float_outputs(self, number: int) -> List[int]:
        return [index for index, tensor in enumerate(outputs(self.all[number])) if tensor.dtype in self.floats]

    def reads_floats(self, number: int) -> bool:
        return any(tensor.dtype in self.floats for tensor in inputs(self.all[number]))


def apply(trt: Any, network: Any, config: Any, precisions: Dict[str, str]) -> None:
    layers = Layers(trt, network)
    chosen = dict.fromkeys(layers.computing, precisions[EVERY_OTHER]) if EVERY_OTHER in precisions else {}
    for node, precision in precisions.items():
        chosen.update(dict.fromkeys(layers.of_node(node), precision))
    # All types are read before any is set, since each change makes TensorRT work them out again.
    changes = [
        (layers.all[number], precision, layers.reads_floats(number), layers.float_outputs(number))
        for number, precision in chosen.items()
        if layers.float_outputs(number)
    ]
    for layer, precision, reads_floats, float_outputs in changes:
        if reads_floats:
            layer.precision = bindings.data_type(trt, precision)
        # A large result must also be stored in FP32. The network's own outputs have their types already.
        for index in float_outputs if precision == "fp32" else []:
            if not layer.get_output(index).is_network_output:
                layer.set_output_type(index, trt.DataType.FLOAT)
    can_obey = hasattr(trt.BuilderFlag, "OBEY_PRECISION_CONSTRAINTS")
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS if can_obey else trt.BuilderFlag.STRICT_TYPES)
    bindings.say(f"[I] Set the precision of {len(changes)} layers")
