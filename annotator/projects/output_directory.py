"""Write outputs outside the home, without overwriting anything of the user's.

An existing file is replaced only if it is an unmodified earlier output. Every output declares
whether it contains patient data; if it does, the copy is recorded so that an erasure can list it.
Exports and backups replace whole directories, and have their own checks.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from annotator.projects.audit_events import has_recorded_copy, record_copy
from annotator.storage.blob_store import hash_bytes, hash_file
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import ConflictError
from learner.core.atomic_write import write_atomically

INDEX_FILENAME = ".annotator-outputs"  # one line for each file written: "<sha256> <name>"

# Identifies an earlier output by its content, where no hash of it was recorded.
type OutputRecognizer = Callable[[Path], bool]


class OutputConflictError(ConflictError):
    """`path` exists, and is not an unmodified earlier output."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            "output",
            f"{path} already exists, and is not an unmodified earlier output. Move it, or choose "
            "another output path.",
        )
        self.path = path


@dataclass(frozen=True)
class PatientData:
    """Declares that an output contains names or photos from `project`."""

    home: Home
    project: Project
    description: str  # such as "audit table"; stored, and compared with earlier copies


def _check_replaceable(path: Path, *recognizers: OutputRecognizer | None) -> None:
    if path.exists() and not (
        path.is_file() and any(recognize(path) for recognize in filter(None, recognizers))
    ):
        raise OutputConflictError(path)


@dataclass(frozen=True)
class OutputFile:
    """A single output file. It has no index: its hash is stored with the recorded copy."""

    path: Path
    patient_data: PatientData | None
    recognize: OutputRecognizer | None = None

    def _is_recorded(self, path: Path) -> bool:
        data = self.patient_data
        return data is not None and has_recorded_copy(
            data.home, data.project, data.description, hash_file(path)
        )

    def check_writable(self) -> None:
        """Raise `OutputConflictError` if `write` would."""
        _check_replaceable(self.path, self._is_recorded, self.recognize)

    def write(self, content: bytes) -> None:
        self.check_writable()
        if data := self.patient_data:
            location = self.path.resolve()
            sha256 = hash_bytes(content)
            record_copy(data.home, data.project, data.description, location, sha256=sha256)
        write_atomically(self.path, content)


def _read_index(directory: Path) -> set[tuple[str, str]]:
    """Return the (name, sha256) of each file that was written to `directory`."""
    try:
        lines = (directory / INDEX_FILENAME).read_text("utf-8", "replace").splitlines()
    except FileNotFoundError:
        return set()
    return {(name, sha256) for sha256, _, name in (line.partition(" ") for line in lines) if name}


def read_output_names(directory: Path) -> set[str]:
    """Return the names of the files that an `OutputDirectory` wrote to `directory`."""
    return {name for name, _ in _read_index(directory)}


class OutputDirectory:
    """A directory of output files, with an index of their hashes.

    A file's `name` is its path relative to the directory, with forward slashes.
    """

    def __init__(
        self,
        path: Path,
        patient_data: PatientData | None,
        recognize: OutputRecognizer | None = None,
    ) -> None:
        if path.is_file():
            raise OutputConflictError(path)
        self.path = path
        self._unrecorded_data = patient_data
        self._recognize = recognize
        self._index = _read_index(path)

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _is_indexed(self, path: Path) -> bool:
        return (self._get_name(path), hash_file(path)) in self._index

    def check_writable(self, name: str) -> None:
        """Raise `OutputConflictError` if `write` would."""
        _check_replaceable(self.path / name, self._is_indexed, self._recognize)

    def check_only_outputs(self) -> None:
        """Raise `OutputConflictError` if the directory has a visible file that is not an output."""
        for path in self.path.rglob("[!.]*"):
            if not path.is_dir():
                self.check_writable(self._get_name(path))

    def write(self, name: str, content: bytes) -> None:
        self.check_writable(name)
        if data := self._unrecorded_data:
            record_copy(data.home, data.project, data.description, self.path.resolve())
            self._unrecorded_data = None
        sha256 = hash_bytes(content)
        # The index is written first, so that an interrupted command can be run again.
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / INDEX_FILENAME).open("a", encoding="utf-8") as index_file:
            index_file.write(f"\n{sha256} {name}")
        self._index.add((name, sha256))
        write_atomically(self.path / name, content, durable=False)

    def remove_stale_files(self, current_names: Collection[str]) -> None:
        """Delete the unmodified outputs that are not in `current_names`, and unindex them."""
        stale_names = {name for name, _ in self._index}.difference(current_names)
        for path in list(self.path.rglob("*")):
            if self._get_name(path) in stale_names and path.is_file() and self._is_indexed(path):
                path.unlink()
        self._index = {(name, sha256) for name, sha256 in self._index if name not in stale_names}
        if self.path.is_dir():
            lines = (f"{sha256} {name}" for name, sha256 in sorted(self._index))
            write_atomically(self.path / INDEX_FILENAME, "\n".join(lines).encode())
