#!/usr/bin/env python3
"""Stands in for a runtime's Python, to provoke faults that no real builder gives on request.

script.json beside it says what the runtime is, and how each verb behaves.
"""

import hashlib
import json
import os
import signal
import struct
import sys
import time
from pathlib import Path

here, verb = Path(sys.argv[0]).parent, sys.argv[-1]
job = json.loads(Path("job.json").read_text())


def script():
    return json.loads((here / "script.json").read_text())


def note(name, text):
    with (here / name).open("a") as log:
        log.write(f"{text}\n")


def behave():
    note(f"{verb}.pids", os.getpid())
    if script().get(verb) == "checkpoint":
        Path("timing.cache").write_text("timings")
        print("@stoker checkpoint 1", flush=True)
    count = 1
    while script().get(verb) in ("hang", "checkpoint", "count"):
        if script().get(verb) == "count":
            count += 1
            print(f"@stoker checkpoint {count}", flush=True)
        time.sleep(0.02)
    if script().get(verb) == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)


def probe():
    gpu = {"name": "Scripted", "compute_capability": script().get("capability", "8.7")}
    gpu.update(memory=script().get("ram_gib", 8) << 30)
    gpu.update(integrated=script().get("integrated", False))
    gpu.update(sm_count=script().get("sm_count", 8), driver=script().get("driver", "12.6"))
    files = [str(here / "stamp"), f"libcudnn.so.{script().get('cudnn', '9.3.0')}"]
    version = script().get("tensorrt", "10.3.0.30")
    return {"flavour": "tensorrt", "version": version, "arch": "aarch64", "gpu": gpu, "dla_cores": 0, "files": files}


def use_timings():
    """A cache is a list of words. Returns whether the shared one is rejected."""
    own, shared = ([path.read_text()] if path.exists() else [] for path in map(Path, ["timing.cache", "shared.cache"]))
    note("caches", "+".join(own + shared) or "none")
    fault = shared and script().get("shared_cache")
    if "times" in script():
        words = " ".join(own + ([] if fault == "rejected" else shared) + [script()["times"]]).split()
        Path("timing.cache").write_text(" ".join(dict.fromkeys(words)))
        print("@stoker checkpoint 1", flush=True)
    if fault == "crashes":
        os.kill(os.getpid(), signal.SIGSEGV)
    return fault == "rejected"


def build():
    (here / "build.json").write_text(json.dumps(job))
    note("plugins", f"build {[Path(plugin).read_text() for plugin in job['plugins']]}")
    note("settings", f"{job['workspace_mib']} {','.join(job['exclude_tactics'])} {job['optimization_level']}")
    attempt = len((here / "settings").read_text().splitlines())
    if logs := script().get("builds_fail_with", [])[attempt - 1 :]:
        sys.exit(logs[0])
    is_rejected = use_timings()
    behave()
    body = hashlib.sha256(Path(job["onnx"]).read_bytes() + json.dumps(probe()["gpu"]).encode()).digest() * 4
    body += script().get("salt", "").encode()
    body += Path(job["onnx"]).read_bytes() if script().get("onnxruntime") else b""
    body += b"fp16" if job["fp16"] and script().get("answers") else b""
    version = bytes(map(int, probe()["version"].split(".")))
    plan = b"ftrt" + struct.pack("<IQQ", 0, 0, 32 + len(body)) + version + bytes(4) + body
    Path("model.plan").write_bytes(plan[: {"empty": 0, "cut": 100}.get(script().get("build"))])
    return {"rejected_shared_timings": is_rejected}


def raw_files(arrays, number):
    outputs = {}
    for index, (name, values) in enumerate(arrays.items()):
        values.tofile(f"out-{number}-{index}")
        outputs[name] = {"dtype": str(values.dtype), "shape": values.shape, "file": f"out-{number}-{index}"}
    return outputs


def answers(files):
    """An .npz file for each sample, by the precision that the plan was built in."""
    import numpy as np

    paths = files["fp16" if Path("model.plan").read_bytes().endswith(b"fp16") else "fp32"]
    return [raw_files(np.load(path), number) for number, path in enumerate(paths)]


def true_outputs(sample, number):
    """From the ONNX model that build() put after the plan's first 160 bytes."""
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(Path("model.plan").read_bytes()[160:])
    feed = {name: np.fromfile(raw["file"], raw["dtype"]).reshape(raw["shape"]) for name, raw in sample.items()}
    names = [output.name for output in session.get_outputs()]
    return raw_files(dict(zip(names, session.run(names, feed), strict=True)), number)


def verify():
    note("plugins", f"verify {[Path(plugin).read_text() for plugin in job['plugins']]}")
    if hashlib.sha256(Path("model.plan").read_bytes()).hexdigest() == script().get("crashes_on_plan"):
        os.kill(os.getpid(), signal.SIGSEGV)
    note("warm-ups", job.get("warm_up_ms"))
    behave()
    Path("out").write_bytes(struct.pack("<2f", *map(float, script().get("scores", [1, 2]))))
    outputs = [{"scores": {"dtype": "float32", "shape": [1, 2], "file": "out"}}] * len(job["samples"])
    if script().get("onnxruntime"):
        outputs = [true_outputs(sample, number) for number, sample in enumerate(job["samples"])]
    if script().get("echo"):
        outputs = [{"y": sample["x"]} for sample in job["samples"]]
    if script().get("answers"):
        outputs = answers(script()["answers"])
    print("[W] [TRT] Using an engine plan file across different models of devices is not recommended")
    return {"outputs": outputs, "latencies_ms": [5.0], "interface": {"inputs": [], "outputs": []}}


if log := script().get(f"{verb}_fails_with"):
    sys.exit(log)
Path("result.json").write_text(json.dumps({"probe": probe, "build": build, "verify": verify}[verb]()))
if verb == "verify" and script().get("crashes_after_result"):
    print("@stoker result written", flush=True)
    os.kill(os.getpid(), signal.SIGSEGV)
