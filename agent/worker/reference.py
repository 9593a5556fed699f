"""Computes the samples' expected outputs with onnxruntime, on the operator's machine."""

import os
import zipfile
from pathlib import Path
from typing import Any, Dict, Optional

import onnxruntime
import sample_files
from numpy import save

# How onnxruntime says that it lacks an operator. It raises the same types for other faults.
LACKS_OPERATOR = ("is not a registered function/op", "No Op registered", "NOT_IMPLEMENTED")


def main(job: Dict[str, Any]) -> Optional[str]:
    """Writes N.npz for each sample, or returns why the model cannot run here."""
    try:
        session = onnxruntime.InferenceSession(os.fsdecode(bytes(job["model"])), providers=["CPUExecutionProvider"])
    except Exception as error:
        if any(sign in str(error) for sign in LACKS_OPERATOR):
            return str(error).rpartition("failed:")[2]
        raise
    for number, inputs in enumerate(job["samples"]):
        # numpy.savez cannot store an output that is called "file".
        with zipfile.ZipFile(str(Path(job["folder"], f"{number}.npz")), "w") as archive:
            for output, values in zip(session.get_outputs(), session.run(None, sample_files.load(inputs))):
                with archive.open(output.name + ".npy", "w") as entry:
                    save(entry, values)
    return None
