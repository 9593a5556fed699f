"""Emulated computers without a network, which take shell commands on a serial port."""

import json
import shlex
import socket
import subprocess

import rig
from rig import HOME

PATIENCE = 900
COMMAND_SERVER = """\
[Unit]
After=multi-user.target

[Service]
ExecStartPre=/bin/mkdir -p /payload
ExecStartPre=/bin/mount -o ro /dev/vdb /payload
ExecStart=/usr/bin/python3 /payload/serve_commands.py {port}
"""
NOT_NEEDED = ["serial-getty@ttyS0", "getty@tty1", "getty-static", "mosquitto", "e2scrub_reap", "ldconfig"]


class Machine:
    PORT, CONSOLE = "/dev/ttyS1", "ttyS0"
    HARDWARE = (
        "-cpu max -smp 2 -m 2G -vga none -serial unix:commands.sock"
        " -drive file=root.img,format=raw,if=virtio -drive file=payload.img,format=raw,if=virtio,readonly=on"
    )
    MASKED = NOT_NEEDED

    def __init__(self, qemu, root, payload):
        """`root` is a Debian system with its disk image beside it. The folder `payload` becomes /payload."""
        self.qemu, self.root = qemu, root
        (HOME / "commands.service").write_text(COMMAND_SERVER.format(port=self.PORT))
        # Docker starts when it is first used.
        edits = "cd /etc/systemd/system\nwrite commands.service commands.service\ncd multi-user.target.wants\n"
        edits += "rm docker.service\nrm containerd.service\n"
        for command in [
            ["cp", "--sparse=always", f"{root}.img", "root.img"],
            ["debugfs", "-w", "-f", "-", "root.img"],
            ["mke2fs", "-q", "-t", "ext4", "-d", payload, "payload.img", "1G"],
        ]:
            subprocess.run(command, cwd=HOME, input=edits, text=True, check=True, capture_output=True)

    def boot(self):
        masks = " ".join(f"systemd.mask={name}.service" for name in self.MASKED)
        [kernel], [initrd] = self.root.glob("boot/vmlinuz-*"), self.root.glob("boot/initrd.img-*")
        flags = f"-accel tcg -nic none -display none -monitor none -no-reboot -serial file:console.log {self.HARDWARE}"
        options = f"root=/dev/vda rw console={self.CONSOLE} quiet panic=-1 systemd.wants=commands.service {masks}"
        # Emulation on a busy machine can be slower than systemd expects of any computer.
        options += f" systemd.default_timeout_start_sec={PATIENCE} mitigations=off"
        (HOME / "commands.sock").unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(HOME / "commands.sock"))
            listener.listen()
            listener.settimeout(PATIENCE)
            self.process = rig.spawn(
                [*self.qemu, *flags.split(), "-kernel", kernel, "-initrd", initrd, "-append", options], cwd=HOME
            )
            connection = listener.accept()[0]
        connection.settimeout(PATIENCE)
        self.port = connection.makefile("rw")
        assert self.port.readline() == "ready\n", (HOME / "console.log").read_text()

    def cut_power(self):
        self.process.kill()
        self.process.wait()

    def reboot(self):
        self._send("systemctl reboot")
        self.process.wait(PATIENCE)
        self.boot()

    def _send(self, line):
        print(json.dumps(line), file=self.port, flush=True)

    def attempt(self, line):
        """Returns the exit status, the output and the errors."""
        self._send(line)
        return json.loads(self.port.readline())

    def succeeds(self, line):
        return self.attempt(line)[0] == 0

    def run(self, line):
        status, output, errors = self.attempt(line)
        assert status == 0, f"{line}\nended with {status}:\n{output}{errors}"
        return output.strip()

    def refuses(self, line, reason):
        status, output, errors = self.attempt(line)
        assert status != 0 and reason in output + errors, f"{line}\nended with {status}:\n{output}{errors}"

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}")


class ArmBoard(Machine):
    """The Nano's CPU, with so little memory that a build and an app compete for it."""

    PORT, CONSOLE = "/dev/hvc0", "ttyAMA0"
    # The last disk on this bus is the kernel's first.
    HARDWARE = (
        "-M virt -cpu cortex-a57 -m 1G -chardev socket,id=commands,path=commands.sock"
        " -device virtio-serial-device -device virtconsole,chardev=commands"
        " -drive file=payload.img,format=raw,if=none,id=payload,readonly=on -device virtio-blk-device,drive=payload"
        " -drive file=root.img,format=raw,if=none,id=root -device virtio-blk-device,drive=root"
    )
    MASKED = [*NOT_NEEDED, "serial-getty@ttyAMA0", "serial-getty@hvc0"]
    MASKED += [f"systemd-{name}" for name in ("udevd", "udev-trigger", "hwdb-update", "firstboot")]
