"""Runs the aarch64 binary under qemu-user. No TensorRT runs there, so the runtime is scripted.

Usage: emulated.py BINARY SYSROOT NO_SHA2_LIBRARY
"""

import hashlib
import http.server
import json
import os
import random
import shlex
import sqlite3
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import inputs
import rig
from rig import HOME, until

BINARY, SYSROOT, NO_SHA2 = sys.argv[1:]
# The Nano's CPU is the oldest of any Jetson.
QEMU = ["qemu-aarch64", "-cpu", "cortex-a57", "-L", SYSROOT, "-E", "LD_LIBRARY_PATH=/lib64:/lib"]
SCRIPTED_BUILDER = Path(__file__).resolve().parents[1] / "scripted_builder.py"
SCRIPT = json.dumps({"integrated": True})


def emulate(*words, qemu_flags=()):
    return subprocess.run([*QEMU, *qemu_flags, *words], cwd=HOME, check=True, stdout=subprocess.PIPE, text=True).stdout


def board_files():
    if captures := os.environ.get("STOKER_FIELD_DATA"):
        print("The board is the capture of an Orin Nano Super")
        return json.loads(Path(captures, "boards/orin-nano-super-r36.4.3.json").read_text())["files"]
    print("STOKER_FIELD_DATA is not set, so the board's files are made up")
    return {
        "/proc/device-tree/compatible": "nvidia,p3767-0005\0nvidia,tegra234\0",
        "/etc/nv_tegra_release": "# R36 (release), REVISION: 4.3\n",
    }


def scripted_device(name, board, settings):
    runtime = "runtimes.default.python = 'builder/python'"
    device = rig.Device(
        name, f"root = 'root'\nlimits.disk_reserve = '1MB'\nidle.quiet_for = '0s'\n{runtime}\n{settings}"
    )
    files = {f"root{path}": content for path, content in board.items()}
    for path, content in {**files, "root/sys/devices/gpu.0/load": "0\n", "builder/script.json": SCRIPT}.items():
        (device.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (device.folder / path).write_text(content)
    (device.folder / "builder/python").symlink_to(SCRIPTED_BUILDER)
    return device


def start_broker():
    port = rig.free_port()
    # Started as root, it would become a user who cannot read the key.
    settings = f"user root\nlistener {port} 127.0.0.1\nallow_anonymous true\ncertfile server.pem\nkeyfile server.key\n"
    (HOME / "mosquitto.conf").write_text(settings)
    rig.spawn(["mosquitto", "-c", "mosquitto.conf"], cwd=HOME, stderr=subprocess.DEVNULL)
    until(lambda: rig.listens(port))
    return port


def start_https(requested):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested.append(self.path)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), lambda *call: Handler(*call, directory=HOME))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(HOME / "server.pem", HOME / "server.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def hashing_follows_the_cpu(key):
    data = random.Random(1).randbytes(1_000_003)
    (HOME / "data").write_bytes(data)
    for has_sha2, flags in [(True, []), (False, ["-E", f"LD_PRELOAD={NO_SHA2}"])]:
        out, log = f"hashed-{has_sha2}", HOME / "instructions.log"
        create = f"release create det.onnx --name det --version 1 --key {key} --side-file data --out {out}"
        emulate(BINARY, *create.split(), qemu_flags=[*flags, "-d", "in_asm", "-D", log])
        # QEMU logs each piece of code when it first runs.
        count = log.read_text().count("sha256h")
        assert (count > 0) == has_sha2, count
        assert (HOME / out / "files" / hashlib.sha256(data).hexdigest()).exists()
        print(f"{'With' if has_sha2 else 'Without'} SHA-2 in the CPU: {count} such instructions, and the right hash")


def a_board_takes_a_prebuilt_plan(key, trust):
    board, requested = board_files(), []
    inputs.issue_certificate(HOME)
    tls = f"tls.ca_file = '{HOME}/ca.pem'"
    fleet = f"mqtt.url = 'mqtts://127.0.0.1:{start_broker()}'\nmqtt.{tls}\nfetch.{tls}\n{trust}"
    builder, device = scripted_device("builder", board, trust), scripted_device("cam", board, fleet)
    operator, release = rig.Device("operator", fleet), HOME / "det-1"

    found = device.run("detect")
    facts = [found[fact] for fact in ("module", "soc", "compute_capability", "l4t", "jetpack")]
    assert facts == ["p3767-0005", "tegra234", "8.7", "36.4.3", "6.2"], found

    operator.run("release", "create", HOME / "det.onnx", "--name=det", "--version=1", "--key", key, "--out", release)
    builder.start_daemon()
    builder.run("install", release, "--now")
    builder.run("export", "det", "--out", HOME / "export")
    operator.run("release", "supplement", release, HOME / "export", "--key", key)
    plan = (HOME / "export/model.plan").read_bytes()
    sha256 = hashlib.sha256(plan).hexdigest()

    device.start_daemon()
    url = f"https://127.0.0.1:{start_https(requested)}/det-1"
    operator.run("fleet", "rollout", release, "--key", key, "--url", url, "--skip-checks")

    def reported():
        models = [model for each in operator.run("fleet", "status")["devices"] for model in each["models"]]
        return [model["state"] for model in models if model["state"] in ("installed", "failed")]

    assert until(reported) == ["installed"], device.attempt("why", "det")
    assert Path(device.run("path", "det")["path"]).read_bytes() == plan
    assert f"/det-1/files/{sha256}" in requested, requested
    assert not (device.folder / "builder/build.pids").exists(), "it was built again"
    inventory = sqlite3.connect(f"file:{device.state}/inventory.db?mode=ro", uri=True)
    query = "SELECT model, version, origin, sha256, l4t, class FROM engines WHERE active"
    engine_class = "p3767-0005-8g-8sm-cc8.7-aarch64-trt10.3.0.30"
    rows = until(lambda: inventory.execute(query).fetchall())
    assert rows == [("det", "1", "prebuilt", sha256, "36.4.3", engine_class)], rows
    print(f"A prebuilt plan for {engine_class} came over MQTT and HTTPS, and is in the inventory")


def main():
    print("\n== Under qemu-user\n" + emulate(f"{SYSROOT}/lib/libc.so.6").splitlines()[0])
    launcher = HOME / "stoker"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*QEMU, BINARY])} "$@"\n')
    launcher.chmod(0o755)
    rig.STOKER = str(launcher)
    os.environ["NO_PROXY"] = "127.0.0.1"
    (HOME / "det.onnx").write_bytes(inputs.onnx(1))
    key, trust = rig.new_key()
    hashing_follows_the_cpu(key)
    a_board_takes_a_prebuilt_plan(key, trust)


main()
