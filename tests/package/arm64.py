"""The arm64 package under real systemd, from 0.1.0 on. Each step starts where the last one ended.

Usage: arm64.py PACKAGE RELEASED_PACKAGE GUEST_ROOT BUILDER QEMU...
"""

import json
import shutil
import sys
from pathlib import Path

import inputs
import lifecycle
from lifecycle import PLAN, await_broker, await_live, configure, plan_hash, stoker, unit, until
from machine import ArmBoard

BROKER = "[mqtt]\nurl = 'mqtt://127.0.0.1:1883'\n"
# Another board of the class.
BENCH = "stoker --config /root/bench.toml"
# The estimate is set too low, so that only the guard stands between the builder and the apps.
SHORT_OF_MEMORY = f"""\
limits.build_memory = "10MB"
[apps.viewer]
models = ["wide"]
stop = "{lifecycle.SYSTEMCTL} stop viewer"
start = "{lifecycle.SYSTEMCTL} start viewer"
stop_for = ["memory"]
"""
WIDE_MIB, CAMERA_MIB, VIEWER_MIB = 48, 100, 400


def release(version):
    vm.run(
        f"stoker release create /payload/{version}.onnx --name det --version {version} --key ops.key --out {version}"
    )


def the_released_package_builds_an_engine_where_there_is_no_render_group():
    print(vm.run("uname -mr; systemctl --version | head -n 1; grep -m 1 'CPU part' /proc/cpuinfo"))
    vm.run("useradd camera; mkdir /run/gate; touch /run/gate/open; dpkg --install /payload/released.deb")
    assert vm.run("stoker --version; id -Gn stoker").split() == ["stoker", "0.1.0", "stoker", "video"]
    vm.run("systemd-run --unit broker sh -c 'echo user root >/run/broker.conf; mosquitto -c /run/broker.conf -p 1883'")
    vm.run("stoker key new ops --no-password; install -m 644 ops.pub /etc/stoker/keys/")
    configure("local", f"{lifecycle.LOCAL_CONFIG}{BROKER}[trust]\nkeys = ['/etc/stoker/keys/ops.pub']")
    # By 0.1.0's own estimate, no build fits this board.
    configure("memory", "limits.build_memory = '300MB'")
    release(1)
    until(lambda: stoker("fleet status")["classes"])
    stoker(f"fleet enroll vm --fingerprint {stoker('identity')['fingerprint']}")
    vm.run("stoker fleet rollout 1 --key ops.key --serve --timeout 10m")
    status = await_live(1)
    assert status["origin"] == "built" and "aarch64" in status["class"], status


def the_upgrade_keeps_the_engine_the_key_and_the_history():
    kept = f"sha256sum /etc/stoker/config.d/* /var/lib/stoker/device.key {PLAN}"
    before, daemon, history = vm.run(kept), unit("MainPID"), stoker("history")
    vm.run("groupadd --system render; dpkg --force-confold --install /payload/stoker.deb")
    lifecycle.await_new_daemon(daemon)
    await_broker()
    await_live(1)
    assert vm.run(kept) == before and all(event in stoker("history") for event in history)
    assert "0.1.0" not in vm.run("stoker --version")
    assert set(vm.run("id -Gn stoker").split()) == {"stoker", "video", "render"}
    assert vm.attempt("systemd-analyze verify --man=no /lib/systemd/system/stoker*") == [0, "", ""]


def a_prebuilt_plan_arrives_over_mqtt():
    release(2)
    vm.write("/root/bench.toml", f"state_dir = 'bench'\n{lifecycle.LOCAL_CONFIG}trust.keys = ['ops.pub']\n")
    vm.run(f"{BENCH} install 2 --now; {BENCH} export det --out export")
    vm.run("stoker release supplement 2 export --key ops.key")
    vm.run("stoker fleet rollout 2 --key ops.key --serve --timeout 10m")
    assert await_live(2)["origin"] == "prebuilt" and plan_hash() == vm.run("sha256sum export/model.plan").split()[0]
    until(lambda: [model["version"] for model in stoker("fleet status")["devices"][0]["models"]] == ["2"])


