"""Running a model in onnxruntime, on the CPU."""

import zipfile
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, Set

import numpy
import sample_files

from . import graphs
from .model import Model
from .weights import Array

Tensors = Dict[str, Array]
# Says where a sample's inputs are stored.
Sample = Any


def run(model: Model, samples: Iterable[Sample]) -> Iterator[Tensors]:
    """Runs the nodes just as they are written, and in that order, so that each tensor is freed early."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = options.enable_mem_reuse = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    path = model.store.folder / "running.onnx"
    path.write_bytes(model.proto.SerializeToString())
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    for sample in samples:
        inputs = sample_files.load(sample)
        yield dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs)))


def has_plugins(model: Model) -> bool:
    return any(model.schema(node) is None for node in model.nodes())


def before_plugins(model: Model) -> Model:
    """A copy without what onnxruntime cannot compute: plugins, and all that follows from them."""
    part = model.copy()
    lost: Set[str] = set()
    nodes = []
    for node in part.graph.node:
        inner = [each for graph in graphs.subgraphs(node) for each in graphs.all_nodes(graph)]
        if lost & graphs.reads(node) or any(model.schema(each) is None for each in (node, *inner)):
            lost.update(node.output)
        else:
            nodes.append(node)
    graphs.replace(part.graph.node, nodes)
    graphs.replace(part.graph.output, (value for value in part.graph.output if value.name not in lost))
    part.prune()
    return part


def save(tensors: Tensors, path: Path) -> None:
    # numpy.savez cannot store an array that is called "file".
    with zipfile.ZipFile(str(path), "w") as archive:
        for name, values in tensors.items():
            with archive.open(name + ".npy", "w") as entry:
                numpy.save(entry, values)
