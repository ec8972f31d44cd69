"""Locate protocol pieces on a cube, and compare its label with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from annotator.imaging.masks import load_mask
from annotator.review.region_composition import get_burn_classes, list_layers, load_region_pixels
from annotator.spectral.placement import ClassConflict, Placement, find_class_conflicts
from annotator.spectral.protocol.records import PieceRecord, get_piece_record, list_pieces
from annotator.storage.home import Home
from annotator.storage.models import Image, Piece, Project
from learner.ops.mask_editing import Box


@dataclass(frozen=True)
class PieceState:
    """A copy of a piece's values, for comparing them before and after a change."""

    record: PieceRecord
    class_id: int | None


def load_piece_states(session: Session, project_id: int) -> dict[int, PieceState]:
    """Return the project's pieces by id."""
    return {
        piece.id: PieceState(get_piece_record(piece), piece.class_id)
        for piece in list_pieces(session, project_id)
    }


def list_placements(
    home: Home, session: Session, image: Image, states: Mapping[int, PieceState]
) -> list[Placement]:
    """Return the pieces in `states` that have a mark on the cube, or whose record names it."""
    mark_boxes: dict[int, Box | None] = {}
    for layer in list_layers(session, image, human_only=True):
        if layer.piece and layer.piece.id in states:
            (rows, columns), _ = load_region_pixels(home, layer.mask)
            previous = mark_boxes.get(layer.piece.id)
            left, top, right, bottom = previous or (columns.start, rows.start, 0, 0)
            mark_boxes[layer.piece.id] = (
                min(left, columns.start),
                min(top, rows.start),
                max(right, columns.stop),
                max(bottom, rows.stop),
            )
    protocol_boxes = {
        piece_id: state.record.box
        for piece_id, state in states.items()
        if state.record.is_on_cube(image)
    }
    return [
        Placement(
            piece_id=piece_id,
            title=states[piece_id].record.title,
            class_id=states[piece_id].class_id,
            has_temperature=states[piece_id].record.has_temperature,
            box=protocol_boxes.get(piece_id) or mark_boxes.get(piece_id),
            is_box_from_protocol=bool(protocol_boxes.get(piece_id)),
        )
        for piece_id in mark_boxes | protocol_boxes
    ]


def get_piece_boxes(home: Home, session: Session, image: Image) -> dict[Piece, Box]:
    """Return each piece's box on the cube: the protocol's, else the bounding box of its marks."""
    pieces = {piece.id: piece for piece in list_pieces(session, image.project_id)}
    placements = list_placements(home, session, image, load_piece_states(session, image.project_id))
    return {pieces[placement.piece_id]: placement.box for placement in placements if placement.box}


def find_label_conflicts(
    home: Home, project: Project, image: Image, placements: Sequence[Placement]
) -> list[ClassConflict]:
    """Return where the cube's current label contradicts its pieces."""
    if image.label is None or not placements:
        return []
    label = load_mask(home, image.label.mask.sha256)
    return find_class_conflicts(label, get_burn_classes(project).values(), placements)


def describe_conflict(project: Project, conflict: ClassConflict, with_title: bool = True) -> str:
    """Format a conflict as a clause. Reports omit the piece's title, which names its animal."""
    pixels = f"{conflict.pixel_count} px labelled {project.classes[conflict.class_id - 1]}"
    if conflict.placement is None:
        return f"{pixels}, which no piece on this cube has"
    return f"{pixels} in " + (f"piece {conflict.placement.title}" if with_title else "its region")
