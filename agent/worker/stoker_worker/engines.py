"""One way to run an engine, over TensorRT's two: by index up to 8.4, and by name from 8.5."""

import ctypes
import struct
from typing import Any, Dict, List, NamedTuple, Tuple

from .bindings import Failure
from .driver import Driver

Shape = List[int]
DTYPES = {
    "FLOAT": ("float32", 4),
    "HALF": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "INT8": ("int8", 1),
    "UINT8": ("uint8", 1),
    "INT32": ("int32", 4),
    "INT64": ("int64", 8),
    "BOOL": ("bool", 1),
}


class Port(NamedTuple):
    name: str
    is_input: bool
    dtype: str
    width: int
    shape: Shape
    # A layout such as CHW32 pads one axis to a multiple of its lanes. Without one, the axis is -1.
    padded_axis: int
    lanes: int

    def size(self, shape: Shape) -> int:
        size = self.width
        for axis, dimension in enumerate(shape):
            size *= dimension + (-dimension % self.lanes if axis == self.padded_axis else 0)
        return size

    def pack(self, values: List[int]) -> bytes:
        return struct.pack(f"<{len(values)}{'q' if self.width == 8 else 'i'}", *values)

    def unpack(self, data: bytes) -> List[int]:
        return list(struct.unpack(f"<{len(data) // self.width}{'q' if self.width == 8 else 'i'}", data))


def make_port(name: str, is_input: bool, dtype: Any, shape: Any, padded_axis: int, lanes: int) -> Port:
    type_name, width = DTYPES.get(str(dtype).rsplit(".", 1)[-1], ("", 1))
    return Port(name, is_input, type_name, width, list(shape), padded_axis, lanes)


class ByIndex:
    def __init__(self, engine: Any, context: Any, driver: Driver) -> None:
        self.engine, self.context, self.driver = engine, context, driver
        self.addresses = [0] * engine.num_bindings
        self.profile = 0
        self.ports = [
            make_port(
                engine.get_binding_name(index),
                engine.binding_is_input(index),
                engine.get_binding_dtype(index),
                engine.get_binding_shape(index),
                engine.get_binding_vectorized_dim(index),
                engine.get_binding_components_per_element(index),
            )
            for index in range(engine.num_bindings // engine.num_optimization_profiles)
        ]

    def binding(self, port: Port, profile: int) -> int:
        """Each further profile repeats the bindings of the first."""
        return profile * len(self.ports) + self.ports.index(port)

    def use_profile(self, profile: int) -> None:
        if profile != self.profile:
            self.context.active_optimization_profile = self.profile = profile

    def shape_range(self, port: Port, profile: int) -> List[Shape]:
        return [list(shape) for shape in self.engine.get_profile_shape(profile, self.binding(port, profile))]

    def set_shape(self, port: Port, shape: Shape) -> bool:
        return bool(self.context.set_binding_shape(self.binding(port, self.profile), shape))

    def bind(self, port: Port, address: int) -> None:
        index = self.binding(port, self.profile)
        if self.addresses[index]:
            self.driver.free(self.addresses[index])
        self.addresses[index] = address

    def feed(self, port: Port, data: bytes) -> None:
        index = self.binding(port, self.profile)
        if self.engine.is_shape_binding(index) and not self.context.set_shape_input(index, port.unpack(data)):
            raise Failure(f"The sample does not fit the engine: the values of {port.name} are out of range")
        self.bind(port, self.driver.upload(data))

    def output_shape(self, port: Port) -> Shape:
        return list(self.context.get_binding_shape(self.binding(port, self.profile)))

    def prepare(self, port: Port) -> None:
        self.bind(port, self.driver.allocate(port.size(self.output_shape(port))))

    def execute(self) -> bool:
        return bool(self.context.execute_v2(self.addresses))

    def collect(self, port: Port) -> Tuple[Shape, bytes]:
        shape = self.output_shape(port)
        return shape, self.driver.download(self.addresses[self.binding(port, self.profile)], port.size(shape))


def make_allocator(trt: Any, driver: Driver) -> Any:
    """For outputs whose shape depends on the data, such as those of NMS."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        address, capacity = 0, -1
        shape: Shape

        def reallocate_output(self, _name: str, _memory: Any, size: int, *_rest: Any) -> int:
            if size > self.capacity:
                self.address, self.capacity = driver.allocate(size), size
            return self.address

        reallocate_output_async = reallocate_output

        def notify_shape(self, _name: str, shape: Any) -> None:
            self.shape = list(shape)

    return Allocator()


class ByName:
    def __init__(self, trt: Any, engine: Any, context: Any, driver: Driver) -> None:
        self.trt, self.engine, self.context, self.driver = trt, engine, context, driver
        self.stream = driver.new_stream()
        self.profile = 0
        self.on_device: Dict[str, int] = {}
        self.on_host: Dict[str, Any] = {}
        self.allocators: Dict[str, Any] = {}
        self.ports = [
            make_port(
                name,
                engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT,
                engine.get_tensor_dtype(name),
                engine.get_tensor_shape(name),
                engine.get_tensor_vectorized_dim(name),
                engine.get_tensor_components_per_element(name),
            )
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        ]

    def use_profile(self, profile: int) -> None:
        if profile != self.profile:
            if not self.context.set_optimization_profile_async(profile, self.stream):
                raise Failure("Set optimization profile failed")
            self.profile = profile

    def shape_range(self, port: Port, profile: int) -> List[Shape]:
        return [list(shape) for shape in self.engine.get_tensor_profile_shape(port.name, profile)]

    def set_shape(self, port: Port, shape: Shape) -> bool:
        return bool(self.context.set_input_shape(port.name, shape))

    def feed(self, port: Port, data: bytes) -> None:
        if self.engine.get_tensor_location(port.name) == self.trt.TensorLocation.HOST:
            self.on_host[port.name] = ctypes.create_string_buffer(data, len(data))
            address = ctypes.addressof(self.on_host[port.name])
        else:
            if port.name in self.on_device:
                self.driver.free(self.on_device[port.name])
            address = self.on_device[port.name] = self.driver.upload(data)
        self.context.set_tensor_address(port.name, address)

    def prepare(self, port: Port) -> None:
        shape = list(self.context.get_tensor_shape(port.name))
        if -1 not in shape:
            self.feed(port, bytes(port.size(shape)))
            return
        if port.name not in self.allocators:
            self.allocators[port.name] = make_allocator(self.trt, self.driver)
        self.context.set_output_allocator(port.name, self.allocators[port.name])

    def execute(self) -> bool:
        return bool(self.context.execute_async_v3(self.stream))

    def collect(self, port: Port) -> Tuple[Shape, bytes]:
        allocator = self.allocators.get(port.name)
        if allocator is not None:
            return allocator.shape, self.driver.download(allocator.address, port.size(allocator.shape))
        shape = list(self.context.get_tensor_shape(port.name))
        if port.name in self.on_host:
            return shape, self.on_host[port.name].raw
        return shape, self.driver.download(self.on_device[port.name], port.size(shape))


def open_engine(trt: Any, engine: Any, driver: Driver) -> Any:
    context = engine.create_execution_context()
    if context is None:
        raise Failure("Unable to create an execution context")
    # In 8.5, the calls by name fail an internal assertion in any profile but the first.
    names_fail = engine.num_optimization_profiles > 1 and trt.__version__.startswith("8.5.")
    if hasattr(engine, "num_io_tensors") and not names_fail:
        return ByName(trt, engine, context, driver)
    return ByIndex(engine, context, driver)
