"""A disposable copy of a home, on which a dry run performs the real import."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from annotator.storage.blob_store import FileStore, hash_bytes
from annotator.storage.database_copy import write_snapshot
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import DATABASE_FILENAME, Home, create_subdirectories
from learner.core.atomic_write import write_atomically


class _OverlayFileStore(FileStore):
    """Reads fall through to `base`, which is never written."""

    def __init__(self, root: Path, base: FileStore) -> None:
        super().__init__(root)
        self._base = base

    def get_path(self, sha256: str) -> Path:
        overlay_path = super().get_path(sha256)
        return overlay_path if overlay_path.exists() else self._base.get_path(sha256)

    def put(self, content: bytes) -> str:
        sha256 = hash_bytes(content)
        write_atomically(super().get_path(sha256), content, durable=False)
        return sha256


@contextmanager
def open_disposable_copy(home: Home) -> Iterator[Home]:
    """Yield a home with a copy of the database. Never collect its garbage: it shares files.

    It lies in `home`'s scratch directory, so that an erasure removes what a killed run leaves.
    """
    with protect_from_gc(home) as directory:
        create_subdirectories(directory)
        write_snapshot(home.engine, directory / DATABASE_FILENAME)
        home_copy = Home(directory)
        home_copy.files = _OverlayFileStore(home_copy.files.root, home.files)
        try:
            yield home_copy
        finally:
            home_copy.engine.dispose()  # Windows deletes no open file
