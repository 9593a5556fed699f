"""Saves the timing cache while a build runs, so that a killed build loses little."""

import os
import time
from typing import Any

from . import bindings

PATH, SHARED_PATH = "timing.cache", "shared.cache"


def read(path: str) -> bytes:
    if not os.path.exists(path):
        return b""
    with open(path, "rb") as source:
        return source.read()


def serialize(cache: Any) -> bytes:
    return bytes(memoryview(cache.serialize()))


def merge(config: Any, cache: Any, shared: bytes) -> bool:
    """Returns whether TensorRT takes the shared timings. Where both have one, it keeps the one that `cache` has."""
    other, empty = config.create_timing_cache(shared), config.create_timing_cache(b"")
    if other is None:
        return False
    # The calls' answers say nothing: an unreadable cache may come back empty, and 8.5 and 8.6 answer no to every
    # merge, because Myelin's part of it fails. What arrives in an empty cache does say.
    size = len(serialize(empty))
    empty.combine(other, True)
    cache.combine(other, True)
    return len(serialize(empty)) > size


class Checkpoints:
    def __init__(self) -> None:
        self.config: Any = None
        self.cache: Any = None
        self.started = self.saved_at = time.monotonic()
        self.size = 0
        self.layers_timed = 0
        self.rejected_shared = False

    def attach(self, config: Any, ignore_mismatch: bool) -> None:
        """TensorRT's own check can tie a cache to one physical GPU, where Stoker's class allows all that are alike."""
        self.cache = config.create_timing_cache(read(PATH))
        if self.cache is None:
            self.cache = config.create_timing_cache(b"")
        self.rejected_shared = os.path.exists(SHARED_PATH) and not merge(config, self.cache, read(SHARED_PATH))
        if not config.set_timing_cache(self.cache, ignore_mismatch):
            bindings.say("[W] The timing cache will not be used!")
            self.rejected_shared = os.path.exists(SHARED_PATH)
            self.cache = config.create_timing_cache(b"")
            config.set_timing_cache(self.cache, False)
        self.config = config

    def on_verbose(self, message: str) -> None:
        # Only between two layers is the cache whole, and the builder not writing to it.
        if self.config is None or "Fastest Tactic" not in message:
            return
        self.layers_timed += 1
        now = time.monotonic()
        # Long builds save less often, to spare the flash.
        if now - self.saved_at >= max(0.5, (now - self.started) * 0.03):
            self.save()

    def save(self) -> None:
        """Never raises: that would end the build, and from inside the logger the whole process."""
        if self.config is None:
            return
        self.saved_at = time.monotonic()
        try:
            cache = serialize(self.config.get_timing_cache())
            if len(cache) != self.size:
                with open(PATH + ".new", "wb") as target:
                    target.write(cache)
                os.replace(PATH + ".new", PATH)
                self.size = len(cache)
                bindings.announce(f"checkpoint {self.layers_timed}")
        except Exception as error:
            # The error's own words could pass for the cause of a later failure.
            bindings.say(f"[I] The timings were not kept ({type(error).__name__})")
