"""Times the plans that trained.py left. Run it with the TensorRT's own Python, while nothing else uses the GPU.

Usage: latencies.py PLANS. A model's plans take turns, so that a change of clock speed meets them all.
"""

import statistics
import sys
from pathlib import Path

import numpy as np
import tensorrt as trt

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "agent/worker"))
from stoker_worker.driver import Driver  # noqa: E402
from stoker_worker.engines import open_engine  # noqa: E402
from stoker_worker.verify import infer  # noqa: E402

ROUNDS, RUNS = 10, 50
driver = Driver()
driver.enter_context()
runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))


def load(plan, inputs):
    runner = open_engine(trt, runtime.deserialize_cuda_engine(plan.read_bytes()), driver)
    for port in runner.ports:
        if port.is_input:
            runner.set_shape(port, list(inputs[port.name].shape))
            runner.feed(port, inputs[port.name].astype(port.dtype).tobytes())
    for port in runner.ports:
        if not port.is_input:
            runner.prepare(port)
    return runner


def main(plans):
    for folder in sorted(plans.iterdir()):
        runners = {plan.stem: load(plan, np.load(folder / "input.npz")) for plan in sorted(folder.glob("*.plan"))}
        times = {kind: [] for kind in runners}
        for _ in range(ROUNDS):
            for kind, runner in runners.items():
                times[kind] += [infer(runner, driver) for _ in range(RUNS)]
        print(folder.name, *(f"{kind} {statistics.median(each):.3f} ms" for kind, each in times.items()), sep="; ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
