"""A disk cache whose checksums detect entries that must be recomputed."""

import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from learner.core.atomic_write import write_atomically

Arrays = dict[str, np.ndarray]

_CHECKSUM_SIZE = 4


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_SIZE)  # from 0, four zeros would be valid


def write_with_checksum(path: Path, content: bytes, durable: bool = False) -> None:
    write_atomically(path, content + _compute_checksum(content), durable=durable)


def read_with_checksum(path: Path) -> bytes | None:
    """Return what `write_with_checksum` wrote, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content, checksum = stored[:-_CHECKSUM_SIZE], stored[-_CHECKSUM_SIZE:]
    return content if checksum == _compute_checksum(content) else None


def get_entry_path(directory: Path | None, key: str | None) -> Path | None:
    """Return the path of the entry `key`, or None if either argument disables the cache."""
    return None if directory is None or key is None else directory / key[:2] / f"{key}.npz"


def read_entry(path: Path | None) -> Arrays | None:
    """Return the arrays at `path`, or None if they are missing or damaged."""
    if path is None or not (content := read_with_checksum(path)):
        return None
    with np.load(io.BytesIO(content)) as stored:
        return dict(stored)


def write_entry(path: Path | None, arrays: Arrays, *, compress: bool = False) -> None:
    if path is None:
        return
    archive = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(archive, allow_pickle=False, **arrays)
    with suppress(FileNotFoundError):  # garbage collection removed the temporary file
        write_with_checksum(path, archive.getvalue())


def load_or_compute(
    directory: Path | None,
    key: str | None,
    compute: Callable[[], Arrays],
    *,
    compress: bool = False,
) -> Arrays:
    """Return the arrays cached under `key`, or compute and cache them.

    Nothing is cached if `directory` or `key` is None.
    """
    path = get_entry_path(directory, key)
    if (arrays := read_entry(path)) is None:
        arrays = compute()
        write_entry(path, arrays, compress=compress)
    return arrays
