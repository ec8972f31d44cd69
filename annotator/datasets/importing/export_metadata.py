"""Apply an export's manifest to its photos, and skip the files that are no photos or labels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from annotator.datasets.importing.class_map import check_file_classes
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.discovery import InputFile
from annotator.datasets.importing.options import ImportReport
from annotator.datasets.importing.staged_image import Patient, StagedImage
from annotator.formats import data_card
from annotator.formats.conventions import OVERLAY_SKIP_REASON
from annotator.formats.manifest import MANIFEST_FILENAME, Manifest, PhotoEntry, read_manifest
from annotator.formats.provenance import is_overlay
from annotator.formats.registry import get_format, list_conventions
from annotator.formats.writer import PARTIAL_LABEL_DIRECTORY
from annotator.storage.models import Project, Split

_PHOTO_DIRECTORY = re.compile(r"((test|withheld)_)?images")
_PARTIAL_LABEL_DIRECTORY = re.compile(rf"((test|withheld)_)?{PARTIAL_LABEL_DIRECTORY}")
_WITHHELD_DIRECTORIES = ("withheld_images", "withheld_masks")
_METADATA_FILENAMES = (
    MANIFEST_FILENAME,
    data_card.DATA_CARD_FILENAME,
    data_card.CHECKSUMS_FILENAME,
    data_card.CHANGES_FILENAME,
    data_card.CITATION_FILENAME,
)
_WITHHELD_SKIP_REASON = (
    f"its export withheld it from training, and {MANIFEST_FILENAME}, which links it to its test "
    "photo, is missing; restore that file"
)


@dataclass(frozen=True)
class ExportedImage:
    entry: PhotoEntry
    checksum: str  # of the photo's file


def load_manifest_entries(
    photos: Sequence[InputFile], project: Project, has_class_map: bool
) -> dict[Path, ExportedImage]:
    """Return the entries of every export that contains some of `photos`, by the photo's path."""
    entries: dict[Path, ExportedImage] = {}
    directories = {photo.path.parent for photo in photos}
    roots = {directory.parent for directory in directories if _is_photo_directory(directory)}
    for photo in {photo.path.parent: photo for photo in photos}.values():
        candidates = (
            conventions.find_export_root(photo.path) for conventions in list_conventions()
        )
        roots.update(filter(None, candidates))
    for root in roots:
        if manifest := read_manifest(root):
            _check_manifest(root, manifest, project, has_class_map)
            for entry in manifest.photos:
                checksum = manifest.files.get(entry.file, "")
                entries[root / entry.file] = ExportedImage(entry, checksum)
    return entries


def _is_photo_directory(directory: Path) -> bool:
    return bool(_PHOTO_DIRECTORY.fullmatch(directory.name)) or any(
        conventions.is_photo_directory(directory.name) for conventions in list_conventions()
    )


def _check_manifest(root: Path, manifest: Manifest, project: Project, has_class_map: bool) -> None:
    export_format = get_format(manifest.layout)
    if export_format.has_numbered_classes and not has_class_map:
        check_file_classes(project, [entry.name for entry in manifest.classes], root)


def _is_metadata_file(path: Path) -> bool:
    has_metadata_name = path.name in _METADATA_FILENAMES or any(
        path.name in conventions.metadata_filenames for conventions in list_conventions()
    )
    return has_metadata_name and (path.parent / MANIFEST_FILENAME).is_file()


def find_skip_reason(file: InputFile) -> str | None:
    """Return why `file`, which an export or another tool wrote, is neither a photo nor a label."""
    if _is_metadata_file(file.path):
        return "it describes an export"
    for conventions in list_conventions():
        if reason := conventions.get_skip_reason(file.path, bool(file.directories)):
            return reason
    directory = file.path.parent
    if file.directories and _PARTIAL_LABEL_DIRECTORY.fullmatch(directory.name):
        return "it is a partial label, drawn before a class was added or split"
    is_withheld = file.directories and directory.name in _WITHHELD_DIRECTORIES
    if is_withheld and not (directory.parent / MANIFEST_FILENAME).is_file():
        return _WITHHELD_SKIP_REASON
    return OVERLAY_SKIP_REASON if is_overlay(file.path) else None


def remove_skipped_files(files: list[InputFile], report: ImportReport) -> list[InputFile]:
    """Return the `files` that have no `find_skip_reason`, and report each reason once."""
    files_by_reason = defaultdict(list)
    for file in files:
        files_by_reason[find_skip_reason(file)].append(file)
    for reason, skipped in files_by_reason.items():
        if reason:
            add_diagnostic = (
                report.add_problem if reason == _WITHHELD_SKIP_REASON else report.add_note
            )
            add_diagnostic(
                skipped[0].name,
                f"left out ({len(skipped)} in all): {reason}",
                DiagnosticCode.EXPORT_FILE_SKIPPED,
            )
    return files_by_reason[None]


def restore_from_manifest(
    staged_image: StagedImage, exported: ExportedImage, published_from: str | None
) -> None:
    entry = exported.entry
    staged_image.name = staged_image.name.rpartition("/")[2]
    staged_image.is_test |= entry.split == Split.TEST
    if entry.split == Split.TEST:
        staged_image.cohort = staged_image.cohort or entry.cohort
    staged_image.is_validation = entry.split == Split.VALIDATION
    staged_image.is_withheld = entry.split == Split.WITHHELD
    if staged_image.sha256 == exported.checksum:
        staged_image.original_sha256 = entry.original_sha256 or published_from
    if entry.patient and staged_image.patient is None:
        staged_image.patient = Patient(entry.patient, entry.details, entry.other_patients, True)
