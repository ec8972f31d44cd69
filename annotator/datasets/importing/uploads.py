"""Hold the files that a browser sends in the home's scratch directory until they are imported.

The process that receives an upload holds a lock for it, and discards it after an idle timeout. So
an upload whose lock is free was abandoned by its server. Neither check uses wall-clock time.
"""

import re
import shutil
import threading
from collections.abc import Collection, Iterator, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal
from uuid import UUID

from annotator.datasets.importing import ImportOptions, ImportReport
from annotator.datasets.importing.archives import is_archive
from annotator.datasets.importing.pipeline import NoPhotosError
from annotator.formats.tabular import read_tables
from annotator.formats.zip_archive import RESERVED_DISK_BYTES
from annotator.jobs.records import is_job_active
from annotator.projects.accounts import check_reader_name
from annotator.projects.modality import get_modality
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.storage.blob_store import hash_bytes, hash_file
from annotator.storage.home import Home
from annotator.storage.locks import LockTimeoutError
from annotator.storage.models import Project
from annotator.utils.errors import ConflictError, InvalidValueError, NotFoundError, UserError
from annotator.utils.filenames import sanitize_name, sanitize_path
from learner.core.atomic_write import write_atomically
from learner.core.types import Progress, ignore_progress

UploadPart = Literal["photos", "masks", "patients"]

IDLE_TIMEOUT_SECONDS = 600.0
_LOCK_TIMEOUT_SECONDS = 0.2  # `discard_abandoned_uploads` briefly takes a free lock
_RECEIVE_LOCK = threading.Lock()  # a page sends several files at once
_finished_events: dict[Path, threading.Event] = {}  # of the uploads that this process watches


class UploadDiscardedError(ConflictError):
    def __init__(self) -> None:
        super().__init__(
            "upload",
            "This upload was discarded: a patient was erased, the server restarted, or no file "
            "arrived for too long. Upload the files again.",
        )


def _get_directory(home: Home, project: Project, upload_id: UUID) -> Path:
    return home.scratch / "uploads" / f"{project.id}-{upload_id.hex}"


def _list_directories(home: Home, project: Project | None = None) -> list[Path]:
    return list((home.scratch / "uploads").glob(f"{project.id}-*" if project else "*"))


def _list_files(directory: Path) -> Iterator[Path]:
    return (path for path in directory.rglob("*") if path.is_file())


def _get_lock_name(directory: Path) -> str:
    return f"upload-{directory.name}"


def _has_import_job(home: Home, directory: Path) -> bool:
    """An import job has its upload's id."""
    return is_job_active(home, directory.name.partition("-")[2])


def _get_discard_marker(directory: Path) -> Path:
    """Return the path of the empty file that blocks the import of a discarded upload."""
    return directory.parent.with_name("discarded-uploads") / directory.name


def _discard_upload(directory: Path) -> None:
    marker = _get_discard_marker(directory)
    marker.parent.mkdir(exist_ok=True)
    marker.touch()
    _remove_upload(directory)


