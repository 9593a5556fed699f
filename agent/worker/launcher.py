"""Runs one of Stoker's scripts on the operator's machine.

Usage: launcher.py MODULE. Calls MODULE.main with job.json, and writes outcome.json; both lie beside this file.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any, Dict

# What pip calls the packages that are imported under another name.
PACKAGES = {"PIL": "pillow", "google": "protobuf"}


def attempt(module: str, job: Any) -> Dict[str, Any]:
    try:
        return {"result": importlib.import_module(module).main(job)}
    except Exception as error:
        if isinstance(error, ImportError) and error.name:
            modules = [name.split(".")[0] for name in error.name.split()]
            return {"missing": " ".join(PACKAGES.get(name, name) for name in modules)}
        return {"failed": str(error) or type(error).__name__}


if __name__ == "__main__":
    here = Path(__file__).parent
    outcome = attempt(sys.argv[1], json.loads((here / "job.json").read_text(encoding="utf-8")))
    (here / "outcome.json").write_text(json.dumps(outcome), encoding="utf-8")
