"""A home: a directory with stored files, and a SQLite database or a PostgreSQL URL."""

import logging
import os
import secrets
import shutil
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from sqlalchemy import Engine, inspect
from sqlalchemy.orm import Session

from annotator.storage import migrations
from annotator.storage.blob_store import FileStore
from annotator.storage.database import get_write_engine, is_sqlite, open_postgres, open_sqlite
from annotator.storage.database_copy import write_snapshot
from annotator.storage.file_usage import find_file_usage
from annotator.storage.locks import Locks, LockTimeoutError
from annotator.storage.models import Project
from annotator.storage.pending_counter import WriteSession
from annotator.storage.pins import Pins
from annotator.utils.errors import (
    BusyError,
    ConflictError,
    InvalidValueError,
    NotFoundError,
    UserError,
)
from learner.core.atomic_write import replace_durably, write_atomically

logger = logging.getLogger(__name__)

DATABASE_FILENAME = "annotator.sqlite3"
DATABASE_URL_FILENAME = "database-url"  # if present, the home uses this PostgreSQL database
SECRET_KEY_FILENAME = "secret-key"
BACKUP_FILENAME = "backup.sqlite3"  # differs from a home's, so a backup cannot be opened as one


class DatabaseMissingError(UserError):
    """`directory` has a home's files, but its database is missing or has no tables."""

    def __init__(self, directory: Path, message: str) -> None:
        super().__init__(message)
        self.directory = directory


def locate_home(directory: Path | str | None = None) -> Path:
    return Path(directory or os.environ.get("ANNOTATOR_HOME") or "annotator-home").resolve()


def is_home(directory: Path) -> bool:
    return any((directory / name).is_file() for name in (DATABASE_FILENAME, DATABASE_URL_FILENAME))


def read_database_url(directory: Path) -> str | None:
    """Return the home's PostgreSQL URL, or None if it uses SQLite."""
    path = directory / DATABASE_URL_FILENAME
    return path.read_text("utf-8-sig").strip() if path.is_file() else None