def the_service_opens_each_jetpack_s_device_nodes():
    lifecycle.the_service_is_confined_but_has_what_cuda_needs()
    configure("app", "")
    vm.run("chgrp root /dev/nvmap")
    vm.refuses("runuser -u stoker -- stoker doctor", "cannot open /dev/nvmap")
    vm.run("chgrp video /dev/nvmap")


def resident_mib(service):
    status = vm.run(f"grep -E '^(RssAnon|VmSwap)' /proc/{unit('MainPID', service)}/status")
    return sum(map(int, status.split()[1::3])) >> 10


def start_viewer():
    vm.run("systemctl start viewer")
    until(lambda: resident_mib("viewer") >= VIEWER_MIB)


def install_wide(version):
    """Returns the savings that it took, and how often its build has failed."""
    flags = f"--name wide --version {version} --workspace 64MiB --optimization-level {version} --now"
    camera = unit("MainPID", "camera")
    stoker(f"install /payload/wide.onnx {flags}")
    assert unit("MainPID", "camera") == camera and not vm.succeeds("dmesg | grep 'Killed process'")
    record = json.loads(vm.run("cat /var/lib/stoker/models/wide/default/current/engine.json"))
    failures = [event["detail"] for event in stoker("history wide") if event["event"] == "build_failed"]
    print(record["build"]["memory"], *failures, sep="\n")
    return record["build"]["memory"]["savings"], len(failures)


def the_guard_ends_a_build_that_does_not_fit_and_a_later_step_succeeds():
    for app, mib in [("camera", CAMERA_MIB), ("viewer", VIEWER_MIB)]:
        service = f"[Service]\nUser=camera\nExecStart=/usr/bin/python3 /payload/holding_app.py {mib}\n"
        vm.write(f"/etc/systemd/system/{app}.service", service)
    vm.run("printf '%s viewer\\n' stop start >>/etc/stoker/systemctl.allow; systemctl daemon-reload")
    vm.run("systemctl start camera")
    start_viewer()
    configure("memory", SHORT_OF_MEMORY)
    assert install_wide(1) == (["apps"], 1)
    until(lambda: unit("ActiveState", "viewer") == "active")


def with_a_swap_file_it_fits_beside_both_apps():
    vm.run("fallocate -l 600M /swap; chmod 600 /swap; mkswap /swap; swapon /swap")
    start_viewer()
    viewer = unit("MainPID", "viewer")
    assert install_wide(2) == ([], 1) and unit("MainPID", "viewer") == viewer
    vm.run("systemctl stop camera viewer")


def the_selftest_and_a_support_bundle_work():
    assert all(step["passed"] for step in stoker("selftest")["steps"])
    assert {"journal.log", "logs/wide/default-build.log"} <= set(stoker("support-bundle")["files"])
    vm.run("python3 -m zipfile --extract stoker-support.zip bundle; grep -q out_of_memory bundle/journal.log")
    assert vm.attempt("grep -r '/payload\\|127.0.0.1' bundle")[:2] == [1, ""]


STEPS = [
    the_released_package_builds_an_engine_where_there_is_no_render_group,
    the_upgrade_keeps_the_engine_the_key_and_the_history,
    a_prebuilt_plan_arrives_over_mqtt,
    the_service_opens_each_jetpack_s_device_nodes,
    the_guard_ends_a_build_that_does_not_fit_and_a_later_step_succeeds,
    with_a_swap_file_it_fits_beside_both_apps,
    the_selftest_and_a_support_bundle_work,
]

if __name__ == "__main__":
    package, released, root, builder, *qemu = sys.argv[1:]
    payload = lifecycle.pack_payload(package, builder)
    shutil.copy(released, payload / "released.deb")
    (payload / "wide.onnx").write_bytes(inputs.wide_onnx(WIDE_MIB))
    (payload / "wide.onnx").chmod(0o644)
    vm = ArmBoard(qemu, Path(root), payload)
    lifecycle.run_steps(vm, STEPS)
