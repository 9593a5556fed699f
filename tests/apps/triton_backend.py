"""Takes the place of Triton's TensorRT backend, which needs a GPU. It answers with the start of its plan's hash."""

import hashlib
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, settings):
        model = Path(settings["model_repository"])
        # A real load is slow, and the old version must serve meanwhile.
        time.sleep(0.1)
        digest = hashlib.sha256((model / settings["model_version"] / "model.plan").read_bytes()).hexdigest()
        if (model.parent.parent / "refuse").exists() and not (model.parent.parent / f"take-{digest}").exists():
            raise ValueError("this plan does not load")
        self.scores = np.array([int(digest[:4], 16), int(digest[4:8], 16)], np.float32)

    def execute(self, requests):
        batches = [len(triton.get_input_tensor_by_name(request, "images").as_numpy()) for request in requests]
        scores = [triton.Tensor("scores", np.tile(self.scores, (batch, 1))) for batch in batches]
        return [triton.InferenceResponse([each]) for each in scores]
