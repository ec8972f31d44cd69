"""Files named by the SHA-256 of their content, which is verified whenever one is used."""

import errno
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from annotator.storage.file_usage import FileKind, FileUsage
from annotator.utils.errors import UserError
from learner.core.atomic_write import Chunk, partial_file, replace_durably, write_atomically

_RESOURCE_LIMIT_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # not faults of the file
_REMEDIES = {
    FileKind.PHOTO: "Import its original again",
    FileKind.CUBE: "Import the cube again",
    FileKind.MASK: "Import or draw the mask again",
    FileKind.PROBABILITIES: "Run a new round",
    FileKind.MODEL: "Run a new round",
    FileKind.HISTOLOGY: "Attach the image again",
    FileKind.UNREFERENCED: "Repeat this step",
}


class FileFault(StrEnum):
    DAMAGED = "is damaged"
    MISSING = "is missing"
    UNREADABLE = "cannot be read"


class StoredFileError(UserError):
    """A stored file is missing or unreadable, or its content does not match its hash."""

    def __init__(self, sha256: str, fault: FileFault, usage: FileUsage) -> None:
        super().__init__(sha256, fault, usage)
        self.sha256, self.fault, self.kind = sha256, fault, usage.kind
        # A file with several names may be shared with a project that the reader cannot access.
        self.name = usage.names[0] if len(usage.names) == 1 else None
        self.subject = usage.describe(self.name)

    def __str__(self) -> str:
        remedy = (
            "Check the permissions and the disk of the home"
            if self.fault == FileFault.UNREADABLE
            else _REMEDIES[self.kind]
        )
        return (
            f"{self.subject[0].upper()}{self.subject[1:]} {self.fault} in the store. {remedy}, or "
            f"copy files/{self.sha256[:2]}/{self.sha256} from a backup into the home."
        )


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _classify_error(error: OSError) -> FileFault:
    return FileFault.MISSING if isinstance(error, FileNotFoundError) else FileFault.UNREADABLE


class FileStore:
    """Originals, masks and models. A file is written before the row that references it.

    `find_usage` describes a hash in error messages. `pin` is called with each hash before its
    file is stored, and protects it from garbage collection.
    """

    def __init__(
        self,
        root: Path,
        find_usage: Callable[[str], FileUsage] = lambda _: FileUsage(),
        pin: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.root, self._find_usage, self._pin = root, find_usage, pin
        self._verified_stats: dict[str, tuple[int, ...]] = {}

    def get_path(self, sha256: str) -> Path:
        """Return the location of a file, unverified. To use its content, see `read`."""
        return self.root / sha256[:2] / sha256

    def put(self, content: bytes) -> str:
        """Store `content`, replacing a damaged copy, and return its hash."""
        sha256 = hash_bytes(content)
        self._pin(sha256)
        with suppress(OSError):
            if self.get_path(sha256).read_bytes() == content:
                return sha256
        write_atomically(self.get_path(sha256), content)
        return sha256

    def put_chunks(self, chunks: Iterable[Chunk], expected_sha256: str | None = None) -> str:
        """Return the hash of `chunks`, and store them unless it differs from `expected_sha256`."""
        hasher = hashlib.sha256()

        def hash_chunks() -> Iterator[Chunk]:
            for chunk in chunks:
                hasher.update(chunk)
                yield chunk

        with partial_file(self.root, hash_chunks()) as temporary_path:
            sha256 = hasher.hexdigest()
            if expected_sha256 in (None, sha256):
                self._pin(sha256)
                if self.find_fault(sha256):  # Windows cannot replace a file that is memory-mapped
                    self.get_path(sha256).parent.mkdir(exist_ok=True)
                    replace_durably(temporary_path, self.get_path(sha256))
        return sha256

    def find_fault(self, sha256: str) -> FileFault | None:
        """Hash the file, and return None if it is intact."""
        try:
            return None if hash_file(self.get_path(sha256)) == sha256 else FileFault.DAMAGED
        except OSError as error:
            return _classify_error(error)

    def copy_to(self, target: FileStore, sha256: str) -> FileFault | None:
        """Copy a file to `target`. Return its fault if it cannot be copied intact."""
        try:
            file = self.get_path(sha256).open("rb")
        except OSError as error:
            return _classify_error(error)
        with file:
            actual_sha256 = target.put_chunks(iter(lambda: file.read(1 << 20), b""), sha256)
        return None if actual_sha256 == sha256 else FileFault.DAMAGED

    def read(self, sha256: str) -> bytes:
        """Return the verified content, or raise `StoredFileError`."""
        with self._translate_errors(sha256):
            content = self.get_path(sha256).read_bytes()
        self._check_hash(sha256, hash_bytes(content))
        return content

    def get_verified_path(self, sha256: str) -> Path:
        """Return the path of an intact file for memory mapping, or raise `StoredFileError`.

        The file is hashed on first use, and again only after its size, inode or times change.
        """
        path = self.get_path(sha256)
        with self._translate_errors(sha256):
            stat = path.stat()
            signature = (stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
            if self._verified_stats.get(sha256) != signature:
                self._check_hash(sha256, hash_file(path))
                self._verified_stats[sha256] = signature
        return path

    def _check_hash(self, sha256: str, actual_sha256: str) -> None:
        if actual_sha256 != sha256:
            raise StoredFileError(sha256, FileFault.DAMAGED, self._find_usage(sha256))

    @contextmanager
    def _translate_errors(self, sha256: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _RESOURCE_LIMIT_ERRNOS:
                raise
            fault = _classify_error(error)
            raise StoredFileError(sha256, fault, self._find_usage(sha256)) from error
