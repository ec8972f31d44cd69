"""Erase a patient, which cannot be undone."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import Row, insert, select
from sqlalchemy.orm import Session

from annotator.datasets.importing.uploads import discard_uploads
from annotator.datasets.removal import deletion, id_removal, residual_copies
from annotator.datasets.removal.preview import (
    ErasurePreview,
    Selection,
    preview_erasure,
    select_for_erasure,
)
from annotator.datasets.removal.selection import filter_identical, get_file_hashes
from annotator.imaging import metadata_removal
from annotator.imaging.masks import is_mask_empty
from annotator.jobs.queue import discard_jobs
from annotator.projects import tombstones
from annotator.projects.audit_events import record_event
from annotator.projects.erasure_notices import add_notices
from annotator.projects.redaction import Redactor
from annotator.projects.users import get_or_create_user, is_home_owner
from annotator.storage.blob_store import StoredFileError, hash_bytes
from annotator.storage.database import vacuum_database
from annotator.storage.garbage_collection import collect_garbage
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, EventType, Project, Tombstone
from annotator.utils.errors import ConflictError, NotFoundError, UserError
from annotator.utils.formatting import format_count

BATCH_SIZE = 200  # photos in one transaction, so that verdicts are not held up


class SelectionChangedError(ConflictError):
    """The photos that an erasure would remove are not those that the user was shown."""

    def __init__(self) -> None:
        super().__init__(
            "selection",
            "Nothing was erased: the photos or their labels have changed since they were listed. "
            "Check the list again, and confirm.",
        )


@dataclass(frozen=True)
class ErasureReport:
    photos: int
    rounds: list[int]  # whose models learned from them
    copies: list[str]  # outside the home, which the owner must deal with
    notes: list[str]
    bundles: list[str]  # exported models that learned from them

    def format_summary(self) -> list[str]:
        lines = [f"Erased {format_count(self.photos, 'photo')}."]
        if not self.photos:
            lines = ["No photo of this patient is in the project, and none can be imported."]
        if self.rounds:
            lines.append(
                f"The models of these rounds learned from them, and are marked: "
                f"{', '.join(map(str, self.rounds))}. Run a new round for a model that did not."
            )
        lines += [f"This model bundle learned from them: {bundle}." for bundle in self.bundles]
        lines += [f"Still holds a copy: {copy}." for copy in self.copies]
        return [*lines, *self.notes, "The files that you imported from are yours to delete."]


def erase_images(
    home: Home,
    project: Project,
    patient: str | None = None,
    *,
    image_id: int | None = None,
    by: str = OWNER_NAME,
    fingerprint: str | None = None,
) -> ErasureReport:
    """Remove every trace of a patient, or of one photo. It may be run again.

    Identical files go from the other projects that `by` owns. The home's owner gets a notice of
    those in the rest. `fingerprint` is that of the selection that `by` was shown: if it no longer
    matches, `SelectionChangedError` is raised and nothing is erased.
    """
    while True:
        preview = preview_erasure(home, project, patient, image_id=image_id, by=by)
        if fingerprint not in (None, preview.selection.fingerprint):
            raise SelectionChangedError
        if not preview.is_known:
            discard_jobs(home, project)  # the plan of a dry run may name the patient
            purge_deleted_data(home)  # a stopped import leaves files, but no patient
            if patient:
                _delete_snapshots_containing(home, patient)
            resource, key = ("patient", patient) if patient else ("photo", image_id)
            raise NotFoundError(resource, key, _describe_unknown(patient, preview))
        with suppress(SelectionChangedError):
            return _erase_previewed(home, project, patient, image_id, by, preview)


def _erase_previewed(
    home: Home,
    project: Project,
    patient: str | None,
    image_id: int | None,
    by: str,
    preview: ErasurePreview,
) -> ErasureReport:
    """Erase the selection of `preview`. Slow steps run outside the write transactions."""
    selection = preview.selection
    with home.read() as session:
        near_copies = residual_copies.find_near_copies(session, project, selection.requested)
        notes = residual_copies.describe_residual_copies(
            session, project, patient, preview, near_copies
        )
        inaccessible_ids = residual_copies.find_inaccessible_copies(session, selection, near_copies)
        piece_ids = deletion.find_pieces(
            session, selection.projects, selection.photos, {project.id: patient}
        )
    photo_hashes = {sha256 for photo in selection.photos for sha256 in get_file_hashes(photo)}
    _discard_working_files(home, project, selection, photo_hashes)

    # In reverse, so that near copies go before the photos by which a second run would find them.
    batches = list(batched(reversed(selection.requested), BATCH_SIZE, strict=False)) or [()]
    round_numbers = set[int]()
    mask_hashes = set[str]()
    bundles: dict[int, str] = {}
    for index, batch in enumerate(batches):
        photos = [*batch, *filter_identical(selection.identical, batch)]
        hashes_by_photo = _compute_file_hashes(home, photos)
        file_hashes = set[str]().union(*hashes_by_photo)
        new_tombstones = _compute_tombstones(selection, photos, hashes_by_photo, is_home_owner(by))
        if patient:
            new_tombstones.add(tombstones.hash_patient(project, patient))
        with home.write() as session:
            user_id = get_or_create_user(session, by).id
            rounds = deletion.find_trained_rounds(
                session, selection.projects, [photo.id for photo in photos], file_hashes
            )
            # Before `_redact_rows`, which may remove the patient's name from their paths.
            bundles = residual_copies.list_bundles(session, rounds) | bundles
            if index == 0:
                current = select_for_erasure(session, project, patient, image_id, by)
                if current.fingerprint != selection.fingerprint:
                    raise SelectionChangedError
                copies = residual_copies.list_copies(session, selection.photos)
                add_notices(session, inaccessible_ids, project, user_id)
                _redact_rows(session, project, patient, preview)
            if _add_tombstones(session, new_tombstones) and not photos:
                record_event(session, project.id, user_id, EventType.ERASED, {"photos": 0})
            deletion.mark_rounds(session, rounds, file_hashes)
            round_numbers.update(
                r.number for r in rounds if r.number and r.project_id == project.id
            )
            for project_id in {photo.project_id for photo in photos}:
                rows = [photo for photo in photos if photo.project_id == project_id]
                mask_hashes |= deletion.delete_photos(session, selection.projects[project_id], rows)
                record_event(session, project_id, user_id, EventType.ERASED, {"photos": len(rows)})
            deletion.delete_pieces(session, piece_ids)

    _discard_jobs(home, project, selection)  # again, for those that have started meanwhile
    # Without a home-wide tombstone, another project's running import may need the same files.
    if is_home_owner(by):
        pinned_masks = mask_hashes & home.pins.read_live().hashes
        purge_deleted_data(
            home,
            photo_hashes | {sha256 for sha256 in pinned_masks if _has_foreground(home, sha256)},
        )
    else:
        purge_deleted_data(home)
    return ErasureReport(
        len(selection.requested),
        sorted(round_numbers),
        copies,
        notes,
        [*dict.fromkeys(bundles.values())],
    )


def purge_deleted_data(home: Home, forced_hashes: Set[str] = frozenset()) -> None:
    """Remove unreferenced files, `forced_hashes` even if pinned, and deleted rows' bytes."""
    collect_garbage(home, forced_hashes)
    vacuum_database(home.engine)