def create_private_directory(directory: Path) -> None:
    """Create `directory` with mode 0700. An existing one keeps its mode unless it is empty."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(directory.iterdir()):
        with suppress(PermissionError):  # as for the root of a network share
            directory.chmod(0o700)


def create_subdirectories(directory: Path) -> None:
    for name in ("files", "cache", "scratch", "scratch/locks", "scratch/work"):
        (directory / name).mkdir(mode=0o700, exist_ok=True)


def check_database_empty(engine: Engine) -> None:
    """Raise `UserError` unless the PostgreSQL database has no tables and is encoded in UTF-8."""
    with engine.connect() as connection:
        if inspect(connection).get_table_names():
            raise ConflictError(
                "database",
                f"The database '{engine.url.database}' already has tables. A home needs an empty "
                "database.",
            )
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise InvalidValueError(
                "database",
                f"The database's encoding is {encoding}, which cannot store every name. Create "
                "it with ENCODING 'UTF8'.",
            )


def check_no_orphaned_files(directory: Path) -> None:
    """Raise `UserError` if `directory` is inside a backup, or has stored files but no database.

    A new home there would garbage-collect those files, or be deleted by the next backup.
    """
    for ancestor in (directory, *directory.parents):
        if (ancestor / BACKUP_FILENAME).is_file():
            raise ConflictError(
                "backup", f"{ancestor} is a backup. Use `annotator restore`, with another --home."
            )
    if (directory / SECRET_KEY_FILENAME).is_file() and any((directory / "files").glob("*/*")):
        raise DatabaseMissingError(
            directory,
            f"{directory} has a home's files, but neither {DATABASE_FILENAME} nor "
            f"{DATABASE_URL_FILENAME} (a file that contains the URL). Put that file back, or "
            "restore a backup into a new directory.",
        )


def _check_home_exists(directory: Path) -> None:
    if is_home(directory):
        return
    if directory.is_dir() and not os.access(directory, os.X_OK):
        raise InvalidValueError(
            "home", f"This account has no access to {directory}. Use the account that owns it."
        )
    check_no_orphaned_files(directory)
    raise NotFoundError(
        "home",
        directory,
        f"There is no home in {directory}. Pass an existing one with --home, or create one with "
        "`annotator init NAME --preset wound`.",
    )


def _create_database(directory: Path, url: str | None) -> None:
    """Create the tables, then publish the database atomically: a home never lacks its tables."""
    temporary_path = directory / ".database.partial"
    if not url:
        write_atomically(temporary_path, b"", private=True)
    engine = open_postgres(url) if url else open_sqlite(temporary_path, journal="MEMORY")
    try:
        with get_write_engine(engine).begin() as connection:
            migrations.migrate(connection, migrations.FORMAT_VERSION)
    finally:
        engine.dispose()
    if url:
        write_atomically(temporary_path, url.encode(), private=True)
    filename = DATABASE_URL_FILENAME if url else DATABASE_FILENAME
    replace_durably(temporary_path, directory / filename)


class _Writer:
    """The engine that takes one write lock, and a mutex on which this process's threads queue.

    SQLite's own wait polls and can starve a thread. On PostgreSQL, each waiter would occupy a
    connection.
    """

    def __init__(self, engine: Engine, project_id: int | None) -> None:
        self.engine = get_write_engine(engine, project_id)
        self.mutex = threading.RLock()


class Home:
    def __init__(self, folder: Path | str | None = None, cache: Path | None = None) -> None:
        """Open the home in `folder`, else in `ANNOTATOR_HOME`, else in `./annotator-home`."""
        self.directory = locate_home(folder)
        _check_home_exists(self.directory)
        self.cache = cache or self.directory / "cache"  # everything in it can be recomputed
        self.scratch = self.directory / "scratch"  # locks, progress and temporary files
        self.migration_snapshots = self.directory / "before-migrations"
        url = read_database_url(self.directory)
        self.engine = (
            open_sqlite(self.directory / DATABASE_FILENAME) if url is None else open_postgres(url)
        )
        weakref.finalize(self, self.engine.dispose)  # closing checkpoints SQLite's WAL
        self.locks = Locks(self.scratch / "locks", self.engine)
        self.pins = Pins(self.scratch, self.locks)
        self.files = FileStore(
            self.directory / "files", partial(find_file_usage, self.engine), self.pins.add
        )
        self._writers: dict[int | None, _Writer] = {}  # by project id; None is the whole home
        with self.engine.connect() as connection:
            format_version = migrations.get_format_version(connection)
        if not format_version:
            raise DatabaseMissingError(
                self.directory,
                f"The database of {self.directory} has no tables. Load a dump of it, or "
                "`annotator restore` a backup into a new directory.",
            )
        if format_version < migrations.FORMAT_VERSION:
            self._migrate(format_version)

    @classmethod
    def create(
        cls,
        folder: Path | str | None = None,
        cache: Path | None = None,
        database: str | None = None,
    ) -> Self:
        """Open the home in `folder`, creating it first if there is none.

        `database` is the URL of an empty PostgreSQL database, for a new home.
        """
        directory = locate_home(folder)
        if not is_home(directory):
            check_no_orphaned_files(directory)
            if database:
                check_database_empty(open_postgres(database))
            create_private_directory(directory)
            create_subdirectories(directory)
            secret_key = secrets.token_hex(32).encode()
            write_atomically(directory / SECRET_KEY_FILENAME, secret_key, private=True)
            _create_database(directory, database)
        elif database and read_database_url(directory) is None:
            raise ConflictError(
                "home", "This home uses SQLite. Move it with `annotator move-database URL`."
            )
        elif database and read_database_url(directory) != database:
            raise ConflictError("home", "This home uses a different database. Omit --database.")
        return cls(directory, cache)

    def _migrate(self, format_version: int) -> None:
        """Migrate in one transaction, after a snapshot of the database. Files never change."""
        logger.info("Migrating from format %d to %d", format_version, migrations.FORMAT_VERSION)
        # Format 1 cached features of transparent pixels and of unapplied colour profiles.
        if format_version < 2:
            for directory in self.cache.glob("*/"):
                shutil.rmtree(directory, ignore_errors=True)
            for path in self.scratch.glob("round-*"):  # logs, which an erasure must not miss
                path.unlink(missing_ok=True)
        with get_write_engine(self.engine).begin() as connection:
            format_version = migrations.get_format_version(connection)  # again, under the lock
            if format_version < migrations.FORMAT_VERSION:
                self.migration_snapshots.mkdir(mode=0o700, exist_ok=True)
                snapshot_path = self.migration_snapshots / f"format-{format_version}.sqlite3"
                snapshot_path.unlink(missing_ok=True)
                write_snapshot(self.engine, snapshot_path)
            migrations.migrate(connection, migrations.FORMAT_VERSION)

    @property
    def secret_key(self) -> bytes:
        return (self.directory / SECRET_KEY_FILENAME).read_bytes()

    @contextmanager
    def exclusive_lock(self, name: str, busy_message: str, timeout: float = 0) -> Iterator[None]:
        """Hold a lock that is released if this process dies, or raise `BusyError`."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self.locks.acquire(name, timeout))
            except LockTimeoutError as error:
                raise BusyError(name, busy_message) from error
            yield

    def read(self) -> Session:
        """Return a session that reads one snapshot of the database, and blocks no writer."""
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self, project: Project | int | None = None) -> Iterator[Session]:
        """Run one write transaction, which is on disk when the block ends.

        Without `project`, it excludes every other writer. With a project or its id, it may change
        only that project's rows, and on PostgreSQL runs concurrently with other projects' writers.
        """
        project_id = project.id if isinstance(project, Project) else project
        writer = self._get_writer(None if is_sqlite(self.engine) else project_id)
        class_version = project.class_version if isinstance(project, Project) else None
        session = WriteSession(writer.engine, project_id, class_version)
        with writer.mutex, session, session.begin():
            with self._queue_for_write_lock():
                session.connection()
            yield session

    def _get_writer(self, project_id: int | None) -> _Writer:
        if project_id not in self._writers:
            self._writers.setdefault(project_id, _Writer(self.engine, project_id))
        return self._writers[project_id]

    @contextmanager
    def _queue_for_write_lock(self) -> Iterator[None]:
        """Prevent a process that commits consecutive batches from starving another process.

        A waiter on SQLite polls, and would miss the gap between two batches. It holds this lock
        while it waits, so the next batch starts after it. PostgreSQL queues waiters itself.
        """
        with ExitStack() as stack:
            if is_sqlite(self.engine):
                with suppress(LockTimeoutError):  # the holder may be suspended
                    stack.enter_context(self.locks.acquire("next-writer", timeout=1))
            yield
