"""Does the job in ./job.json and writes ./result.json."""

import json
import os
import sys

from . import bindings, build, probe, verify


def main() -> int:
    with open("job.json", encoding="utf-8") as source:
        job = json.load(source)
    run = {"probe": probe.run, "build": build.run, "verify": verify.run}[sys.argv[1]]
    try:
        run(job)
    except bindings.Failure as failure:
        bindings.say(f"[E] {failure}")
        return 1
    return 0


# Leaving at once skips TensorRT's destructors, which are slow and in some versions crash.
os._exit(main())
