"""What the daemon costs a board: at rest, over many rollouts, at start, and for each command."""

import os
import re
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import boards
import rig
import wire
from boards import resident_mb
from rig import HOME, Device, report, timed, until

DEFAULT_KEEP_ALIVE = 300
KEEP_ALIVES_IN_A_LEASE = 12
MONTH = 31 * 24 * 3600
# IPv4, and TCP with timestamps.
HEADER_BYTES = 20 + 32


def tls_link():
    """Returns the broker's port, and a config that shows it a client certificate."""

    def issue(name, *flags):
        files = ["-keyout", HOME / f"{name}.key", "-out", HOME / f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *flags],
            capture_output=True,
            check=True,
        )

    issue("ca")
    signed = ["-CA", HOME / "ca.pem", "-CAkey", HOME / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", *signed)
    server = f"cafile {HOME}/ca.pem\ncertfile {HOME}/broker.pem\nkeyfile {HOME}/broker.key\n"
    port = rig.start_broker(f"{server}require_certificate true\nuser root\n")
    client = f'ca_file = "{HOME}/ca.pem", cert_file = "{HOME}/client.pem", key_file = "{HOME}/client.key"'
    return port, f'[mqtt]\nurl = "mqtts://127.0.0.1:{port}"\ntls = {{ {client} }}\n'


def bare_client(port: int, keep_alive: int) -> subprocess.Popen:
    credentials = ["--cafile", HOME / "ca.pem", "--cert", HOME / "client.pem", "--key", HOME / "client.key"]
    return rig.spawn(["mosquitto_sub", "-h", "127.0.0.1", "-p", port, "-t", "none", "-k", keep_alive, *credentials])


def connection(pid):
    """The local address of the process's one TCP connection, and its bytes on the wire so far."""
    lines = subprocess.check_output(["ss", "-HtinpO", "state", "established"], text=True).splitlines()
    (line,) = [line for line in lines if f"pid={pid}," in line]
    count = {key: int(value) for key, value in re.findall(r"(\w+):(\d+) ", line)}
    segments = count["segs_out"] + count["segs_in"]
    return line.split()[2], count["bytes_sent"] + count["bytes_received"] + HEADER_BYTES * segments


def cpu_seconds(pid):
    """Of all its threads, also those that have ended, and of its children."""
    children = Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[1].split()[13:15]
    return time.clock_gettime((~pid << 3) | 2) + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


def files_of(device):
    return {
        path: (found.st_mtime_ns, found.st_ctime_ns)
        for path in [device.state, *device.state.rglob("*")]
        if (found := path.lstat())
    }


def at_rest(seconds=2 * DEFAULT_KEEP_ALIVE):
    port, link = tls_link()
    operator, device = Device("resting-operator", link), boards.board("resting", link)
    daemon, release = device.start_daemon(), boards.release(operator, "rest", boards.model(0))
    url = f"http://127.0.0.1:{rig.start_file_server(HOME / 'www')}/rest"
    until(lambda: operator.run("fleet", "classes")["classes"])
    operator.run("fleet", "rollout", release, "--key", boards.KEY, "--url", url, "--wait")
    bare = bare_client(port, DEFAULT_KEEP_ALIVE)
    time.sleep(35)

    def counters(pid):
        return cpu_seconds(pid), boards.proc(pid, "io", "write_bytes"), connection(pid)

    before, files, resident = [counters(process.pid) for process in (daemon, bare)], files_of(device), []
    anonymous = []
    for _ in range(seconds // 10):
        time.sleep(10)
        resident.append(resident_mb(daemon.pid))
        anonymous.append(resident_mb(daemon.pid, "RssAnon"))
    after = [counters(process.pid) for process in (daemon, bare)]
    assert before[0][2][0] == after[0][2][0], "it reconnected"
    cpu = [100 * (end[0] - start[0]) / seconds for start, end in zip(before, after, strict=True)]
    report(
        "anonymous at rest, highest, MB (budget 2.5), against mosquitto_sub",
        [max(anonymous)],
        [resident_mb(bare.pid, "RssAnon")],
    )
    report("resident at rest, highest, MB, against mosquitto_sub", [max(resident)], [resident_mb(bare.pid)])
    print(f"CPU at rest: {cpu[0]:.4f}% of a core, against {cpu[1]:.4f}% for mosquitto_sub")
    print(f"written at rest: {after[0][1] - before[0][1]} bytes; state folder unchanged: {files == files_of(device)}")
    daemon.kill()


def idle_traffic(keep_alive: int = 10) -> None:
    """Over one whole lease. All idle traffic is timed in keep-alives, so a short one is scaled to the default."""
    port, link = tls_link()
    device = boards.board("0123456789abc", f'{link}keep_alive = "{keep_alive}s"\n')
    daemon, bare = device.start_daemon(), bare_client(port, keep_alive)
    # Half way between two pings, so that none is on the edge.
    time.sleep(2.5 * keep_alive)
    before = [connection(process.pid) for process in (daemon, bare)]
    time.sleep(KEEP_ALIVES_IN_A_LEASE * keep_alive)
    after = [connection(process.pid) for process in (daemon, bare)]
    assert before[0][0] == after[0][0], "it reconnected"
    leases = MONTH / (KEEP_ALIVES_IN_A_LEASE * DEFAULT_KEEP_ALIVE)
    monthly = [(end[1] - start[1]) * leases / 1e6 for start, end in zip(before, after, strict=True)]
    report("traffic at rest, MB a month (budget 3), against mosquitto_sub", monthly[:1], monthly[1:])
    daemon.kill()


def many_rollouts():
    port = rig.start_broker()
    app = '[apps.cam]\nmodels = ["m"]\nreload.command = "true"\nconfirm.command = "printenv STOKER_SHA256"\n'
    device, client, key = boards.board("worn", boards.plain_link(port) + app), wire.Client(port), wire.Key(boards.KEY)
    daemon, url, seen = device.start_daemon(), f"http://127.0.0.1:{rig.start_file_server(HOME / 'www')}", {}

    def serves(version):
        return any(m["version"] == version and m["state"] == "serving" for m in device.run("status")["models"])

    for number in range(1, 1001):
        release = boards.release(device, number, boards.model(number // 20))
        client.retain("desired", key.seal(wire.desired(number, release, f"{url}/{number}")))
        until(lambda version=str(number): serves(version), every=0.01)
        if number in (100, 1000):
            time.sleep(5)
            seen[number] = (
                resident_mb(daemon.pid),
                len(os.listdir(f"/proc/{daemon.pid}/fd")),
                resident_mb(daemon.pid, "RssAnon"),
            )
    for index, title in enumerate(["resident MB", "open files", "MB not backed by files"]):
        report(f"{title} after 1,000 rollouts, against 100", [seen[1000][index]], [seen[100][index]])
    daemon.kill()


def time_to_ready(device):
    """Until it has told systemd that it is ready, and has answered `status`."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        address = str(HOME / os.urandom(8).hex())
        systemd.bind(address)
        systemd.settimeout(30)
        started = time.perf_counter()
        daemon = rig.spawn(
            device.command("run"), env={**os.environ, "NOTIFY_SOCKET": address}, stderr=subprocess.DEVNULL
        )
        assert systemd.recv(4096).startswith(b"READY=1")
        assert device.run("status")["daemon"]
        took = time.perf_counter() - started
    daemon.terminate()
    daemon.wait()
    return 1000 * took


def start():
    link = boards.plain_link(rig.start_broker())
    full, empty, onnx = boards.board("full", link), boards.board("empty", link), boards.model(1, side=5000)
    daemon = full.start_daemon()
    for number in range(100):
        full.run("install", onnx, "--name", f"m{number}", "--now")
    daemon.terminate()
    daemon.wait()
    sizes = [engine["size"] for engine in full.run("list") if engine["active"]]
    assert len(sizes) == 100 and min(sizes) >= 1e8, sizes
    rounds = [(time_to_ready(full), time_to_ready(empty)) for _ in range(7)]
    report("start to ready with 100 engines of 100 MB, ms, against none", *map(list, zip(*rounds, strict=True)))


def commands():
    device = boards.board("asked")
    for name in "abc":
        device.run("install", boards.model(ord(name)), "--name", name, "--now")

    def milliseconds(*words):
        command = device.command(*words)
        runs = [timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)) for _ in range(101)]
        return [1000 * statistics.median(runs)]

    for daemon in ("no daemon", "a daemon"):
        for word in ("detect", "status"):
            report(f"{word} with {daemon}, ms, against --version", milliseconds(word), milliseconds("--version"))
        if daemon == "no daemon":
            process = device.start_daemon()
            device.run("detect")
    process.kill()


if __name__ == "__main__":
    (HOME / "www").mkdir(exist_ok=True)
    rig.run_measures([commands, start, many_rollouts, at_rest, idle_traffic], sys.argv[1:])
