"""The options of a recipe on a real GPU, through TensorRT's Python bindings. Arguments choose checks by name."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import numpy as np
import onnxruntime
from onnx import TensorProto
from onnx.helper import make_node
from rig import HOME, Device, check

PYTHON = os.environ["TENSORRT_PYTHON"]
OLD_CALLS = HOME / "old-calls-python"
OLD_CALLS.write_text(f'#!/bin/sh\nexec "{PYTHON}" -W ignore "{Path(__file__).resolve().parent}/old_api.py" "$@"\n')
OLD_CALLS.chmod(0o755)
CALLS = {"new": PYTHON, "old": OLD_CALLS}
FLOAT = TensorProto.FLOAT


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("f")


def sample(model, name, **inputs):
    session = onnxruntime.InferenceSession(model)
    outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))
    np.savez(model.with_name(f"{model.stem}-{name}.npz"), **inputs, **outputs)
    return f"--sample={model.parent}/{model.stem}-{name}.npz"


def device(name, calls="new"):
    runtime = f'[runtimes.default]\npython = "{CALLS[calls]}"\nexclude_tactics = ["cublas", "cublas_lt", "cudnn"]\n'
    return Device(name, runtime)


def verified(on, model, flags):
    on.run("install", model, "--name", "m", "--now", *flags)
    test = on.record()["test"]
    assert test["outcome"] == "matched", test
    return test


def smoke_and_samples(name, calls, model, shapes, samples):
    assert device(f"{name}-smoke", calls).run("install", model, "--name", "m", "--now", *shapes)["verified"]
    return verified(device(name, calls), model, shapes + samples)["samples"]


def each_sample_runs_in_its_profile(calls):
    nodes, name = [make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], f"profiles-{calls}"
    ports = [("x", FLOAT, ["n", 3, "h", "w"])], [("y", FLOAT, ["n", 5, "h", "w"])]
    model = models.save(name, nodes, *ports, {"w": noise(5, 3, 3, 3)})
    shapes = ["--shape=x=1x3x8..16x8..16", "--profile=x=4x3x32x32", "--profile=x=2x3x8x8"]
    samples = [sample(model, size[0], x=noise(*size)) for size in ([4, 3, 32, 32], [1, 3, 16, 8])]
    return smoke_and_samples(name, calls, model, shapes, samples)


def a_shape_tensor_gets_its_values(operator, profiles, calls):
    name, rows = f"values-{operator}-{profiles}-{calls}", 8 if operator == "Resize" else 1
    nodes = [make_node(operator, ["x", "", "", "size"] if operator == "Resize" else ["x", "size"], ["y"])]
    inputs = [("x", FLOAT, [1, 3, rows, 8]), ("size", TensorProto.INT64, [4])]
    model = models.save(name, nodes, inputs, [("y", FLOAT, [1, 3, "h", "w"])], {})
    shapes = ["--shape-values=size=1x3x16..32x8", "--profile=size=1x3x48..64x8"][: int(profiles)]
    samples = [
        sample(model, height, x=noise(1, 3, rows, 8), size=np.array([1, 3, height, 8], np.int64))
        for height in [16, 64][: int(profiles)]
    ]
    return smoke_and_samples(name, calls, model, shapes, samples)


def inputs_and_outputs_take_their_format(formats, calls="new"):
    name = f"io-{formats}-{calls}".replace(":", "-")
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    ports = [("x", FLOAT, [2, 3, 8, 6])], [("y", FLOAT, [2, 5, 8, 6])]
    model = models.save(name, nodes, *ports, {"w": noise(5, 3, 3, 3)})
    flags = [f"--input-format={formats}", f"--output-format={formats}", sample(model, 0, x=noise(2, 3, 8, 6))]
    if formats.startswith("int8"):
        scales = "".join(f"{key}: {np.float32(most / 127).view('u4'):x}\n" for key, most in (("x", 1), ("y", 8)))
        (HOME / f"{name}.cache").write_text(f"TRT-8502-EntropyCalibration2\n{scales}")
        flags += ["--precision=int8", f"--calibration-cache={HOME}/{name}.cache", "--rtol=0", "--atol=0.2"]
    else:
        flags += ["--precision=fp16", "--layer-precision=*=fp16"]
    test = verified(device(name, calls), model, flags)
    wanted = {"fp32": "float32", "fp16": "float16", "int8": "int8"}[formats[:4]]
    assert [port["dtype"] for ports in test["interface"].values() for port in ports] == [wanted] * 2, test
    return test["max_difference"]


def every_layer_of_a_node_keeps_fp32():
    """The product overflows in FP16, and so would each of the three layers that ReduceL2 becomes."""
    nodes = [
        make_node("MatMul", ["x", "w"], ["large"], "scale"),
        make_node("ReduceL2", ["large"], ["length"], "norm", axes=[1]),
        make_node("Div", ["large", "length"], ["y"], "divide"),
    ]
    model = models.save("norm", nodes, [("x", FLOAT, [4, 64])], [("y", FLOAT, [4, 64])], {"w": 6e4 * noise(64, 64)})
    flags = ["--precision=fp16", sample(model, 0, x=noise(4, 64)), "--layer-precision=*=fp16"]
    refused = device("norm-fp16").attempt("install", model, "--name", "m", "--now", *flags)
    assert (refused.get("error") or {}).get("code") == "wrong_outputs", refused
    return verified(device("norm-fp32"), model, [*flags, "--layer-precision=scale=fp32,norm=fp32,divide=fp32"])[
        "max_difference"
    ]


def product(name, weights):
    ports = [("x", FLOAT, [16, 256, 32, 32])], [("y", FLOAT, [16, 256, 32, 32])]
    model = models.save(name, [make_node("Conv", ["x", "w"], ["y"])], *ports, {"w": weights})
    return model, sample(model, 0, x=noise(16, 256, 32, 32))


def without_tf32_the_answer_is_more_exact():
    model, given = product("tf32", noise(256, 256, 1, 1))
    usual = verified(device("tf32"), model, [given])["max_difference"]
    exact = verified(device("no-tf32"), model, [given, "--no-tf32"])["max_difference"]
    assert exact < usual / 10, (usual, exact)
    return usual, exact


def pruned_weights_may_use_sparse_kernels():
    weights = noise(256, 256, 1, 1)
    weights[:, ::2] = 0
    model, given = product("sparse", weights)
    on = device("sparse")
    test = verified(on, model, [given, "--precision=fp16", "--sparsity"])
    assert on.record()["source"]["recipe"]["sparsity"]
    return test["latency_ms"], "(Sparsity)" in str(on.run("logs", "m"))


FORMATS = ["fp16:chw", "fp16:chw2", "fp16:chw16", "fp16:hwc8", "fp32:hwc", "fp32:chw32", "int8:chw4", "int8:chw32"]
cases = [
    *[(each_sample_runs_in_its_profile, calls) for calls in CALLS],
    *[
        (a_shape_tensor_gets_its_values, operator, profiles, calls)
        for operator, profiles in (("Resize", "1"), ("Resize", "2"), ("Expand", "2"))
        for calls in CALLS
    ],
    *[(inputs_and_outputs_take_their_format, formats) for formats in FORMATS],
    (inputs_and_outputs_take_their_format, "fp16:hwc8", "old"),
    (every_layer_of_a_node_keeps_fp32,),
    (without_tf32_the_answer_is_more_exact,),
    (pruned_weights_may_use_sparse_kernels,),
]
cases = [case for case in cases if any(name in case[0].__name__ for name in sys.argv[1:] or [""])]
results = list(ThreadPoolExecutor(8).map(check, cases))
print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
sys.exit(not all(results))
