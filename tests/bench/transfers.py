"""Downloads and rollbacks, each beside a baseline. Needs no GPU, and about 12 GB of disk.

Usage: transfers.py [MEASURE...]. `docs/benchmarks.md` has the method.
"""

import asyncio
import os
import re
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import rig
from rig import HOME, Device, report, timed, until

ROUNDS = range(3)
KEY, TRUST = rig.new_key()
RUNTIME = f'[runtimes.default]\npython = "{Path(".tools/rtx-1.7.1.116/bin/python").absolute()}"\n'
MINILM = Path(".tools/all-MiniLM-L6-v2.onnx").absolute()


def write_random(path, size, head=b""):
    with open(path, "wb") as file:
        file.write(head)
        while file.tell() < size:
            file.write(os.urandom(min(1 << 24, size - file.tell())))


def real_plan_head():
    builder = Device(f"builder-{time.monotonic_ns()}", RUNTIME + "[verify]\nallow_unverified = true\n")
    shapes = ",".join(f"{name}=1x8" for name in ("input_ids", "attention_mask", "token_type_ids"))
    with open(builder.run("install", MINILM, "--name", "m", "--now", "--shape", shapes)["path"], "rb") as plan:
        return plan.read(32)


HEAD = real_plan_head()


def write_plan(path, size):
    """A real header before random bytes. With no GPU, nothing loads it."""
    write_random(path, size, HEAD[:16] + struct.pack("<Q", size) + HEAD[24:])


def release(operator, name, size):
    write_plan(HOME / "plan", size)
    operator.run(
        "release", "create", HOME / "plan", "--name", "m", "--version", name, "--key", KEY, "--out", HOME / name
    )
    (HOME / "plan").unlink()
    return next((HOME / name / "files").iterdir())


def seconds_to_fetch(name, file, start, settings=""):
    """From the order until the file is checked, synced and in the store; and the daemon's peak memory."""
    on = Device(name, RUNTIME + TRUST + settings)
    daemon = on.start_daemon()
    on.run("sync")
    os.sync()
    seconds = timed(lambda: (start(on), until((on.state / "blobs" / file.name).exists, every=0.01)))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text()).group(1)) * 1024
    daemon.kill()
    daemon.wait()
    subprocess.run(["rm", "-rf", on.folder], check=True)
    return seconds, peak


def large():
    file = release(Device("large", ""), "2gb", 2_000_000_000)
    url = f"http://127.0.0.1:{rig.start_file_server(HOME / '2gb')}/"
    ours, theirs, peaks = [], [], []
    for number in ROUNDS:
        os.sync()
        script = f"curl -fsS -o copy {url}files/{file.name} && sha256sum copy >/dev/null && sync copy"
        theirs.append(timed(lambda script=script: subprocess.run(script, shell=True, cwd=HOME, check=True)))
        (HOME / "copy").unlink()
        seconds, peak = seconds_to_fetch(f"large-{number}", file, lambda on: on.run("install", url, "--no-wait"))
        ours.append(seconds)
        peaks.append(peak / 1e6)
    report("2 GB against curl, sha256sum and sync, s", ours, theirs)
    report("daemon's peak memory, MB", peaks)


def slow_link_to(port):
    """Relays TCP at 20 Mbit/s each way, 50 ms late each way."""

    async def relay(reader, writer):
        queue, loop = asyncio.Queue(64), asyncio.get_running_loop()

        async def deliver():
            while item := await queue.get():
                await asyncio.sleep(item[0] - loop.time())
                writer.write(item[1])
            writer.close()

        delivering, free_at = asyncio.create_task(deliver()), 0
        while data := await reader.read(16384):
            free_at = max(free_at, loop.time()) + len(data) * 8 / 20e6
            await queue.put((free_at + 0.05, data))
        await queue.put(None)
        await delivering

    async def connect(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer), return_exceptions=True)

    async def serve():
        await (await asyncio.start_server(connect, "127.0.0.1", near)).serve_forever()

    near = rig.free_port()
    threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
    until(lambda: rig.listens(near))
    return near


def slow():
    size, broker = 30_000_000, rig.start_broker()
    file = release(Device("slow", ""), "30mb", size)
    near_broker, near_host = slow_link_to(broker), slow_link_to(rig.start_file_server(HOME / "30mb"))
    rates = {"mqtt": [], "http": []}
    for number in ROUNDS:
        for way, flags in (("mqtt", []), ("http", ["--url", f"http://127.0.0.1:{near_host}"])):
            mqtt = f'[mqtt]\nfleet = "{way}{number}"\nurl = "mqtt://127.0.0.1:'
            operator = Device(f"operator-{way}-{number}", f'{mqtt}{broker}"\n')
            server = rig.spawn(operator.command("fleet", "serve", HOME / "30mb"), stderr=subprocess.DEVNULL)

            def roll_out(_device, operator=operator, flags=flags):
                operator.run("fleet", "rollout", HOME / "30mb", "--key", KEY, "--skip-checks", *flags)

            seconds, _ = seconds_to_fetch(f"{way}-{number}", file, roll_out, f'{mqtt}{near_broker}"\n')
            rates[way].append(size * 8 / 1e6 / seconds)
            server.kill()
    report("MQTT against HTTP, Mbit/s", rates["mqtt"], rates["http"])


def rollback():
    for size in (1_000_000, 2_000_000_000):
        on = Device(f"rollback-{size}", RUNTIME + "[verify]\nallow_unverified = true\n")
        for version in "12":
            write_plan(HOME / "plan", size)
            on.run("install", HOME / "plan", "--name", "m", "--version", version)
        for with_daemon in (False, True):
            daemon = on.start_daemon() if with_daemon else None
            if with_daemon:
                print(f"  the daemon's first probe, ms: {1000 * timed(lambda on=on: on.run('detect')):.0f}")
            ours, theirs = [], []
            for _ in range(5):
                os.sync()
                by_hand = "ln -s a new && mv -T new link && sync ."
                theirs.append(
                    1000 * timed(lambda by_hand=by_hand: subprocess.run(by_hand, shell=True, cwd=HOME, check=True))
                )
                ours.append(1000 * timed(lambda on=on: on.run("rollback", "m")))
                assert on.record()["version"] == "1"
                on.run("install", HOME / "plan", "--name", "m", "--version", "2")
            report(f"rollback of {size / 1e6:.0f} MB, daemon {with_daemon}, against ln, mv and sync, ms", ours, theirs)
        daemon.kill()
        subprocess.run(["rm", "-rf", on.folder], check=True)


rig.run_measures([large, slow, rollback], sys.argv[1:])
