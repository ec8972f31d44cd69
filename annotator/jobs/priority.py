"""Pause model work for the moments in which the server answers a reviewer.

A lower process priority would starve a round beside any busy program, and cannot be raised again.
So the server sets a deadline, as a file's modification time, and compute threads sleep until then.
"""

import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home

MAX_PAUSE_SECONDS = 1.0
RENDER_SECONDS = 0.15  # after a response, for a browser on this machine to paint it
MAX_PAUSED_FRACTION = 0.5  # of the time, so that a busy team does not starve a round
_POLL_SECONDS = 0.005


def _get_deadline_path(home: Home) -> Path:
    """One for each machine: a worker elsewhere does not compete for this one's cores."""
    return home.scratch / f"pause-{hash_bytes(platform.node().encode())[:16]}"


class PauseRequester:
    """The server's side."""

    def __init__(self, home: Home) -> None:
        self._path = _get_deadline_path(home)
        self._mutex = threading.Lock()
        self._request_count = 0

    @contextmanager
    def pause_model_work(self) -> Iterator[None]:
        self._update(+1)
        try:
            yield
        finally:
            self._update(-1)

    def _update(self, count_change: int) -> None:
        with self._mutex, suppress(OSError):
            self._request_count += count_change
            deadline = time.time() + (MAX_PAUSE_SECONDS if self._request_count else RENDER_SECONDS)
            if not self._path.exists():
                self._path.touch()
            os.utime(self._path, (deadline, deadline))


class PauseGate:
    """The side of the compute threads, which call `wait` between small units of work."""

    def __init__(self, home: Home) -> None:
        self._path = _get_deadline_path(home)
        self._mutex = threading.Lock()
        self._budget_seconds = MAX_PAUSE_SECONDS
        self._refill_time = self._next_check_time = time.monotonic()

    def wait(self) -> None:
        if time.monotonic() < self._next_check_time:
            return
        with self._mutex:  # the other threads wait here, and so share one budget
            now = time.monotonic()
            refill = (now - self._refill_time) * MAX_PAUSED_FRACTION
            self._budget_seconds = min(self._budget_seconds + refill, MAX_PAUSE_SECONDS)
            self._refill_time = now
            while time.monotonic() - now < self._budget_seconds and self._is_pause_requested():
                time.sleep(_POLL_SECONDS)
            self._budget_seconds -= time.monotonic() - now
            self._next_check_time = time.monotonic() + _POLL_SECONDS

    def _is_pause_requested(self) -> bool:
        try:
            seconds_left = self._path.stat().st_mtime - time.time()
        except OSError:
            return False
        return 0 < seconds_left < 2 * MAX_PAUSE_SECONDS  # further ahead, the clock was set back
