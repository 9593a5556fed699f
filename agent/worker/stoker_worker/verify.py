"""Loads ./model.plan and runs it. The daemon judges the outputs."""

import time
from typing import Any, List

from . import bindings
from .bindings import Failure, Json
from .driver import Driver
from .engines import Port, open_engine

TIMED_RUNS, TIMED_SECONDS = 20, 1.0


def read(given: Json) -> bytes:
    with open(given["file"], "rb") as source:
        return source.read()


def within(numbers: List[int], least: List[int], most: List[int]) -> bool:
    return len(numbers) == len(least) and all(low <= number <= high for low, number, high in zip(least, numbers, most))


def takes(runner: Any, profile: int, values: Json, sample: Json) -> bool:
    """Shapes are asked of the engine, since a plan may come without its recipe."""
    for port in runner.ports:
        given = sample.get(port.name)
        if given and port.name in values:
            if not within(port.unpack(read(given)), values[port.name]["min"], values[port.name]["max"]):
                return False
        elif given and -1 in port.shape:
            least, _, most = runner.shape_range(port, profile)
            if not within(given["shape"], least, most):
                return False
    return True


def choose_profile(runner: Any, values: List[Json], sample: Json) -> int:
    for profile, its_values in enumerate(values):
        if takes(runner, profile, its_values, sample):
            return profile
    raise Failure("The sample does not fit the engine: no optimisation profile takes its shapes")


def feed(runner: Any, port: Port, sample: Json, values: Json) -> None:
    """Without a sample, the input is zeros of the shape that the profile is tuned for."""
    given = sample.get(port.name)
    if sample and not given:
        raise Failure(f"The sample does not fit the engine: it has no input {port.name}")
    is_open = -1 in port.shape
    shape = given["shape"] if given else runner.shape_range(port, runner.profile)[1] if is_open else port.shape
    fits = runner.set_shape(port, shape) if is_open else shape == port.shape
    made_up = port.pack(values[port.name]["opt"]) if port.name in values else None
    data = read(given) if given else made_up or bytes(port.size(shape))
    if not fits or len(data) != port.size(shape) or (given and given["dtype"] != port.dtype):
        raise Failure(f"The sample does not fit the engine: {port.name} takes {port.dtype}{port.shape}")
    runner.feed(port, data)


def infer(runner: Any, driver: Driver) -> float:
    started = time.perf_counter()
    if not runner.execute():
        raise Failure("Error occurred during inference")
    driver.wait()
    return (time.perf_counter() - started) * 1000


def run_once(runner: Any, driver: Driver, profile: int, values: Json, sample: Json) -> None:
    runner.use_profile(profile)
    for port in runner.ports:
        if port.is_input:
            feed(runner, port, sample, values)
    for port in runner.ports:
        if not port.is_input:
            runner.prepare(port)
    driver.wait()
    infer(runner, driver)


def run_samples(runner: Any, driver: Driver, job: Json) -> List[Json]:
    values = [profile["values"] for profile in job["profiles"]] or [{}] * runner.engine.num_optimization_profiles
    chosen = [choose_profile(runner, values, sample) for sample in job["samples"]]
    # A profile that no sample reaches must at least run. Latency is measured on what ran last.
    for profile in reversed(range(len(job["profiles"]) or (0 if chosen else 1))):
        if profile not in chosen:
            run_once(runner, driver, profile, values[profile], {})
    outputs = []
    for number, (profile, sample) in enumerate(zip(chosen, job["samples"])):
        run_once(runner, driver, profile, values[profile], sample)
        outputs.append(save_outputs(runner, number))
    return outputs


def save_outputs(runner: Any, number: int) -> Json:
    results = {}
    for index, port in enumerate(port for port in runner.ports if not port.is_input):
        shape, data = runner.collect(port)
        path = f"output-{number}-{index}"
        with open(path, "wb") as target:
            target.write(data)
        results[port.name] = {"dtype": port.dtype, "shape": shape, "file": path}
    return results


def describe(ports: List[Port]) -> List[Json]:
    return [
        {"name": port.name, "dtype": port.dtype or None, "shape": [size if size >= 0 else None for size in port.shape]}
        for port in ports
    ]


def time_runs(runner: Any, driver: Driver, warm_up_ms: int) -> List[float]:
    warm_at = time.monotonic() + warm_up_ms / 1000
    while time.monotonic() < warm_at:
        infer(runner, driver)
    latencies: List[float] = []
    while len(latencies) < 3 or (len(latencies) < TIMED_RUNS and sum(latencies) < TIMED_SECONDS * 1000):
        latencies.append(infer(runner, driver))
    return latencies


def describe_layers(trt: Any, engine: Any, context: Any) -> None:
    if hasattr(engine, "create_engine_inspector"):
        inspector = engine.create_engine_inspector()
        # With open shapes, only the context knows the formats.
        inspector.execution_context = context
        with open("layers.json", "w", encoding="utf-8") as target:
            target.write(inspector.get_engine_information(trt.LayerInformationFormat.JSON))


def run(job: Json) -> None:
    trt = bindings.load()
    driver = Driver()
    driver.enter_context()
    logger = bindings.make_logger(trt)
    bindings.load_plugins(trt, logger, job["plugins"])
    runtime = trt.Runtime(logger)
    if job["dla_core"] is not None and hasattr(runtime, "DLA_core"):
        runtime.DLA_core = job["dla_core"]
    with open("model.plan", "rb") as source:
        engine = runtime.deserialize_cuda_engine(source.read())
    if engine is None:
        raise Failure("Engine deserialization failed")
    runner = open_engine(trt, engine, driver)

    outputs = run_samples(runner, driver, job)
    interface = {
        "inputs": describe([port for port in runner.ports if port.is_input]),
        "outputs": describe([port for port in runner.ports if not port.is_input]),
    }
    latencies = time_runs(runner, driver, job["warm_up_ms"])
    bindings.hand_in({"outputs": outputs, "latencies_ms": latencies, "interface": interface})
    # The result is in, so the engine is not failed if this raises or crashes.
    describe_layers(trt, engine, runner.context)
