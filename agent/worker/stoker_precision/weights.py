"""Large weights stay in one scratch file, so that a copy of the graph costs next to nothing."""

import os
from pathlib import Path
from typing import Any, Iterable

import numpy
from onnx import TensorProto, external_data_helper, numpy_helper

Array = Any
FILE = "weights.bin"
# Shape inference must see the values of small tensors, such as a Reshape's target.
INLINE_BYTES = 1024
# onnxruntime maps what starts on a page, and copies the rest.
PAGE = 4096


def append(tensor: TensorProto, path: Path) -> None:
    """Moves a tensor's bytes to the end of a file beside its model."""
    with path.open("ab") as target:
        target.write(bytes(-target.tell() % PAGE))
        offset = target.tell()
        length = target.write(tensor.raw_data)
    external_data_helper.set_external_data(tensor, path.name, offset, length)
    tensor.ClearField("raw_data")


def with_bytes(tensor: TensorProto, folder: Path) -> TensorProto:
    """A copy that holds its own bytes."""
    whole = TensorProto()
    whole.CopyFrom(tensor)
    if tensor.data_location == TensorProto.EXTERNAL:
        place = external_data_helper.ExternalDataInfo(tensor)
        # onnx's own loader refuses links, and Stoker has already checked where they lead.
        with (folder / place.location).open("rb") as source:
            source.seek(place.offset or 0)
            whole.raw_data = source.read(place.length or os.fstat(source.fileno()).st_size)
        whole.ClearField("external_data")
        whole.ClearField("data_location")
    return whole


def stored_size(tensors: Iterable[TensorProto]) -> int:
    return sum(external_data_helper.ExternalDataInfo(tensor).length or 0 for tensor in tensors)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, name: str, values: Array) -> TensorProto:
        tensor = numpy_helper.from_array(numpy.asarray(values), name)
        if len(tensor.raw_data) > INLINE_BYTES:
            append(tensor, self.folder / FILE)
        # Protobuf frees a cleared field only with its message.
        small = TensorProto()
        small.CopyFrom(tensor)
        return small

    def values(self, tensor: TensorProto) -> Array:
        return numpy_helper.to_array(with_bytes(tensor, self.folder))
