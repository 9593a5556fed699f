"""The package's whole life under real systemd. Each step starts where the last one ended.

Usage: lifecycle.py PACKAGE GUEST_ROOT BUILDER QEMU...
"""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import inputs
import rig
from machine import PATIENCE, Machine
from rig import HOME

PLAN = "/var/lib/stoker/models/det/default/current/model.plan"
AS_CAMERA = "runuser -u camera --"
SYSTEMCTL = "/usr/lib/stoker/systemctl"
CONFIRM = "confirm = { http = 'http://127.0.0.1:8000/health', within = '5m' }"
BROKER = """\
user root
listener 8883 127.0.0.1
certfile /payload/server.pem
keyfile /payload/server.key
password_file /root/passwords
"""
# There is no GPU, and an emulated CPU is never quiet.
LOCAL_CONFIG = """\
device_id = "vm"
verify.allow_unverified = true
idle = { quiet_for = "0s", cpu_below_percent = 101 }
limits.hook_time = "5m"
runtimes.default.python = "/payload/gated-python"
"""


def pack_payload(package, builder):
    payload, unpacked = HOME / "payload", HOME / "unpacked"
    shutil.copytree(Path(__file__).parent / "guest", payload)
    shutil.copytree(builder, payload / "builder")
    shutil.copy(package, payload / "stoker.deb")
    inputs.issue_certificate(payload)
    for version in range(1, 7):
        (payload / f"{version}.onnx").write_bytes(inputs.onnx(version))
    subprocess.run(["dpkg-deb", "--raw-extract", package, unpacked], check=True)
    control = unpacked / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+next", control.read_text()))
    rebuild = ["dpkg-deb", "--root-owner-group", "-Znone", "--build", unpacked, payload / "next.deb"]
    subprocess.run(rebuild, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["chmod", "-R", "a+rX", payload], check=True)
    return payload


def until(condition):
    return rig.until(condition, PATIENCE, every=4)


def stoker(line):
    return json.loads(vm.run(f"stoker --json {line}"))


def unit(name, service="stoker"):
    return vm.run(f"systemctl show --value --property {name} {service}")


def await_new_daemon(old):
    until(lambda: unit("MainPID") not in (old, "0") and unit("ActiveState") == "active")


def await_live(version):
    def ended():
        status = json.loads(vm.attempt("stoker --json why det")[1])
        is_live = status.get("version") == str(version) and not status["pending"]
        return (is_live or status.get("state") == "failed") and status

    status = until(ended)
    assert status["error"] is None and status["sha256"] == plan_hash(), status
    return status


def await_held_build():
    return until(lambda: vm.attempt("pgrep -u stoker -of '^/bin/sh /payload/gated-python .*build$'")[1].strip())


def await_broker():
    until(lambda: (stoker("status")["broker"] or {}).get("connected"))


def plan_hash():
    return vm.run(f"{AS_CAMERA} sha256sum {PLAN}").split()[0]


def configure(name, settings):
    vm.write(f"/etc/stoker/config.d/{name}.toml", settings + "\n")
    vm.run("systemctl reload stoker")


def extend_unit(settings):
    """Replaces the unit's drop-in, as `systemctl edit` would."""
    # With an empty drop-in, systemd 237 reports the unit as masked.
    vm.write("/etc/systemd/system/stoker.service.d/override.conf", settings or "[Service]\n")
    vm.run("systemctl daemon-reload; systemctl restart stoker")


def start_servers():
    vm.run("systemd-run --unit broker mosquitto -c /root/broker.conf")
    vm.run("systemd-run --unit files python3 -m http.server --bind 127.0.0.1 --directory /root 8080")
    until(lambda: vm.succeeds(": </dev/tcp/127.0.0.1/8883 </dev/tcp/127.0.0.1/8080"))


def roll_out(version):
    vm.run(
        f"stoker release create /payload/{version}.onnx --name det --version {version} --key ops.key --out {version}"
    )
    vm.run(f"stoker fleet rollout {version} --key ops.key --url http://127.0.0.1:8080/{version}")


