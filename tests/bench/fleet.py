"""How fast desired state spreads, and how `fleet status` scales."""

import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import boards
import rig
import wire
from rig import HOME, Device, report, until


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def store_durably(folder, payload):
    with open(folder / "bare.new", "wb") as file:
        file.write(payload)
        file.flush()
        os.fsync(file.fileno())
    os.rename(folder / "bare.new", folder / "bare")
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
    return time.time()


def stored_at(device, generation):
    """The daemon logs this once the file and its folder are synced."""
    lines = (device.folder / "daemon.log").read_text().splitlines()
    stamps = [line.split()[0] for line in lines if f"desired: generation {generation} " in line]
    return stamps and datetime.fromisoformat(stamps[0].replace("Z", "+00:00")).timestamp()


def spread(count=200, rounds=5):
    port = rig.start_broker()
    operator, client, key = Device("spreader", boards.plain_link(port)), wire.Client(port), wire.Key(boards.KEY)
    devices = [boards.board(f"cam-{n}", boards.plain_link(port), 'build = "never"') for n in range(count)]
    daemons = []
    for device in devices:
        daemons.append(device.start_daemon())
        device.run("detect")
    until(lambda: [kind["online"] for kind in operator.run("fleet", "classes")["classes"]] == [count])
    url, ours, bare = f"http://127.0.0.1:{rig.start_file_server(HOME / 'www')}", [], []
    for generation in range(1, rounds + 1):
        release = boards.release(operator, f"spread-{generation}", boards.model(generation))
        payload = key.seal(wire.desired(generation, release, f"{url}/{release.name}"))
        with ThreadPoolExecutor(count) as pool:
            started = time.time()
            ends = pool.map(store_durably, [device.folder for device in devices], [payload] * count)
            bare.append(p99([end - started for end in ends]))
        started = time.time()
        client.retain("desired", payload)
        time.sleep(5)
        ours.append(p99([until(lambda d=device, g=generation: stored_at(d, g)) - started for device in devices]))
        until(lambda: not any(device.run("status")["busy"] for device in devices))
    report(f"desired state stored by {count} daemons, p99, s, against as many bare synced writes", ours, bare)
    for daemon in daemons:
        daemon.kill()


def measured(command):
    started = time.perf_counter()
    ran = subprocess.run(["/usr/bin/time", "-qf", "%M", *map(str, command)], capture_output=True, check=True)
    return time.perf_counter() - started, int(ran.stderr.split()[-1]) * 1024 / 1e6, ran.stdout


def status():
    port = rig.start_broker("max_queued_messages 100000\n")
    operator, client = Device("watcher", boards.plain_link(port)), wire.Client(port)
    template = json.loads(Path("tests/golden/1/wire/state").read_text())["document"]
    presence = b'{"kind":"presence","format":1,"online":true,"instance":1}'
    fleet_file, made = 'format = 1\nfleet = "default"\n', 0
    for count in (1000, 2500, 5000, 10_000):
        for name in (f"jetson-{1420000000000 + number}" for number in range(made, count)):
            key = wire.Key()
            client.retain(f"devices/{name}/state", key.seal({**template, "device": name, "key": key.public}))
            client.retain(f"devices/{name}/online", presence)
            fleet_file += f'[devices.{name}]\nfingerprint = "{key.fingerprint}"\n'
        made = count
        (operator.folder / "fleet.toml").write_text(fleet_file)
        ours, bare = [], []
        for _ in range(3):
            ours.append(measured(operator.command("fleet", "status", "--json")))
            bare.append(
                measured(["mosquitto_sub", "-h", "127.0.0.1", "-p", port, "-t", "#", "-C", 2 * count, "-W", 60])
            )
            devices = json.loads(ours[-1][2])["devices"]
            assert sum(d["online"] and d["enrolled"] and bool(d["models"]) for d in devices) == count
        report(f"fleet status of {count}, s, against mosquitto_sub", [run[0] for run in ours], [run[0] for run in bare])
        report(f"fleet status of {count}, MB", [run[1] for run in ours])
    seconds, megabytes, _ = measured(operator.command("fleet", "status"))
    print(f"the same as a table: {seconds:.2f} s, {megabytes:.1f} MB")


def absent(count=10_000):
    """As just after a broker's wipe: every device is enrolled, and none has a retained report."""
    port = rig.start_broker()
    operator = Device("searcher", boards.plain_link(port))
    head = 'format = 1\nfleet = "default"\n'
    sections = "".join(f'[devices.jetson-{1420000000000 + n}]\nfingerprint = "{n:032}"\n' for n in range(count))
    seconds = {count: [], 0: []}
    for _ in range(3):
        for enrolled, text in ((count, head + sections), (0, head)):
            (operator.folder / "fleet.toml").write_text(text)
            taken, _, output = measured(operator.command("fleet", "status", "--json"))
            assert len(json.loads(output)["devices"]) == enrolled
            seconds[enrolled].append(taken)
    report(f"fleet status of {count} enrolled, absent devices, s, against an empty fleet", seconds[count], seconds[0])


if __name__ == "__main__":
    (HOME / "www").mkdir(exist_ok=True)
    rig.run_measures([spread, status, absent], sys.argv[1:])
