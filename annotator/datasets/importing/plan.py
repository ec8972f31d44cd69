"""The plan of an import: the role of every file, and the patients and splits found."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from annotator.projects.patient_metadata import normalize_patient_id
from annotator.storage.models import Split


class FileRole(StrEnum):
    PHOTO = "photo"
    CUBE = "cube"
    REFERENCE = "reference"  # a cube's white or dark reference
    DATA = "data"  # the data file of an ENVI header
    MASK = "mask"
    ANNOTATION = "annotation"
    TABLE = "table"
    ARCHIVE = "archive"  # its files are listed too
    SKIPPED = "skipped"


@dataclass(frozen=True)
class PlannedFile:
    name: str  # relative to the imported directory, with forward slashes
    role: FileRole
    reason: str | None = None  # why it is skipped
    image: str | None = None  # the name of the photo or cube that a mask or reference is for
    patient: str | None = None  # this and `split` are set for photos and cubes only
    split: Split | None = None


@dataclass(frozen=True)
class PlannedPatient:
    name: str
    image_count: int
    splits: list[Split]
    existing_image_count: int = 0  # of this patient, in the project before the import


@dataclass(frozen=True)
class ImportPlan:
    files: list[PlannedFile] = field(default_factory=list)
    patients: list[PlannedPatient] = field(default_factory=list)
    splits: dict[Split, int] = field(default_factory=dict)  # image files in each split

    @classmethod
    def from_files(
        cls, files: Iterable[PlannedFile], existing_counts: Mapping[str, int] | None = None
    ) -> Self:
        """Derive the patients and splits. `existing_counts` is keyed by `normalize_patient_id`."""
        sorted_files = sorted(files, key=lambda file: file.name)
        files_by_patient = defaultdict(list)
        for file in sorted_files:
            if file.patient:
                files_by_patient[normalize_patient_id(file.patient)].append(file)
        patients = [
            PlannedPatient(
                name=str(group[0].patient),
                image_count=len(group),
                splits=sorted({file.split for file in group if file.split}),
                existing_image_count=(existing_counts or {}).get(key, 0),
            )
            for key, group in sorted(files_by_patient.items())
        ]
        splits = Counter(file.split for file in sorted_files if file.split)
        return cls(sorted_files, patients, dict(sorted(splits.items())))
