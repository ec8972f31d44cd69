"""Find and read other tools' annotation files in a directory."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.discovery import InputFile, find_files
from annotator.datasets.importing.export_metadata import find_skip_reason
from annotator.datasets.importing.legend_masks import read_legend_masks
from annotator.datasets.importing.options import ImportReport
from annotator.formats.annotation import ImageAnnotation
from annotator.formats.json_file import read_json
from annotator.formats.manifest import MANIFEST_FILENAME
from annotator.formats.registry import (
    JsonReader,
    LegendReader,
    get_reader_suffixes,
    list_dataset_readers,
    list_legend_readers,
    list_readers,
)
from annotator.imaging.image_io import IMAGE_SUFFIXES
from annotator.utils.errors import InvalidValueError, UserError


@dataclass
class Annotations:
    masks: list[InputFile] = field(default_factory=list)  # each with its `annotation`
    mask_directories: set[Path] = field(default_factory=set)  # whose images are not photos
    consumed: list[InputFile] = field(default_factory=list)  # the files that `masks` come from
    skipped: list[tuple[InputFile, str]] = field(default_factory=list)  # each with the reason

    def is_in_mask_directory(self, file: InputFile) -> bool:
        directories = self.mask_directories
        return bool(directories) and not directories.isdisjoint(file.path.parents)


def find_annotations(root: Path, report: ImportReport) -> Annotations:
    """Read every annotation file at or below `root`. Each file that fails is a problem."""
    result = Annotations()
    files = find_files(root, ImportReport())
    for function in list_dataset_readers():
        files = _add_dataset_files(result, function, files, report)
    _add_annotation_files(result, root, files, report)
    for reader in list_legend_readers():
        _add_legend_masks(result, reader, root, files, report)
    return result


def _add_dataset_files(
    result: Annotations, function: str, files: Sequence[InputFile], report: ImportReport
) -> list[InputFile]:
    """Read `files` with the dataset reader `function`, and return those of other formats."""
    unread_files = {file.path: file for file in files}
    for entry in resolve_name(function)(list(unread_files)):
        if not (file := unread_files.pop(entry.path, None)):
            continue  # the description of a data set whose labels alone are imported
        if entry.path.suffix.lower() in IMAGE_SUFFIXES:
            result.mask_directories.add(entry.path.parent)
        if entry.error:
            report.add_error(file.name, entry.error)
            continue
        result.consumed.append(file)
        if entry.annotation:
            result.masks.append(_to_mask_file(file, entry.annotation))
    return list(unread_files.values())


def _add_annotation_files(
    result: Annotations, root: Path, files: Sequence[InputFile], report: ImportReport
) -> None:
    suffixes = get_reader_suffixes()
    reader_titles = _format_reader_titles()
    unrecognized_names = []
    for file in files:
        if file.path.suffix.lower() not in suffixes or file.path.name == MANIFEST_FILENAME:
            continue
        if reason := find_skip_reason(file):
            result.skipped.append((file, reason))
            continue
        try:
            annotations = _read_annotation_file(file.path)
        except UserError as error:
            report.add_error(file.name, error)
            continue
        if annotations is None:
            unrecognized_names.append(file.name)
            result.skipped.append((file, f"it is no file of {reader_titles}"))
        else:
            result.consumed.append(file)
            result.masks += [_to_mask_file(file, annotation) for annotation in annotations]
    if unrecognized_names and root.is_file():
        raise InvalidValueError("masks", f"{root.name} is not a file of {reader_titles}.")
    if unrecognized_names and not result.masks:
        reason = f"left out: it is no file of {reader_titles} ({len(unrecognized_names)} in all)"
        report.add_note(unrecognized_names[0], reason, DiagnosticCode.UNSUPPORTED_FORMAT)


def _add_legend_masks(
    result: Annotations,
    reader: LegendReader,
    root: Path,
    files: Sequence[InputFile],
    report: ImportReport,
) -> None:
    legend_files = [file for file in files if file.path.name == reader.filename]
    parent_legend = root.resolve().parent / reader.filename
    if root.name in reader.mask_directories and parent_legend.is_file():
        legend_files.append(InputFile(parent_legend, reader.filename))
    masks: list[InputFile] = []
    for file in legend_files:
        result.mask_directories |= {file.path.parent / name for name in reader.mask_directories}
        try:
            if legend := resolve_name(reader.function)(file.path):
                masks += read_legend_masks(file, legend, report)
        except UserError as error:
            report.add_error(file.name, error)
        else:
            result.consumed.append(file)
    result.masks += masks
    mask_paths = {mask.path for mask in masks}
    preferred_name, *fallback_names = reader.mask_directories
    for file in filter(result.is_in_mask_directory, files):
        if file.path in mask_paths:
            result.consumed.append(file)
        elif any(name in file.path.parts for name in fallback_names):
            result.skipped.append((file, f"{reader.title}'s masks are read from {preferred_name}"))


def _to_mask_file(file: InputFile, annotation: ImageAnnotation) -> InputFile:
    """Wrap `annotation` as a mask file named after its photo, in the directory of `file`."""
    image_name = unicodedata.normalize(
        "NFC", annotation.image_name.encode(errors="replace").decode()
    )
    name = PurePosixPath(*file.directories, image_name.lstrip("/"))
    return InputFile(file.path, name.as_posix(), annotation, file.name)


def _format_reader_titles() -> str:
    *titles, last_title = (reader.title for reader in list_readers())
    return f"{', '.join(titles)} or {last_title}"


def _read_annotation_file(path: Path) -> Sequence[ImageAnnotation] | None:
    """Read `path` with the first reader that accepts it. Return None if none does."""
    load_json = cache(partial(read_json, path))
    for reader in list_readers():
        if reader.suffix != path.suffix.lower():
            continue
        if isinstance(reader, JsonReader):
            module = resolve_name(reader.module)
            if module.matches_format(load_json()):
                return module.read_annotations(load_json(), path)
        elif (annotations := resolve_name(reader.function)(path)) is not None:
            return annotations
    return None
