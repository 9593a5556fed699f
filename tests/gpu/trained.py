"""Takes trained models from FP32 ONNX to verified engines on a real GPU. `docs/testing.md` says how to run it."""

import argparse
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import rig
from onnx import numpy_helper
from PIL import Image
from rig import HOME, Device

FLAGS = {"flan_t5": ["--shape", "input_ids=1x64", "--shape", "attention_mask=1x64"]}
PICTURE_FLAGS = {"resnet18": ["--preprocess", "imagenet"]}
KEY, _ = rig.new_key()


class Case:
    """One model on one device, whose timing cache serves all its builds."""

    def __init__(self, folder, name):
        self.folder, self.model, self.name = folder, folder / "model.onnx", f"{folder.name}-{name}"
        runtime = f'[runtimes.default]\npython = "{options.python}"\nexclude_tactics = ["cudnn"]\n'
        self.device = Device(self.name, runtime)
        self.flags = [*FLAGS.get(folder.name, []), *options.flag]
        self.samples = ["--sample", folder / "samples"]
        self.calibrate = ["--calibrate", folder / "calibration", *PICTURE_FLAGS.get(folder.name, [])]

    def attempt(self, precision, *flags):
        line = ["install", self.model, "--name", "m", "--now", "--precision", precision, *self.flags, *flags]
        return self.device.attempt(*line)

    def install(self, kind, precision, *flags):
        status = self.attempt(precision, *flags)
        assert not status.get("error"), (status["error"], status.get("notes"), self.device.attempt("logs", "m"))
        shutil.copy(status["path"], options.plans / self.folder.name / f"{kind}.plan")
        record = self.device.record()
        assert status["verified"] and (kind == "unrepaired" or record["test"]["outcome"] == "matched"), record
        return {"notes": status["notes"], "test": record["test"], "plan": Path(status["path"]).stat().st_size}

    def fp32(self):
        return self.install("fp32", "fp32", *self.samples)

    def fp16(self):
        return self.install("fp16", "fp16", *self.samples)

    def fp32_reference(self):
        """As on a device without onnxruntime."""
        return self.install("against-fp32", "fp16", *self.samples, "--reference", "fp32")["test"]

    def unrepaired(self):
        """Without samples nothing is measured, and nothing refuses the engine."""
        return self.install("unrepaired", "fp16")["plan"]

    def broken(self):
        """The expected outputs come from the main model, and the engine from one with a layer's weights reversed."""
        model, path = onnx.load(self.model), HOME / f"{self.name}-broken.onnx"
        weights = {tensor.name: tensor for tensor in model.graph.initializer}
        products = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
        layers = [weights[node.input[1]] for node in products if node.input[1] in weights]
        victim = layers[len(layers) // 4]
        victim.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(victim)[::-1], victim.name))
        onnx.save(model, path)
        variant = ["--variant", f"tensorrt>=7,onnx={path}", "--version", "broken"]
        error = self.attempt("fp16", *self.samples, *variant, "--keep-fp32", "none").get("error")
        assert error and error["code"] == "wrong_outputs", error or self.device.record()["test"]
        return error["message"]

    def is_int8(self, result):
        return result["test"]["layer_precisions"].get("int8", 0) > 15

    def int8(self):
        result = self.install("int8", "int8+fp16", *self.samples, *self.calibrate)
        assert self.is_int8(result), result
        return result

    def int8_alone(self):
        result = self.install("int8-alone", "int8", *self.samples, *self.calibrate)
        assert self.is_int8(result), result
        return result

    def int8_cache(self):
        """The calibration cache that a release holds for TensorRT before 8.5."""
        release, recipe = HOME / f"{self.name}-release", ["--precision", "int8+fp16", *self.samples, *self.calibrate]
        self.device.run(
            "release", "create", self.model, "--name=m", "--version=1", "--key", KEY, "--out", release, *recipe
        )
        cache = json.loads((release / "release.json").read_text())["variants"][-1]["recipe"]["calibration"]
        flags = ["--calibration-cache", release / "files" / cache["sha256"]]
        result = self.install("int8-cache", "int8+fp16", *self.samples, *flags)
        assert self.is_int8(result), result
        return result


def save_input(folder):
    """For `latencies.py`."""
    first, target = min((folder / "samples").iterdir()), options.plans / folder.name / "input.npz"
    target.parent.mkdir(parents=True, exist_ok=True)
    if first.suffix == ".npz":
        shutil.copy(first, target)
    else:
        np.savez(target, images=np.asarray(Image.open(first), "f").transpose(2, 0, 1)[None] / 255)


def check(chain):
    name, kinds = chain.split(":")
    case = Case(options.models / name, kinds.replace(",", "-"))

    def model(_name, kind):
        return json.dumps(getattr(case, kind)())

    passed = [rig.check((model, name, kind)) for kind in kinds.split(",")]
    return all(passed)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("python", help="the Python of a TensorRT")
parser.add_argument("models", type=Path, help="what export_trained.py and train_yolo.py wrote")
parser.add_argument("plans", type=Path, help="where to leave the plans, for latencies.py")
parser.add_argument("chains", nargs="+", metavar="MODEL:CASE,CASE...", help="chains run at once, their cases in turn")
parser.add_argument("--flag", action="append", default=[], help="for every install, as --flag=--optimization-level=1")
options = parser.parse_args()
for model_name in {chain.split(":")[0] for chain in options.chains}:
    save_input(options.models / model_name)
sys.exit(not all(list(ThreadPoolExecutor(len(options.chains)).map(check, options.chains))))