def install_other_engine():
    """Versions 1 and 2 are built already, so this only switches."""
    return f"stoker --json install /root/{3 - int(stoker('path det')['version'])} --now"


def switch_with(app_settings):
    configure("app", f"[apps.camera]\nmodels = ['det']\n{app_settings}")
    return json.loads(vm.run(install_other_engine()))


def switch_is_refused(app_settings, reason):
    configure("app", f"[apps.camera]\nmodels = ['det']\n{app_settings}")
    live = plan_hash()
    vm.refuses(install_other_engine(), reason)
    until(lambda: not stoker("why det")["busy"])
    assert plan_hash() == live


def installing_starts_the_unconfigured_service():
    print(vm.run("systemctl --version | head -n 1; dpkg --version | head -n 1; ls -ld /lib"))
    vm.run("dpkg --install /payload/stoker.deb")
    assert [unit(name) for name in ("ActiveState", "UnitFileState", "Type")] == ["active", "enabled", "notify"]
    assert "nvpmodel.service" in unit("After").split()
    assert set(vm.run("id -Gn stoker").split()) == {"stoker", "video", "render"}
    assert vm.run(f"ps -o user= {unit('MainPID')}") == "stoker"
    assert stoker("status")["daemon"]
    print("Its status line:", until(lambda: unit("StatusText")))
    assert vm.attempt("systemd-analyze verify --man=no /lib/systemd/system/stoker*") == [0, "", ""]


def setup_joins_a_fleet_without_a_restart():
    daemon = unit("MainPID")
    vm.write("/root/broker.conf", BROKER)
    vm.run("mosquitto_passwd -b -c passwords vm secret; echo secret >password; stoker key new ops --no-password")
    start_servers()
    configure("local", LOCAL_CONFIG)
    vm.run(
        "stoker setup --broker mqtts://127.0.0.1:8883 --trust ops.pub --label site=lab"
        " --username vm --password-file password --ca-file /payload/ca.pem"
    )
    await_broker()
    assert (unit("MainPID"), unit("NRestarts")) == (daemon, "0")


def a_rollout_is_built_by_a_builder_that_steps_back():
    vm.run("useradd camera; mkdir /run/gate")
    roll_out(1)
    builder = await_held_build()
    assert vm.run(f"ps -o user=,ni=,sid= {builder}").split() == ["stoker", "19", builder]
    assert vm.run(f"ionice -p {builder}; cat /proc/{builder}/oom_score_adj").split() == ["idle", "1000"]
    vm.run("touch /run/gate/open")
    status = await_live(1)
    assert status["origin"] == "built" and "1.7.1.116" in status["class"], status
    until(lambda: [model["state"] for model in stoker("fleet status")["devices"][0]["models"]] == ["installed"])
    print(vm.run("stoker list"), "\nIts status line:", unit("StatusText"))


def only_root_and_the_group_give_orders_and_only_the_service_reads_credentials():
    as_member = "runuser -u member --"
    vm.run("useradd --groups stoker member")
    assert vm.run(f"{AS_CAMERA} stoker path det") == PLAN
    vm.refuses(f"{AS_CAMERA} stoker --json hold", "permission_denied")
    vm.run(f"{as_member} stoker hold; {as_member} stoker hold --release")
    password = vm.run("grep -rlx secret /etc/stoker")
    for secret in (password, "/var/lib/stoker/device.key"):
        vm.run(f"runuser -u stoker -- cat {secret}")
        vm.refuses(f"{as_member} cat {secret}", "Permission denied")
        vm.refuses(f"{AS_CAMERA} cat {secret}", "Permission denied")
    assert vm.run("cd /; runuser -u stoker -- find /etc/stoker -writable ! -path '*/credentials/*'") == ""
    vm.refuses(f"{as_member} {SYSTEMCTL} restart camera", "Permission denied")


