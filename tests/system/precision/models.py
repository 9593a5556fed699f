"""Small models that are hard on FP16, and a look into the release that Stoker makes of one.

models.py make NAME FOLDER     writes model.onnx, sample.npz, other.npz, calibration/ and, if it sees, pictures/
models.py look FOLDER          describes each variant of FOLDER/www/1, and tries it on other.npz
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64
random = np.random.default_rng(1)


def node(operator, inputs, output, name=None, **attributes):
    return helper.make_node(operator, inputs.split(), output.split(), output if name is None else name, **attributes)


def value(name, shape=(1, WIDTH), kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def weights(*shape):
    return random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f")


def between_products(nodes, inputs=(), opset=13, **constants):
    """`nodes` make `out` of `in`."""
    nodes = [node("MatMul", "x first", "in"), *nodes, node("MatMul", "out last", "y")]
    constants |= {"first": weights(WIDTH, WIDTH), "last": weights(WIDTH, WIDTH)}
    return model(nodes, [value("x"), *inputs], [value("y")], constants, opset)


def model(nodes, inputs, outputs, constants, opset=13):
    typed = {name: np.float32(values) if isinstance(values, float) else values for name, values in constants.items()}
    tensors = [numpy_helper.from_array(np.asarray(values), name) for name, values in typed.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def there_and_back(source="in", target="out", names=("up", "bend", "down")):
    return [
        node("Mul", f"{source} factor", "far", names[0]),
        node("Relu", "far", "bent", names[1]),
        node("Div", "bent factor", target, names[2]),
    ]


def healthy():
    return between_products([node("Relu", "in", "out")])


def old_opset():
    return between_products([node("Relu", "in", "out")], opset=7)


def overflow():
    return between_products(there_and_back(), factor=60000.0)


def awkward_names():
    return between_products(there_and_back(names=("", "a:b,c", "a,b:c")), factor=60000.0)


def underflow():
    return between_products(there_and_back(), factor=1e-8)


def tiny_biases():
    """Only `padded` needs FP32: what it adds is an epsilon."""
    nodes = [
        node("Add", "bias in", "key"),
        node("Gemm", "key middle bias", "mixed"),
        node("Add", "mixed epsilon", "out", "padded"),
    ]
    return between_products(nodes, bias=weights(WIDTH) * 1e-7, middle=weights(WIDTH, WIDTH), epsilon=1e-7)


def cancellation():
    nodes = [node("Add", "in offset", "up"), node("Sub", "up offset", "level"), node("Tanh", "level", "out")]
    return between_products(nodes, offset=12000.0)


def normalisation():
    nodes = [
        node("Mul", "in in", "square"),
        node("ReduceMean", "square", "mean", axes=[1]),
        node("Add", "mean epsilon", "padded"),
        node("Sqrt", "padded", "root"),
        node("Div", "in root", "out"),
    ]
    return between_products(nodes, epsilon=1e-12)


def positions():
    """The table depends on no input, and so is computed beforehand."""
    nodes = [
        node("Equal", "x x", "present"),
        node("Cast", "present", "ones", to=TensorProto.INT64),
        node("CumSum", "ones axis", "count"),
        node("Cast", "count", "position", to=TensorProto.FLOAT),
        node("Sin", "position", "wave"),
        node("Cos", "angles", "table"),
        node("Sum", "in wave table", "out"),
    ]
    return between_products(nodes, axis=np.int64(1), angles=np.arange(WIDTH, dtype="f"))


def depthwise():
    """As in the attention of YOLO11, `summed` is added to a shortcut."""
    nodes = [
        node("Conv", "x kernels", "alone", pads=[1] * 4, group=16),
        node("Conv", "alone kernels", "summed", pads=[1] * 4, group=16),
        node("Add", "summed x", "y"),
    ]
    return model(nodes, [value("x", (1, 16, 8, 8))], [value("y", (1, 16, 8, 8))], {"kernels": weights(16, 1, 3, 3)})


def attention():
    nodes = [
        node("Sub", "one mask", "hidden"),
        node("Constant", "", "lowest", value=numpy_helper.from_array(np.array(np.finfo("f").min))),
        node("Mul", "hidden lowest", "bias"),
        node("Add", "in bias", "scores"),
        node("Softmax", "scores", "out"),
    ]
    return between_products(nodes, [value("mask")], one=1.0)


def fixed_mask():
    """As in DETR, the mask is computed from no input."""
    nodes = [
        node("Where", "visible zero lowest", "bias"),
        node("Add", "in bias", "scores"),
        node("Softmax", "scores", "out"),
    ]
    return between_products(nodes, visible=np.arange(WIDTH)[None] < 9, zero=0.0, lowest=np.finfo("f").min)


def branches():
    """Both branches use the same names, and the samples take the one that overflows."""
    taken = helper.make_graph(there_and_back(target="result"), "taken", [], [value("result")])
    other = helper.make_graph([node("Neg", "in", "far"), node("Abs", "far", "result")], "other", [], [value("result")])
    nodes = [
        node("ReduceMax", "x", "top", keepdims=0),
        node("Greater", "top zero", "positive"),
        node("If", "positive", "out", then_branch=taken, else_branch=other),
    ]
    return between_products(nodes, factor=60000.0, zero=0.0)


def loop():
    """The state overflows only in the second turn."""
    nodes = [node("Identity", "go", "go_on"), node("Relu", "state", "bent"), node("Mul", "bent factor", "grown")]
    ends = [value(name, (), TensorProto.BOOL) for name in ("go", "go_on")]
    inputs = [value("turn", (), TensorProto.INT64), ends[0], value("state")]
    body = helper.make_graph(nodes, "body", inputs, [ends[1], value("grown")])
    nodes = [
        node("Loop", "turns always in", "far", body=body),
        node("Div", "far factor", "nearer"),
        node("Div", "nearer factor", "out"),
    ]
    return between_products(nodes, turns=np.int64(2), always=np.bool_(True), factor=400.0)


def plugin():
    made = overflow()
    made.graph.node.append(node("MyOwnNms", "y", "boxes"))
    made.graph.output[0].name = "boxes"
    return made


def convolutions(opset=13, outlier=1.0):
    """With an outlier, one channel is far larger than the rest, so INT8 rounds the rest away."""
    factors = np.array([outlier] + [1] * 15, "f")
    constants = {
        "stem_weights": weights(16, 3, 3, 3),
        "widen_weights": weights(16, 16, 3, 3) * factors[:, None, None, None],
        "narrow_weights": weights(16, 16, 3, 3) / factors[:, None, None],
        "head_weights": weights(WIDTH, 16 * 8 * 8),
    }
    nodes = [
        node("Conv", "x stem_weights", "stem", pads=[1] * 4),
        node("Relu", "stem", "active"),
        node("Conv", "active widen_weights", "widen", pads=[1] * 4),
        node("Conv", "widen narrow_weights", "narrow", pads=[1] * 4),
        node("Add", "narrow active", "sum"),
        node("Flatten", "sum", "flat"),
        node("Gemm", "flat head_weights", "y", transB=1),
    ]
    return model(nodes, [value("x", (1, 3, 8, 8))], [value("y")], constants, opset)


def old_convolutions():
    return convolutions(opset=11)


def outlier():
    return convolutions(outlier=3000.0)


def make(name, folder):
    made = overflow() if name == "external_data" else globals()[name]()
    shapes = {spec.name: [size.dim_value for size in spec.type.tensor_type.shape.dim] for spec in made.graph.input}
    onnx.save(made, folder / "model.onnx", save_as_external_data=name == "external_data", location="weights")
    (folder / "calibration").mkdir()
    for file in ["sample", "other", *(f"calibration/{number}" for number in range(8))]:
        arrays = {"x": random.normal(size=shapes["x"]).astype("f")}
        if "mask" in shapes:
            # The sample hides nothing, so only the graph shows what the constant is for.
            arrays["mask"] = (np.arange(WIDTH)[None] < (WIDTH if file == "sample" else 9)).astype("f")
        np.savez(folder / file, **arrays)
    if len(shapes["x"]) == 4:
        from PIL import Image

        (folder / "pictures").mkdir()
        for number in range(8):
            Image.fromarray(random.integers(0, 256, (10, 12, 3), np.uint8)).save(folder / f"pictures/{number}.png")
    return {}


def answers(path, folder):
    """onnxruntime's CPU skips the rounding between FP16 nodes, and so hides overflow. onnx's own evaluator does not."""
    import onnxruntime
    from onnx.reference import ReferenceEvaluator

    inputs = dict(np.load(folder / "other.npz"))
    yield onnxruntime.InferenceSession(path).run(None, inputs)[0]
    model = onnx.load(path)
    # That evaluator has no quantise nodes before opset 19.
    if all(each.op_type != "DequantizeLinear" for each in model.graph.node):
        yield ReferenceEvaluator(model).run(None, inputs)[0]


def describe(variant, folder):
    def file(reference):
        return folder / "www/1/files" / reference["sha256"]

    with tempfile.TemporaryDirectory() as scratch:
        path = shutil.copy(file(variant["onnx"]), Path(scratch) / "model.onnx")
        for data in variant["external_data"]:
            shutil.copy(file(data["file"]), Path(scratch) / data["path"])
        graph, error = onnx.shape_inference.infer_shapes(onnx.load(path)).graph, None
        if "MyOwnNms" not in variant["model"]["operators"]:
            onnx.checker.check_model(path, full_check=True)
            expected = next(answers(folder / "model.onnx", folder))
            distances = [np.linalg.norm(found - expected) for found in answers(path, folder)]
            error = float(np.nan_to_num(np.max(distances) / np.linalg.norm(expected), nan=1, posinf=1))
    graphs = [graph, *(each.g for outer in graph.node for each in outer.attribute if each.HasField("g"))]
    types = {spec.name: spec.type.tensor_type.elem_type for each in graphs for spec in each.value_info}
    nodes = [inner for each in graphs for inner in each.node if inner.op_type != "Cast"]
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    quantised = {each.input[0]: constants[each.input[1]] for each in nodes if each.op_type == "QuantizeLinear"}
    cache = variant["recipe"]["calibration"]
    return {
        "when": ",".join(variant["when"]),
        "size": variant["onnx"]["size"] + sum(data["file"]["size"] for data in variant["external_data"]),
        "error": error,
        "nodes": [each.name for each in nodes],
        "fp16": [each.name for each in nodes if types.get(each.output[0]) == TensorProto.FLOAT16],
        "scales": {name: scale.tobytes()[::-1].hex() for name, scale in quantised.items() if not scale.shape},
        "cache": cache and dict(line.split(": ") for line in file(cache).read_text().splitlines()[1:]),
        "keep_fp32": json.loads(variant["model"]["metadata"].get("stoker.keep_fp32", "{}")).get("nodes", []),
        "recipe": variant["recipe"],
    }


def look(folder):
    return [
        describe(variant, folder) for variant in json.loads((folder / "www/1/release.json").read_text())["variants"]
    ]


print(json.dumps(make(sys.argv[2], Path(sys.argv[3])) if sys.argv[1] == "make" else look(Path(sys.argv[2]))))
