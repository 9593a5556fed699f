"""Where `stoker` enters stoker_precision, once the packages that the job needs are known to be there."""

from importlib.util import find_spec
from typing import Any, Dict


def main(job: Dict[str, Any]) -> Any:
    needed = ["numpy", "onnx", "onnxruntime"] if job["samples"] or job["calibration"] else ["numpy", "onnx"]
    missing = " ".join(package for package in needed if find_spec(package) is None)
    if missing:
        raise ImportError(name=missing)

    from stoker_precision.attempt import Attempt

    return Attempt(job).run()
