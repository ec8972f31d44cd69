"""Select photos by name or by patient."""

import unicodedata
from collections.abc import Collection, Sequence
from functools import cache, partial

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from annotator.projects import pseudonyms
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.repository import list_images
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.errors import InvalidValueError, NotFoundError


def find_photo(home: Home, project: Project, name: str) -> Image:
    """Return the photo with `name` as its relative path, file name, stem or pseudonym."""
    query = unicodedata.normalize("NFC", name).replace("\\", "/").casefold()
    with home.read() as session:
        images = list_images(session, project)
    names = {
        image: [image_name.casefold() for image_name in (image.name, *image.other_names)]
        for image in images
    }
    matches = [image for image in images if query in names[image]] or [
        image
        for image in images
        if query == image.stem.casefold()
        or query.split(".")[0] == pseudonyms.hash_image(project, image.sha256)
        or any(image_name.endswith(f"/{query}") for image_name in names[image])
    ]
    if not matches:
        raise NotFoundError("photo", name, f"There is no photo '{name}'.")
    if len(matches) > 1:
        stems = ", ".join(image.stem for image in matches[:5])
        raise InvalidValueError("photo", f"Name one of: {stems}.")
    return matches[0]


def list_photo_rows(session: Session, project_ids: Collection[int]) -> Sequence[Row]:
    """Return only the columns that an erasure needs, to hold the write lock briefly."""
    columns = select(
        Image.id,
        Image.project_id,
        Image.sha256,
        Image.name,
        Image.stem,
        Image.patient,
        Image.other_patients,
        Image.duplicate_group,
        Image.label_id,
        Image.cube.is_not(None).label("is_cube"),
    )
    return session.execute(
        columns.where(Image.project_id.in_(project_ids)).order_by(Image.id)
    ).all()


def filter_by_patient(photos: Sequence[Row], project: Project, patient: str) -> list[Row]:
    """Return the `photos` that have the id `patient` or its pseudonym."""
    get_pseudonym = cache(partial(pseudonyms.hash_patient, project))
    return [
        photo
        for photo in photos
        if get_pseudonym(patient)
        in map(get_pseudonym, filter(None, [photo.patient, *photo.other_patients]))
    ]


def select_photos(
    photos: Sequence[Row], project: Project, patient: str | None, image_id: int | None
) -> list[Row]:
    """Return the patient's photos or the one photo, then near copies of no other patient."""
    selected = {row.id: row for row in photos if row.id == image_id}
    if patient:
        selected |= {row.id: row for row in filter_by_patient(photos, project, patient)}
    groups = {row.duplicate_group for row in selected.values()}
    patient_keys = {normalize_patient_id(row.patient) for row in selected.values() if row.patient}
    selected |= {
        row.id: row
        for row in photos
        if row.duplicate_group in groups
        and (not row.patient or normalize_patient_id(row.patient) in patient_keys)
    }
    return list(selected.values())


def get_file_hashes(photo: Row) -> set[str]:
    """Return the hash of a photo's file, or those of a cube's colour view and values."""
    return {photo.sha256, photo.duplicate_group} if photo.is_cube else {photo.sha256}


def filter_identical(candidates: Sequence[Row], photos: Sequence[Row]) -> list[Row]:
    """Return the `candidates` whose file is identical to that of one of `photos`."""
    hashes = {sha256 for photo in photos for sha256 in get_file_hashes(photo)}
    return [row for row in candidates if not hashes.isdisjoint(get_file_hashes(row))]
