"""Account for every file of an import: those that nothing uses are skipped, with the reason."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from annotator.datasets.importing.archive_index import get_archive_index
from annotator.datasets.importing.discovery import (
    EXTRACTED_ARCHIVE,
    VIDEO_SUFFIXES,
    InputFile,
    is_image_file,
    walk_files,
)
from annotator.datasets.importing.export_metadata import find_skip_reason
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.plan import FileRole, ImportPlan, PlannedFile
from annotator.datasets.importing.unsupported import (
    get_unsupported_image_reason,
    get_unsupported_label_reason,
)
from annotator.formats.registry import get_reader_suffixes


def complete_plan(
    path: Path, options: ImportOptions, report: ImportReport, files: Mapping[Path, PlannedFile]
) -> ImportPlan:
    """Return the plan of `files`, with every other file below `path` or `options.masks` skipped.

    A skipped file's reason is the diagnostic that `report` has for its name, or else its type.
    """
    resolve_directory = cache(Path.resolve)

    def get_key(file_path: Path) -> Path:
        return resolve_directory(file_path.parent) / file_path.name

    files_by_key = {get_key(file_path): file for file_path, file in files.items()}
    if options.patients:
        files_by_key[get_key(options.patients)] = PlannedFile(options.patients.name, FileRole.TABLE)
    reasons = {
        diagnostic.file: diagnostic.reason for diagnostic in (*report.notes, *report.problems)
    }
    planned_files: dict[Path, PlannedFile] = {}
    for name, file, exclusion in _walk_inputs(path, options.masks):
        if (key := get_key(file.path)) in planned_files:
            continue
        if key in files_by_key:
            planned_files[key] = replace(files_by_key[key], name=name)
        elif exclusion is EXTRACTED_ARCHIVE:
            planned_files[key] = PlannedFile(name, FileRole.ARCHIVE)
        else:
            reason = exclusion or find_skip_reason(file) or reasons.get(file.name)
            reason = reason or _describe_unused_file(file, options)
            planned_files[key] = PlannedFile(name, FileRole.SKIPPED, reason)
    planned_names = {file.name for file in planned_files.values()}
    refused_members = (
        PlannedFile(problem.file, FileRole.SKIPPED, problem.reason)
        for problem in get_archive_index().problems
        if problem.file not in planned_names
    )
    return ImportPlan.from_files([*(files_by_key | planned_files).values(), *refused_members])


def _walk_inputs(
    path: Path, mask_source: Path | None
) -> Iterator[tuple[str, InputFile, str | None]]:
    """Yield each input file's name in the plan, the file, and why it is excluded.

    Files of `mask_source` are named with its directory, as they may share the photos' names.
    """
    for file, exclusion in walk_files(path, ImportReport()):
        yield file.name, file, exclusion
    if mask_source:
        prefix = f"{mask_source.resolve().name}/" if mask_source.is_dir() else ""
        for file, exclusion in walk_files(mask_source, ImportReport()):
            yield prefix + file.name, file, exclusion


def _describe_unused_file(file: InputFile, options: ImportOptions) -> str:
    if reason := get_unsupported_image_reason(file.path) or get_unsupported_label_reason(file.path):
        return reason
    suffix = file.path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return "videos are not read"
    if suffix in get_reader_suffixes() and options.masks:
        return "it is not an annotation file that --masks names"
    if is_image_file(file.path):
        return "it is neither an imported photo nor the mask of one"
    return "it is not in a format that is imported"