def a_bad_config_is_refused_and_the_old_one_kept():
    daemon = unit("MainPID")
    vm.write("/etc/stoker/config.d/bad.toml", "devise_id = 'other'\n")
    vm.refuses("systemctl reload stoker", "failed")
    until(lambda: vm.succeeds("journalctl --unit stoker | grep devise_id"))
    vm.run(f"kill -HUP {daemon}")
    until(lambda: "refused" in unit("StatusText"))
    vm.run("rm /etc/stoker/config.d/bad.toml")
    assert stoker("status")["device_id"] == "vm"
    assert stoker("status")["broker"]["connected"]
    vm.run(f"kill -HUP {daemon}")
    until(lambda: "refused" not in unit("StatusText"))
    until(lambda: unit("ActiveState") == "active")
    assert unit("MainPID") == daemon


def a_hung_or_killed_daemon_is_restarted():
    assert unit("WatchdogUSec") == "3min"
    extend_unit("[Service]\nWatchdogSec=30s\n")
    daemon, started = unit("MainPID"), int(unit("ActiveEnterTimestampMonotonic"))
    # Nothing here talks to the daemon, so it has to wake by itself.
    until(lambda: int(unit("WatchdogTimestampMonotonic")) > started + 60e6)
    assert unit("MainPID") == daemon
    vm.run(f"kill -STOP {daemon}")
    await_new_daemon(daemon)
    vm.run("journalctl --unit stoker | grep 'Watchdog timeout'")
    daemon = unit("MainPID")
    vm.run(f"kill -KILL {daemon}")
    await_new_daemon(daemon)
    extend_unit("")


def the_daemon_outlives_a_builder_that_runs_out_of_memory():
    daemon = unit("MainPID")
    vm.run("touch /run/gate/hog; systemctl set-property --runtime stoker MemoryMax=100M")
    roll_out(2)
    until(lambda: vm.succeeds("stoker history det | grep build_failed"))
    vm.run("dmesg | grep 'Killed process.*tail'")
    vm.run("systemctl set-property --runtime stoker MemoryMax=infinity; rm /run/gate/hog; stoker retry det --no-wait")
    await_live(2)
    assert unit("MainPID") == daemon


def the_service_is_confined_but_has_what_cuda_needs():
    vm.run("python3 /payload/gpu_nodes.py")
    vm.run("mkdir -m 777 /{srv,home,tmp}/open; install -m 4755 /usr/bin/id /srv/open/setuid-id")
    switch_with("reload.command = 'python3 /payload/confinement.py'")
    vm.refuses("runuser -u stoker -- python3 /payload/confinement.py", '"/srv/open", os.W_OK')


def an_http_hook_needs_no_privilege():
    vm.write(
        "/etc/systemd/system/camera.service", "[Service]\nUser=camera\nExecStart=/usr/bin/python3 /payload/camera.py\n"
    )
    vm.run("systemctl daemon-reload; systemctl start camera")
    assert switch_with(f"reload.http = 'http://127.0.0.1:8000/reload'\n{CONFIRM}")["state"] == "serving"


def hooks_may_run_the_listed_systemctl_commands_and_no_others():
    restart, hang_up = "restart camera", "kill --kill-who=main --signal=HUP camera"
    app = unit("MainPID", "camera")
    switch_is_refused(f"reload.command = 'systemctl {restart}'", "systemctl ended with")
    switch_is_refused(f"reload.command = '{SYSTEMCTL} {restart}'", "systemctl.allow")
    vm.run("sed -i '/camera$/s/^#//' /etc/stoker/systemctl.allow; echo 'start nothing' >>/etc/stoker/systemctl.allow")
    as_service = f"runuser -u stoker -- {SYSTEMCTL}"
    for words in ["", "restart", f"{restart} broker", "restart 'camer.'", "restart '*'", "''$'\\n'restart camera"]:
        vm.refuses(f"{as_service} {words}", "systemctl.allow")
    vm.refuses(f'{as_service} "$(head -n 1 /etc/stoker/systemctl.allow)"', "systemctl.allow")
    vm.refuses(f"{as_service} start nothing", "not found")

    assert switch_with(f"reload.command = '{SYSTEMCTL} {hang_up}'\n{CONFIRM}")["state"] == "serving"
    assert unit("MainPID", "camera") == app
    for hooks in [
        f"stop = '{SYSTEMCTL} stop camera'\nstart = '{SYSTEMCTL} start camera'\nstop_for = ['switch']",
        f"reload.command = '{SYSTEMCTL} {restart}'",
    ]:
        assert switch_with(f"{hooks}\n{CONFIRM}")["state"] == "serving"
        assert app != (app := unit("MainPID", "camera"))


