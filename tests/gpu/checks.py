"""Everything that needs a real GPU. `docs/testing.md` says how to run it."""

import grp
import hashlib
import json
import os
import struct
import subprocess
import sys
import threading
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import numpy as np
import rig
from rig import HOME, Device, check, until

PYTHON, TRTEXEC = os.environ["TENSORRT_PYTHON"], os.environ.get("TRTEXEC")
OVERFLOW = Path(os.environ["STOKER_FIELD_DATA"]) / "trtexec-8.5.2/fp16-overflow.onnx"
# Left to itself, TensorRT 8.6 does not overflow on that model.
ALL_IN_FP16 = "--layer-precision=*=fp16"
HERE = Path(__file__).resolve().parent
KEY, TRUST = rig.new_key()
# NVIDIA's wheels have no trtexec, so its checks are left out where there is none.
BUILDERS = {"python": f'python = "{PYTHON}"'} | ({"trtexec": f'trtexec = "{TRTEXEC}"'} if TRTEXEC else {})


def device(name, builder=BUILDERS["python"], more=""):
    runtime = f'[runtimes.default]\n{builder}\nexclude_tactics = ["cublas", "cublas_lt", "cudnn"]\n'
    return Device(name, f'{runtime}[idle]\nquiet_for = "1s"\n{TRUST}{more}')


def install(on, model, *flags):
    return on.run("install", model, "--name", "m", "--now", *flags)


def detect_reads_the_gpu():
    name, capability = (
        subprocess.check_output(["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"], text=True)
        .strip()
        .split(", ")
    )
    found = [device(f"detect-{kind}", builder).run("detect") for kind, builder in BUILDERS.items()]
    for board in found:
        assert (board["name"], board["compute_capability"], board["sources"]["name"]) == (name, capability, "NVML"), (
            board
        )
        assert board["runtimes"][0]["class_complete"], board
    assert found[0]["runtimes"][0]["class"] == found[-1]["runtimes"][0]["class"]
    return found[0]["runtimes"][0]


def a_release_is_built_verified_and_shared():
    model, sample = models.resnet18(1)
    first = device("first", more=f'[mqtt]\nurl = "mqtt://127.0.0.1:{rig.start_broker()}"\n')
    release = HOME / "www/m"
    first.run(
        "release",
        "create",
        model,
        "--name",
        "m",
        "--version",
        "1",
        "--key",
        KEY,
        "--out",
        release,
        "--precision",
        "fp16",
        "--workspace",
        "1GiB",
        "--sample",
        sample,
        # TensorRT 8.5 times part of a converted model afresh in every build, so only the FP32 file is reproducible.
        "--keep-fp32=none",
    )
    daemon = first.start_daemon()
    first.run(
        "fleet",
        "rollout",
        release,
        "--key",
        KEY,
        "--url",
        f"http://127.0.0.1:{rig.start_file_server(release.parent)}/m",
    )
    reported = until(
        lambda: [
            m
            for d in first.run("fleet", "status")["devices"]
            for m in d["models"]
            if m["state"] in ("installed", "failed")
        ]
    )[0]
    assert reported["verified"], (reported, first.attempt("logs", "m"))
    cold = first.record()
    assert cold["test"]["outcome"] == "matched" and cold["test"]["layer_precisions"]["fp16"] > 15, cold
    assert (cold["build"]["contended"], cold["build"]["reproducible"]) == (False, False), cold
    assert first.run("inspect", first.run("path", "m")["path"])["fit"]["verdict"] == "fits"

    first.run("export", "m", "--out", HOME / "export")
    first.run("rebuild", "m")
    warm = first.record()
    assert warm["sequence"] > cold["sequence"] and warm["build"]["reproducible"], warm
    daemon.terminate()

    first.run("release", "supplement", release, HOME / "export", "--key", KEY, "--timings-only")
    second = device("second")
    install(second, release)
    assert second.record()["origin"] == "built" and second.record()["sha256"] == warm["sha256"], second.record()

    first.run("release", "supplement", release, HOME / "export", "--key", KEY)
    third = device("third", BUILDERS.get("trtexec", BUILDERS["python"]))
    assert install(third, release)["verified"] and "built" not in third.events()
    summary = {key: cold["test"][key] for key in ("max_difference", "latency_ms", "layer_precisions")}
    return summary, {
        "cold equals warm": cold["sha256"] == warm["sha256"],
        "seconds": [cold["build"]["seconds"], warm["build"]["seconds"]],
    }


