"""Compute what an import changes in a project, from one snapshot and without the write lock."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import Row, func, select
from sqlalchemy.orm import Session, undefer

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.options import ImportReport
from annotator.datasets.importing.patient_assignment import assign_patients
from annotator.datasets.importing.staged_image import StagedImage
from annotator.imaging.near_duplicates import find_near_duplicates
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.splits import derive_splits
from annotator.projects.tombstones import load_tombstones
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Image, Project, Split, Tombstone
from annotator.utils.filenames import claim_stem, sanitize_name

_TRACKED_COLUMNS = (
    "name",
    "other_names",
    "stem",
    "duplicate_group",
    "patient",
    "other_patients",
    "source_records",
    "details",
    "split",
    "former_split",
    "cohort",
)
_ERASED_REASON = "not imported: this photo or its patient was erased"
_UNLINKED_REASON = (
    "not imported: its export withheld it from training, but the test photo that it is related to "
    "is not here; import it alone to use it for training"
)


@dataclass(frozen=True)
class ProjectVersion:
    """The inputs of a `ChangeSet` that a concurrent operation other than an import can change."""

    splits: Sequence[Row]  # id and split
    tombstone_count: int


def get_project_version(session: Session, project: Project) -> ProjectVersion:
    query = select(Image.id, Image.split).where(Image.project_id == project.id).order_by(Image.id)
    connection = session.connection()
    return ProjectVersion(
        connection.execute(query).all(),
        connection.execute(select(func.count()).select_from(Tombstone)).scalar_one(),
    )


@dataclass
class ImageChange:
    image: Image  # as the import leaves it: detached, or without an id if it is new
    former_values: dict[str, Any] | None  # None if it is new
    staged_images: list[StagedImage] = field(default_factory=list)

    def get_changed_values(self) -> dict[str, Any]:
        return {
            column: getattr(self.image, column)
            for column, former_value in (self.former_values or {}).items()
            if getattr(self.image, column) != former_value
        }


@dataclass
class ChangeSet:
    version: ProjectVersion
    imported: list[ImageChange]  # test photos first
    remaining: list[ImageChange]  # the project's remaining photos
    refused: list[tuple[StagedImage, str]]  # each with the reason
    diagnostics: ImportReport
    existing_counts: Counter[str]  # photos by `normalize_patient_id`, before the import
    drops_names: bool  # a name or an id is removed, which may be a patient's


def compute_changes(
    home: Home, project: Project, staged_images: Sequence[StagedImage], has_test_photos: bool
) -> ChangeSet:
    """Compute the rows that result from importing `staged_images`.

    `has_test_photos` describes the whole import, of which `staged_images` may be the remainder.
    """
    unlinked: list[StagedImage] = []
    changes = _compute_changes(home, project, staged_images, unlinked)
    for change in changes.imported:
        if change.image.split in ACTIVE_SPLITS:
            withheld = [
                staged_image for staged_image in change.staged_images if staged_image.is_withheld
            ]
            if has_test_photos and change.former_values is None:
                unlinked += withheld
            elif withheld:
                reason = "its export withheld it, but it is related to no test photo here"
                changes.diagnostics.add_note(
                    withheld[0].name, reason, DiagnosticCode.WITHHELD_WITHOUT_TEST_PHOTO
                )
    return _compute_changes(home, project, staged_images, unlinked) if unlinked else changes


def _compute_changes(
    home: Home,
    project: Project,
    staged_images: Sequence[StagedImage],
    unlinked: Sequence[StagedImage],
) -> ChangeSet:
    with home.read() as session:
        version = get_project_version(session, project)
        tombstones = load_tombstones(session, project)
        query = select(Image).where(Image.project_id == project.id).order_by(Image.id)
        images = session.scalars(query.options(undefer("*"))).all()
    existing_counts = Counter(
        normalize_patient_id(image.patient) for image in images if image.patient
    )
    planner = _Planner(project, images)
    refused = []
    unlinked_ids = set(map(id, unlinked))
    # Test photos are committed first, so that a killed import leaves none of their relatives behind
    # in the pool.
    for staged_image in sorted(staged_images, key=lambda staged_image: not staged_image.is_test):
        patient = staged_image.patient.name if staged_image.patient else None
        hashes = (staged_image.sha256, staged_image.original_sha256)
        if staged_image.is_erased or tombstones.is_erased(*hashes, patient=patient):
            refused.append((staged_image, _ERASED_REASON))
            planner.diagnostics.add_note(staged_image.name, _ERASED_REASON, DiagnosticCode.ERASED)
        elif id(staged_image) in unlinked_ids:
            refused.append((staged_image, _UNLINKED_REASON))
            planner.diagnostics.add_problem(
                staged_image.name, _UNLINKED_REASON, DiagnosticCode.WITHHELD_WITHOUT_TEST_PHOTO
            )
        else:
            planner.add_staged_image(staged_image)
    planner.derive_columns()
    return ChangeSet(
        version,
        list(planner.imported.values()),
        [change for change in planner.changes.values() if not change.staged_images],
        refused,
        planner.diagnostics,
        existing_counts,
        any(map(_has_removed_names, planner.imported.values())),
    )


def _has_removed_names(change: ImageChange) -> bool:
    if (former := change.former_values) is None:
        return False
    image = change.image
    former_names = {former["name"], *former["other_names"], *former["other_patients"]}
    names = {image.name, *image.other_names, image.patient, *image.other_patients, None}
    return former["stem"] != image.stem or not former_names | {former["patient"]} <= names


class _Planner:
    """Applies staged images to detached copies of a project's `Image` rows."""

    def __init__(self, project: Project, images: Sequence[Image]) -> None:
        self.project = project
        self.diagnostics = ImportReport()
        self.changes = {
            image.sha256: ImageChange(
                image, {name: getattr(image, name) for name in _TRACKED_COLUMNS}
            )
            for image in images
        }
        self.imported: dict[str, ImageChange] = {}
        self.existing_count = len(images)
        self.stems = {image.stem.casefold() for image in images}
        self.cohort_spellings = {i.cohort.casefold(): i.cohort for i in images if i.cohort}
        self.duplicate_notes: list[tuple[Image, StagedImage, str]] = []

    def add_staged_image(self, staged_image: StagedImage) -> None:
        change = self.changes.get(staged_image.sha256) or self.changes.get(
            staged_image.original_sha256 or ""
        )
        if change is None:
            change = self.changes[staged_image.sha256] = ImageChange(
                self._create_image(staged_image), None
            )
        else:
            self._add_name(change.image, staged_image)
        change.staged_images.append(staged_image)
        image = change.image
        self.imported[image.sha256] = change
        if staged_image.cohort:
            self._assign_cohort(image, staged_image.cohort)
        if image.split == Split.SET_ASIDE:
            image.former_split = Split.TEST if staged_image.is_test else image.former_split
        elif staged_image.is_test:
            image.split = Split.TEST
        elif staged_image.is_validation and image.split == Split.POOL:
            image.split = Split.VALIDATION

    def _assign_cohort(self, image: Image, cohort: str) -> None:
        if Split.TEST in (image.split, image.former_split) and not image.cohort:
            reason = "it stays in the frozen test set, and does not join the cohort"
            self.diagnostics.add_note(image.name, reason, DiagnosticCode.TEST_SET_FROZEN)
        else:
            image.cohort = self.cohort_spellings.setdefault(cohort.casefold(), cohort)

    def _create_image(self, staged_image: StagedImage) -> Image:
        return Image(
            project_id=self.project.id,
            sha256=staged_image.sha256,
            name=staged_image.name,
            other_names=[],
            stem=claim_stem(staged_image.name, staged_image.sha256, self.stems),
            width=staged_image.size[0],
            height=staged_image.size[1],
            thumbnail=staged_image.thumbnail,
            duplicate_group=staged_image.sha256,
            other_patients=[],
            source_records=[],
            details={},
            split=Split.POOL,
            label=None,
        )

    def _add_name(self, image: Image, staged_image: StagedImage) -> None:
        file_names = {_get_file_name(name) for name in (image.name, *image.other_names)}
        is_duplicate = (
            _get_file_name(staged_image.name) not in file_names and not staged_image.original_sha256
        )
        if staged_image.is_test and image.split != Split.TEST:
            subject = f"the same photo as {image.name}, which" if is_duplicate else "it"
            self.diagnostics.add_note(
                staged_image.name, f"{subject} leaves the pool", DiagnosticCode.MOVED_TO_TEST
            )
            if is_duplicate:  # the test photo stays, under its own name
                image.name, image.other_names = staged_image.name, [*image.other_names, image.name]
        elif is_duplicate:
            image.other_names = [*image.other_names, staged_image.name]
            outcome = "a test photo" if image.split == Split.TEST else "kept once"
            self.duplicate_notes.append((image, staged_image, outcome))

    def derive_columns(self) -> None:
        images = [change.image for change in self.changes.values()]
        imported = [
            (staged_image, change.image)
            for change in self.imported.values()
            for staged_image in change.staged_images
        ]
        assign_patients(self.project, images, imported, self.diagnostics)
        for image, staged_image, outcome in self.duplicate_notes:
            if image.name != staged_image.name:  # else it was renamed, and not copied
                self.diagnostics.add_note(
                    staged_image.name,
                    f"the same photo as {image.name}: {outcome}",
                    DiagnosticCode.DUPLICATE,
                )
        for change in self.imported.values():
            image = change.image
            stem = image.stem.partition(f"-{image.sha256[:8]}")[0]
            if stem != sanitize_name(PurePosixPath(image.name).stem) and change.former_values:
                image.stem = claim_stem(image.name, image.sha256, self.stems)
        self._merge_near_duplicates(images)
        for image, split in zip(images, derive_splits(images), strict=True):
            if split == Split.WITHHELD != image.split:
                reason = "it is a near copy of a test photo, or of a test patient"
                self.diagnostics.add_note(
                    image.name, f"kept out of training: {reason}", DiagnosticCode.WITHHELD
                )
            image.split = split

    def _merge_near_duplicates(self, images: Sequence[Image]) -> None:
        members = defaultdict(list)
        for index, image in enumerate(images):
            members[image.duplicate_group].append(index)
        thumbnails = [image.thumbnail for image in images]
        groups = [image.duplicate_group for image in images]
        for later_index, earlier_index in find_near_duplicates(
            thumbnails, self.existing_count, groups
        ):
            reason = f"a near copy of {images[earlier_index].name}: both are kept, in one split"
            self.diagnostics.add_note(
                images[later_index].name, reason, DiagnosticCode.NEAR_DUPLICATE
            )
            # A group keeps the name of its first photo, which is committed before the others.
            surviving_group, merged_group = sorted(
                (images[later_index].duplicate_group, images[earlier_index].duplicate_group),
                key=lambda group: members[group][0],
            )
            for index in members.pop(merged_group):
                images[index].duplicate_group = surviving_group
                members[surviving_group].append(index)


def _get_file_name(name: str) -> str:
    return name.rpartition("/")[2].casefold()
