"""Runs examples/reloading_app.py on stand-ins for CUDA and TensorRT, and reloads it under load.

Usage: example.py APP FOLDER PORT. Prints how many requests got each status.
"""

import collections
import contextlib
import ctypes
import http.client
import itertools
import json
import runpy
import sys
import threading
import time
from pathlib import Path
from unittest import mock

app, folder, port = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
addresses, allocated, statuses, done = itertools.count(1), set(), collections.deque(), threading.Event()


def allocate(reference, _size):
    reference._obj.value = next(addresses)
    allocated.add(reference._obj.value)


def free(buffer):
    """Other threads run meanwhile, as during any real call into CUDA."""
    allocated.discard(buffer.value)
    time.sleep(0.005)


def post(path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, bytes(8))
        return connection.getresponse().status


def ask():
    while not done.is_set():
        statuses.append(post("/infer"))


cuda = mock.Mock(cuMemAlloc_v2=allocate, cuMemFree_v2=free)
cuda.cuMemcpyHtoD_v2 = lambda buffer, *_: buffer.value not in allocated
cuda.cuInit = cuda.cuDevicePrimaryCtxRetain = cuda.cuCtxSetCurrent = cuda.cuMemcpyDtoH_v2 = lambda *_: 0
ctypes.CDLL, sys.modules["tensorrt"] = lambda _: cuda, mock.Mock(volume=lambda _: 2)
for name, text in {"engine.json": '{"version": "1", "sha256": ""}', "labels.txt": "a\nb\n", "model.plan": ""}.items():
    (folder / name).write_text(text)
sys.argv = [app, folder / "model.plan", port]
server = threading.Thread(target=runpy.run_path, args=[app], daemon=True)
server.start()
while server.is_alive() and not statuses:
    with contextlib.suppress(ConnectionError):
        statuses.append(post("/infer"))

clients = [threading.Thread(target=ask, daemon=True) for _ in range(3)]
for client in clients:
    client.start()
statuses.extend([post("/reload") for _ in range(50)])
done.set()
for client in clients:
    client.join()
print(json.dumps(collections.Counter(statuses)))
