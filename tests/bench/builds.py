"""What Stoker adds to a build, what it saves, and how it treats the app. Needs a GPU.

Usage: builds.py [ROUNDS [MEASURE...]]. `docs/benchmarks.md` has the method.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import rig
from gpu import models
from rig import HOME, Device, report, timed, until

PYTHON = os.environ["TENSORRT_PYTHON"]
HERE = Path(__file__).resolve().parent
ROUNDS = range(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
RECIPE = ["--name", "m", "--precision", "fp16", "--workspace", "1GiB", "--exclude-tactics", "cublas,cublas_lt,cudnn"]


def with_expected(seed):
    model, sample = models.resnet18(seed)
    images = np.load(sample)
    scores = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"images": images})[0]
    np.savez(sample.with_suffix(".npz"), images=images, scores=scores)
    return model, sample.with_suffix(".npz")


MODEL, SAMPLE = with_expected(1)


def device(name, python=PYTHON):
    return Device(name, f'[runtimes.default]\npython = "{python}"\n[idle]\nquiet_for = "1s"\n')


def cost():
    retrained, its_sample = with_expected(2)
    bare = HOME / "bare"
    bare.mkdir()
    np.load(SAMPLE)["images"].tofile(bare / "input")
    (bare / "stoker_worker").symlink_to(HERE.parent.parent / "agent/worker/stoker_worker")
    job = {
        "plugins": [],
        "dla_core": None,
        "samples": [{"images": {"dtype": "float32", "shape": [8, 3, 224, 224], "file": "input"}}],
    }
    (bare / "job.json").write_text(json.dumps(job))

    def in_bare(*words):
        return timed(lambda: subprocess.run([PYTHON, "-B", *words], cwd=bare, check=True, stdout=subprocess.DEVNULL))

    # Reads TensorRT's libraries from disk once, so that neither side pays for that.
    in_bare(HERE / "bare_build.py", models.classifier("warm-up", 1))
    builds, tests, firsts, rebuilds, reinstalls = [], [], [], [], []
    for number in ROUNDS:
        builds.append(in_bare(HERE / "bare_build.py", MODEL))
        tests.append(in_bare("-m", "stoker_worker", "verify"))
        on = device(f"cost-{number}")
        firsts.append(timed(lambda on=on: on.run("install", MODEL, "--now", "--sample", SAMPLE, *RECIPE)))
        print(
            "  build and test, bare; build, Stoker:", builds[-1], tests[-1], on.record()["build"]["seconds"], flush=True
        )
        reinstalls.append(timed(lambda on=on: on.run("install", retrained, "--now", "--sample", its_sample, *RECIPE)))
        rebuilds.append(on.record()["build"]["seconds"])
    report(
        "first install against bare build and test, s",
        firsts,
        [build + test for build, test in zip(builds, tests, strict=True)],
    )
    report("build with new weights against bare build, s", rebuilds, builds)
    report("whole install with new weights against bare build, s", reinstalls, builds)


def resume():
    def counted(name):
        log, wrapper = HOME / f"{name}.timings", HOME / f"{name}.python"
        log.touch()
        wrapper.write_text(f'#!/bin/sh\nTIMINGS_LOG="{log}" exec "{PYTHON}" -B "{HERE}/count_timings.py" "$@"\n')
        wrapper.chmod(0o755)
        return device(name, wrapper), lambda: log.stat().st_size

    on, count = counted("unbroken")
    on.run("install", MODEL, "--now", *RECIPE)
    unbroken, repeated = count(), []
    assert unbroken > 100, "no tactic timings were seen"
    for number in ROUNDS:
        on, count = counted(f"killed-{number}")
        daemon = on.start_daemon()
        on.run("install", MODEL, "--now", "--no-wait", *RECIPE)
        until(lambda count=count: count() >= unbroken / 2, every=0.005)
        daemon.kill()
        daemon.wait()
        assert on.run("sync")["models"][0]["state"] == "installed"
        repeated.append(100 * (count() - unbroken) / unbroken)
    report(f"timings repeated after kill -9, % of {unbroken}", repeated)


def builder_of(on):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (
                (process / "cmdline").read_bytes().endswith(b"build\0")
                and b"python" in (process / "comm").read_bytes()
                and on.state in (process / "cwd").resolve().parents
            ):
                return process
        except OSError:
            pass
    return None


def has_stopped(process):
    return (process / "stat").read_text().rsplit(")", 1)[1].split()[0] == "T"


@contextlib.contextmanager
def idle_app():
    """Ends with its measure, because even an idle app's GPU context makes a build listen."""
    app = rig.spawn(
        [sys.executable, HERE / "app.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )
    app.stdout.readline()
    yield app
    app.kill()
    app.wait()


def percent_stopped(builder):
    looks = []
    with contextlib.suppress(OSError):
        while True:
            looks.append(has_stopped(builder))
            time.sleep(0.005)
    return 100 * sum(looks) / len(looks)


@idle_app()
def listening():
    for kind, flags in {"in idle time": [], "forced": ["--now"]}.items():
        shares = []
        for number in ROUNDS:
            on = device(f"listening-{len(flags)}-{number}")
            daemon = on.start_daemon()
            on.run("install", MODEL, "--no-wait", *flags, *RECIPE)
            shares.append(percent_stopped(until(lambda on=on: builder_of(on))))
            until(lambda on=on: on.run("why", "m")["state"] == "installed")
            assert not on.record()["build"]["contended"]
            daemon.terminate()
            daemon.wait()
        report(f"builder stopped to listen beside an idle app, {kind}, % of its time", shares)


def courtesy():
    with idle_app() as app:
        give_way_to(app)


def give_way_to(app):
    def p99(runs):
        return 1000 * float(np.percentile([latency for _, latency in runs], 99))

    returns, holds, beside, alone = [], [], [], []
    for number in ROUNDS:
        app.stdin.write("5\n")
        alone.append(p99(json.loads(app.stdout.readline())))
        on = device(f"courtesy-{number}")
        daemon = on.start_daemon()
        on.run("install", MODEL, "--no-wait", *RECIPE)
        until(lambda on=on: "timings made" in on.run("why", "m")["reason"])
        builder = builder_of(on)
        time.sleep(random.uniform(0.5, 2))
        app.stdin.write("8\n")
        returned = last_running = time.monotonic()
        while time.monotonic() < returned + 7.9:
            last_running = last_running if has_stopped(builder) else time.monotonic()
            time.sleep(0.005)
        returns.append(last_running - returned)
        beside.append(p99([run for run in json.loads(app.stdout.readline()) if run[0] > last_running]))

        until(lambda builder=builder: not has_stopped(builder), every=0.005)
        asked = time.monotonic()
        hold = rig.spawn(on.command("hold"), stdout=subprocess.DEVNULL)
        until(lambda builder=builder: has_stopped(builder), every=0.001)
        holds.append(time.monotonic() - asked)
        hold.wait()
        assert "held" in on.run("why", "m")["reason"]
        daemon.terminate()
        daemon.wait()
    report("builder stopped after the app returns, s", returns)
    report("builder stopped after a hold, s", holds)
    report("app's p99 from then on against no build, ms", beside, alone)


rig.run_measures([cost, courtesy, resume, listening], sys.argv[2:])