def with_another_gpu_s_identity(cache):
    """TensorRT may hold the UUID as bytes or as text. A version that holds none cannot tell such GPUs apart."""
    text = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True).split()[0]
    ours, other = uuid.UUID(text.removeprefix("GPU-")), uuid.uuid4()
    return cache.replace(ours.bytes, other.bytes).replace(str(ours).encode(), str(other).encode())


def another_gpu_s_timings_shorten_a_build_and_the_device_keeps_its_own():
    """STOKER_OTHER_GPU is the index of a second GPU of this model. Without one, the cache's header is changed."""
    index = os.environ.get("STOKER_OTHER_GPU")
    maker = device("timings-maker", BUILDERS["python"] + (f"\ngpu = {index}" if index else ""))
    cold, taker = device("timings-cold"), device("timings-taker")
    release, export, fixed = HOME / "timed", HOME / "timed-export", ["--precision", "fp16", "--workspace", "1GiB"]
    model = models.resnet18(2)[0]
    maker.run("release", "create", model, "--name", "m", "--version", "1", "--key", KEY, "--out", release, *fixed)
    install(maker, release)
    install(cold, release)
    maker.run("export", "m", "--out", export)
    made = (export / "timing.cache").read_bytes()
    cache = made if index else with_another_gpu_s_identity(made)
    assert index or cache != made, "this TensorRT's cache holds no UUID to change; set STOKER_OTHER_GPU"
    described = json.loads((export / "export.json").read_text())
    described["timing_cache"]["sha256"] = hashlib.sha256(cache).hexdigest()
    (export / "timing.cache").write_bytes(cache)
    (export / "export.json").write_text(json.dumps(described))
    maker.run("release", "supplement", release, export, "--key", KEY, "--timings-only")

    own = models.classifier("timings-own", 1)
    install(taker, own, "--version", "own", *fixed)
    taker.run("remove", "m")
    install(taker, release)
    build = taker.record()["build"]
    ratio = build["seconds"] / cold.record()["build"]["seconds"]
    assert build["shared_timings"] == "used" and ratio <= 0.45, (ratio, build)
    # Reproducible means that no layer was timed, so the first model's timings have outlived the merge.
    taker.run("remove", "m")
    install(taker, models.classifier("timings-own-2", 2), "--version", "own-2", *fixed)
    assert taker.record()["build"]["reproducible"], taker.record()
    return f"{ratio:.2f}x of the cold time"


def shared_timings_count_as_used_despite_myelin_s_complaint():
    """Also where they add nothing to the device's own."""
    maker, release, export = device("myelin-maker"), HOME / "myelin", HOME / "myelin-export"
    model = models.classifier("myelin", 1)
    maker.run("release", "create", model, "--name", "m", "--version", "1", "--key", KEY, "--out", release)
    install(maker, release)
    maker.run("export", "m", "--out", export)
    maker.run("release", "supplement", release, export, "--key", KEY, "--timings-only")
    maker.run("remove", "m")
    for taker in (maker, device("myelin-taker", BUILDERS.get("trtexec", BUILDERS["python"]))):
        install(taker, release)
        assert taker.record()["build"]["shared_timings"] == "used", taker.record()


def an_engine_built_with_every_saving_gives_the_same_answers():
    """The first two builds are made to fail. TensorRT 8.5 then goes without cuBLAS, and 8.6 takes a lower level."""
    failures, python = HOME / "savings-failures", HOME / "savings-python"
    failures.touch()
    fail = f'[ "$(wc -l <{failures})" -ge 2 ] || {{ echo std::bad_alloc | tee -a {failures}; exit 1; }}'
    python.write_text(f'#!/bin/sh\ncase "$*" in *build) {fail};; esac\nexec {PYTHON} "$@"\n')
    python.chmod(0o755)
    on = Device("savings", f'[runtimes.default]\npython = "{python}"\nexclude_tactics = ["cudnn"]\n')
    model, sample = models.resnet18(3)
    install(on, model, "--precision", "fp16", "--sample", sample)
    build, test = on.record()["build"], on.record()["test"]
    assert len(build["memory"]["savings"]) == 2 and build["workspace_mib"] <= 256, build
    assert test["outcome"] == "matched" and build["memory"]["peak"] and test["peak_memory"], on.record()
    return build["memory"], test["peak_memory"], test["latency_ms"]