def a_signal_to_another_user_needs_cap_kill():
    vm.write("/run/camera.pid", unit("MainPID", "camera"))
    hook = f"reload = {{ signal = 'HUP', pid_file = '/run/camera.pid' }}\n{CONFIRM}"
    switch_is_refused(hook, "cannot signal")
    extend_unit("[Service]\nCapabilityBoundingSet=CAP_KILL\nAmbientCapabilities=CAP_KILL\n")
    assert switch_with(hook)["state"] == "serving"


def a_triton_repository_needs_to_be_writable():
    vm.run("install -d -o stoker /srv/models")
    triton = "layout = 'triton'\ntriton_repository = '/srv/models'"
    switch_is_refused(triton, "Read-only file system")
    extend_unit("[Service]\nReadWritePaths=/srv/models\n")
    switch_with(triton)
    until(lambda: vm.succeeds(f"{AS_CAMERA} cmp {PLAN} $(ls -dv /srv/models/det/* | tail -n 1)/model.plan"))


def a_runtime_in_a_container_needs_the_docker_group():
    configure("app", "")
    vm.write("/etc/docker/daemon.json", '{"bridge": "none", "iptables": false, "storage-driver": "vfs"}')
    # The image is empty but for links, and borrows the guest's programs.
    vm.run("mkdir image; ln -s host/{bin,lib,lib64,usr} image; tar -C image -c . | docker import - app:1")
    mounts = "-v /:/host:ro -v /payload:/payload:ro -v /var/lib/stoker/work:/var/lib/stoker/work"
    # The guest has neither a network nor AppArmor's tools.
    prefix = f"docker run --rm --network none --security-opt apparmor=unconfined {mounts} app:1"
    configure(
        "container",
        f"[runtimes.boxed]\nprefix = '{prefix}'\nmodels = ['boxed']\n"
        "python = 'python3'\nenv.PYTHONPATH = '/payload/builder'\n[runtimes.default]\nmodels = ['det']",
    )
    install = "stoker --json install /payload/6.onnx --name boxed --now"
    vm.refuses(install, "runtime_broken")
    extend_unit("[Unit]\nAfter=docker.service\n[Service]\nSupplementaryGroups=docker\n")
    status = json.loads(vm.run(install))
    assert (status["runtime"], status["origin"]) == ("boxed", "built"), status
    vm.run("stoker remove boxed; rm /etc/stoker/config.d/container.toml")
    extend_unit("")
    vm.run("systemctl stop docker.socket docker containerd")


def an_upgrade_in_mid_build_keeps_config_state_and_apps():
    switch_with("""reload.command = 'sh -c "sleep infinity &"'""")
    started_by_hook = vm.run("pgrep -u stoker -nf '^sleep infinity'")
    configure("app", f"[apps.camera]\nmodels = ['det']\nreload.command = '{SYSTEMCTL} restart camera'\n{CONFIRM}")
    vm.run("stoker unpin det")
    await_live(2)
    vm.run("echo '# mine' >>/etc/stoker/config.toml; rm /run/gate/open")
    roll_out(3)
    builder = await_held_build()
    kept = f"find /etc/stoker /var/lib/stoker/device.key {PLAN} -type f | sort | xargs sha256sum"
    before, daemon, history = vm.run(kept), unit("MainPID"), stoker("history --limit 9999")

    vm.run("dpkg --install /payload/next.deb")
    assert vm.run("dpkg-query --show stoker").endswith("+next")
    await_new_daemon(daemon)
    assert vm.run(kept) == before
    assert vm.succeeds(f"kill -0 {started_by_hook}") and not vm.succeeds(f"kill -0 {builder}")
    later = stoker("history --limit 9999")
    assert all(event in later for event in history)
    vm.run("touch /run/gate/open")
    assert await_live(3)["state"] == "serving"


