"""Stands in for an app that holds this many MiB."""

import signal
import sys

held = b"x" * (int(sys.argv[1]) << 20)
signal.pause()
