"""A classifier that changes engines without dropping a request. Needs TensorRT 8.5 or later.

Usage: reloading_app.py "$(stoker path NAME)" PORT

    POST /infer    the input's raw float32 bytes; answers with the label and the version
    POST /reload   loads whatever is live now; the old engine serves until that has worked
    GET  /health   the engine that is serving, which is how Stoker hears the confirmation

It takes a model with one input and one output of fixed size, and labels.txt as a side file.
"""

import array
import ctypes
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any, Dict

import tensorrt as trt

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
logger = trt.Logger(trt.Logger.WARNING)


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA error {status}")


class Model:
    def __init__(self, plan: Path) -> None:
        self.buffers = [ctypes.c_uint64(), ctypes.c_uint64()]
        # Resolving `current` once keeps the plan and its labels from one version.
        folder = plan.parent.resolve()
        record = json.loads((folder / "engine.json").read_text())
        self.identity = {"version": record["version"], "sha256": record["sha256"]}
        self.labels = (folder / "labels.txt").read_text().splitlines()
        self.engine = trt.Runtime(logger).deserialize_cuda_engine((folder / plan.name).read_bytes())
        self.execution = self.engine.create_execution_context()
        self.sizes = [4 * trt.volume(self.engine.get_tensor_shape(self.engine.get_tensor_name(i))) for i in (0, 1)]
        if self.sizes[1] != 4 * len(self.labels):
            raise ValueError(f"{len(self.labels)} labels do not fit {self.sizes[1] // 4} scores")
        for buffer, size in zip(self.buffers, self.sizes):
            check(cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(size)))
        self.lock = threading.Lock()
        self.classify(bytes(self.sizes[0]))

    def classify(self, image: bytes) -> Dict[str, str]:
        if len(image) != self.sizes[0]:
            raise ValueError(f"the input must have {self.sizes[0]} bytes")
        raw = ctypes.create_string_buffer(self.sizes[1])
        with self.lock:
            check(cuda.cuMemcpyHtoD_v2(self.buffers[0], image, ctypes.c_size_t(len(image))))
            if not self.execution.execute_v2([buffer.value for buffer in self.buffers]):
                raise RuntimeError("inference failed")
            check(cuda.cuMemcpyDtoH_v2(raw, self.buffers[1], ctypes.c_size_t(len(raw))))
        scores = array.array("f", raw.raw)
        return {"label": self.labels[scores.index(max(scores))], **self.identity}

    def __del__(self) -> None:
        for buffer in self.buffers:
            cuda.cuMemFree_v2(buffer)


class Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True
    request_queue_size = 128
    # Set on the instance. While a class's attribute is replaced, CPython can hand out the value that it is deleting.
    model: Model


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200, server.model.identity)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            check(cuda.cuCtxSetCurrent(context))
            if self.path == "/reload":
                # One assignment is the whole switch: requests in flight finish on the old engine.
                server.model = Model(Path(sys.argv[1]))
                self.answer(200, server.model.identity)
            else:
                self.answer(200, server.model.classify(body))
        except (AttributeError, OSError, RuntimeError, ValueError) as error:
            self.answer(500, {"error": str(error)})

    def answer(self, status: int, body: Dict[str, Any]) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_request(self, *_details: Any, **_named: Any) -> None:
        pass


check(cuda.cuInit(0))
check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
check(cuda.cuCtxSetCurrent(context))
server = Server(("127.0.0.1", int(sys.argv[2])), Handler)
server.model = Model(Path(sys.argv[1]))
server.serve_forever()