def _delete_snapshots_containing(home: Home, patient: str) -> None:
    """Delete the pre-migration snapshots that contain `patient`.

    A snapshot from before a migration still holds an id that was corrected since.
    """
    for snapshot in home.migration_snapshots.glob("*"):
        if patient.strip().encode().lower() in snapshot.read_bytes().lower():
            snapshot.unlink()


def _describe_unknown(patient: str | None, preview: ErasurePreview) -> str:
    if not patient:
        return "No such photo."
    message = f"This project has no patient '{patient}'."
    if names := [row.name for row in (*preview.mentions.unassigned, *preview.mentions.assigned)]:
        message += (
            f" That text is in the name or details of {format_count(len(names), 'photo')}, such as "
            f"{', '.join(names[:3])}. Erase such a photo by its name."
        )
    return message


def _compute_file_hashes(home: Home, photos: Sequence[Row]) -> list[set[str]]:
    """Return the hashes of each of `photos`, as it was imported and as it is exported."""
    hashes_by_photo = []
    redactor = Redactor(home)
    for photo in photos:
        hashes = get_file_hashes(photo)
        with suppress(UserError):  # a damaged or missing file is erased all the same
            exported, _ = metadata_removal.remove_metadata(home.files.read(photo.sha256))
            hashes.add(hash_bytes(exported))
            if redactor.find_boxes(photo):
                hashes.add(hash_bytes(redactor.read_file(photo)[0]))
        hashes_by_photo.append(hashes)
    return hashes_by_photo


def _compute_tombstones(
    selection: Selection,
    photos: Sequence[Row],
    hashes_by_photo: Sequence[set[str]],
    is_home_wide: bool,
) -> set[str]:
    tombstone_hashes = set()
    for photo, hashes in zip(photos, hashes_by_photo, strict=True):
        project = selection.projects[photo.project_id]
        tombstone_hashes |= {tombstones.hash_project_image(project, sha256) for sha256 in hashes}
        if is_home_wide:
            tombstone_hashes |= set(map(tombstones.hash_image, hashes))
    return tombstone_hashes


def _add_tombstones(session: Session, hashes: Set[str]) -> bool:
    """Insert the `hashes` that are missing, and return whether there were any."""
    existing_hashes = set(
        session.scalars(select(Tombstone.tombstone).where(Tombstone.tombstone.in_(hashes)))
    )
    if new_hashes := hashes - existing_hashes:
        session.execute(insert(Tombstone), [{"tombstone": tombstone} for tombstone in new_hashes])
    return bool(new_hashes)


def _redact_rows(
    session: Session, project: Project, patient: str | None, preview: ErasurePreview
) -> None:
    photos = preview.selection.requested
    names = [patient, *(photo.patient for photo in photos), *(photo.stem for photo in photos)]
    id_removal.redact_copy_paths(session, preview.selection.projects, names)
    if patient:
        id_removal.redact_reasons(session, project, patient)
        id_removal.redact_photos(
            session, project, patient, [row.id for row in preview.mentions.assigned]
        )


def _discard_jobs(home: Home, project: Project, selection: Selection) -> None:
    for project_id in {project.id, *(photo.project_id for photo in selection.identical)}:
        discard_jobs(home, selection.projects[project_id])


def _discard_working_files(
    home: Home, project: Project, selection: Selection, photo_hashes: Set[str]
) -> None:
    discard_uploads(home, project, photo_hashes, list(selection.projects.values()))
    _discard_jobs(home, project, selection)
    for snapshot in home.migration_snapshots.glob("*"):
        snapshot.unlink()


def _has_foreground(home: Home, sha256: str) -> bool:
    """Return whether the stored mask `sha256` is non-empty or unreadable.

    An empty mask identifies no photo, and a running operation may have stored the same one.
    """
    try:
        return not is_mask_empty(home, sha256)
    except StoredFileError:
        return True
