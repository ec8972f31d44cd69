"""The plan of a cube import: the role of every file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from annotator.datasets.importing.accounting import complete_plan
from annotator.datasets.importing.discovery import InputFile, find_files
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.plan import FileRole, ImportPlan, PlannedFile
from annotator.formats import envi
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.spectral.discovery import CubeFiles, find_header
from annotator.storage.models import Image, Split


@dataclass(frozen=True)
class ImportedCube:
    files: CubeFiles
    patient: str | None
    split: Split
    is_map_used: bool


def build_plan(
    path: Path,
    options: ImportOptions,
    report: ImportReport,
    cubes: Sequence[CubeFiles],
    imported: Sequence[ImportedCube],
    existing_images: Sequence[Image],
) -> ImportPlan:
    """Account for the files at `path`. `imported` are those of `cubes` that were not refused."""
    path = find_header(path)
    masks_path = find_header(options.masks) if options.masks else None
    reasons = {
        diagnostic.file: diagnostic.reason for diagnostic in (*report.notes, *report.problems)
    }
    entries_by_path: dict[Path, PlannedFile] = {}

    def add_file(file: InputFile, entry: PlannedFile) -> None:
        """Keep a file's first role. An ENVI data file is used or skipped with its header."""
        entries_by_path.setdefault(file.path, entry)
        if file.path.suffix.lower() == ".hdr" and (data_path := envi.find_data_file(file.path)):
            name = "/".join([*file.directories, data_path.name])
            used_entry = PlannedFile(name, FileRole.DATA, image=entry.image or file.name)
            skipped_entry = replace(entry, name=name, reason=f"its header {file.name} is skipped")
            entries_by_path.setdefault(
                data_path, skipped_entry if entry.role == FileRole.SKIPPED else used_entry
            )

    def skip_file(file: InputFile, default_reason: str) -> None:
        reason = reasons.get(file.name, default_reason)
        add_file(file, PlannedFile(file.name, FileRole.SKIPPED, reason))

    for cube in imported:
        file = cube.files.file
        add_file(file, PlannedFile(file.name, FileRole.CUBE, None, None, cube.patient, cube.split))
        for reference in cube.files.references.values():
            add_file(reference, PlannedFile(reference.name, FileRole.REFERENCE, image=file.name))
        for label_map in cube.files.label_maps if cube.is_map_used else ():
            add_file(label_map, PlannedFile(label_map.name, FileRole.MASK, image=file.name))
    for cube_files in cubes:
        for file in [cube_files.file, *cube_files.references.values(), *cube_files.label_maps]:
            skip_file(file, f"the cube {cube_files.file.name}, or its label map, was refused")
    for root in filter(None, [path, masks_path]):
        for file in find_files(root, ImportReport()):
            if file.path.suffix.lower() == ".hdr":
                skip_file(file, "no imported cube uses it")
    files = complete_plan(path, replace(options, masks=masks_path), report, entries_by_path).files
    existing_counts = Counter(
        normalize_patient_id(image.patient) for image in existing_images if image.patient
    )
    return ImportPlan.from_files(files, existing_counts)
