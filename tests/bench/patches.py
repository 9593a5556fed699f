"""What patches save, and the memory that they take. Needs no GPU.

Usage: patches.py [MEASURE...]. `docs/benchmarks.md` has the method.
"""

import contextlib
import functools
import http.server
import os
import re
import sys
import threading
from pathlib import Path

import numpy as np
import resnet
import rig
from rig import HOME, Device, report, until

KEY, TRUST = rig.new_key()
SETTINGS = (
    f'[runtimes.default]\npython = "{Path(".tools/rtx-1.7.1.116/bin/python").absolute()}"\n'
    f"[verify]\nallow_unverified = true\n{TRUST}"
    "[idle]\nquiet_for = '0s'\ngpu_below_percent = 101\ncpu_below_percent = 101\n"
)


class CountingHost(http.server.SimpleHTTPRequestHandler):
    sent = 0

    def copyfile(self, source, outputfile):
        CountingHost.sent += os.fstat(source.fileno()).st_size
        # A rollout's check of the host hangs up on large files.
        with contextlib.suppress(ConnectionError):
            super().copyfile(source, outputfile)

    def log_message(self, *_):
        pass


def start_host():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(CountingHost, directory=HOME))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def megabytes_to_install(device, url):
    """Until the device holds the ONNX file too, which it fetches after the plan."""
    before = CountingHost.sent
    device.run("install", url, "--now")
    model = device.record()["source"]["onnx"]
    until((device.state / "blobs" / model).exists)
    assert device.record()["origin"] == "prebuilt"
    return (CountingHost.sent - before) / 1e6


def retrained_head():
    trained, host = resnet.read_safetensors(".tools/resnet18.a1_in1k.safetensors"), start_host()
    sample = HOME / "sample.npy"
    np.save(sample, np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32))
    os.environ["STOKER_REFERENCE_PYTHON"] = sys.executable
    for precision in ("fp32", "fp16"):
        mqtt = f'[mqtt]\nurl = "mqtt://127.0.0.1:{rig.start_broker()}"\n'
        operator, builder = Device(f"operator-{precision}", mqtt), Device(f"builder-{precision}", SETTINGS + mqtt)
        holder, newcomer = (Device(f"{name}-{precision}", SETTINGS) for name in ("holder", "newcomer"))
        for device in (builder, holder, newcomer):
            device.start_daemon()
        until(lambda operator=operator: operator.attempt("fleet", "classes"))
        fingerprint = builder.run("identity")["fingerprint"]
        operator.run("fleet", "enroll", builder.folder.name, "--fingerprint", fingerprint, "--builder")
        for version, weights in ((1, trained), (2, resnet.with_new_head(trained))):
            model, folder, url = HOME / "m.onnx", HOME / precision / str(version), f"{host}/{precision}/{version}/"
            resnet.write(weights, model)
            recipe = ["--name", "m", "--version", version, "--precision", precision, "--sample", sample]
            operator.run("release", "create", model, *recipe, "--key", KEY, "--out", folder)
            operator.run("fleet", "rollout", folder, "--key", KEY, "--url", url, "--wait")
            patched = megabytes_to_install(holder, url)
        report(f"a new head in {precision}, against a new device, MB", [patched], [megabytes_to_install(newcomer, url)])


def patch_memory():
    operator, host, side = Device("patcher", ""), start_host(), HOME / "table.bin"
    resnet.write(resnet.read_safetensors(".tools/resnet18.a1_in1k.safetensors"), HOME / "m.onnx")
    with open(side, "wb") as file:
        for _ in range(100):
            file.write(os.urandom(10_000_000))
    device = Device("small", SETTINGS)
    daemon = device.start_daemon()

    def release(version):
        flags = ["--name", "m", "--version", version, "--side-file", side, "--key", KEY]
        operator.run("release", "create", HOME / "m.onnx", *flags, "--out", HOME / f"large-{version}")

    def peak_after(version):
        device.run("install", f"{host}/large-{version}/", "--now")
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text()).group(1)) * 1024 / 1e6

    release(1)
    with open(side, "r+b") as file:
        file.seek(500_000_000)
        file.write(os.urandom(100_000_000))
    release(2)
    made = rig.timed(
        lambda: operator.run("release", "patch", HOME / "large-2", "--from", HOME / "large-1", "--key", KEY)
    )
    whole, before = peak_after(1), CountingHost.sent
    report("the daemon's peak memory with a patch for 1 GB, against the whole file, MB", [peak_after(2)], [whole])
    report("fetched, MB", [(CountingHost.sent - before) / 1e6])
    report("making the patch, s", [made])


rig.run_measures([retrained_head, patch_memory], sys.argv[1:])
