"""Protect files that are stored but not yet recorded in the database from garbage collection.

A task is a directory in `scratch/work` with a lock that shows it is running, and a list of
pinned hashes: those that its process has stored since the task began. No timestamp is involved.

A writer pins a hash, waits while a deletion marker exists, and then looks for the file. The
collector creates the marker, reads the pins, deletes, and removes the marker. So either the
collector sees the pin, or the writer sees that the file is gone and writes it again.
"""

import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from annotator.storage.locks import Locks, LockTimeoutError
from learner.core.atomic_write import PROCESS_TOKEN

_PINS_FILE = "pins"
_DELETION_LOCK = "deletion"


@dataclass(frozen=True)
class Task:
    directory: Path
    pinned_hashes: set[str] = field(default_factory=set)

    @property
    def temporary_directory(self) -> Path:
        return self.directory / "files"


@dataclass(frozen=True)
class LivePins:
    hashes: set[str]
    process_tokens: set[str]  # of the processes with a live task; see `learner.core.atomic_write`


class Pins:
    def __init__(self, scratch_directory: Path, locks: Locks) -> None:
        self._tasks_directory = scratch_directory / "work"
        self._deletion_marker = scratch_directory / "deleting"
        self._locks = locks
        self._tasks: list[Task] = []
        self._mutex = threading.Lock()

    @contextmanager
    def open_task(self, pins_files: bool = True) -> Iterator[Task]:
        """Without `pins_files`, the task only owns a temporary directory."""
        task = Task(self._tasks_directory / f"{PROCESS_TOKEN}-{uuid.uuid4().hex[:16]}")
        try:
            with self._locks.acquire(task.directory.name):
                task.temporary_directory.mkdir(parents=True)
                if not pins_files:
                    yield task
                    return
                with self._mutex:
                    self._tasks.append(task)
                try:
                    yield task
                finally:
                    with self._mutex:
                        self._tasks.remove(task)
        finally:
            self._remove_task(task.directory)

    def add(self, sha256: str) -> None:
        """Pin `sha256` in every open task: a pool's thread does not know which one it serves."""
        with self._mutex:
            for task in self._tasks:
                if sha256 not in task.pinned_hashes:
                    with (task.directory / _PINS_FILE).open("a", encoding="ascii") as file:
                        file.write(f"{sha256}\n")
                    task.pinned_hashes.add(sha256)
        while self._deletion_marker.exists():
            with suppress(LockTimeoutError), self._locks.acquire(_DELETION_LOCK, 0.05):
                self._deletion_marker.unlink(missing_ok=True)  # its collector was killed

    def read_live(self) -> LivePins:
        """Read the pins of all processes, and remove the directories of killed tasks."""
        live = LivePins(set(), set())
        for directory in list(self._tasks_directory.glob("*")):
            if not self._locks.is_held(directory.name):
                self._remove_task(directory)
                continue
            live.process_tokens.add(directory.name.partition("-")[0])
            with suppress(FileNotFoundError):
                live.hashes.update((directory / _PINS_FILE).read_text("ascii").split())
        return live

    @contextmanager
    def lock_deletion(self) -> Iterator[Path]:
        """Exclude other collectors, and yield the path of the marker for the caller to create."""
        with self._locks.acquire(_DELETION_LOCK, float("inf")):
            self._deletion_marker.unlink(missing_ok=True)
            try:
                yield self._deletion_marker
            finally:
                self._deletion_marker.unlink(missing_ok=True)

    def _remove_task(self, directory: Path) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        self._locks.delete(directory.name)
