"""What the tests of judging make their files with."""

import numpy as np
import onnx
from onnx import helper


def model(path, shape, dtype="float32", output_dtype=None, operator="Identity", domain="", metadata=None):
    """y = x, so a test chooses the right answer by choosing the input."""
    kinds = [helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in (dtype, output_dtype or dtype)]
    nodes = [
        helper.make_node(operator, ["x"], ["h"], domain=domain),
        helper.make_node("Cast", ["h"], ["y"], to=kinds[1]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, kind, shape)] for name, kind in zip("xy", kinds, strict=True)
    )
    opsets = [helper.make_opsetid(name, 1 if name else 13) for name in sorted({"", domain})]
    made = helper.make_model(helper.make_graph(nodes, "g", inputs, outputs), opset_imports=opsets, ir_version=8)
    helper.set_model_props(made, metadata or {})
    onnx.save(made, path)


def detections():
    """As YOLOv8 gives them, with two classes: three objects among 64 anchors."""
    y = np.full((1, 6, 64), 0.001, "float32")
    y[0, :2] = np.mgrid[:8, :8].reshape(2, 64) * 80 + 40
    y[0, 2:4] = 60
    y[0, 4, 3], y[0, 4, 20], y[0, 5, 50] = 0.87, 0.6, 0.7
    return y


def without_scores(y):
    return np.concatenate([y[:, :4], np.zeros_like(y[:, 4:])], axis=1)


def detector():
    """m.onnx, its sample street.npy, and an engine's right.npz and blind.npz."""
    model("m.onnx", [1, 6, 64], metadata={"names": "{0: 'person', 1: 'dog'}"})
    np.save("street.npy", detections())
    np.savez("right.npz", y=detections().astype("float16"))
    np.savez("blind.npz", y=without_scores(detections()))
