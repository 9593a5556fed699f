"""Finds each activation's INT8 scale from example inputs."""

import struct
from collections import defaultdict
from typing import Dict, Iterable

import numpy

from . import ranges
from .model import Model
from .running import Sample
from .weights import Array

LEVELS = 127
# A prime, so that the piles do not line up with a tensor's rows or channels.
PILES = 2039
# The upper edges of a histogram of magnitudes, 2% apart.
EDGES = 2.0 ** (numpy.arange(-40 * 32, 40 * 32) / 32)
# The limit lies within a sixteenth of the largest magnitude.
CANDIDATES = 4 * 32


def best_limit(histogram: Array, count: float) -> float:
    """The magnitude to clip at, with the least squared error from clipping the largest values and rounding all."""
    end = int(numpy.flatnonzero(histogram)[-1]) + 1
    start = max(end - CANDIDATES, 0)
    limits = EDGES[start:end]
    clipping = numpy.maximum(limits[None, :] - limits[:, None], 0) ** 2 @ histogram[start:end]
    rounding = count * (limits / LEVELS) ** 2 / 12
    return float(limits[numpy.argmin(clipping + rounding)])


def scales(model: Model, inputs: Iterable[Sample]) -> Dict[str, float]:
    """An activation that was always zero, or never computed, gets none."""
    histograms: Dict[str, Array] = defaultdict(lambda: numpy.zeros(len(EDGES)))
    counts: Dict[str, float] = defaultdict(float)
    for name, count, largest in ranges.measure(model, inputs, PILES):
        if count:
            bins = numpy.searchsorted(EDGES[:-1], largest[largest > 0])
            histograms[name] += numpy.bincount(bins, minlength=len(EDGES))
            counts[name] += count
    return {name: best_limit(histogram, counts[name]) / LEVELS for name, histogram in histograms.items()}


def cache(scale_of: Dict[str, float]) -> str:
    """In the form of TensorRT's own calibrator. Scales from before layer fusion hold on every GPU."""
    lines = [f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scale_of.items()]
    return "TRT-8201-EntropyCalibration2\n" + "".join(lines)
