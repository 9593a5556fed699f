"""The guest's side of machine.py."""

import json
import os
import subprocess
import sys
import tty

descriptor = os.open(sys.argv[1], os.O_RDWR | os.O_NOCTTY)
tty.setraw(descriptor)
with open(descriptor) as requests, open(descriptor, "w", closefd=False) as answers:
    print("ready", file=answers, flush=True)
    for request in requests:
        ended = subprocess.run(
            ["bash", "-ec", json.loads(request)], cwd="/root", input="", capture_output=True, text=True, check=False
        )
        print(json.dumps([ended.returncode, ended.stdout, ended.stderr]), file=answers, flush=True)
