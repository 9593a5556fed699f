"""Usage: demo_app.py serve FOLDER PORT | ask PORT

The demo's app, which follows a model with the Python module, and a client that asks it without pause. So that it needs
no GPU, the app reads and checks each plan, and runs none.
"""

import hashlib
import http.client
import json
import logging
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import stoker_app

TOKENS = 128


def load(folder: Path) -> str:
    record = json.loads((folder / "engine.json").read_text())
    if hashlib.sha256((folder / "model.plan").read_bytes()).hexdigest() != record["sha256"]:
        raise ValueError("the plan is not whole")
    most = record["source"]["recipe"]["shapes"]["input_ids"]["max"][1]
    if most < TOKENS:
        raise ValueError(f"it takes {most} tokens, not {TOKENS}")
    return str(record["version"])


def serve(where: str, port: int) -> None:
    logging.disable()
    model = stoker_app.follow(where, load, confirm="app.json")

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            version = model.get().encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(version)))
            self.end_headers()
            self.wfile.write(version)

        def log_message(self, *_details: Any, **_named: Any) -> None:
            pass

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


def ask(port: int) -> None:
    """Prints the time of each request, and the version that answered it, or `failed`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    while True:
        try:
            connection.request("GET", "/")
            answer = connection.getresponse().read().decode()
        except (OSError, http.client.HTTPException):
            connection.close()
            answer = "failed"
        print(f"{time.time():.3f} {answer}", flush=True)
        time.sleep(0.005)


if sys.argv[1] == "serve":
    serve(sys.argv[2], int(sys.argv[3]))
else:
    ask(int(sys.argv[2]))
