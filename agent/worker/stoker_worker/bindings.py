"""Loads whichever TensorRT is installed, and logs the way trtexec does."""

import ctypes
import importlib
import json
import os
from typing import Any, Callable, Dict, List, Optional

Json = Dict[str, Any]


class Failure(Exception):
    """Worded like trtexec, so that one diagnosis reads both builders."""


class Refusal(Failure):
    """A failure whose cause the worker knows, with Stoker's code for it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        announce("refusal " + json.dumps({"code": code, "message": message}))


def say(line: str) -> None:
    # Containers often run in an ASCII locale, in which print() fails on a layer's name.
    os.write(1, (line + "\n").encode("utf-8", "replace"))


def announce(event: str) -> None:
    say("@stoker " + event)


def hand_in(result: Json) -> None:
    with open("result.json", "w", encoding="utf-8") as target:
        json.dump(result, target)
    announce("result written")


def load() -> Any:
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            return importlib.import_module(name)
        except (ImportError, OSError) as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                raise Failure(f"Unable to load library: {name}: {error}") from error
    raise Failure("Unable to load library: this Python has neither tensorrt nor tensorrt_rtx")


def data_type(trt: Any, name: str) -> Any:
    return getattr(trt.DataType, {"fp32": "FLOAT", "fp16": "HALF"}.get(name, name.upper()))


def make_logger(trt: Any, on_verbose: Optional[Callable[[str], None]] = None) -> Any:
    if not hasattr(trt.ILogger, "Severity"):
        # Before 8.0 a logger cannot be written in Python.
        return trt.Logger(trt.Logger.INFO)

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            level = int(severity)
            if level < 4:
                say(f"[{'EEWI'[level]}] [TRT] {message}")
            elif on_verbose:
                on_verbose(message)

    return Logger()


def load_plugins(trt: Any, logger: Any, paths: List[str]) -> None:
    trt.init_libnvinfer_plugins(logger, "")
    for path in paths:
        try:
            ctypes.CDLL(os.path.abspath(path), mode=ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise Failure(f"Could not load plugin library: {error}") from error
