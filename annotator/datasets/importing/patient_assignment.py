"""Assign an import's photos to their patients.

A photo has a `SourceRecord` for each path where it was found, with that file's patient. An import
replaces the records of the directory that it reads, even if that has moved, and those with the same
name. Duplicates elsewhere keep their patients linked to the photo, so that neither patient can leak
into the other's split.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.options import ImportReport
from annotator.datasets.importing.staged_image import Patient, StagedImage
from annotator.projects import pseudonyms
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.storage.models import Image, Project, SourceRecord
from annotator.utils.filenames import has_common_suffix


def assign_patients(
    project: Project,
    images: Collection[Image],
    imported: Sequence[tuple[StagedImage, Image]],
    report: ImportReport,
) -> None:
    """Set the patients of the `imported` images. `images` are all those of the project."""
    staged_by_image = defaultdict(list)
    for staged_image, image in imported:
        staged_by_image[image].append(staged_image)
    moved_roots = _find_reimported_roots(images, staged_by_image)
    for image, staged_images in staged_by_image.items():
        assignments = [
            (staged_image, staged_image.patient)
            for staged_image in staged_images
            if staged_image.patient and not (staged_image.patient.is_from_export and image.patient)
        ]
        if assignments:
            retained_records = [
                record
                for record in image.source_records
                if not _is_record_replaced(record, staged_images, moved_roots)
            ]
            _update_patients(project, image, retained_records, assignments, report)
    _link_dicom_patients(project, images)


def _find_reimported_roots(
    images: Collection[Image], imported_images: Collection[Image]
) -> set[str]:
    """Return the roots whose photos are all in this import: a renamed or re-uploaded directory."""
    images_by_root = defaultdict(set)
    for image in images:
        for record in image.source_records:
            images_by_root[record["root"]].add(image)
    return {
        root
        for root, root_images in images_by_root.items()
        if len(root_images) > 1 and all(image in imported_images for image in root_images)
    }


def _is_same_name(name: str, other_name: str) -> bool:
    return has_common_suffix(name.casefold().split("/"), other_name.casefold().split("/"))


def _is_record_replaced(
    record: SourceRecord, staged_images: Sequence[StagedImage], moved_roots: Set[str]
) -> bool:
    for staged_image in staged_images:
        if staged_image.path_hashes and staged_image.path_hashes[0] == record["place"][0]:
            return staged_image.patient is not None
    first_image = staged_images[0]
    if first_image.is_test != record["test"]:  # a test copy corrects no pool photo, nor the reverse
        return False
    has_same_name = any(
        _is_same_name(staged_image.name, record["name"]) for staged_image in staged_images
    )
    return (
        first_image.root_hash in record["place"] or record["root"] in moved_roots or has_same_name
    )


def _update_patients(
    project: Project,
    image: Image,
    retained_records: Sequence[SourceRecord],
    assignments: Sequence[tuple[StagedImage, Patient]],
    report: ImportReport,
) -> None:
    new_records = [
        SourceRecord(
            place=staged_image.path_hashes or [""],
            root=staged_image.root_hash,
            name=staged_image.name,
            test=staged_image.is_test,
            patient=patient.name,
        )
        for staged_image, patient in assignments
    ]
    former_records = image.source_records
    image.source_records = [*retained_records, *new_records]
    current_patients = {
        normalize_patient_id(record["patient"]): record["patient"]
        for record in image.source_records
    }
    removed_keys = {
        normalize_patient_id(name)
        for record in former_records
        if normalize_patient_id(record["patient"]) not in current_patients
        for name in (record["patient"], pseudonyms.hash_patient(project, record["patient"]))
    } - current_patients.keys()

    former_patient = image.patient
    if former_patient is None or normalize_patient_id(former_patient) in removed_keys:
        staged_image, patient = next(
            (
                assignment
                for assignment in assignments
                if _is_same_name(assignment[0].name, image.name)
            ),
            assignments[0],
        )
        image.patient = patient.name
        image.details = {}
        if former_patient:
            report.add_note(
                staged_image.name,
                f"its patient is now {patient.name}, not {former_patient}",
                DiagnosticCode.PATIENT_CHANGED,
            )
    _update_names(image, former_records, is_corrected=bool(removed_keys))
    _update_linked_patients(
        image, current_patients, removed_keys, [patient for _, patient in assignments], report
    )


def _update_linked_patients(
    image: Image,
    current_patients: Mapping[str, str],
    removed_keys: Set[str],
    imported_patients: Sequence[Patient],
    report: ImportReport,
) -> None:
    """Update `other_patients` and `details`. Keys are those of `normalize_patient_id`."""
    primary_key = normalize_patient_id(image.patient or "")
    linked_patients = {normalize_patient_id(name): name for name in image.other_patients}
    for key, name in current_patients.items():
        if key != primary_key and key not in linked_patients:
            linked_patients[key] = name
            report.add_note(
                image.name,
                f"{image.patient} and {name} will share a split",
                DiagnosticCode.PATIENTS_LINKED,
            )
    for patient in imported_patients:
        linked_patients = {
            normalize_patient_id(name): name for name in patient.linked_patients
        } | linked_patients
        if patient.details and normalize_patient_id(patient.name) == primary_key:
            image.details = patient.details
    for key in removed_keys & linked_patients.keys():
        report.add_note(
            image.name,
            f"it is no longer filed under {linked_patients[key]} too",
            DiagnosticCode.PATIENTS_UNLINKED,
        )
    image.other_patients = [
        name for key, name in linked_patients.items() if key not in {*removed_keys, primary_key}
    ]


def _update_names(
    image: Image, former_records: Sequence[SourceRecord], *, is_corrected: bool
) -> None:
    """Drop the names of files that were renamed or moved, since they may hold a former id."""
    primary_key = normalize_patient_id(image.patient or "")
    records = sorted(
        image.source_records,
        key=lambda record: normalize_patient_id(record["patient"]) != primary_key,
    )
    current_names = list(dict.fromkeys(record["name"] for record in records))

    def is_outdated(name: str) -> bool:
        if is_corrected:
            return name not in current_names
        was_recorded = not former_records or any(
            _is_same_name(name, record["name"]) for record in former_records
        )
        return was_recorded and not any(_is_same_name(name, current) for current in current_names)

    if is_outdated(image.name):
        image.name = next(
            (candidate for candidate in current_names if _is_same_name(candidate, image.name)),
            current_names[0],
        )
    image.other_names = [
        candidate
        for candidate in image.other_names
        if candidate != image.name and not is_outdated(candidate)
    ]


def _link_dicom_patients(project: Project, images: Collection[Image]) -> None:
    """Link each patient id to its pseudonym, if DICOM photos were imported under that."""
    patients = {image.patient for image in images}
    aliases = {name: pseudonyms.hash_patient(project, name) for name in patients if name}
    for image in images:
        alias = aliases.get(image.patient or "")
        if alias in patients and alias not in (None, image.patient, *image.other_patients):
            image.other_patients = [*image.other_patients, str(alias)]
