"""Usage: yolo_apps.py [CHECK...]

The real Ultralytics on Stoker's engines. `docs/apps.md` says how to run it. Without a GPU no plan can run: Ultralytics
then reads Stoker's file as usual, and ONNX Runtime computes in place of the plan that lies behind the prefix.
"""

import contextlib
import hashlib
import io
import json
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import rig
import stoker_app
import torch
from rig import HOME, Device

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(HOME))

import ultralytics  # noqa: E402
from ultralytics import YOLO  # noqa: E402

HAS_GPU = torch.cuda.is_available()
SIZE = 320 if HAS_GPU else 96
SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb", "classify": "-cls"}
PICTURE = np.random.default_rng(1).integers(0, 255, (20, 20, 3), np.uint8).repeat(32, 0).repeat(32, 1)
# Untrained scores are low.
SETTINGS = {"conf": 1e-5, "verbose": False}
# With TF32, near ties between untrained scores would fall the other way. The lowest level saves minutes of each build.
RECIPE = ["--no-tf32", "--optimization-level=0"] if HAS_GPU else []


def export(task, seed):
    """Random weights. Its batch norms are fitted to blocks like the picture's, or its scores would vanish or be 1."""
    torch.manual_seed(seed)
    model = YOLO(f"yolo11n{SUFFIXES[task]}.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
    with torch.no_grad():
        model.model.train()(torch.nn.functional.interpolate(torch.rand(8, 3, 20, 20), SIZE))
    model.model.names = {number: f"{task} {number}" for number in model.model.names}
    checkpoint = HOME / f"{task}-{seed}.pt"
    torch.save({"model": model.model.eval(), "train_args": {"task": task}}, checkpoint)
    with contextlib.redirect_stdout(io.StringIO()):
        return YOLO(checkpoint).export(format="onnx", imgsz=SIZE, opset=14, simplify=False, device="cpu")


def device(name):
    settings = f'[runtimes.default]\npython = "{os.environ["TENSORRT_PYTHON"]}"\n'
    settings += 'exclude_tactics = ["cudnn"]\n' if HAS_GPU else "[verify]\nallow_unverified = true\n"
    on = Device(name, settings)
    return on, on.state / "models/m/default/current"


def install(on, model, *flags):
    return on.run("install", model, "--name", "m", "--now", *RECIPE, *flags)


def stand_in_for_the_gpu():
    from ultralytics.nn.backends.tensorrt import TensorRTBackend

    def load_model(self, weight):
        offset, metadata = self.engine_header(weight)
        record = json.loads(Path(weight).with_name("engine.json").read_text())
        assert hashlib.sha256(Path(weight).read_bytes()[offset:]).hexdigest() == record["sha256"]
        self.apply_metadata(metadata)
        onnx = Path(weight).resolve().parents[4] / "blobs" / record["source"]["onnx"]
        self.fp16, self.session = False, onnxruntime.InferenceSession(onnx.read_bytes())

    def forward(self, images):
        return [torch.from_numpy(output) for output in self.session.run(None, {"images": images.numpy()})]

    TensorRTBackend.load_model, TensorRTBackend.forward = load_model, forward


def rows(result):
    """One for each object: its geometry in pixels, its class, and its mask's area as a share of the picture."""
    found = result.boxes if result.obb is None else result.obb
    parts = [found.data[:, :-2], found.data[:, -1:] * 10]
    parts += [] if result.keypoints is None else [result.keypoints.data.flatten(1)]
    parts += [] if result.masks is None else [result.masks.data.float().mean((1, 2))[:, None] * 100]
    return torch.cat(parts, 1).cpu().numpy()


def each_task_gives_what_its_onnx_model_gives():
    devices, models = [device(task)[0] for task in SUFFIXES], [export(task, 1) for task in SUFFIXES]
    list(ThreadPoolExecutor().map(install, devices, models))
    wrong = []
    for task, on, onnx in zip(SUFFIXES, devices, models, strict=True):
        path = on.run("app", "add", "yolo", "--kind", "ultralytics")["advice"].split('"')[1]
        engine = YOLO(path)
        assert engine.task == task, (path, engine.task)
        assert "OLD_ULTRALYTICS" not in os.environ or task_for_old_ultralytics(path) == task, path
        found = engine(PICTURE, max_det=10, **SETTINGS)[0]
        expected = YOLO(onnx, task=task)(PICTURE, max_det=30, device="cpu", **SETTINGS)[0]
        assert found.names == expected.names and found.names[0] == f"{task} 0", found.names
        if task == "classify":
            assert found.probs.top1 == expected.probs.top1
            count, worst = 1, float((found.probs.data.cpu() - expected.probs.data).abs().max()) * 1000
        else:
            assert (found.masks is not None, found.keypoints is not None) == (task == "segment", task == "pose")
            differences = np.abs(rows(found)[:, None] - rows(expected)[None]).max(2).min(1)
            count, worst = len(differences), float(differences.max())
        wrong += [] if count and worst < 1 else [task]
        print(f"{task}: {Path(path).name}, {count} results, the worst off by {worst:.3f}", flush=True)
    assert not wrong, wrong


def task_for_old_ultralytics(path):
    """Up to 8.3, it goes by the file's name alone."""
    code = "import sys, ultralytics; print(ultralytics.YOLO(sys.argv[1]).task)"
    variables = {**os.environ, "PYTHONPATH": os.environ["OLD_ULTRALYTICS"]}
    return subprocess.check_output([sys.executable, "-c", code, path], env=variables, text=True).split()[-1]


def an_app_at_30_frames_a_second_drops_none_through_10_switches():
    (on, current), models = device("camera"), [export("detect", seed) for seed in (1, 2)]
    for version, model in enumerate(models):
        install(on, model, "--version", version)
    on.run("app", "add", "camera", "--kind", "ultralytics", "--confirm-file", HOME / "camera.json")
    on.start_daemon()

    def load(folder):
        model = YOLO(folder / "model.engine")
        model(PICTURE, verbose=False)
        return model

    follower = stoker_app.follow(current, load, confirm=HOME / "camera.json")
    # As many as a V4L2 camera usually has.
    buffers, done, dropped, served, delays = queue.Queue(4), threading.Event(), [], [], []

    def camera():
        due = time.monotonic()
        while not done.wait(max(0, due - time.monotonic())):
            due += 1 / 30
            try:
                buffers.put_nowait(due - 1 / 30)
            except queue.Full:
                dropped.append(due)

    def app():
        while (taken_at := buffers.get()) is not None:
            follower.get()(PICTURE, verbose=False)
            delays.append(time.monotonic() - taken_at)
            served.append(follower.version)

    threads = [threading.Thread(target=work, daemon=True) for work in (camera, app)]
    for thread in threads:
        thread.start()
    for switch in range(10):
        version = str(switch % 2)
        assert install(on, models[switch % 2], "--version", version)["state"] == "serving"
        rig.until(lambda version=version: served[-1:] == [version])
    assert threads[1].is_alive()
    done.set()
    follower.close()
    median, longest = (1000 * np.percentile(delays, share) for share in (50, 100))
    print(
        f"{len(served)} frames served, {len(dropped)} dropped; {median:.0f} ms each, {longest:.0f} at most", flush=True
    )
    # A CPU that also runs the model says nothing about this.
    assert not HAS_GPU or (not dropped and longest < 1000 * buffers.maxsize / 30)


print(f"Ultralytics {ultralytics.__version__}, {'on the GPU' if HAS_GPU else 'WITHOUT a GPU: no plan is run'}")
if not HAS_GPU:
    stand_in_for_the_gpu()
checks = [each_task_gives_what_its_onnx_model_gives, an_app_at_30_frames_a_second_drops_none_through_10_switches]
rig.run_measures(checks, sys.argv[1:])
