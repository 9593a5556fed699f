"""Builds ./model.plan. The daemon has already refused what this version cannot honour."""

from typing import Any, List

from . import bindings, constraints
from .bindings import Failure, Json, Refusal
from .checkpoints import Checkpoints


def parse(parser: Any, path: str) -> None:
    if hasattr(parser, "parse_from_file"):
        parsed = parser.parse_from_file(path)
    else:
        with open(path, "rb") as source:
            parsed = parser.parse(source.read())
    if not parsed:
        for index in range(parser.num_errors):
            bindings.say(f"[E] {parser.get_error(index)}")
        raise Failure("Failed to parse onnx file")


def cached_calibrator(trt: Any, path: str) -> Any:
    with open(path, "rb") as source:
        cache = source.read()
    algorithm = cache.split(b"\n", 1)[0].rsplit(b"-", 1)[-1]
    base = {
        b"MinMaxCalibration": trt.IInt8MinMaxCalibrator,
        b"EntropyCalibration": trt.IInt8EntropyCalibrator,
    }.get(algorithm, trt.IInt8EntropyCalibrator2)

    class Calibrator(base):  # type: ignore[valid-type, misc]
        def get_batch_size(self) -> int:
            return 1

        def get_batch(self, *_names: Any) -> None:
            bindings.say("[W] TensorRT asked for calibration data, so it did not accept the cache")

        def read_calibration_cache(self) -> bytes:
            return cache

        def write_calibration_cache(self, _cache: Any) -> None:
            pass

    return Calibrator()


def add_profile(builder: Any, config: Any, wanted: Json) -> Any:
    profile = builder.create_optimization_profile()
    for set_range, ranges in ((profile.set_shape, wanted["shapes"]), (profile.set_shape_input, wanted["values"])):
        for name, bounds in ranges.items():
            try:
                set_range(name, bounds["min"], bounds["opt"], bounds["max"])
            except (RuntimeError, ValueError) as error:
                raise Failure(f"Required optimization profile is invalid: {name}: {error}") from error
    config.add_optimization_profile(profile)
    return profile


def inputs_of(network: Any) -> List[Any]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def set_io_formats(trt: Any, network: Any, formats: Json) -> None:
    for tensor in inputs_of(network) + [network.get_output(index) for index in range(network.num_outputs)]:
        wanted = formats.get(tensor.name)
        if wanted is None:
            continue
        if wanted["type"]:
            tensor.dtype = bindings.data_type(trt, wanted["type"])
        if wanted["scale"]:
            tensor.set_dynamic_range(-127 * wanted["scale"], 127 * wanted["scale"])
        layout = "LINEAR" if wanted["layout"] == "chw" else wanted["layout"].upper()
        tensor.allowed_formats = 1 << int(getattr(trt.TensorFormat, layout))


def explain_failure(network: Any, job: Json) -> Failure:
    """Only TensorRT knows for certain which inputs are shape tensors."""
    given = job["profiles"][0]["values"] if job["profiles"] else {}
    for tensor in inputs_of(network):
        if tensor.is_shape_tensor and tensor.name not in given:
            advice = f"add --shape-values {tensor.name}=MIN..MAXx…, with a range for each of its elements"
            return Refusal("shapes_missing", f"the values of the input {tensor.name} set a shape; {advice}")
    return Failure("Engine could not be created from network")


def configure(trt: Any, config: Any, job: Json) -> None:
    workspace = job["workspace_mib"] << 20
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    else:
        config.max_workspace_size = workspace
    if job["fp16"]:
        config.set_flag(trt.BuilderFlag.FP16)
    if job["int8"]:
        config.set_flag(trt.BuilderFlag.INT8)
    if job["no_tf32"]:
        config.clear_flag(trt.BuilderFlag.TF32)
    if job["sparsity"]:
        config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    if job["dla"]:
        config.default_device_type = trt.DeviceType.DLA
        config.DLA_core = job["dla"]["core"]
        if job["dla"]["gpu_fallback"]:
            config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    if job["optimization_level"] is not None:
        config.builder_optimization_level = job["optimization_level"]
    for source in job["exclude_tactics"]:
        bit = 1 << int(getattr(trt.TacticSource, source.upper()))
        config.set_tactic_sources(config.get_tactic_sources() & ~bit)
    if job["layer_details"]:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED


def run(job: Json) -> None:
    trt = bindings.load()
    checkpoints = Checkpoints()
    logger = bindings.make_logger(trt, checkpoints.on_verbose)
    bindings.load_plugins(trt, logger, job["plugins"])
    try:
        builder = trt.Builder(logger)
    except TypeError as error:
        raise Failure("Builder creation failed") from error

    bindings.announce("stage reading the model")
    flag = getattr(
        trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED" if job["strongly_typed"] else "EXPLICIT_BATCH", None
    )
    network = builder.create_network(0 if flag is None else 1 << int(flag))
    # The parser owns the weights, so it must outlive the build.
    parser = trt.OnnxParser(network, logger)
    parse(parser, job["onnx"])

    config = builder.create_builder_config()
    configure(trt, config, job)
    if job["layer_precisions"]:
        constraints.apply(trt, network, config, job["layer_precisions"])
    set_io_formats(trt, network, job["io"])
    profiles = [add_profile(builder, config, profile) for profile in job["profiles"]]
    if job["calibration"]:
        calibrator = cached_calibrator(trt, job["calibration"])
        config.int8_calibrator = calibrator
        if profiles:
            config.set_calibration_profile(profiles[0])
    if job["timing_cache"]:
        checkpoints.attach(config, job["trusts_class"])

    bindings.announce("stage building")
    if hasattr(builder, "build_serialized_network"):
        plan = builder.build_serialized_network(network, config)
    else:
        engine = builder.build_engine(network, config)
        plan = None if engine is None else engine.serialize()
    if plan is None:
        raise explain_failure(network, job)
    checkpoints.save()
    try:
        with open("model.plan", "wb") as target:
            target.write(memoryview(plan))
    except OSError as error:
        raise Failure(f"Saving engine to file failed: {error}") from error
    bindings.hand_in({"layers_timed": checkpoints.layers_timed, "rejected_shared_timings": checkpoints.rejected_shared})
