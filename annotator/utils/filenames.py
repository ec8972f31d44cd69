"""Generate file names that are unique, and valid on every operating system."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from annotator.utils.errors import InvalidValueError

_FORBIDDEN_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.')
_WINDOWS_DEVICE_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_NAME_BYTES = 200
_MAX_DEPTH = 20


def sanitize_name(name: str) -> str:
    name = (
        _FORBIDDEN_CHARACTERS.sub("_", name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        or "_"
    )
    return f"_{name}" if _WINDOWS_DEVICE_NAMES.fullmatch(name) else name


def has_common_suffix(first_parts: Sequence[str], second_parts: Sequence[str]) -> bool:
    """Return whether the shorter of two paths, given as parts, is a suffix of the longer."""
    return all(a == b for a, b in zip(reversed(first_parts), reversed(second_parts), strict=False))


def sanitize_path(name: str, keep_hidden: bool = False) -> PurePosixPath:
    """Convert `name`, with forward slashes, to a relative path that cannot leave a directory.

    With `keep_hidden`, a leading dot stays, so that imports still skip a hidden file.
    """
    parts = [part for part in name.split("/") if part.strip(". ")]
    if not 0 < len(parts) <= _MAX_DEPTH:
        raise InvalidValueError("name", f"A file needs a name, at most {_MAX_DEPTH} folders deep.")
    filename = PurePosixPath(parts[-1])
    suffix = f".{sanitize_name(filename.suffix[1:])[:10]}" if filename.suffix else ""
    *directories, stem = (
        f".{sanitize_name(part)[1:]}" if keep_hidden and part[0] == "." else sanitize_name(part)
        for part in (*parts[:-1], filename.stem)
    )
    return PurePosixPath(*directories, stem + suffix)


def claim_stem(name: str, sha256: str, used_stems: set[str]) -> str:
    """Return the stem of `name`, extended by part of `sha256` if it is in use, and reserve it.

    `used_stems` contains case-folded stems, and is updated.
    """
    base_stem = stem = sanitize_name(PurePosixPath(name).stem)
    collision_count = 0
    while stem.casefold() in used_stems:
        collision_count += 1
        stem = f"{base_stem}-{sha256[:8]}" + (f"-{collision_count}" if collision_count > 1 else "")
    used_stems.add(stem.casefold())
    return stem
