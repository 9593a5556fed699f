"""The controller's memory, steps and pages, while it takes a release to 10,000 devices.

The controller, the broker and the browser are real. This script stands in for the devices: each is enrolled, has two
models, and signs its reports with a key of its own. STOKER_SCREENSHOTS names a folder for pictures of the pages.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import boards
import rig
import wire
from fleet import store_durably
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from rig import HOME, Device, report, until

TEMPLATE = json.loads(Path("tests/golden/1/wire/state").read_text())["document"]
BOARDS = [("Jetson Orin Nano 8GB", 8, 8), ("Jetson Orin Nano 4GB", 4, 4), ("Jetson Orin NX 16GB", 16, 8)]
SITES = ["berlin", "lyon", "porto", "turku", "graz"]
REFUSAL = {"code": "not_confirmed", "message": "the app did not confirm it within 60 s; it was rolled back"}
PAGES = {"overview": "", "list": "devices", "search": "devices?q=porto+nano", "device": "device?id=cam-00499"}


class Fleet:
    def __init__(self, operator, port, count):
        self.operator, self.client = operator, wire.Client(port)
        self.keys = {f"cam-{number:05}": wire.Key() for number in range(count)}
        self.trusts = wire.Key(boards.KEY).number[::-1].hex().upper()

    def enroll(self):
        rows = (f"{name},{key.fingerprint},{SITES[n % 5]}\n" for n, (name, key) in enumerate(self.keys.items()))
        (HOME / "devices.csv").write_text("id,fingerprint,site\n" + "".join(rows))
        assert self.operator.run("fleet", "enroll", "--csv", HOME / "devices.csv")["checked"] == len(self.keys)

    def report(self, name, live=None, wanted=None, generation=None):
        """A device that wants another release than is live has failed with it."""
        (board, ram, sms), key = BOARDS[int(name[4:]) % 3], self.keys[name]
        runtime = TEMPLATE["runtimes"][0]
        gpu = {**runtime["class"]["gpu"], "model": "Orin", "ram_gib": ram, "sm_count": sms}
        common = {"class": f"orin-{ram}g-{sms}sm-cc8.7-aarch64-trt10.3.0.30", "build_seconds": 1500 / sms}
        models = [{**TEMPLATE["models"][1], **common, "name": "reid", "version": "4", "wanted": "4", "pinned": False}]
        models[0]["reason"] = "version 4 is installed"
        if live:
            status = {"state": "serving", "reason": f"version {live.name} is serving", "numbers": {"fps": 29.7}}
            if wanted != live:
                status = {"state": "failed", "reason": f"failed: {REFUSAL['message']}", "error": REFUSAL}
            status |= {"version": live.name, "release": digest(live), "latency_ms": 64 / sms}
            status |= {"name": "people", "wanted": wanted.name, "wanted_release": digest(wanted)}
            models.insert(0, {**TEMPLATE["models"][0], **common, **status})
        document = {**TEMPLATE, "device": name, "key": key.public, "board": board, "jetpack": "6.2", "labels": {}}
        document |= {"trusts": [self.trusts], "generation": generation, "desired": None, "models": models}
        document["runtimes"] = [{**runtime, "class": {**runtime["class"], "gpu": gpu}}]
        self.client.retain(f"devices/{name}/state", key.seal(document))

    def set_online(self, name, online):
        presence = {"kind": "presence", "format": 1, "online": online, "instance": 1}
        self.client.retain(f"devices/{name}/online", json.dumps(presence).encode())

    def stored(self, key):
        """The first such number of the fleet file, without the time that parsing all of it takes here."""
        _, found, rest = (self.operator.folder / "fleet.toml").read_text().partition(f"\n{key} = ")
        return int(rest.split()[0]) if found else None

    def named(self):
        """The devices that are in the wave whatever their rank."""
        _, _, rest = (self.operator.folder / "fleet.toml").read_text().partition("\nreached = ")
        return json.loads(rest.partition("\n")[0] or "[]")


def digest(release):
    return hashlib.sha256((release / "release.json").read_bytes()).hexdigest()


def rank(release_digest, name):
    return int(hashlib.sha256(f"{release_digest} {name}".encode()).hexdigest()[:8], 16)


def metrics(url):
    """None at all while the controller is starting."""
    text = subprocess.run(["curl", "-fs", "--noproxy", "*", f"{url}/metrics"], capture_output=True, text=True).stdout
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {" ".join([it.name.removeprefix("stoker_fleet_"), *it.labels.values()]): it.value for it in samples}


def load_pages(url, count):
    """Each load comes after a pause, so that it has to wait for a new snapshot."""
    (HOME / "www" / "empty.html").write_text("<!DOCTYPE html><title>empty</title>")
    empty = f"http://127.0.0.1:{rig.start_file_server(HOME / 'www')}/empty.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for title, path in PAGES.items():
            ours, bare = [], []
            for _ in range(3):
                bare.append(rig.timed(lambda: page.goto(empty)))
                time.sleep(2.5)
                ours.append(rig.timed(lambda path=path: page.goto(f"{url}/{path}")))
            expected = {"overview": f"of {count} devices", "list": "cam-00099", "search": "cam-00007"}
            assert expected.get(title, "version 1.1 is live") in page.inner_text("main"), title
            report(f"the {title} page with {count} devices, s, against an empty page", ours, bare)
            if folder := os.environ.get("STOKER_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{title}.png", full_page=title in ("overview", "device"))


def controller(count=10_000):
    port, page_port = rig.start_broker("max_queued_messages 100000\n"), rig.free_port()
    operator, url = Device("controller", boards.TRUST + boards.plain_link(port)), f"http://127.0.0.1:{page_port}"
    fleet, signed = Fleet(operator, port, count), ["--key", boards.KEY]
    old, new = HOME / "www" / "1.1", HOME / "www" / "1.2"
    for seed, out in enumerate((old, new)):
        names = ["--name", "people", "--version", out.name]
        operator.run("release", "create", boards.model(seed), *names, "--out", out, *signed)
    for name in fleet.keys:
        fleet.report(name)
        fleet.set_online(name, True)
    print(f"enrolling {count} devices from a CSV file: {rig.timed(fleet.enroll):.2f} s")
    generation = operator.run("fleet", "rollout", old, *signed, "--message", "First release")["generation"]
    for name in fleet.keys:
        fleet.report(name, old, old, generation)

    process = rig.spawn(operator.command("fleet", "controller", *signed, "--listen", f"127.0.0.1:{page_port}"))
    until(lambda: metrics(url).get("devices_online") == count, every=1)
    away = set(list(fleet.keys)[7::50])
    policy = [
        "--detach",
        "--waves",
        "1,10,50",
        "--soak",
        "5s",
        "--approve",
        "50",
        "--message",
        "Trained on night scenes",
    ]
    for name in away:
        fleet.set_online(name, False)
    operator.run("fleet", "rollout", new, *signed, *policy)
    waiting, release_digest, writes = set(fleet.keys) - away, digest(new), []
    for percent in (1, 10, 50, 100):
        until(lambda percent=percent: fleet.stored("percent") == percent, every=0.2)
        cut, generation = fleet.stored("up_to_rank"), fleet.stored("generation")
        named = fleet.named()
        for name in [name for name in waiting if rank(release_digest, name) <= cut or name in named]:
            fleet.report(name, old if name.endswith("499") else new, new, generation)
            waiting.remove(name)
        if percent == 50:
            until(lambda: metrics(url)["rollout_awaiting_approval people 1.2"], every=1)
            load_pages(url, count)
            operator.run("fleet", "promote", "people", *signed, "--message", "Night shift looks fine")
        text = (operator.folder / "fleet.toml").read_bytes()
        writes.append(rig.timed(lambda text=text: store_durably(HOME, text)))
    until(lambda: metrics(url).get("rollout_step people 1.2 late"), every=1)
    final = metrics(url)
    assert not waiting and final["failures_total people"] == count // 1000, final
    report(f"the slowest step with {count} devices, s, against a synced write", [final["slowest_step_seconds"]], writes)
    report(f"the controller's peak with {count} devices, MB", [boards.resident_mb(process.pid, "VmHWM")])
    report("its history, MB", [(operator.folder / "fleet.history.jsonl").stat().st_size / 1e6])


if __name__ == "__main__":
    (HOME / "www").mkdir(exist_ok=True)
    rig.run_measures([controller], sys.argv[1:])
