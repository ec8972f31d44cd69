"""Refuse marks and repairs that contradict the protocol's pieces."""

import numpy as np

from annotator.review.region_composition import get_burn_classes
from annotator.spectral.placement import Placement, count_overlaps, rasterize_boxes
from annotator.spectral.protocol.locations import list_placements, load_piece_states
from annotator.storage.home import Home
from annotator.storage.models import Project, Proposal
from annotator.utils.errors import UserError


class ProtocolConflictError(UserError):
    """A mark of a burn class contradicts the protocol's pieces."""


def _select_allowed_placements(
    class_id: int, piece_id: int | None, placements: list[Placement]
) -> list[Placement]:
    if piece_id:
        return [placement for placement in placements if placement.piece_id == piece_id]
    return [placement for placement in placements if placement.class_id == class_id]


def find_allowed_pixels(
    home: Home, project: Project, proposal: Proposal, class_id: int
) -> np.ndarray | None:
    """Return the pixels that are in no other piece, or None if `class_id` is no burn class."""
    if class_id not in get_burn_classes(project).values():
        return None
    with home.read() as session:
        states = load_piece_states(session, project.id)
        placements = list_placements(home, session, proposal.image, states)
    allowed_placements = _select_allowed_placements(class_id, proposal.piece_id, placements)
    shape = proposal.image.size[::-1]
    return rasterize_boxes(allowed_placements, shape) | ~rasterize_boxes(placements, shape)


def check_repair_against_protocol(
    home: Home, project: Project, proposal: Proposal, before: np.ndarray, after: np.ndarray
) -> None:
    """Raise `ProtocolConflictError` if `after` gains burn pixels that lie only in another piece.

    Pixels already in `before` are exempt, so a proposal that overlaps a piece can be repaired.
    """
    with home.read() as session:
        states = load_piece_states(session, project.id)
        placements = list_placements(home, session, proposal.image, states)
    is_changed = after != before
    added_class_ids = set(np.unique(after[is_changed]).tolist())
    for class_id in added_class_ids.intersection(get_burn_classes(project).values()):
        allowed_placements = _select_allowed_placements(class_id, proposal.piece_id, placements)
        is_outside = (
            is_changed & (after == class_id) & ~rasterize_boxes(allowed_placements, after.shape)
        )
        if overlaps := count_overlaps(np.s_[0:, 0:], is_outside, placements):
            titles = " and piece ".join(placement.title for placement in overlaps)
            raise ProtocolConflictError(
                f"Nothing was changed: the region would extend into piece {titles}. "
                "Keep it within its own piece, or correct the protocol."
            )


def check_mark_against_protocol(
    mark_mask: np.ndarray, class_id: int, piece_id: int | None, placements: list[Placement]
) -> None:
    """Raise `ProtocolConflictError` if any pixel of a burn mark lies only in another piece."""
    allowed_placements = _select_allowed_placements(class_id, piece_id, placements)
    is_outside = (mark_mask > 0) & ~rasterize_boxes(allowed_placements, mark_mask.shape)
    if overlaps := count_overlaps(np.s_[0:, 0:], is_outside, placements):
        titles = " and piece ".join(placement.title for placement in overlaps)
        raise ProtocolConflictError(
            f"The mark lies in piece {titles}, wholly or in part. "
            "Mark each piece separately with its own class, or correct the protocol."
        )
    is_mostly_outside = 2 * np.count_nonzero(is_outside) >= np.count_nonzero(mark_mask)
    if (
        piece_id
        and allowed_placements
        and allowed_placements[0].is_box_from_protocol
        and is_mostly_outside
    ):
        raise ProtocolConflictError(
            f"The protocol puts piece {allowed_placements[0].title} elsewhere."
        )