def cuda_works_under_the_unit_s_confinement():
    """Needs root and systemd. The runtime and the binary must lie outside /home and /tmp, which the unit hides."""
    unit = (HERE.parent.parent / "systemd/stoker.service").read_text().split("[Service]")[1].split("[Install]")[0]
    lifecycle = ("Type=", "Exec", "User=", "Group=", "StateDirectory=", "Restart", "Watchdog", "Timeout", "KillMode=")
    settings = [line for line in unit.splitlines() if "=" in line and not line.startswith(("#", *lifecycle))]
    groups = [group.gr_name for group in grp.getgrall() if group.gr_name in ("video", "render")]
    config, output, folder = HOME / "confined.toml", HOME / "confined.log", "/run/stoker-check"
    config.write_text(f'state_dir = "state"\n[runtimes.default]\n{BUILDERS["python"]}\nexclude_tactics = ["cudnn"]\n')
    settings += ["User=nobody", f"SupplementaryGroups={' '.join(groups)}", "RuntimeDirectory=stoker-check"]
    settings += ["Type=oneshot", f"WorkingDirectory={folder}", f"StandardInput=file:{config}"]
    settings += [f"StandardOutput=file:{output}"]
    selftest = f"HOME={folder} {rig.STOKER} --config config.toml --json selftest 2>selftest.log"
    script = f"cat >config.toml; grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status; {selftest}"
    script += " || { cat selftest.log; exit 1; }"
    command = ["systemd-run", *(f"--property={line}" for line in settings), "sh", "-c", script]
    ended = subprocess.run(command, check=False)
    *limits, report = output.read_text().split("\n", 3)
    assert [int(line.split()[1], 16) for line in limits] == [0, 1, 2], limits
    assert ended.returncode == 0 and json.loads(report)["verified"], report
    return json.loads(report)["steps"]


def uint8_outputs_are_judged(builder):
    on = device(f"uint8-{builder}", BUILDERS[builder])
    sample = models.sample(f"levels-{builder}", np.arange(256, dtype="f").reshape(1, 256))
    install(on, models.to_uint8(f"uint8-{builder}"), "--sample", sample)
    assert on.record()["test"]["outcome"] == "matched" and on.record()["test"]["max_difference"] == 0, on.record()


def a_plan_that_fails_its_test_falls_back_to_the_onnx():
    export = json.loads((HOME / "export/export.json").read_text())
    plan = bytearray((HOME / "export/model.plan").read_bytes())
    middle = len(plan) // 2
    plan[middle : middle + 1_000_000] = b"\x7b" * 1_000_000
    export["plan"]["file"]["sha256"] = hashlib.sha256(plan).hexdigest()
    (HOME / "export/model.plan").write_bytes(plan)
    (HOME / "export/export.json").write_text(json.dumps(export))
    on = device("fallback")
    on.run("release", "supplement", HOME / "www/m", HOME / "export", "--key", KEY)
    status = install(on, HOME / "www/m")
    assert status["origin"] == "built" and "prebuilt plan failed" in status["notes"][0], status
    return status["notes"][0]


def overflow_is_rejected_or_repaired(builder):
    on = device(f"overflow-{builder}", BUILDERS[builder])
    shape = on.run("inspect", OVERFLOW)["inputs"][0]["shape"]
    sample = models.sample(f"pixels-{builder}", np.random.default_rng(1).uniform(0, 255, shape).astype("f"))
    old = install(on, OVERFLOW, "--sample", sample)
    fp16 = ["--sample", sample, "--precision", "fp16"]
    refused = on.attempt("install", OVERFLOW, "--name", "m", "--now", *fp16, ALL_IN_FP16)
    assert refused["error"] and refused["error"]["code"] == "wrong_outputs", refused
    assert on.record()["sha256"] == old["sha256"]
    assert install(on, OVERFLOW, *fp16)["verified"] and on.record()["source"]["keep_fp32"], on.record()
    return refused["error"]["message"]


