"""The device nodes that CUDA and the DLA open on some JetPack, with their groups. Run, it makes stand-ins for them.

The names are from meta-tegra's lists of what a container needs, without those for displays, video and profiling. The
groups are from L4T 35's udev rules and from later bug reports. Nodes of the group root are open to everyone.
"""

import os
import shutil
import stat

VIDEO = ["nvmap", "host1x-fence", *(f"nvgpu/igpu0/{name}" for name in ("as", "channel", "ctrl", "power", "tsg"))]
VIDEO += [f"nvhost-{name}" for name in ("ctrl", "gpu", "as-gpu", "ctrl-gpu", "power-gpu", "tsg-gpu")]
VIDEO += [f"nvhost-{name}{core}" for name in ("nvdla", "ctrl-nvdla") for core in (0, 1)]
GROUPS = {"video": VIDEO, "render": ["dri/renderD128"], "root": ["nvidia0", "nvidiactl", "nvidia-uvm"]}
NODES = {f"/dev/{name}": group for group, names in GROUPS.items() for name in names}

if __name__ == "__main__":
    for node, group in NODES.items():
        os.makedirs(os.path.dirname(node), exist_ok=True)
        os.mknod(node, stat.S_IFCHR, os.stat("/dev/null").st_rdev)
        shutil.chown(node, group=group)
        os.chmod(node, 0o666 if group == "root" else 0o660)