def _remove_upload(directory: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
    if finished_event := _finished_events.pop(directory, None):
        finished_event.set()


def _start_watcher(home: Home, directory: Path) -> None:
    """Start the thread that holds the upload's lock, which only its taker can release."""
    started_event, finished_event = threading.Event(), threading.Event()

    def watch_upload() -> None:
        try:
            # If the lock is taken, another server of this home watches the upload.
            with (
                suppress(LockTimeoutError),
                home.locks.acquire(_get_lock_name(directory), _LOCK_TIMEOUT_SECONDS),
            ):
                started_event.set()
                previous_count = None
                while not finished_event.wait(IDLE_TIMEOUT_SECONDS) and directory.exists():
                    file_count = sum(1 for _ in _list_files(directory))
                    if file_count == previous_count and not _has_import_job(home, directory):
                        _discard_upload(directory)
                    previous_count = file_count
                home.locks.delete(_get_lock_name(directory))
        finally:
            started_event.set()

    _finished_events[directory] = finished_event
    threading.Thread(target=watch_upload, daemon=True).start()
    started_event.wait()


def store_upload_file(
    home: Home, project: Project, upload_id: UUID, part: UploadPart, name: str, content: bytes
) -> None:
    """Store one file of an upload. `name` is its path within the directory that was chosen."""
    directory = _get_directory(home, project, upload_id)
    path = directory / part / sanitize_path(name)
    if shutil.disk_usage(home.directory).free < 2 * len(content) + RESERVED_DISK_BYTES:
        raise ConflictError(
            "disk", "The server's disk is nearly full, and what is left is kept for verdicts."
        )
    with _RECEIVE_LOCK:
        if directory not in _finished_events:
            _start_watcher(home, directory)
        if path.exists() and path.read_bytes() != content:  # tablets call every photo image.jpg
            path = path.with_stem(f"{path.stem}-{hash_bytes(content)[:8]}")
        write_atomically(path, content, durable=False)  # the import stores it durably
        if _get_discard_marker(directory).exists():  # checked last, as an erasure may be running
            _remove_upload(directory)
            raise UploadDiscardedError


def import_upload(
    home: Home,
    project: Project,
    upload_id: UUID,
    options: ImportOptions,
    directory_name: str | None = None,
    progress: Progress = ignore_progress,
) -> ImportReport:
    """Import an upload, and remove it whatever the outcome. After a kill, it can be run again.

    `directory_name` is that of the chosen directory, which may name a patient or a test set.
    """
    directory = _get_directory(home, project, upload_id)

    def check_not_discarded(*_arguments: object) -> None:
        if _get_discard_marker(directory).exists():
            raise UploadDiscardedError

    def checked_progress(stage: str, done: int, total: int) -> None:
        check_not_discarded()
        progress(stage, done, total)

    try:
        check_not_discarded()
        if options.reader is not None:
            check_reader_name(home, project, options.reader, options.by)
        root = _rename_photo_directory(directory, directory_name)
        if directory_name is None:
            root = _find_sole_archive(root) or root
        masks = directory / "masks" if (directory / "masks").is_dir() else None
        table = next(_list_files(directory / "patients"), None)
        options = replace(
            options, masks=masks and (_find_sole_archive(masks) or masks), patients=table
        )
        # The last check is on the plan, so that an upload that lost files is never committed.
        return get_modality(project).import_directory(
            home, project, root, options, checked_progress, check_not_discarded
        )
    except NoPhotosError as error:
        check_not_discarded()
        raise NoPhotosError("the upload") from error
    except NotFoundError as error:
        if error.resource != "cube":
            raise
        check_not_discarded()
        raise NotFoundError("cube", "the upload", "There are no cubes in the upload.") from error
    finally:
        _remove_upload(directory)


def _find_sole_archive(directory: Path) -> Path | None:
    """Return the archive that is the only file in `directory`. It stands for a chosen directory."""
    paths = list(directory.iterdir())
    return paths[0] if len(paths) == 1 and is_archive(paths[0]) else None


def _rename_photo_directory(directory: Path, directory_name: str | None) -> Path:
    root = directory / "chosen" / sanitize_name(directory_name or "photos")
    if (directory / "photos").is_dir() and not root.exists():
        root.parent.mkdir(exist_ok=True)
        (directory / "photos").rename(root)
    if not root.is_dir():
        raise InvalidValueError("photos", "Choose some photos first.")
    return root


def cancel_upload(home: Home, project: Project, upload_id: UUID) -> None:
    if (directory := _get_directory(home, project, upload_id)).exists():
        _discard_upload(directory)


def discard_abandoned_uploads(home: Home) -> None:
    """Discard each upload whose receiving process has ended before its import was queued."""
    for directory in _list_directories(home):
        if not (home.locks.is_held(_get_lock_name(directory)) or _has_import_job(home, directory)):
            _discard_upload(directory)
            home.locks.delete(_get_lock_name(directory))


def discard_uploads(
    home: Home,
    project: Project,
    hashes: Set[str],
    other_projects: Collection[Project] | None = None,
) -> None:
    """Discard every waiting upload of `project`, and each other that holds one of `hashes`.

    `other_projects` limits the others to those projects' uploads.
    """
    for directory in _list_directories(home, project):
        _discard_upload(directory)
    for other_project in [None] if other_projects is None else other_projects:
        for directory in _list_directories(home, other_project):
            with suppress(FileNotFoundError):  # its import has just ended
                if any(hash_file(path) in hashes for path in _list_files(directory)):
                    _discard_upload(directory)


def has_patient_upload(home: Home, project: Project, patient: str) -> bool:
    """Return whether a waiting upload of `project` has `patient` in a path or in its table."""
    texts = set()
    for directory in _list_directories(home, project):
        for path in _list_files(directory):
            part, *names = path.relative_to(directory).with_suffix("").parts
            texts.update(names)
            if part == "patients":
                with suppress(UserError):
                    for table in read_tables(path, lambda cells: len(cells) > 1):
                        texts.update(cell for _, cells in table.rows for cell in cells)
    id_pattern = re.compile(rf"(?<![^\W_]){re.escape(patient)}(?![^\W_])", re.IGNORECASE)
    return any(
        normalize_patient_id(text) == normalize_patient_id(patient) or id_pattern.search(text)
        for text in texts
    )
