"""Preview an erasure, within the projects that the requesting user owns."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Row
from sqlalchemy.orm import Session

from annotator.datasets.importing.uploads import has_patient_upload
from annotator.datasets.removal.id_removal import Mentions, find_mentions
from annotator.datasets.removal.selection import filter_identical, list_photo_rows, select_photos
from annotator.projects import tombstones
from annotator.projects.accounts import list_owned_projects
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, Project
from annotator.utils.errors import InvalidValueError


@dataclass(frozen=True)
class Selection:
    """The photos to erase, as rows of `list_photo_rows`."""

    projects: dict[int, Project]  # those that the user owns, by id
    requested: list[Row]  # in the project where the erasure was requested
    identical: list[Row]  # identical files in the user's other projects

    @property
    def photos(self) -> list[Row]:
        return [*self.requested, *self.identical]

    @property
    def fingerprint(self) -> str:
        """Changes when a photo joins or leaves the selection, or gets another label."""
        return hash_bytes(repr(sorted((row.id, row.label_id) for row in self.photos)).encode())


@dataclass(frozen=True)
class ErasurePreview:
    selection: Selection
    mentions: Mentions
    is_known: bool  # the project has, or had, some trace of the patient or photo


def select_for_erasure(
    session: Session, project: Project, patient: str | None, image_id: int | None, by: str
) -> Selection:
    projects = {
        owned_project.id: owned_project for owned_project in list_owned_projects(session, by)
    }
    if project.id not in projects:
        raise InvalidValueError(
            "by", f"Only an owner of the project can erase, and '{by}' is not one."
        )
    requested = select_photos(list_photo_rows(session, [project.id]), project, patient, image_id)
    other_photos: Sequence[Row] = list_photo_rows(session, projects.keys() - {project.id})
    return Selection(projects, requested, filter_identical(other_photos, requested))


def preview_erasure(
    home: Home,
    project: Project,
    patient: str | None = None,
    *,
    image_id: int | None = None,
    by: str = OWNER_NAME,
) -> ErasurePreview:
    """Return what `erase_images` would remove with the same arguments, and change nothing."""
    if patient is not None and not patient.strip():
        raise InvalidValueError(
            "patient", "The patient's id is empty. Name a patient, or one photo."
        )
    with home.read() as session:
        selection = select_for_erasure(session, project, patient, image_id, by)
        mentions = find_mentions(session, project, patient, {row.id for row in selection.requested})
        was_erased = tombstones.load_tombstones(session, project).is_erased(patient=patient)
    is_known = bool(
        selection.requested
        or was_erased
        or mentions.has_stale_stem
        or (patient and has_patient_upload(home, project, patient))
    )
    return ErasurePreview(selection, mentions, is_known)
