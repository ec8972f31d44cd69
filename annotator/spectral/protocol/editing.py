"""Add, change and remove protocol pieces, and update the labels that depend on them."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.datasets.importing.photo_validation import decode_new_photo
from annotator.projects.repository import list_images
from annotator.review.label_resolution import recompute_image_state
from annotator.review.region_composition import list_layers, load_region_pixels
from annotator.spectral.placement import (
    find_corrected_piece,
)
from annotator.spectral.protocol.locations import (
    PieceState,
    describe_conflict,
    find_label_conflicts,
    list_placements,
    load_piece_states,
)
from annotator.spectral.protocol.records import (
    FIELD_TITLES,
    PieceRecord,
    find_burn_class,
    get_piece_record,
    get_text_column_title,
    list_pieces,
    require_protocol,
)
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Image, Piece, Project, Proposal
from annotator.utils.errors import ConflictError, FileFormatError, NotFoundError, UserError


def _is_renamed(before: PieceRecord, record: PieceRecord) -> bool:
    """Return whether `record` renames `before`: it has the same box, or only adds the animal."""
    if before.animal:
        return bool(record.animal and record.box and record.box == before.box)
    return bool(record.box and record.box == before.box) or record.key[1:] == before.key[1:]


def _merge_records(before: PieceRecord, update: PieceRecord) -> tuple[PieceRecord, list[str]]:
    """Overlay the values of `update`. Return the result, and a note for each changed value.

    A quantity's number and its text, such as "control", replace each other.
    """
    new_values = update.model_dump(exclude_none=True, exclude={"custom_values"})
    custom_values = before.custom_values | update.custom_values
    for name in FIELD_TITLES:
        if get_text_column_title(name) in update.custom_values:
            new_values.setdefault(name, None)
        elif name in new_values:
            custom_values.pop(get_text_column_title(name), None)
    after = before.model_copy(update=new_values | {"custom_values": custom_values})
    # With an equal key, only the spelling of the ids can differ.
    ignored_fields = ("animal", "sample", "piece") if before.key == after.key else ()
    comparisons = [
        (title, getattr(before, name), getattr(after, name))
        for name, title in FIELD_TITLES.items()
        if name not in ignored_fields
    ]
    comparisons += [
        (title, old, custom_values.get(title)) for title, old in before.custom_values.items()
    ]
    return after, [
        f"{before.title}: {title} was {old}, and is now {'blank' if new is None else new}"
        for title, old, new in comparisons
        if old not in (None, new)
    ]


def _relink_regions_by_location(
    session: Session, project: Project, before: Mapping[int, PieceState]
) -> list[int]:
    """Give a moved piece's regions to the piece now at its old location. Return the new ids."""
    after = load_piece_states(session, project.id)
    piece_ids_by_location = {state.record.location: piece_id for piece_id, state in after.items()}
    piece_id_mapping = {
        piece_id: piece_ids_by_location[location]
        for piece_id, state in before.items()
        if (location := state.record.location)
        and location in piece_ids_by_location
        and after[piece_id].record.location != location
    }
    query = select(Proposal).where(Proposal.piece_id.in_(piece_id_mapping))
    for proposal in session.scalars(query).all():
        proposal.piece_id = piece_id_mapping[proposal.piece_id or 0]
    return list(piece_id_mapping.values())


def _link_regions_to_corrected_pieces(
    home: Home, session: Session, project: Project, before: Mapping[int, PieceState]
) -> list[int]:
    """Link each region that matched a corrected piece to that piece. Return the pieces' ids."""
    after = load_piece_states(session, project.id)
    changed_records = {
        piece_id: (old.record, new.record)
        for piece_id, old in before.items()
        if (new := after[piece_id]).class_id != old.class_id
        or new.record.location != old.record.location
    }
    if not changed_records:
        return []
    marked_image_ids = set(
        session.scalars(select(Proposal.image_id).where(Proposal.piece_id.in_(changed_records)))
    )
    records = [record for pair in changed_records.values() for record in pair]
    linked_piece_ids = []
    for image in list_images(session, project):
        if not (
            image.label
            and (
                image.id in marked_image_ids or any(record.is_on_cube(image) for record in records)
            )
        ):
            continue
        old_placements = list_placements(home, session, image, before)
        new_placements = list_placements(home, session, image, after)
        for layer in list_layers(session, image):
            if layer.proposal and not layer.piece:
                window, region = load_region_pixels(home, layer.mask)
                if placement := find_corrected_piece(
                    window, region, old_placements, new_placements
                ):
                    layer.proposal.piece_id = placement.piece_id
                    linked_piece_ids.append(placement.piece_id)
    return linked_piece_ids


def _describe_project_conflicts(home: Home, project: Project) -> list[str]:
    with home.read() as session:
        states = load_piece_states(session, project.id)
        return [
            f"{image.name} has {describe_conflict(project, conflict)}. "
            "Correct its label or the protocol."
            for image in list_images(session, project)
            if image.label
            for conflict in find_label_conflicts(
                home, project, image, list_placements(home, session, image, states)
            )
        ]


