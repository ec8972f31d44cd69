"""Find the evaluated photos and patients that a model trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from sqlalchemy import Row

from annotator.analysis.evaluation.photo_sets import PhotoSet
from annotator.analysis.evaluation.results import TRAINED_OVERLAPS, Overlap
from annotator.imaging.near_duplicates import find_near_duplicates
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.splits import assign_group_ids, load_split_rows
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.formatting import format_count


@dataclass(frozen=True)
class TrainingData:
    hashes: Set[str]  # of the files that a model learned from
    is_complete: bool = True  # False if it also learned from photos that were erased


def load_project_rows(home: Home, project: Project) -> Sequence[Row]:
    """Load what `find_overlaps` needs of each of the project's photos."""
    with home.read() as session:
        return load_split_rows(session, project, Image.sha256, Image.thumbnail)


def _get_patient_keys(image: Image | Row) -> set[str]:
    return {normalize_patient_id(name) for name in (image.patient, *image.other_patients) if name}


def _find_copies(photo_set: PhotoSet, rows: Sequence[Row]) -> dict[int, list[Row]]:
    """By image id: the project's photos that are the same file or a near duplicate."""
    rows_by_hash = {row.sha256: row for row in rows}
    copies = {
        image.id: [rows_by_hash[image.sha256]] if image.sha256 in rows_by_hash else []
        for image in photo_set.images
    }
    if photo_set.is_temporary and rows:
        thumbnails = [row.thumbnail for row in rows] + [i.thumbnail for i in photo_set.images]
        for later, earlier in find_near_duplicates(thumbnails, len(rows)):
            if earlier < len(rows):
                copies[photo_set.images[later - len(rows)].id].append(rows[earlier])
    return copies


def find_overlaps(
    photo_set: PhotoSet, training: TrainingData, rows: Sequence[Row]
) -> dict[int, Overlap]:
    """Return each photo's overlap with `training`, by image id.

    Hashes identify only identical files. Near duplicates and patients are found through those of
    the project's `rows` that the model trained on.
    """
    trained_rows = [row for row in rows if row.sha256 in training.hashes]
    group_ids = assign_group_ids(rows)
    trained_groups = {group_ids[row.id] for row in trained_rows}
    trained_duplicate_groups = {row.duplicate_group for row in trained_rows}
    trained_patients = {
        key for row in rows if group_ids[row.id] in trained_groups for key in _get_patient_keys(row)
    }
    are_patients_known = (
        training.is_complete
        and 0 < len(trained_rows) == len(training.hashes)
        and all(row.patient for row in trained_rows)
    )

    def classify_image(image: Image, copies: Sequence[Row]) -> Overlap:
        if image.sha256 in training.hashes or any(
            row.duplicate_group in trained_duplicate_groups for row in copies
        ):
            return Overlap.PHOTO
        patients = _get_patient_keys(image).union(*map(_get_patient_keys, copies))
        if patients & trained_patients:
            return Overlap.PATIENT
        return Overlap.NONE if patients and are_patients_known else Overlap.UNKNOWN

    copies_by_id = _find_copies(photo_set, rows)
    overlaps = {
        image.id: classify_image(image, copies_by_id[image.id]) for image in photo_set.images
    }
    return _extend_to_groups(overlaps, photo_set)


def _extend_to_groups(overlaps: Mapping[int, Overlap], photo_set: PhotoSet) -> dict[int, Overlap]:
    """The evaluated photos' own grouping may link one to a trained photo."""
    images, group_ids = photo_set.images, photo_set.group_ids
    duplicate_groups = {i.duplicate_group for i in images if overlaps[i.id] == Overlap.PHOTO}
    groups = {group_ids[i.id] for i in images if overlaps[i.id] in TRAINED_OVERLAPS}
    return (
        dict(overlaps)
        | {i.id: Overlap.PATIENT for i in images if group_ids[i.id] in groups}
        | {i.id: Overlap.PHOTO for i in images if i.duplicate_group in duplicate_groups}
    )


def count_overlaps(overlaps: Mapping[int, Overlap]) -> dict[Overlap, int]:
    return dict.fromkeys(Overlap, 0) | Counter(overlaps.values())


def describe_overlaps(model_name: str, counts: Mapping[Overlap, int]) -> list[str]:
    """Return a warning for each kind of overlap in `counts` that may raise the scores."""
    warnings = []
    if counts[Overlap.PHOTO] or counts[Overlap.PATIENT]:
        warnings.append(
            f"The scores of {model_name} are too high. Photos that it trained on: "
            f"{counts[Overlap.PHOTO]}. Other photos of its patients: {counts[Overlap.PATIENT]}."
        )
    if counts[Overlap.UNKNOWN]:
        warnings.append(
            f"Overlap of patients is unknown for {format_count(counts[Overlap.UNKNOWN], 'photo')}: "
            "the patients of these or of the training photos are not all known."
        )
    return warnings
