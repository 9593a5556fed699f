"""Follows a model or a set that Stoker keeps, for an app in Python 3.6 or later.

    model = stoker_app.follow("det", load, confirm="/run/camera/stoker.json")
    for frame in camera:
        boxes = model.get()(frame)

`load(folder)` loads and warms the engine in that folder, and returns it. For each new engine it is called on another
thread, while the old one serves. If it raises, the old engine stays, and Stoker rolls back.
"""

import collections
import fcntl
import json
import logging
import math
import os
import threading
import time
from pathlib import Path
from typing import Any, Callable, Deque, Dict, Generic, Optional, Tuple, TypeVar, Union

__all__ = ["Follower", "follow"]

T = TypeVar("T")
_log = logging.getLogger(__name__)
_MODELS = Path("/var/lib/stoker/models")
_LOOK_EVERY = 0.1
_REPORT_EVERY = 1.0
_RATE_OVER_REPORTS = 5


def _link_for(where: Union[str, Path]) -> Path:
    if isinstance(where, str) and os.sep not in where:
        return _MODELS / where / "default" / "current"
    path = Path(where).absolute()
    links = [part for part in [path / "current", path, *path.parents] if part.name == "current"]
    return next((link for link in links if link.is_symlink()), links[1] if len(links) > 1 else links[0])


class _Confirmation:
    """The file that Stoker reads. The lock beside it shows that this process is alive."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(f"{self._path}.lock", os.O_RDONLY | os.O_CREAT, 0o644)
        os.fchmod(self._lock, 0o644)
        self._written = ""
        # What an earlier run confirmed must be gone before the lock vouches for it.
        self.write({})
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def write(self, fields: Dict[str, Any]) -> None:
        text = json.dumps(fields)
        if text != self._written:
            new = Path(f"{self._path}.{os.getpid()}")
            new.write_text(text)
            new.chmod(0o644)
            new.replace(self._path)
            self._written = text

    def close(self) -> None:
        os.close(self._lock)


class Follower(Generic[T]):
    """Holds the live engine. `follow` makes one."""

    def __init__(self, link: Path, load: Callable[[Path], T], confirm: Optional[Path]) -> None:
        self._link, self._load = link, load
        self._confirmation = _Confirmation(confirm) if confirm else None
        self._live: Optional[Tuple[T, Path, Dict[str, str]]] = None
        # Kept for a moment, so that this thread frees it and no frame waits for that.
        self._retired: Optional[Tuple[T, Path, Dict[str, str]]] = None
        self._seen: Optional[Tuple[int, int]] = None
        self._attempt: Dict[str, str] = {}
        self._numbers: Dict[str, float] = {}
        self._frames = 0
        self._counts: Deque[Tuple[float, int]] = collections.deque(maxlen=_RATE_OVER_REPORTS + 1)
        self._failure: Optional[Exception] = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_following, name="stoker", daemon=True)

    def get(self) -> T:
        """The engine for one frame. Call it once for each, and use what it returns for all of that frame."""
        assert self._live
        self._frames += 1
        return self._live[0]

    @property
    def version(self) -> str:
        """The version of the engine that `get` returns."""
        assert self._live
        return self._live[2]["version"]

    def report(self, **numbers: float) -> None:
        """Gives Stoker numbers such as `people=3`, which rollouts can judge. A new engine starts without any."""
        self._numbers = {**self._numbers, **{name: float(value) for name, value in numbers.items()}}

    def close(self) -> None:
        """Stops following. To Stoker, the app is then down."""
        if not self._closed.is_set():
            self._closed.set()
            if self._thread.is_alive():
                self._thread.join()
            if self._confirmation:
                self._confirmation.close()

    def _start(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        # After a refusal, Stoker goes back to the engine before.
        while not self._look() and time.monotonic() < deadline:
            time.sleep(_LOOK_EVERY)
        if not self._live:
            self.close()
            raise self._failure or FileNotFoundError(f"nothing is live at {self._link}; see `stoker status`")
        self._thread.start()

    def _look(self) -> bool:
        """Takes the live engine if the link has changed. Returns whether there is an engine to serve."""
        try:
            link = self._link.lstat()
            # Resolved once, so that all files come from one engine or set.
            folder = self._link.resolve()
        except OSError:
            return self._live is not None
        if (link.st_ino, link.st_mtime_ns) != self._seen:
            self._seen, self._attempt = (link.st_ino, link.st_mtime_ns), {}
            if not self._live or self._live[1] != folder:
                self._take(folder)
            self._tell()
        return self._live is not None

    def _take(self, folder: Path) -> None:
        # If the load kills the process, this tells Stoker what it died of.
        self._attempt = {"loading": folder.name}
        self._tell()
        # There may be room for two engines, and not for three.
        self._retired = None
        try:
            record = json.loads((folder / "engine.json").read_text(encoding="utf-8"))
            identity = {"version": record["version"], "sha256": record["sha256"]}
            self._retired, self._live = self._live, (self._load(folder), folder, identity)
        except Exception as error:
            _log.exception("cannot load %s", folder)
            self._attempt = {"refused": folder.name, "error": f"{type(error).__name__}: {error}"[:1000]}
            # Its traceback would keep whatever was loaded so far.
            self._failure = None if self._live else error
        else:
            self._attempt, self._numbers, self._failure = {}, {}, None
            self._counts.clear()

    def _tell(self) -> None:
        numbers = {name: value for name, value in self._numbers.items() if math.isfinite(value)}
        if len(self._counts) > 1:
            (began, before), (ended, after) = self._counts[0], self._counts[-1]
            numbers.setdefault("fps", round((after - before) / (ended - began), 1))
        try:
            if self._confirmation:
                self._confirmation.write({**numbers, **(self._live[2] if self._live else {}), **self._attempt})
        except OSError as error:
            _log.warning("cannot confirm: %s", error)

    def _keep_following(self) -> None:
        while not self._closed.wait(_LOOK_EVERY):
            self._look()
            now = time.monotonic()
            if not self._counts or now - self._counts[-1][0] >= _REPORT_EVERY:
                if self._counts:
                    self._retired = None
                self._counts.append((now, self._frames))
                self._tell()


def follow(
    where: Union[str, Path],
    load: Callable[[Path], T],
    confirm: Union[str, Path, None] = None,
    patience: float = 60.0,
) -> Follower[T]:
    """Loads the live engine, and goes on following it.

    `where` is a model's or a set's name, what `stoker path` prints, or the mounted folder that holds `current`.
    `confirm` is the app's `confirm.file` in Stoker's config. This waits up to `patience` seconds for an engine that
    loads, and then raises the last error.
    """
    follower = Follower(_link_for(where), load, Path(confirm) if confirm else None)
    follower._start(patience)
    return follower