def a_power_cut_in_mid_build_loses_nothing():
    configure("app", "")
    # Only what the test wrote is flushed. Stoker has to see to all that follows.
    vm.run("sync")
    roll_out(4)
    live = await_live(4)["sha256"]
    vm.run("rm /run/gate/open")
    roll_out(5)
    await_held_build()
    vm.cut_power()

    vm.boot()
    assert unit("ActiveState") == "active"
    assert (stoker("path det")["version"], plan_hash()) == ("4", live)
    check = "import sqlite3; print(*sqlite3.connect('inventory.db').execute('PRAGMA integrity_check').fetchone())"
    assert vm.run(f'cd /var/lib/stoker; runuser -u stoker -- python3 -c "{check}"') == "ok"
    assert "1" in [event["version"] for event in stoker("history --limit 9999")]
    # The broker and the file server are still down.
    vm.run("mkdir /run/gate; touch /run/gate/open")
    await_live(5)


def a_reboot_brings_it_back():
    live = plan_hash()
    vm.reboot()
    start_servers()
    await_broker()
    assert (await_live(5)["sha256"], unit("NRestarts")) == (live, "0")


def an_upgrade_leaves_a_disabled_service_off():
    vm.run("systemctl disable --now stoker; dpkg --install /payload/next.deb")
    assert (unit("ActiveState"), unit("UnitFileState"), unit("Result")) == ("inactive", "disabled", "success")
    vm.run("systemctl enable --now stoker")


def removing_leaves_engines_and_config():
    live = plan_hash()
    vm.run("dpkg --remove stoker")
    assert not vm.succeeds("pgrep -u stoker || ls /usr/bin/stoker || ls /run/stoker*")
    assert plan_hash() == live
    vm.run("dpkg --install /payload/next.deb")
    await_broker()
    assert await_live(5)["sha256"] == live


def purging_leaves_only_the_user():
    vm.run("rm -r /etc/systemd/system/stoker.service.d; dpkg --purge stoker")
    assert (
        vm.run("find /etc /lib/systemd /usr/{bin,lib/stoker*,share} /var -iname '*stoker*' 2>/dev/null || true") == ""
    )
    assert vm.succeeds("id stoker") and not vm.succeeds("pgrep -u stoker")


STEPS = [
    installing_starts_the_unconfigured_service,
    setup_joins_a_fleet_without_a_restart,
    a_rollout_is_built_by_a_builder_that_steps_back,
    only_root_and_the_group_give_orders_and_only_the_service_reads_credentials,
    a_bad_config_is_refused_and_the_old_one_kept,
    a_hung_or_killed_daemon_is_restarted,
    the_daemon_outlives_a_builder_that_runs_out_of_memory,
    the_service_is_confined_but_has_what_cuda_needs,
    an_http_hook_needs_no_privilege,
    hooks_may_run_the_listed_systemctl_commands_and_no_others,
    a_signal_to_another_user_needs_cap_kill,
    a_triton_repository_needs_to_be_writable,
    a_runtime_in_a_container_needs_the_docker_group,
    an_upgrade_in_mid_build_keeps_config_state_and_apps,
    a_power_cut_in_mid_build_loses_nothing,
    a_reboot_brings_it_back,
    an_upgrade_leaves_a_disabled_service_off,
    removing_leaves_engines_and_config,
    purging_leaves_only_the_user,
]


def run_steps(machine, steps):
    global vm
    vm, started = machine, time.monotonic()
    vm.boot()
    for step in steps:
        print(f"== {time.monotonic() - started:4.0f} s: {step.__name__.replace('_', ' ')}")
        try:
            step()
        except AssertionError:
            print(*vm.attempt("stoker status; journalctl --no-pager --unit 'stoker*' --lines 40")[1:])
            raise
    print(f"All {len(steps)} steps passed in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    package, root, builder, *qemu = sys.argv[1:]
    run_steps(Machine(qemu, Path(root), pack_payload(package, builder)), STEPS)
