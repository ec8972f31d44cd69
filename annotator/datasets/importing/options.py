"""The options and the report of an import."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from annotator.datasets.importing.diagnostics import Diagnostic, DiagnosticCode
from annotator.datasets.importing.plan import ImportPlan
from annotator.projects.repository import MAX_NAME_LENGTH
from annotator.storage.models import OWNER_NAME, Origin
from annotator.utils.errors import InvalidValueError, UserError
from annotator.utils.formatting import format_count


class MaskOrientation(StrEnum):
    UPRIGHT = "upright"  # drawn on the photo as viewers show it
    STORED = "stored"  # drawn by a tool that ignored the photo's EXIF rotation


@dataclass(frozen=True)
class ImportOptions:
    masks: Path | None = None
    test: bool | None = None  # None: only the photos in a directory named as a test set
    origin: Origin = Origin.IMPORTED
    patients: Path | None = None  # a table
    patient_folders: bool = False
    patient_pattern: str | None = None
    patient: str | None = None  # of every photo
    invert: bool | None = None  # None: stop if the masks look black on white
    class_map: str | None = None  # as typed after --class-map
    mask_orientation: MaskOrientation | None = None  # None: inferred from the photo
    keep_empty: bool = False  # a photo that an annotation file lists without shapes is all clear
    reader: str | None = None  # whose own masks these are
    review: bool = False  # the masks become labels only once reviewers accept them
    by: str = OWNER_NAME  # who imports
    contact_sheet: bool = False
    # For cubes:
    white: Path | None = None  # references; else those beside each cube
    dark: Path | None = None
    white_plate: tuple[float, float, float, float] | None = None  # left, top, right, bottom
    white_reflectance: float | None = None  # 1, unless the cube is known with another
    reflectance_scale: float | None = None  # the cubes are reflectance, and this value means 1
    bands_first: bool | None = None  # in arrays; None: judge from the shape
    # For both:
    dry_run: bool = False  # report what the import would do, and store nothing
    patient_level: int | None = None  # which nested directory is the patient: 1 is the outermost
    accept_patients: bool = False  # use a doubtful grouping of patients as it is
    # For photos: hold them for external validation under this name. They never reach training.
    cohort: str | None = None

    def __post_init__(self) -> None:
        for name in ("masks", "patients", "white", "dark"):  # scripts give them as text
            if isinstance(path := getattr(self, name), str):
                object.__setattr__(self, name, Path(path))
        if self.cohort is not None:
            self._check_cohort(self.cohort)
        if not isinstance(self.class_map, str | None):
            raise InvalidValueError(
                "class_map", "Give the class map as text, like 'ulcer=wound,ruler=background'."
            )

    def _check_cohort(self, cohort: str) -> None:
        if not (cohort.strip() and len(cohort) <= MAX_NAME_LENGTH and cohort.isprintable()):
            raise InvalidValueError(
                "cohort",
                f"A cohort's name needs 1 to {MAX_NAME_LENGTH} printable characters, got "
                f"{cohort[: 2 * MAX_NAME_LENGTH]!r}.",
            )
        if self.test is not None:
            raise InvalidValueError(
                "cohort", "A cohort is in neither the test set nor the pool. Drop --[no-]test."
            )

    @property
    def has_cube_options(self) -> bool:
        return self.has_calibration_options or self.bands_first is not None

    @property
    def has_calibration_options(self) -> bool:
        references = (self.white, self.dark, self.white_plate)
        return any((*references, self.white_reflectance, self.reflectance_scale))


@dataclass
class ImportReport:
    noun: str = "photo"
    photos: int = 0  # added
    labels: int = 0  # added
    for_readers: int = 0  # masks kept as a reader's, or queued for review
    known: int = 0  # photos that the project had already
    patients: int = 0  # among all the photos read
    problems: list[Diagnostic] = field(default_factory=list)  # not imported as asked
    notes: list[Diagnostic] = field(default_factory=list)
    calibrations: dict[str, int] = field(default_factory=dict)  # of all the project's cubes
    contact_sheet: str | None = None  # its path, if it was asked for and masks were read
    proposals: int = 0  # a model's masks, queued for review
    repaired: int = 0  # stored photos that were damaged or missing
    dry_run: bool = False  # nothing was stored; the counts are those of a real import
    plan: ImportPlan = field(default_factory=ImportPlan)

    def add_problem(self, file: str, reason: str, code: DiagnosticCode | None = None) -> None:
        self.problems.append(Diagnostic(file, reason, code))

    def add_error(self, file: str, error: UserError) -> None:
        """Add a problem whose cause is `error`."""
        self.problems.append(Diagnostic.from_error(file, error))

    def add_note(self, file: str, reason: str, code: DiagnosticCode | None = None) -> None:
        self.notes.append(Diagnostic(file, reason, code))

    def summary(self) -> str:
        add_verb, keep_verb, queue_verb, repair_verb = (
            ("Would add", "Would keep", "Would queue", "Would repair")
            if self.dry_run
            else ("Added", "Kept", "Queued", "Repaired")
        )
        text = (
            f"{add_verb} {format_count(self.photos, self.noun)} and "
            f"{format_count(self.labels, 'label')}."
        )
        if self.proposals:
            text += f" {queue_verb} {format_count(self.proposals, 'mask')} of a model for review."
        if self.for_readers:
            text += f" {keep_verb} {format_count(self.for_readers, 'mask')} for readers."
        if self.repaired:
            text += f" {repair_verb} {format_count(self.repaired, f'stored {self.noun}')}."
        if self.patients:
            text += f" They are of {format_count(self.patients, 'patient')}."
        if self.known:
            text += f" Known already, or repeated here: {format_count(self.known, self.noun)}."
        if self.calibrations:
            descriptions = (
                f"{method} ({cube_count})" for method, cube_count in self.calibrations.items()
            )
            text += f" Calibration in this project: {', '.join(descriptions)}."
        return (
            f"{text} {format_count(len(self.problems), 'problem')} to look at."
            if self.problems
            else text
        )
