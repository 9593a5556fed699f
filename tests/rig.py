"""Devices, servers and waiting, for the GPU checks and the benchmarks."""

import atexit
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

STOKER = os.path.abspath(os.environ.get("STOKER", "target/release/stoker"))
HOME = Path(tempfile.mkdtemp(prefix="stoker-rig-"))
_started = []


@atexit.register
def _clean_up():
    for process in _started:
        process.kill()
        process.wait()
    subprocess.run(["rm", "-rf", HOME], check=False)


def spawn(command, **options):
    _started.append(subprocess.Popen([str(word) for word in command], **options))
    return _started[-1]


def until(condition, seconds=180, every=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out at line {condition.__code__.co_firstlineno}"
        time.sleep(every)
    return found


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(title, values, baselines=None):
    median = statistics.median(values)
    against = (
        f" against {[round(value, 3) for value in baselines]}: {median / statistics.median(baselines):.3f}x"
        if baselines
        else f": {median:.3f}"
    )
    print(f"{title}: {[round(value, 3) for value in values]}{against}", flush=True)


def run_measures(measures, names):
    for measure in measures:
        if measure.__name__ in names or not names:
            measure()


def check(case):
    """Runs a function with its arguments, and prints what it found. One that fails must not end a costly run."""
    function, *arguments = case
    title, started = " ".join([function.__name__, *arguments]), time.monotonic()
    try:
        verdict, details = "ok  ", function(*arguments)
    except Exception:
        verdict, details = "FAIL", traceback.format_exc()
    print(f"{verdict}  {title} ({time.monotonic() - started:.0f} s): {details}", flush=True)
    return verdict != "FAIL"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_broker(more=""):
    port = free_port()
    settings = HOME / f"mosquitto-{port}.conf"
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n{more}")
    spawn(["env", "PATH=" + os.environ["PATH"] + ":/usr/sbin", "mosquitto", "-c", settings], stderr=subprocess.DEVNULL)
    until(lambda: listens(port))
    return port


def start_file_server(folder):
    port = free_port()
    spawn(
        [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", folder, port],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    until(lambda: listens(port))
    return port


def new_key():
    stem = HOME / "ops"
    if not stem.with_suffix(".key").exists():
        subprocess.run([STOKER, "key", "new", stem, "--no-password"], check=True, stdout=subprocess.DEVNULL)
    return f"{stem}.key", f'[trust]\nkeys = ["{stem}.pub"]\n'


class Device:
    def __init__(self, name, settings):
        self.folder = HOME / name
        self.folder.mkdir()
        self.state = self.folder / "state"
        self.config = self.folder / "config.toml"
        self.config.write_text(f'state_dir = "state"\ndevice_id = "{name}"\nfleet_file = "fleet.toml"\n{settings}')

    def command(self, *words):
        return [STOKER, "--config", str(self.config), *map(str, words)]

    def attempt(self, *words):
        return json.loads(subprocess.run(self.command("--json", *words), stdout=subprocess.PIPE, check=False).stdout)

    def run(self, *words):
        answer = self.attempt(*words)
        assert isinstance(answer, list) or not answer.get("error"), (words, answer["error"], self.attempt("logs", "m"))
        return answer

    def start_daemon(self):
        with open(self.folder / "daemon.log", "a") as log:
            daemon = spawn(self.command("run"), stderr=log)
        until((self.state / "control.sock").exists)
        return daemon

    def record(self):
        return json.loads((self.state / "models/m/default/current/engine.json").read_text())

    def events(self):
        return [event["event"] for event in self.run("history")]
