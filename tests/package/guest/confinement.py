"""Run as a hook, so inside the service. It fails unless what CUDA and Stoker need works, and the rest does not."""

import ctypes
import mmap
import os
import socket
import subprocess
from pathlib import Path

from gpu_nodes import NODES

libc = ctypes.CDLL(None)

for node in NODES:
    os.close(os.open(node, os.O_RDWR))
os.memfd_create("cuda")
mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)
Path("/proc/thread-self/comm").write_text("cuda")
os.sched_setaffinity(0, os.sched_getaffinity(0))
socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
assert "MemAvailable" in Path("/proc/meminfo").read_text()
assert libc.adjtimex(ctypes.create_string_buffer(256)) >= 0
assert os.access(os.environ["HOME"], os.W_OK), "CUDA keeps its cache there"
assert Path("/etc/stoker/credentials").is_dir()

# The test has opened these to everyone, so only the unit stands in the way.
assert not os.access("/srv/open", os.W_OK)
assert not os.access("/home/open", os.R_OK)
assert not os.access("/tmp/open", os.R_OK)
assert subprocess.check_output(["/srv/open/setuid-id", "-un"]) == b"stoker\n"
assert subprocess.run(["unshare", "--user", "true"], capture_output=True, check=False).returncode != 0
