"""List the copies that an erasure does not remove, for its user or for the home's owner."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from annotator.datasets.removal.preview import ErasurePreview, Selection
from annotator.datasets.removal.selection import (
    filter_by_patient,
    filter_identical,
    list_photo_rows,
)
from annotator.imaging.near_duplicates import find_near_duplicates
from annotator.projects.audit_events import LAST_IDS_KEY, MODEL_BUNDLE
from annotator.storage.models import Event, EventType, Image, Project, Round
from annotator.utils.formatting import format_count


def is_copy_of_image(event: Event, first_ids: Mapping[int, int]) -> bool:
    """Whether the copy `event` followed the import of the image `first_ids[event.project_id]`.

    An event that does not record the last photo id always counts: its time proves nothing.
    """
    if LAST_IDS_KEY not in event.details:
        return True
    return bool(event.details[LAST_IDS_KEY][Image.__tablename__] >= first_ids[event.project_id])


def describe_copies(times: Mapping[tuple[str, str], datetime]) -> list[str]:
    """`times` is keyed by each copy's description and location."""
    return [
        f"the {kind} of {created_at:%Y-%m-%d}, {location}"
        for (kind, location), created_at in times.items()
    ]


def list_copies(session: Session, photos: Sequence[Row]) -> list[str]:
    """Describe the exports, tables and backups made since the first of `photos` was imported."""
    first_ids = {
        photo.project_id: photo.id
        for photo in sorted(photos, key=lambda photo: photo.id, reverse=True)
    }
    events = select(Event).where(Event.project_id.in_(first_ids), Event.kind == EventType.COPIED)
    latest_times = {
        (event.details["what"], event.details["where"]): event.created_at
        for event in session.scalars(events.order_by(Event.id))
        if is_copy_of_image(event, first_ids) and event.details["what"] != MODEL_BUNDLE
    }
    return describe_copies(latest_times)


def list_bundles(session: Session, rounds: Iterable[Round]) -> dict[int, str]:
    """Describe each bundle that was exported from one of `rounds`, by the id of its event."""
    keys = {(round_.project_id, round_.number) for round_ in rounds}
    events = select(Event).where(Event.kind == EventType.COPIED).order_by(Event.id)
    return {
        event.id: f"round {event.details['round']}, {event.created_at:%Y-%m-%d}, "
        f"{event.details['where']}"
        for event in session.scalars(events)
        if event.details["what"] == MODEL_BUNDLE
        and (event.project_id, event.details["round"]) in keys
    }


def find_near_copies(session: Session, project: Project, photos: Sequence[Row]) -> list[Row]:
    """Return near copies of `photos` in all other projects of the home, identical files aside."""
    columns = select(Image.id, Image.project_id, Image.name, Image.sha256, Image.thumbnail)
    hashes = {photo.sha256 for photo in photos}
    rows = session.execute(columns.where(Image.project_id != project.id).order_by(Image.id))
    other_photos = [row for row in rows if row.sha256 not in hashes]
    if not (other_photos and photos):
        return []
    rows = session.execute(columns.where(Image.project_id == project.id))
    thumbnails = [
        row.thumbnail for row in (*other_photos, *(row for row in rows if row.sha256 in hashes))
    ]
    indices = {
        index
        for _, index in find_near_duplicates(thumbnails, len(other_photos))
        if index < len(other_photos)
    }
    return [other_photos[index] for index in sorted(indices)]


def find_inaccessible_copies(
    session: Session, selection: Selection, near_copies_elsewhere: Sequence[Row]
) -> set[int]:
    """Return the ids of identical files and near copies in projects that the user does not own."""
    project_ids = set(session.scalars(select(Project.id))) - selection.projects.keys()
    identical = filter_identical(list_photo_rows(session, project_ids), selection.requested)
    return {row.id for row in (*identical, *near_copies_elsewhere) if row.project_id in project_ids}


def describe_residual_copies(
    session: Session,
    project: Project,
    patient: str | None,
    preview: ErasurePreview,
    near_copies_elsewhere: Sequence[Row],
) -> list[str]:
    """Return notes for the user, which reveal nothing of projects that they do not own."""
    selection = preview.selection
    notes = []
    erased_ids = {photo.id for photo in selection.photos}
    remaining = {
        project_id: [
            photo for photo in list_photo_rows(session, [project_id]) if photo.id not in erased_ids
        ]
        for project_id in selection.projects
    }
    if selection.identical:
        notes.append(
            f"{format_count(len(selection.identical), 'identical photo')} in other projects "
            "went too."
        )
    if redacted_photos := preview.mentions.assigned:
        notes.append(
            f"The id was removed from {format_count(len(redacted_photos), 'photo')} of other "
            "patients."
        )
    if names := [photo.name for photo in preview.mentions.unassigned]:
        notes.append(f"Photos that hold the id but have no patient stay: {', '.join(names)}.")
    groups = {photo.duplicate_group for photo in selection.requested}
    if names := [photo.name for photo in remaining[project.id] if photo.duplicate_group in groups]:
        notes.append(f"Near copies that are filed under other patients stay: {', '.join(names)}.")
    if names := [
        f"{photo.name} in {selection.projects[photo.project_id].name}"
        for photo in near_copies_elsewhere
        if photo.project_id in selection.projects and photo.id not in erased_ids
    ]:
        notes.append(f"Near copies in other projects stay. Erase them there: {', '.join(names)}.")
    if patient and any(
        filter_by_patient(photos, selection.projects[project_id], patient)
        for project_id, photos in remaining.items()
    ):
        notes.append("Another project has a patient of that name. If it is they, erase there too.")
    return notes
