"""Finds the nodes whose rounding loses the answer, though all their values are in range."""

import heapq
from typing import Callable, Dict, List, Set, Tuple

import numpy

from . import graphs, running
from .model import Model
from .running import Sample, Tensors

# After these, a near-tie changes the outputs as much as real damage does, so the error is taken before them.
SELECTIONS = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"}
# Once these are spent, groups are no longer halved but spared whole.
TRIALS = 48

# Makes the model in which only the given nodes lose precision.
Lowering = Callable[[Model, Set[str]], Model]


def watched_tensors(model: Model) -> List[str]:
    floats = model.floats()
    selected: Set[str] = set()
    watched = []
    for node in model.graph.node:
        if node.op_type in SELECTIONS:
            watched += [name for name in node.input if name not in selected and name not in model.constants()]
        if node.op_type in SELECTIONS or selected & graphs.reads(node):
            selected.update(node.output)
    watched += [value.name for value in model.graph.output if value.name not in selected]
    return [name for name in dict.fromkeys(watched) if name in floats]


def distance(expected: Tensors, found: Tensors) -> float:
    """From 0 to 1: the relative error of each row, so that large rows hide no small ones, as a root mean square."""
    worst = 0.0
    for name, values in expected.items():
        if values.shape != found[name].shape:
            return 1.0
        if values.size:
            rows = numpy.atleast_1d(numpy.where(numpy.isfinite(values), values, 0)).astype(numpy.float64)
            errors = numpy.linalg.norm(numpy.where(numpy.isfinite(values), found[name] - rows, 0), axis=-1)
            lengths = numpy.linalg.norm(rows, axis=-1)
            relative = numpy.fmin(errors / numpy.maximum(lengths, 1e-3 * lengths.max() + 1e-30), 1)
            worst = max(worst, float(numpy.sqrt(numpy.mean(relative**2))))
    return worst


def sensitive(model: Model, samples: List[Sample], nodes: List[str], lower: Lowering, gain: float) -> Set[str]:
    """The nodes to spare so that the error falls `gain` times. The group that does most harm alone is halved first."""
    watched = watched_tensors(model)
    if not watched or not nodes:
        return set()
    model = model.with_outputs(watched)
    pairs = zip(running.run(model, samples), running.run(lower(model, set(nodes)), samples))
    errors = [distance(expected, found) for expected, found in pairs]
    worst = [samples[int(numpy.argmax(errors))]]
    (expected,) = running.run(model, worst)
    tried: Dict[Tuple[str, ...], float] = {}

    def error(group: List[str]) -> float:
        if tuple(group) not in tried:
            (found,) = running.run(lower(model, set(group)), worst)
            tried[tuple(group)] = distance(expected, found)
        return tried[tuple(group)]

    spared: Set[str] = set()
    groups = [(-max(errors), nodes)]
    while groups and error([name for name in nodes if name not in spared]) > max(errors) / gain:
        _, group = heapq.heappop(groups)
        if len(group) == 1 or len(tried) > TRIALS:
            spared.update(group)
        else:
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                heapq.heappush(groups, (-error(half), half))
    return spared
