"""A backup is a directory with a snapshot of the database, and the files that it references."""

import secrets
import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sqlalchemy import delete, inspect, select
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from annotator.projects.audit_events import record_copy
from annotator.projects.maintenance.integrity import describe_faults
from annotator.projects.repository import list_projects
from annotator.storage import migrations
from annotator.storage.blob_store import FileStore, hash_bytes
from annotator.storage.database import open_sqlite
from annotator.storage.database_copy import write_snapshot
from annotator.storage.file_usage import get_referenced_hashes
from annotator.storage.garbage_collection import count_erasures
from annotator.storage.home import (
    BACKUP_FILENAME,
    DATABASE_FILENAME,
    SECRET_KEY_FILENAME,
    Home,
    check_no_orphaned_files,
    create_private_directory,
    create_subdirectories,
    is_home,
    locate_home,
)
from annotator.storage.models import ApiToken, Event, EventType, SignIn
from annotator.utils.errors import ConflictError, FileFormatError, NotFoundError
from learner.core.atomic_write import replace_durably, sync_file, write_atomically
from learner.core.parallel import parallel_map
from learner.core.types import Progress, ignore_progress

_SOURCE_FILENAME = "backup-of"  # contains the path of the home
_TEMPORARY_DATABASE_FILENAME = ".database.partial"
_RESTORE_MARKER_FILENAME = ".restoring"


class BackupConflict(Enum):
    INVALID_LOCATION = auto()  # a file, a home, or a path inside this home
    NOT_EMPTY = auto()
    OTHER_HOME = auto()
    OTHER_HOME_PATH = auto()  # the same secret key at another path, as in a restored copy
    NEWER_HISTORY = auto()


class BackupConflictError(ConflictError):
    """The directory cannot receive this home's backup, because of `conflict`."""

    def __init__(self, conflict: BackupConflict, message: str) -> None:
        super().__init__("backup", message)
        self.conflict = conflict


@dataclass(frozen=True)
class BackupReport:
    folder: str
    files: int
    copied: int
    damage: list[str]  # files that could not be copied


@contextmanager
def _open_snapshot(path: Path, backup_directory: Path) -> Iterator[Session]:
    damage_error = FileFormatError(
        "the database of this backup is damaged. Use another directory.", backup_directory
    )
    engine = open_sqlite(path, journal="DELETE")
    try:
        with Session(engine) as session:
            connection = session.connection()
            is_intact = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok"
            if not is_intact or not migrations.get_format_version(connection):
                raise damage_error
            yield session
    except DatabaseError as error:
        raise damage_error from error
    finally:
        engine.dispose()


def _copy_files(
    source: FileStore, target: FileStore, hashes: Set[str], progress: Progress
) -> tuple[int, dict[str, str]]:
    """Return the number of files copied, and the faults of those intact in neither store."""

    def copy_file(sha256: str) -> tuple[str, bool, str | None]:
        needs_copy = target.find_fault(sha256) is not None
        return sha256, needs_copy, source.copy_to(target, sha256) if needs_copy else None

    copied_count = 0
    faults = {}
    for done, (sha256, needs_copy, fault) in enumerate(parallel_map(copy_file, hashes), 1):
        progress("Copying files", done, len(hashes))
        if fault:
            faults[sha256] = fault
        elif needs_copy:
            copied_count += 1
    return copied_count, faults


def back_up(home: Home, out: Path | str, progress: Progress = ignore_progress) -> BackupReport:
    """Write a backup to `out`: a new or empty directory, or this home's earlier backup.

    An earlier backup remains restorable while it is updated.
    """
    out = Path(out).resolve()
    lock_name = f"backup-{hash_bytes(bytes(out))[:16]}"
    with home.exclusive_lock(lock_name, f"A backup to {out} is already running."):
        _prepare_backup_directory(home, out)
        for project in list_projects(home):
            record_copy(home, project, "backup", f"{out} (backing up there again removes it)")
        store = FileStore(out / "files")
        snapshot_path = out / _TEMPORARY_DATABASE_FILENAME
        try:
            while True:  # until no erasure has happened meanwhile
                erasure_count = count_erasures(home)
                _remove_temporary_files(out)
                write_snapshot(home.engine, snapshot_path)
                with _open_snapshot(snapshot_path, out) as session:
                    hashes = get_referenced_hashes(session)
                copied_count, faults = _copy_files(home.files, store, hashes, progress)
                if count_erasures(home) == erasure_count:
                    break
            replace_durably(snapshot_path, out / BACKUP_FILENAME)
        finally:
            _remove_temporary_files(out)
        for path in store.root.rglob("*"):
            if path.is_file() and path.name not in hashes:
                path.unlink()
    return BackupReport(str(out), len(hashes), copied_count, describe_faults(home, faults))


def _remove_temporary_files(directory: Path) -> None:
    for path in directory.glob(".*.partial*"):  # including SQLite's journal
        path.unlink()


