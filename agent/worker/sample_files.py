"""Reads the inputs that Stoker has laid out for a script on the operator's machine."""

from typing import Any, Dict

import numpy


def load_tensor(stored: Dict[str, Any]) -> Any:
    """A picture's pixels are scaled exactly as a device scales them."""
    values = numpy.fromfile(stored["file"], stored["dtype"]).reshape(stored["shape"])
    scaling = stored.get("scaling")
    if not scaling:
        return values
    along = [-1 if axis == scaling["axis"] else 1 for axis in range(values.ndim)]
    scaled = values * numpy.reshape(scaling["scale"], along) + numpy.reshape(scaling["offset"], along)
    return scaled.astype(scaling["dtype"])


def load(inputs: Dict[str, Any]) -> Dict[str, Any]:
    """One sample's inputs, as onnxruntime takes them."""
    return {name: load_tensor(stored) for name, stored in inputs.items()}
