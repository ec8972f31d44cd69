"""Delete unreferenced files, except those that a running task has pinned."""

import logging
import re
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from annotator.storage.file_usage import MAX_HASHES_PER_QUERY, get_referenced_hashes
from annotator.storage.home import Home
from annotator.storage.models import DeletedProject, Tombstone
from learner.core.atomic_write import get_process_token

logger = logging.getLogger(__name__)

_SHA256_PATTERN = re.compile("[0-9a-f]{64}")


def count_erasures(home: Home) -> int:
    """Return a number that grows with every erasure and every deleted project."""
    with home.read() as session:
        return sum(
            session.execute(select(func.count()).select_from(table)).scalar_one()
            for table in (Tombstone, DeletedProject)
        )


@contextmanager
def protect_from_gc(home: Home) -> Iterator[Path]:
    """Enclose work that stores files before their rows, or derives cache entries from photos.

    The files that this process stores meanwhile are pinned. If the block raises, the unreferenced
    ones are deleted; if an erasure happens meanwhile, garbage is collected on exit. Yields a
    directory for temporary files. Do not enter it inside `home.write()`.
    """
    erasure_count = count_erasures(home)
    pinned_hashes: set[str] = set()
    try:
        with home.pins.open_task() as task:
            pinned_hashes = task.pinned_hashes
            yield task.temporary_directory
    except BaseException:
        with suppress(
            OSError, DBAPIError
        ):  # report the first error; a later collection completes this
            remove_unreferenced(home, pinned_hashes)
        raise
    finally:
        if count_erasures(home) != erasure_count:
            collect_garbage(home)


def remove_unreferenced(home: Home, hashes: Set[str]) -> None:
    """Remove those of `hashes` that no row or live task uses, with their cache entries."""
    if removed := _remove_stored_files(home, hashes, frozenset()):
        _remove_files(path for path in home.cache.rglob("*") if path.stem in removed)


def collect_garbage(
    home: Home, forced_hashes: Set[str] = frozenset(), clear_cache: bool = False
) -> int:
    """Remove unreferenced files, their cache entries and killed processes' temporary files.

    Unreferenced `forced_hashes` are removed even if a live task pins them. With `clear_cache`,
    the cache entries of referenced files are removed too. Returns the number of bytes freed.
    """
    stored_paths = list(home.files.root.rglob("*"))
    cached_paths = list(home.cache.rglob("*"))
    live_pins = home.pins.read_live()  # before the rows: a task commits them, and then unpins
    with home.read() as session:
        referenced = get_referenced_hashes(session)
    candidates = {
        path.name for path in stored_paths if _SHA256_PATTERN.fullmatch(path.name)
    } - referenced
    freed_bytes = sum(_remove_stored_files(home, candidates, forced_hashes).values())

    retained = (live_pins.hashes - (forced_hashes - referenced)) | (
        set() if clear_cache else referenced
    )
    freed_bytes += _remove_files(
        path
        for path in cached_paths
        if _SHA256_PATTERN.fullmatch(path.stem) and path.stem not in retained
    )
    freed_bytes += _remove_files(
        path
        for path in (*stored_paths, *cached_paths)
        if path.suffix == ".partial" and get_process_token(path) not in live_pins.process_tokens
    )
    logger.info("Garbage collection freed %d bytes", freed_bytes)
    return freed_bytes


def _remove_stored_files(home: Home, hashes: Set[str], forced_hashes: Set[str]) -> dict[str, int]:
    """Remove those of `hashes` that are unreferenced and unpinned. Returns their sizes."""
    sizes = {}
    for batch in batched(hashes, MAX_HASHES_PER_QUERY, strict=False):
        with home.pins.lock_deletion() as marker:
            # A transaction may store a file outside any task. Each has now either committed
            # its rows, or will see the marker.
            with home.write():
                marker.touch()
            pinned = home.pins.read_live().hashes - forced_hashes
            with home.read() as session:
                unused = set(batch) - pinned - get_referenced_hashes(session, batch)
            for sha256 in unused:
                if (path := home.files.get_path(sha256)).exists():
                    sizes[sha256] = _remove_files([path])
    return sizes


def _remove_files(paths: Iterable[Path]) -> int:
    freed_bytes = 0
    for path in paths:
        with suppress(FileNotFoundError):
            size = path.stat().st_size
            path.unlink()
            freed_bytes += size
    return freed_bytes