def _prepare_backup_directory(home: Home, directory: Path) -> None:
    """Mark `directory` as this home's backup, or raise `BackupConflictError`."""
    advice = "Choose a new or empty directory."
    if directory.is_relative_to(home.directory) or is_home(directory) or directory.is_file():
        raise BackupConflictError(
            BackupConflict.INVALID_LOCATION,
            f"A backup needs a directory of its own, outside the home, got {directory}.",
        )
    key_path = directory / SECRET_KEY_FILENAME
    if not key_path.is_file():
        if any(not path.name.startswith((".", "lost+found")) for path in directory.glob("*")):
            raise BackupConflictError(
                BackupConflict.NOT_EMPTY, f"{directory} contains other files. {advice}"
            )
        create_private_directory(directory)
        write_atomically(key_path, home.secret_key, private=True)
    if key_path.read_bytes() != home.secret_key:
        raise BackupConflictError(
            BackupConflict.OTHER_HOME, f"{directory} is the backup of another home. {advice}"
        )
    source_path = directory / _SOURCE_FILENAME
    if not source_path.exists():
        write_atomically(source_path, bytes(home.directory))
    if (source := source_path.read_bytes()) != bytes(home.directory):
        raise BackupConflictError(
            BackupConflict.OTHER_HOME_PATH,
            f"{directory} is the backup of the home at {source.decode(errors='replace')}. If that "
            f"home has moved here, delete {source_path}. Otherwise choose a new directory.",
        )
    (directory / "files").mkdir(mode=0o700, exist_ok=True)
    if (directory / BACKUP_FILENAME).exists() and _has_newer_history(directory, home):
        raise BackupConflictError(
            BackupConflict.NEWER_HISTORY,
            f"The backup in {directory} contains work that this home lacks, as after restoring an "
            f"older backup. {advice}",
        )


def _has_newer_history(backup_directory: Path, home: Home) -> bool:
    """Return whether `home` lacks the backup's last copy event. Each backup first records one."""
    copies = select(Event.id, Event.created_at).where(Event.kind == EventType.COPIED)
    with _open_snapshot(backup_directory / BACKUP_FILENAME, backup_directory) as session:
        last_copy = session.execute(copies.order_by(Event.id.desc()).limit(1)).first()
    if last_copy is None:
        return False
    with home.read() as session:
        return session.execute(copies.where(Event.id == last_copy.id)).first() != last_copy


def _prepare_restore_directory(directory: Path) -> None:
    """Mark a new or empty `directory` as being restored, or accept an interrupted restore."""
    has_entries = any(path.name != "lost+found" for path in directory.glob("*"))
    marker_path = directory / _RESTORE_MARKER_FILENAME
    if is_home(directory) or directory.is_file() or (has_entries and not marker_path.exists()):
        raise ConflictError(
            "home", f"{directory} is not empty. Restore into a new directory, with --home."
        )
    if not has_entries:
        check_no_orphaned_files(directory)
    create_private_directory(directory)
    marker_path.touch()
    create_subdirectories(directory)
    _remove_temporary_files(directory)


def _copy_snapshot(backup_directory: Path, target_path: Path) -> None:
    target_path.touch(mode=0o600)
    shutil.copyfile(backup_directory / BACKUP_FILENAME, target_path)
    sync_file(target_path)
    with _open_snapshot(target_path, backup_directory) as session:
        # A sign-in or token that was revoked after the backup must not become valid again.
        for table in (SignIn, ApiToken):
            if inspect(session.connection()).has_table(table.__tablename__):
                session.execute(delete(table))
        session.commit()


def restore(
    backup: Path | str, directory: Path | str | None = None, progress: Progress = ignore_progress
) -> BackupReport:
    """Create a SQLite home in a new or empty `directory`. It cannot be opened until complete."""
    backup = Path(backup).resolve()
    directory = locate_home(directory)
    if not (backup / BACKUP_FILENAME).is_file():
        raise NotFoundError(
            "backup", backup, f"{backup} is not a backup, or its first backup did not finish."
        )
    _prepare_restore_directory(directory)
    snapshot_path = directory / _TEMPORARY_DATABASE_FILENAME
    _copy_snapshot(backup, snapshot_path)
    # List the files instead of querying the rows, whose tables may have an older format.
    stored_hashes = {path.name for path in (backup / "files").glob("??/" + "?" * 64)}
    copied_count, _ = _copy_files(
        FileStore(backup / "files"), FileStore(directory / "files"), stored_hashes, progress
    )
    key_path = backup / SECRET_KEY_FILENAME  # if it is lost, users only have to sign in again
    secret_key = key_path.read_bytes() if key_path.is_file() else secrets.token_hex(32).encode()
    write_atomically(directory / SECRET_KEY_FILENAME, secret_key, private=True)
    replace_durably(snapshot_path, directory / DATABASE_FILENAME)
    (directory / _RESTORE_MARKER_FILENAME).unlink()
    home = Home(directory)
    with home.read() as session:
        hashes = get_referenced_hashes(session)
    missing_hashes = {sha256 for sha256 in hashes if not home.files.get_path(sha256).exists()}
    faults = dict.fromkeys(missing_hashes, "is missing or damaged in the backup")
    return BackupReport(str(directory), len(hashes), copied_count, describe_faults(home, faults))
