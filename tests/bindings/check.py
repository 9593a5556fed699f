"""Runs the worker against TensorRT's real bindings, with stand-ins for the objects that need the library.

Enums and base classes are the real ones. A stand-in has only the names of its real class, takes only the arguments that
the real signature takes, and answers with the type that it returns. So this shows nothing of what the calls do.
"""

import ast
import ctypes
import json
import os
import re
import sys
import tempfile
import types
from pathlib import Path

import tensorrt_bindings as real
from stoker_worker import build, driver, probe, verify

BUILT_IN = {"int": int, "float": (int, float), "bool": bool, "str": str, "list": list, "tuple": tuple, "buffer": bytes}
# The one `void *` that the worker passes is its logger.
BUILT_IN["capsule"] = real.ILogger
PLAIN_ANSWERS = {"int": 1, "bool": True, "str": "x", "None": None, "IHostMemory": b"bytes"}
ANSWERS = {
    "num_io_tensors": 3,
    "get_tensor_name": lambda index: ["x", "fixed", "open"][index],
    "get_tensor_mode": lambda name: real.TensorIOMode.INPUT if name == "x" else real.TensorIOMode.OUTPUT,
    "get_tensor_shape": lambda name: real.Dims([2 if name == "fixed" else -1]),
    "get_tensor_profile_shape": lambda *_: [real.Dims([2])] * 3,
    "get_tensor_vectorized_dim": lambda *_: -1,
    "is_network_output": False,
    "is_shape_tensor": False,
}
used, said = set(), []


def accepts(wanted, value):
    wanted = wanted.split(" = ")[0]
    if wanted.startswith("List["):
        return isinstance(value, list) and all(accepts(wanted[5:-1], each) for each in value)
    if wanted in BUILT_IN:
        return isinstance(value, BUILT_IN[wanted])
    kind = getattr(real, wanted.rsplit(".", 1)[-1])
    if kind is real.Dims and isinstance(value, list):
        return list(real.Dims(value)) == value
    return issubclass(value.kind if isinstance(value, StandIn) else type(value), kind)


def returned_by(function, arguments, title):
    """pybind11 writes the signature of each overload into the function's docstring."""
    for parameters, returned in re.findall(r"(?m)^(?:\d+\. )?\w*\((.*)\) -> (.+)$", function.__doc__):
        wanted = [each for each in re.split(r"(?:^|, )\w+: ", parameters) if each]
        least = sum(" = " not in each for each in wanted)
        if least <= len(arguments) <= len(wanted) and all(map(accepts, wanted, arguments)):
            used.add(title)
            return returned.rsplit(".", 1)[-1]
    sys.exit(f"{title} does not take {arguments}:\n{function.__doc__}")


def answer(name, returned, arguments=()):
    if name in ANSWERS:
        return ANSWERS[name](*arguments) if callable(ANSWERS[name]) else ANSWERS[name]
    if returned in PLAIN_ANSWERS:
        return PLAIN_ANSWERS[returned]
    # A class that is registered after its first use keeps its C++ name in the signature.
    kind = getattr(real, returned.replace("nvonnxparser::I", ""))
    return kind(0) if hasattr(kind, "__members__") else StandIn(kind)


class StandIn:
    def __init__(self, kind):
        vars(self).update(kind=kind, content=b"")

    def __getattr__(self, name):
        member, title = getattr(self.kind, name), f"{self.kind.__name__}.{name}"
        if isinstance(member, property):
            return answer(name, returned_by(member.fget, [self], title))

        def call(*arguments):
            result = answer(name, returned_by(member, [self, *arguments], title), arguments)
            if name == "create_timing_cache":
                vars(result)["content"] = arguments[0]
            if name == "combine":
                vars(self)["content"] += arguments[0].content
            if name == "set_output_allocator":
                # These are the arguments of the bindings' own callback.
                arguments[1].reallocate_output_async("open", 0, 8, 256, 0)
                arguments[1].notify_shape("open", real.Dims([2]))
            return result + self.content if name == "serialize" else result

        return call

    def __setattr__(self, name, value):
        returned_by(getattr(self.kind, name).fset, [self, value], f"{self.kind.__name__}.{name}")


