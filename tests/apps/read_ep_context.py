"""Prints what the onnx package and ONNX Runtime make of an EPContext model."""

import hashlib
import json
import sys

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

model = onnx.load(sys.argv[1])
onnx.checker.check_model(model, full_check=True)
(node,) = model.graph.node
attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
try:
    onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    left_to_a_provider = False
except NoKernel as error:
    # This comes only after the graph has passed ONNX Runtime's own schema of the node.
    left_to_a_provider = "EPContext" in str(error)
facts = {
    "embed_mode": attributes["embed_mode"],
    "sha256": hashlib.sha256(attributes["ep_cache_context"]).hexdigest(),
    "left_to_a_provider": left_to_a_provider,
    "tensors": [onnx.helper.printable_value_info(value) for value in [*model.graph.input, *model.graph.output]],
}
print(json.dumps(facts))