def _update_labels(
    home: Home, session: Session, project: Project, before: Mapping[int, PieceState]
) -> None:
    """Relink regions and recompute labels, after pieces have changed from the states `before`."""
    session.flush()
    piece_ids = [
        piece.id
        for piece in list_pieces(session, project.id)
        if piece.id in before and piece.class_id != before[piece.id].class_id
    ]
    piece_ids += _relink_regions_by_location(session, project, before)
    piece_ids += _link_regions_to_corrected_pieces(home, session, project, before)
    image_ids = select(Proposal.image_id).where(Proposal.piece_id.in_(piece_ids))
    for image in session.scalars(select(Image).where(Image.id.in_(image_ids))).all():
        recompute_image_state(home, session, image)


def _assign_record(project: Project, piece: Piece, record: PieceRecord) -> list[str]:
    """Set the piece's record and class. Return a note if its new temperature has no class."""
    class_id = find_burn_class(project, record.temperature_c)
    was_unclassified = bool(piece.record) and piece.class_id is None
    piece.record = record.model_dump()
    piece.class_id = class_id
    if class_id or record.temperature_c is None or was_unclassified:
        return []
    classes = ",".join([*project.classes, f"{record.temperature_c:g} °C"])
    arguments = ["init", project.name, "--preset", project.preset, "--classes", classes]
    return [
        f"{record.title}: no class has that temperature, so its regions label nothing. "
        f"Add it with `annotator {shlex.join(arguments)}`, then enter the protocol again."
    ]


class _PieceMatcher:
    """Match incoming records with stored pieces: by key, or else as a rename on the same cube."""

    def __init__(self, pieces: Sequence[Piece], records: Sequence[PieceRecord]) -> None:
        self._pieces_by_key: dict[tuple[str, ...], Piece] = {}
        self._unmatched_by_cube: dict[str, dict[Piece, PieceRecord]] = defaultdict(dict)
        incoming_keys = {record.key for record in records}
        for piece in pieces:
            stored = get_piece_record(piece)
            self._pieces_by_key[stored.key] = piece
            if stored.cube and stored.key not in incoming_keys:
                self._unmatched_by_cube[stored.cube.casefold()][piece] = stored

    def match_record(self, record: PieceRecord) -> Piece | None:
        if record.key in self._pieces_by_key:
            return self._pieces_by_key[record.key]
        candidates = self._unmatched_by_cube[(record.cube or "").casefold()]
        for piece, stored in candidates.items():
            if _is_renamed(stored, record):
                del candidates[piece]
                return piece
        return None


def save_records(
    home: Home, project: Project, records: Sequence[PieceRecord]
) -> tuple[int, list[str]]:
    """Add new pieces, and update existing ones with the values that `records` give.

    The records' keys must be distinct.

    Returns:
        The number of pieces added, and a note for each changed value and conflicting label.
    """
    require_protocol(project)
    added_count = 0
    notes = []
    with home.write(project) as session:
        before = load_piece_states(session, project.id)
        matcher = _PieceMatcher(list_pieces(session, project.id), records)
        for record in records:
            if piece := matcher.match_record(record):
                merged_record, change_notes = _merge_records(get_piece_record(piece), record)
                notes += change_notes + _assign_record(project, piece, merged_record)
            else:
                piece = Piece(project_id=project.id)
                notes += _assign_record(project, piece, record)
                session.add(piece)
                added_count += 1
        _update_labels(home, session, project, before)
    return added_count, notes + _describe_project_conflicts(home, project)


def replace_record(home: Home, project: Project, piece_id: int, record: PieceRecord) -> list[str]:
    """Overwrite every field of a piece except its custom values. Return notes on the result."""
    require_protocol(project)
    with home.write(project) as session:
        before = load_piece_states(session, project.id)
        if piece_id not in before:
            raise NotFoundError("piece", piece_id, "This project has no such piece.")
        if any(
            state.record.key == record.key
            for other_id, state in before.items()
            if other_id != piece_id
        ):
            raise ConflictError("piece", f"There is a piece {record.title} already.")
        record = record.model_copy(update={"custom_values": before[piece_id].record.custom_values})
        notes = _assign_record(project, session.get_one(Piece, piece_id), record)
        _update_labels(home, session, project, before)
    return notes + _describe_project_conflicts(home, project)


def remove_piece(home: Home, project: Project, piece_id: int) -> None:
    with home.write(project) as session:
        if session.scalar(
            select(Proposal.id).where(
                Proposal.piece_id == piece_id, Proposal.project_id == project.id
            )
        ):
            raise ConflictError(
                "piece",
                "Regions are linked to this piece, so it cannot be removed. You can correct it.",
            )
        for piece in list_pieces(session, project.id):
            if piece.id == piece_id:
                session.delete(piece)


def attach_histology(home: Home, project: Project, key: tuple[str, ...], content: bytes) -> None:
    """Store `content` as the H&E picture of the piece with the `PieceRecord.key` `key`."""
    try:
        decode_new_photo(content, 64)
    except UserError as error:
        raise FileFormatError(f"The H&E picture was not saved: {error}.") from error
    with protect_from_gc(home):
        sha256 = home.files.put(content)
        with home.write(project) as session:
            for piece in list_pieces(session, project.id):
                if get_piece_record(piece).key == key:
                    piece.histology_sha256 = sha256