def three_daemons_build_once_and_overflow_stops_at_the_canary():
    broker = f'[mqtt]\nurl = "mqtt://127.0.0.1:{rig.start_broker()}"\n'
    operator, members = Device("operator", broker), [device(f"cam-{number}", more=broker) for number in range(3)]
    daemons = [member.start_daemon() for member in members]
    until(lambda: [kind["online"] for kind in operator.run("fleet", "classes")["classes"]] == [3])
    for number, member in enumerate(members):
        operator.run("fleet", "enroll", f"cam-{number}", "--fingerprint", member.run("identity")["fingerprint"])
    sample = models.sample("fleet", np.random.default_rng(1).uniform(0, 255, (1, 64, 64, 64)).astype("f"))
    (HOME / "site").mkdir()
    url = f"http://127.0.0.1:{rig.start_file_server(HOME / 'site')}"

    def roll_out(version, precision, *flags):
        folder, recipe = HOME / "site" / version, ["--precision", precision, "--sample", sample, "--key", KEY]
        recipe += [ALL_IN_FP16] if precision == "fp16" else []
        operator.run("release", "create", OVERFLOW, "--name", "m", "--version", version, "--out", folder, *recipe)
        steps = ["--canaries", "--timeout", "2m", *flags]
        return operator.attempt("fleet", "rollout", folder, "--key", KEY, "--url", f"{url}/{version}", *steps)

    def count(event):
        return [member.events().count(event) for member in members]

    outcome = roll_out("1", "fp32", "--builder", "cam-0")
    assert outcome["outcome"] == "complete", outcome
    assert (count("built"), count("tested")) == ([1, 0, 0], [1, 1, 1]), (outcome, count("built"), count("tested"))
    assert {(member.record()["test"]["outcome"], member.record()["sha256"]) for member in members} == {
        ("matched", members[0].record()["sha256"])
    }
    assert operator.run("inspect", HOME / "site/1")["supplements"][0]["timing_cache"]

    for version, flags, first in [("2", ["--canary", "cam-1"], "cam-1"), ("3", ["--builder", "cam-0"], "cam-0")]:
        outcome = roll_out(version, "fp16", *flags)
        failures = [(failure["code"], failure["devices"]) for failure in outcome["failures"]]
        assert (outcome["outcome"], failures) == ("withdrawn", [("wrong_outputs", [first])]), outcome
    assert (count("built"), count("activated")) == ([2, 1, 0], [1, 1, 1])
    for daemon in daemons:
        daemon.terminate()
    return outcome["error"]["message"]


def selftest_passes(builder):
    report = device(f"selftest-{builder}", BUILDERS[builder]).run("selftest")
    assert report["verified"] and "GPU-" not in json.dumps(report), report
    return report["steps"]


def open_shapes_and_int8(builder):
    """The batch is large, or FP32 is as fast and TensorRT falls back to it."""
    on = device(f"int8-{builder}", BUILDERS[builder])
    limits = {"images": 1, "features": 5, "active": 5, "pooled": 1, "scores": 1}
    cache = HOME / f"{builder}.calibration"
    cache.write_text(
        "TRT-8502-EntropyCalibration2\n"
        + "".join(f"{name}: {struct.pack('>f', limit / 127).hex()}\n" for name, limit in limits.items())
    )
    samples = ["--sample", models.images(f"one-{builder}"), "--sample", models.images(f"three-{builder}", 3)]
    install(
        on,
        models.classifier(f"open-{builder}", 1, "batch"),
        "--shape",
        "images=1..512x32x32x32",
        "--precision",
        "int8",
        "--calibration-cache",
        cache,
        *samples,
    )
    test = on.record()["test"]
    assert test["samples"] == 2 and test["layer_precisions"].get("int8"), test
    return test["layer_precisions"], test["max_difference"]


def quantise_nodes(builder):
    on = device(f"quantised-{builder}", BUILDERS[builder])
    install(
        on,
        models.quantised(f"quantised-{builder}"),
        "--precision",
        "int8",
        "--sample",
        models.images(f"quantised-{builder}"),
    )
    assert on.record()["test"]["layer_precisions"]["int8"], on.record()


def int64_inputs_and_data_dependent_outputs():
    on = device("lookup")
    install(
        on,
        models.lookup("lookup"),
        "--shape",
        "ids=1..6",
        "--sample",
        models.sample("ids", np.array([1, 0, 3, 2, 2, 1])),
    )
    assert on.record()["test"]["outcome"] == "matched" and on.record()["test"]["max_difference"] == 0


def the_calls_of_older_versions_work():
    wrapper = HOME / "old-python"
    wrapper.write_text(f'#!/bin/sh\nexec "{PYTHON}" -W ignore "{HERE}/old_api.py" "$@"\n')
    wrapper.chmod(0o755)
    on = device("old", f'python = "{wrapper}"')
    install(
        on, models.classifier("old", 1, "batch"), "--shape", "images=1..4x32x32x32", "--sample", models.images("old", 2)
    )
    assert on.record()["test"]["outcome"] == "matched"


