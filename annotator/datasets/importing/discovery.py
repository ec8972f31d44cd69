"""List the files and the images below a directory."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from annotator.datasets.importing.archive_index import get_archive_index, get_archive_key
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.options import ImportReport
from annotator.datasets.importing.unsupported import (
    get_unsupported_image_reason,
    get_unsupported_label_reason,
)
from annotator.formats.annotation import ImageAnnotation
from annotator.formats.prediction_index import read_prediction_index
from annotator.formats.provenance import has_provenance
from annotator.imaging.image_io import IMAGE_SUFFIXES, has_image_signature, read_file
from annotator.projects.output_directory import INDEX_FILENAME, read_output_names
from annotator.storage.home import SECRET_KEY_FILENAME
from annotator.utils.errors import NotFoundError

VIDEO_SUFFIXES = {".mov", ".mp4", ".3gp", ".avi"}
EXTRACTED_ARCHIVE = "its files are listed separately"  # an exclusion of `walk_files`
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str  # relative to the imported directory, with forward slashes
    # Set if this entry represents one photo's part of an annotation file:
    annotation: ImageAnnotation | None = None
    container_name: str = ""  # the name of that file

    @property
    def display_name(self) -> str:
        """The name that diagnostics use."""
        if not self.annotation or self.annotation.is_whole_file:
            return self.container_name or self.name
        if self.annotation.is_layered and self.path.stem == self.stem:
            return self.container_name or self.name
        return f"{self.container_name} ({self.annotation.location}{self.annotation.image_name})"

    def read_bytes(self) -> bytes:
        read_image = self.annotation and self.annotation.read_embedded_image
        return read_image() if read_image else read_file(self.path)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def directories(self) -> tuple[str, ...]:
        return PurePosixPath(self.name).parent.parts


def _decode_name(name: str) -> str:
    # macOS stores names decomposed (NFD), and old archives hold names that are not UTF-8.
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "replace"))


def find_image_files(
    root: Path, report: ImportReport, *, needs_labels: bool = False
) -> list[InputFile]:
    """Return the images in or below `root`, and report files in formats that are not read.

    Labels in such formats are a problem only if the caller `needs_labels`.
    """
    image_files = []
    video_names = []
    is_single_file = root.is_file()
    for file in find_files(root, report):
        if reason := get_unsupported_image_reason(file.path):
            report.add_problem(file.name, reason, DiagnosticCode.UNSUPPORTED_FORMAT)
        elif reason := get_unsupported_label_reason(file.path):
            if needs_labels:
                report.add_problem(file.name, reason, DiagnosticCode.UNSUPPORTED_FORMAT)
        elif is_single_file or is_image_file(file.path):
            image_files.append(file)
        elif file.path.suffix.lower() in VIDEO_SUFFIXES:
            video_names.append(file.name)
    if video_names:
        report.add_note(
            video_names[0],
            f"left out: videos are not read ({len(video_names)} in all)",
            DiagnosticCode.UNSUPPORTED_FORMAT,
        )
    return image_files


def is_image_file(path: Path) -> bool:
    """Return whether `path` is an image, by its suffix or else by its signature.

    Archives name DICOM files IM0001, or by a dotted number.
    """
    if path.suffix.strip(".0123456789"):
        return path.suffix.lower() in IMAGE_SUFFIXES
    return path.name != "DICOMDIR" and has_image_signature(path)


def _is_regular_or_missing(path: Path) -> bool:
    """Return whether `path` is safe to open.

    Reading a pipe or a device might never end. A broken link is reported when it is read.
    """
    return os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113 (never raise)


def find_files(root: Path, report: ImportReport) -> list[InputFile]:
    """Return the files in or below `root` that `walk_files` does not exclude, sorted by name."""
    files = [file for file, exclusion in walk_files(root, report) if exclusion is None]
    return sorted(files, key=lambda file: os.path.splitext(file.name))  # noqa: PTH122 (x before "x (1)")


def walk_files(root: Path, report: ImportReport) -> Iterator[tuple[InputFile, str | None]]:
    """Yield every file in or below `root`, with the reason why nothing reads it, or None.

    A directory that is not entered is yielded as one entry, whose name ends with a slash.
    """
    if not root.exists():
        raise NotFoundError("path", root, f"There is no file or directory {root}.")
    if root.is_file():
        yield InputFile(root.absolute(), _decode_name(root.name)), None
        return
    errors: list[OSError] = []
    visited: set[Path] = set()
    root = root.resolve()

    def create_directory_entry(directory: Path) -> InputFile:
        return InputFile(directory, _decode_name(f"{directory.relative_to(root).as_posix()}/"))

    for directory_name, child_names, names in os.walk(root, True, errors.append, followlinks=True):
        directory = Path(directory_name)
        relative_path = directory.relative_to(root)
        is_hidden = any(map(is_hidden_name, relative_path.parts))
        if exclusion := _get_directory_exclusion(directory, names, visited, is_hidden):
            child_names.clear()
            yield create_directory_entry(directory), exclusion
            continue
        if not is_hidden:
            visited.add(directory.resolve())
        child_names.sort()
        rendered_names = (
            _list_rendered_images(directory) if INDEX_FILENAME in names and not is_hidden else ()
        )
        for name in names:
            file = InputFile(directory / name, _decode_name((relative_path / name).as_posix()))
            exclusion = _get_file_exclusion(file.path, rendered_names, is_hidden)
            if exclusion is None and file.path.suffix.lower() == ".zip":
                yield from _walk_archive(file, report)
            else:
                yield file, exclusion
    for error in errors:
        entry = create_directory_entry(Path(error.filename))
        reason = f"it cannot be read ({error.strerror})"
        if not any(map(is_hidden_name, PurePosixPath(entry.name).parts)):
            report.add_problem(entry.name, reason, DiagnosticCode.UNREADABLE_DIRECTORY)
        yield entry, reason


def _walk_archive(
    archive: InputFile, report: ImportReport
) -> Iterator[tuple[InputFile, str | None]]:
    """Yield `archive`, and its files if `extract_archives` has extracted them."""
    index, key = get_archive_index(), get_archive_key(archive.path)
    if key not in index.directories:
        yield archive, index.skip_reasons.get(key)
        return
    yield archive, EXTRACTED_ARCHIVE
    prefix = archive.name[: -len(".zip")]
    for file, exclusion in walk_files(index.directories[key], report):
        yield InputFile(file.path, f"{prefix}/{file.name}"), exclusion


def _get_directory_exclusion(
    directory: Path, filenames: Collection[str], visited: set[Path], is_hidden: bool
) -> str | None:
    if SECRET_KEY_FILENAME in filenames:
        return "it is a home or a backup"
    if directory.resolve() in visited or (is_hidden and directory.is_symlink()):
        return "it links to a directory that is listed already, or is hidden"
    return None


def _list_rendered_images(directory: Path) -> set[str]:
    """Return the names of the images that we wrote to `directory`, other than masks."""
    mask_names = {f"{entry.stem}.png" for entry in read_prediction_index(directory)}
    return {
        name
        for name in set(read_output_names(directory)) - mask_names
        if PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES
        and not has_provenance(directory / name)
    }


def _get_file_exclusion(
    path: Path, rendered_names: Collection[str], is_in_hidden_directory: bool
) -> str | None:
    if is_in_hidden_directory or is_hidden_name(path.name):
        return "it is a hidden or system file"
    if path.name in rendered_names:
        return "it is an outline or a plot that annotator drew"
    return None if _is_regular_or_missing(path) else "it is not a regular file"


def is_hidden_name(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES
