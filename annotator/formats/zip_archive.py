"""Extract a ZIP archive within limits, and with no path outside the target directory."""

import errno
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from annotator.formats.errors import MalformedFileError, UnsupportedFeatureError
from annotator.utils.errors import FileFormatError, LimitExceededError, UserError
from annotator.utils.filenames import sanitize_path

MAX_MEMBER_COUNT = 200_000
MAX_EXTRACTED_BYTES = 200 << 30
MAX_COMPRESSION_RATIO = 200
MIN_LIMITED_BYTES = 256 << 20  # a smaller archive may have any ratio, as masks compress very well
RESERVED_DISK_BYTES = 200 << 20  # kept free for verdicts

_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
# zipfile cannot decode Deflate64, and decodes bzip2 and LZMA without a bound on memory.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)
_ADVICE = "extract it yourself, and import the directory"


@dataclass
class ExtractionBudget:
    """The totals of one archive and of those nested in it, which share the limits."""

    archive_bytes: int
    member_count: int = 0
    extracted_bytes: int = 0

    def reserve(self, member_count: int, byte_count: int) -> None:
        """Add to the totals, or raise `LimitExceededError`."""
        if self.member_count + member_count > MAX_MEMBER_COUNT:
            message = f"it has more than {MAX_MEMBER_COUNT:,} files; {_ADVICE}"
            raise LimitExceededError("files", MAX_MEMBER_COUNT, message)
        ratio_limit = max(MAX_COMPRESSION_RATIO * self.archive_bytes, MIN_LIMITED_BYTES)
        if self.extracted_bytes + byte_count > (limit := min(ratio_limit, MAX_EXTRACTED_BYTES)):
            message = (
                f"it unpacks to more than {limit >> 20} MB, the limit for an archive of its size; "
                f"if you trust it, {_ADVICE}"
            )
            raise LimitExceededError("unpacked bytes", limit, message)
        self.member_count += member_count
        self.extracted_bytes += byte_count


def open_archive(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except _READ_ERRORS as error:
        raise MalformedFileError(
            "ZIP", f"it is not a complete zip archive ({error}); copy it again"
        ) from error


def list_members(archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
    """Return each file with its name, which has forward slashes but may still be unsafe."""
    members = []
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without declaring it
            with suppress(UnicodeError):
                name = name.encode("cp437").decode("utf-8")
        name = name.replace("\\", "/")  # as some Windows tools write it
        if not name.endswith("/"):
            members.append((name, member))
    return members


def get_member_path(name: str) -> PurePosixPath:
    """Return the portable relative path of the member `name`, or raise `UserError`."""
    parts = PurePosixPath(name).parts
    if ".." in parts or PureWindowsPath(name).anchor:
        raise FileFormatError("its path points outside the archive")
    return sanitize_path(name, keep_hidden=True)


def extract_archive(
    archive: zipfile.ZipFile,
    directory: Path,
    budget: ExtractionBudget,
    progress: Callable[[int, int], None],
) -> list[tuple[str, UserError]]:
    """Extract into the new `directory`. Return the name and error of each member that is refused.

    Raises:
        UserError: The whole archive is refused, and nothing was extracted.
    """
    members = list_members(archive)
    for _, member in members:
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise UnsupportedFeatureError("encryption", f"it has a password; {_ADVICE}")
        if member.compress_type not in _COMPRESSION_METHODS:
            method = zipfile.compressor_names.get(member.compress_type, member.compress_type)  # type: ignore[attr-defined]
            raise UnsupportedFeatureError(
                "compression", f"its compression method, {method}, is not read; {_ADVICE}"
            )
    byte_count = sum(member.file_size for _, member in members)  # zipfile reads no more than this
    budget.reserve(len(members), byte_count)
    directory.mkdir(parents=True)
    free_bytes = max(shutil.disk_usage(directory).free - RESERVED_DISK_BYTES, 0)
    if 2 * byte_count > free_bytes:  # the import then stores a second copy
        message = f"it needs {2 * byte_count >> 20} MB on the home's disk, which has less free"
        raise LimitExceededError("free bytes", free_bytes, message)
    errors = []
    for index, (name, member) in enumerate(members):
        progress(index, len(members))
        try:
            _extract_member(archive, member, directory / get_member_path(name))
        except UserError as error:
            errors.append((name, error))
    return errors


def _extract_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    if stat.S_ISLNK(member.external_attr >> 16):
        raise UnsupportedFeatureError("link", "it is a symbolic link")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as source, path.open("xb") as target:
            shutil.copyfileobj(source, target)
    except (FileExistsError, NotADirectoryError) as error:
        raise FileFormatError("another file in the archive has the same name") from error
    except _READ_ERRORS as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        with suppress(OSError):
            path.unlink()
        cause = getattr(error, "strerror", None) or error
        raise MalformedFileError("ZIP", f"it cannot be extracted ({cause})") from error