def a_latency_ceiling_and_a_smoke_test():
    on, model = device("slow"), models.classifier("slow", 1)
    assert (
        on.attempt("install", model, "--name", "m", "--now", "--max-latency", "0.0001ms")["error"]["code"] == "too_slow"
    )
    assert install(on, model)["verified"] and on.record()["test"]["outcome"] == "smoke"


def the_example_app_drops_no_request():
    port = rig.free_port()
    url = f"http://127.0.0.1:{port}"
    on = device("app")
    labels, too_few = HOME / "app/labels.txt", HOME / "app/few/labels.txt"
    too_few.parent.mkdir()
    labels.write_text("".join(f"class {number}\n" for number in range(32)))
    too_few.write_text("cat\ndog\n")
    path = install(on, models.classifier("app-1", 1), "--version", "1", "--side-file", labels)["path"]
    app = rig.spawn([PYTHON, HERE.parent.parent / "examples/reloading_app.py", path, port])
    until(lambda: rig.listens(port))
    with on.config.open("a") as config:
        config.write(f'[apps.example]\nmodels = ["m"]\nreload.http = "{url}/reload"\n')
        config.write(f'confirm = {{ http = "{url}/health", soak = "2s" }}\n')
    on.start_daemon()

    answers, failures, done = [], [], threading.Event()

    def ask():
        while not done.is_set():
            try:
                answers.append(
                    json.load(urllib.request.urlopen(f"{url}/infer", bytes(4 * 32**3), timeout=30))["version"]
                )
            except OSError as error:
                failures.append(error.read() if isinstance(error, urllib.error.HTTPError) else error)
            done.wait(0.01)

    clients = [threading.Thread(target=ask) for _ in range(3)]
    for client in clients:
        client.start()
    try:
        second = models.classifier("app-2", 2)
        assert install(on, second, "--version", "2", "--side-file", labels)["state"] == "serving"
        refused = on.attempt("install", second, "--name", "m", "--now", "--version", "3", "--side-file", too_few)
        assert (refused["error"]["code"], refused["version"]) == ("not_confirmed", "2"), refused
        assert on.run("rollback", "m")["state"] == "serving"
        until(lambda: answers[-1] == "1")
    finally:
        done.set()
        for client in clients:
            client.join()
        app.kill()
    assert not failures and set(answers) == {"1", "2"}, (failures[:3], set(answers))
    return f"{len(answers)} requests, none failed"


def a_build_beside_a_busy_app_is_marked_and_not_shared():
    app = rig.spawn([sys.executable, HERE.parent / "bench/app.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        app.stdout.readline()
        app.stdin.write(b"600\n")
        app.stdin.flush()
        on = device("contended")
        on.run("install", models.classifier("contended", 1), "--name", "m", "--no-wait")
        waiting = on.run("sync")["models"][0]
        assert waiting["state"] == "waiting" and "GPU load" in waiting["reason"], waiting
        on.run("retry", "m", "--now")
        assert (
            on.record()["build"]["contended"]
            and on.attempt("export", "m", "--out", HOME / "no")["error"]["code"] == "contended"
        )
        return waiting["reason"]
    finally:
        app.kill()


alone = [
    (detect_reads_the_gpu,),
    (a_release_is_built_verified_and_shared,),
    (another_gpu_s_timings_shorten_a_build_and_the_device_keeps_its_own,),
    (shared_timings_count_as_used_despite_myelin_s_complaint,),
    (an_engine_built_with_every_saving_gives_the_same_answers,),
    (cuda_works_under_the_unit_s_confinement,),
    (three_daemons_build_once_and_overflow_stops_at_the_canary,),
    (a_build_beside_a_busy_app_is_marked_and_not_shared,),
]
together = [
    *[
        (function, builder)
        for function in (
            overflow_is_rejected_or_repaired,
            open_shapes_and_int8,
            quantise_nodes,
            selftest_passes,
            uint8_outputs_are_judged,
        )
        for builder in BUILDERS
    ],
    (a_plan_that_fails_its_test_falls_back_to_the_onnx,),
    (int64_inputs_and_data_dependent_outputs,),
    (the_calls_of_older_versions_work,),
    (a_latency_ceiling_and_a_smoke_test,),
    (the_example_app_drops_no_request,),
]
if names := sys.argv[1:]:
    alone, together = (
        [case for case in cases if any(name in case[0].__name__ for name in names)] for cases in (alone, together)
    )
results = [check(case) for case in alone] + list(ThreadPoolExecutor(16).map(check, together))
print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
sys.exit(not all(results))
