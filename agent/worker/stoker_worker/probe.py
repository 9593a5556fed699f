"""Says which TensorRT this is, and which GPU it sees."""

import ctypes
import os
import re
import sys
from typing import Any, List

from . import bindings
from .bindings import Failure, Json
from .driver import Driver


def loaded_libraries() -> List[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        paths = {line.rstrip("\n").split(None, 5)[-1] for line in maps}
    return sorted(path for path in paths if re.search(r"/lib(nvinfer|tensorrt_rtx|cudart|cudnn|cublas|cuda)\.so", path))


def library_version(trt: Any, libraries: List[str]) -> str:
    """Asks the library, because the bindings' own version can lack the build number."""
    for path in libraries:
        if re.search(r"/lib(nvinfer|tensorrt_rtx)\.so", path):
            library = ctypes.CDLL(path)
            if hasattr(library, "getInferLibBuildVersion"):
                parts = ("Major", "Minor", "Patch", "Build")
                return ".".join(str(getattr(library, f"getInferLib{part}Version")()) for part in parts)
            # Before 10, the build number shows only in the name of a symbol.
            number = library.getInferLibVersion()
            for build in range(256):
                version = f"{number // 1000}.{number % 1000 // 100}.{number % 100}.{build}"
                if hasattr(library, "tensorrt_version_" + version.replace(".", "_")):
                    return version
    return ".".join(part for part in trt.__version__.split(".")[:4] if part.isdigit())


def run(_job: Json) -> None:
    trt = bindings.load()
    gpu, problem, dla_cores = None, None, None
    try:
        gpu = Driver().describe()
    except Failure as failure:
        problem = str(failure)
    if gpu:
        dla_cores = 0
        # Only Tegra has a DLA, and asking starts a CUDA context.
        if gpu["integrated"]:
            logger = bindings.make_logger(trt)
            asked = trt.Runtime(logger) if hasattr(trt.Runtime, "num_DLA_cores") else trt.Builder(logger)
            dla_cores = getattr(asked, "num_DLA_cores", None)
    libraries = loaded_libraries()
    facts = {
        "flavour": trt.__name__,
        "version": library_version(trt, libraries),
        "arch": os.uname().machine,
        "gpu": gpu,
        "gpu_problem": problem,
        "dla_cores": dla_cores,
        "files": [sys.executable, os.path.dirname(trt.__file__), trt.__file__, *libraries],
    }
    bindings.hand_in(facts)