class Constructor:
    def __init__(self, kind):
        self.kind = kind

    def __getattr__(self, name):
        return getattr(self.kind, name)

    def __call__(self, *arguments):
        returned_by(self.kind.__init__, [StandIn(self.kind), *arguments], self.kind.__name__)
        return StandIn(self.kind)


class Cuda:
    """Every call passes, and answers 1."""

    def __getattr__(self, _name):
        def call(*arguments):
            for answer in (getattr(argument, "_obj", None) for argument in arguments):
                if answer is not None:
                    answer.value = 1

        return call


def stand_in_for_the_library():
    module = sys.modules["tensorrt"] = types.ModuleType("tensorrt")
    vars(module).update(vars(real), __name__="tensorrt")
    vars(module).update({kind.__name__: Constructor(kind) for kind in (real.Builder, real.OnnxParser, real.Runtime)})
    register = real.init_libnvinfer_plugins
    module.init_libnvinfer_plugins = lambda *arguments: returned_by(register, arguments, register.__name__)
    driver.ctypes = types.SimpleNamespace(**{**vars(ctypes), "CDLL": lambda _name: Cuda()})
    probe.loaded_libraries = list


def run_every_job():
    bounds = {"x": {"min": [2], "opt": [2], "max": [2]}}
    job = dict.fromkeys(["fp16", "int8", "no_tf32", "sparsity", "timing_cache", "trusts_class", "layer_details"], True)
    job.update(onnx="model.onnx", plugins=[], calibration="scales", strongly_typed=False, workspace_mib=4096)
    job.update(dla={"core": 0, "gpu_fallback": True}, optimization_level=1, layer_precisions={"*": "fp16", "x": "fp32"})
    job.update(exclude_tactics=["cublas", "cublas_lt", "cudnn"], profiles=[{"shapes": bounds, "values": bounds}])
    Path("shared.cache").write_text("timings")
    layouts = re.search(r"Layout \{(.*?)\}", IO_FORMATS, re.DOTALL)[1]
    for layout in re.findall(r'= "(\w+)"', layouts):
        for io_type, algorithm in [("fp16", "MinMax"), ("int8", "Entropy"), ("fp32", "Entropy2"), ("int32", "")]:
            Path("scales").write_text(f"TRT-100300-{algorithm}Calibration\n")
            build.run({**job, "io": {"x": {"type": io_type, "scale": 0.1, "layout": layout}}})
    assert json.loads(Path("result.json").read_text())["rejected_shared_timings"] is False

    Path("input").write_bytes(bytes(8))
    sample = {"x": {"dtype": "float32", "shape": [2], "file": "input"}}
    for profiles in ([], [{"values": {}}] * 2):
        verify.run({"plugins": [], "dla_core": 0, "samples": [sample], "profiles": profiles, "warm_up_ms": 1})
    probe.run({})

    for failing in ("build_serialized_network", "parse_from_file"):
        ANSWERS[failing] = None
        try:
            build.run({**job, "io": {}})
        except build.Failure:
            continue
        sys.exit(f"the build passed although {failing} failed")


def names_that_were_not_reached():
    """Of the attributes in the worker's source, those that some stand-in's class has."""
    trees = [ast.parse(path.read_text()) for path in Path(build.__file__).parent.glob("*.py")]
    in_source = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    classes = [getattr(real, title.split(".")[0]) for title in used if "." in title]
    in_bindings = {name for kind in classes for name in dir(kind) if not name.startswith("_")}
    return (in_source & in_bindings) - {title.split(".")[-1] for title in used}


IO_FORMATS = Path("agent/src/release/io_format.rs").read_text()
# The worker uses the first three only where newer calls are missing. The others are also names of its own.
NOT_FOR_THIS_VERSION = {"execute_v2", "active_optimization_profile", "parse", "shape", "engine"}

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    build.bindings.say = said.append
    stand_in_for_the_library()
    run_every_job()
# The worker goes on after these.
assert not [line for line in said if "not kept" in line or "not be used" in line], said
missed = names_that_were_not_reached() - NOT_FOR_THIS_VERSION
assert not missed, f"no job here reaches {missed}"
print(f"The worker's {len(used)} calls and properties match TensorRT {real.__version__}")
