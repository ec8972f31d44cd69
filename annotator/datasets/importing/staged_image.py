"""A photo that an import has read and not yet recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.staged_mask import StagedMask


@dataclass(frozen=True)
class Patient:
    name: str
    details: dict[str, str] = field(default_factory=dict)  # the table's other columns
    linked_patients: Sequence[str] = ()  # the patients of the photo's duplicates
    is_from_export: bool = False  # so it may be out of date, or a pseudonym


@dataclass
class StagedImage:
    """A photo that is ready to be committed. `sha256` is empty if it could not be read."""

    name: str
    sha256: str = ""
    size: tuple[int, int] = (0, 0)
    thumbnail: bytes = b""
    masks: list[StagedMask] = field(default_factory=list)  # one, or one from each author
    has_empty_annotation: bool = False  # an annotation file lists it, with no shape
    is_test: bool = False
    cohort: str | None = None  # implies `is_test`
    is_validation: bool = False
    is_withheld: bool = False  # in the export that it comes from
    patient: Patient | None = None
    path_hashes: list[str] = field(default_factory=list)  # as in a `SourceRecord`
    root_hash: str = ""  # the hash of the path that is being imported
    original_sha256: str | None = None  # of the photo that this one was exported from
    source_name: str = ""  # its file in the plan; `name` may differ, as in an export
    is_erased: bool = False  # so its file was not stored
    is_repaired: bool = False  # its stored file was damaged or missing
    file_hashes: list[str] = field(default_factory=list)  # to remove if no row comes to use them
    problems: list[Diagnostic] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
