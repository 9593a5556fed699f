"""Usage: follower.py WHERE

An app on the Python module. A file `raise-VERSION` makes it refuse that version, and `die-VERSION` die of it.
It notes each version that it serves in `served`.
"""

import json
import os
import sys
import time
from pathlib import Path

import stoker_app


def load(folder):
    version = json.loads((folder / "engine.json").read_text())["version"]
    if Path(f"die-{version}").exists():
        os._exit(1)
    if Path(f"raise-{version}").exists():
        raise ValueError('the "wrong" classes')
    return version


model = stoker_app.follow(sys.argv[1], load, confirm="run/app.json")
served = None
while True:
    if model.get() != served:
        served = model.get()
        model.report(people=int(served))
        with open("served", "a") as log:
            print(served, file=log)
    time.sleep(0.01)
