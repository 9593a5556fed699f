"""What roles and trust updates cost a device, against one that lists a single key."""

import subprocess
import sys
import time

import boards
import rig
from daemon import connection
from rig import HOME, Device, report, until

KEEP_ALIVE = 5


def member(fleet: str, port: int, trust: str) -> tuple[Device, Device]:
    """An operator and its one device. The fleets' names are equally long, and so are their messages."""
    link = f'{boards.plain_link(port)}fleet = "{fleet}"\nkeep_alive = "{KEEP_ALIVE}s"\n'
    idle = '[idle]\nquiet_for = "0s"\ncpu_below_percent = 101\n'
    return Device(f"{fleet}-operator", link + trust), Device(fleet, boards.RUNTIME + idle + link + trust)


def rotate_twice(operator: Device) -> None:
    def change(root: str, *words: object) -> None:
        operator.run("fleet", "trust", *words, "--key", HOME / f"{root}.key")

    change("root", "add", HOME / "ops.pub", "--role", "release,rollout")
    change("root", "add", HOME / "controller.pub", "--role", "rollout")
    for old, new in [("root", "second"), ("second", "third")]:
        change(old, "add", HOME / f"{new}.pub", "--role", "root")
        change(new, "remove", old)


def trust_at_rest() -> None:
    for name in ["root", "second", "third", "controller"]:
        subprocess.run([rig.STOKER, "key", "new", HOME / name, "--no-password"], check=True, capture_output=True)
    port, url = rig.start_broker(), f"http://127.0.0.1:{rig.start_file_server(HOME / 'www')}/1"
    fleets = [member("roles", port, f'[trust]\nroot_keys = ["{HOME}/root.pub"]\n'), member("plain", port, boards.TRUST)]
    release = boards.release(fleets[1][0], 1, boards.model(0))
    rotate_twice(fleets[0][0])
    for operator, device in fleets:
        daemon = device.start_daemon()
        until(lambda operator=operator: operator.run("fleet", "classes")["classes"])
        operator.run("fleet", "rollout", release, "--key", boards.KEY, "--url", url, "--wait")
        daemon.terminate()
        daemon.wait()

    daemons = [device.start_daemon() for _, device in fleets]
    # Half way between two pings, so that none is on the edge.
    time.sleep(4.5 * KEEP_ALIVE)
    before = [connection(daemon.pid) for daemon in daemons]
    time.sleep(12 * KEEP_ALIVE)
    after = [connection(daemon.pid) for daemon in daemons]
    assert [local for local, _ in before] == [local for local, _ in after], "one reconnected"
    measures = {
        "bytes at rest in 12 keep-alives": [end[1] - start[1] for start, end in zip(before, after, strict=True)],
        "bytes until just after a connect": [count for _, count in before],
        "anonymous at rest, MB": [boards.resident_mb(daemon.pid, "RssAnon") for daemon in daemons],
    }
    for title, values in measures.items():
        report(f"{title}, after two rotations of the root key, against one key", values[:1], values[1:])


if __name__ == "__main__":
    (HOME / "www").mkdir(exist_ok=True)
    rig.run_measures([trust_at_rest], sys.argv[1:])
