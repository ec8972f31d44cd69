"""Named locks that are released when the process that holds them dies."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Engine, text
from sqlalchemy.exc import DBAPIError

from annotator.storage.database import is_sqlite


class LockTimeoutError(Exception):
    """The lock was still held by another thread or process when the timeout expired."""


class Locks:
    """File locks or, on PostgreSQL, advisory locks, which also work across machines."""

    def __init__(self, directory: Path, engine: Engine) -> None:
        self.directory = directory
        self.engine = engine

    @contextmanager
    def acquire(self, name: str, timeout: float = 0) -> Iterator[None]:
        """Hold the lock `name`, or raise `LockTimeoutError` after `timeout` seconds."""
        acquire = self._acquire_file_lock if is_sqlite(self.engine) else self._acquire_advisory_lock
        with acquire(name, timeout):
            yield

    def is_held(self, name: str, timeout: float = 0) -> bool:
        try:
            with self.acquire(name, timeout):
                return False
        except LockTimeoutError:
            return True

    def delete(self, name: str) -> None:
        """Delete the file of a lock that will never be acquired again."""
        with suppress(OSError):
            (self.directory / name).unlink()

    @contextmanager
    def _acquire_file_lock(self, name: str, timeout: float) -> Iterator[None]:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = FileLock(self.directory / name).acquire(timeout=timeout)
        except Timeout as error:
            raise LockTimeoutError from error
        with lock:
            yield

    @contextmanager
    def _acquire_advisory_lock(self, name: str, timeout: float) -> Iterator[None]:
        lock = _AdvisoryLock(self.engine, name)
        deadline = time.monotonic() + timeout
        released = threading.Event()

        def monitor_lock() -> None:
            while not released.wait(1):
                lock.reacquire_if_lost()

        with closing(lock):
            while not lock.try_acquire():
                if time.monotonic() >= deadline:
                    raise LockTimeoutError
                time.sleep(0.05)
            monitor = threading.Thread(target=monitor_lock, daemon=True)
            monitor.start()
            try:
                yield
            finally:
                released.set()
                monitor.join()


class _AdvisoryLock:
    """A session-level advisory lock. It is lost if its connection drops."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.connection = engine.connect()
        self.name = name
        self.is_held = False

    def _execute(self, statement: str) -> bool:
        with self.connection.begin():
            return bool(self.connection.scalar(text(statement), {"name": self.name}))

    def try_acquire(self) -> bool:
        self.is_held = self._execute(
            "SELECT pg_try_advisory_lock(hashtextextended(:name, 0))"
            # So that the server detects within minutes that the holder's machine is offline.
            ", set_config('tcp_keepalives_idle', '60', false)"
            ", set_config('tcp_keepalives_interval', '10', false)"
        )
        return self.is_held

    def reacquire_if_lost(self) -> None:
        for _ in range(2):  # the first attempt only detects the lost connection
            try:
                self.is_held = self._execute("SELECT true") if self.is_held else self.try_acquire()
                return
            except DBAPIError:
                self.is_held = False

    def close(self) -> None:
        with suppress(DBAPIError), self.connection:
            if self.is_held:
                self._execute("SELECT pg_advisory_unlock(hashtextextended(:name, 0))")
