"""Geometry of protocol pieces on a cube: which piece a region lies in, and class conflicts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from learner.core.types import ClassMap
from learner.ops.mask_editing import Box, Window, box_to_slices


@dataclass(frozen=True)
class Placement:
    """A protocol piece on one cube."""

    piece_id: int
    title: str
    class_id: int | None
    has_temperature: bool
    box: Box | None  # the protocol's, else the bounding box of the piece's marks
    is_box_from_protocol: bool


@dataclass(frozen=True)
class ClassConflict:
    """Pixels labelled with a burn class that the protocol contradicts."""

    class_id: int
    pixel_count: int
    placement: Placement | None  # None: outside every box, and no piece on the cube has the class


def rasterize_boxes(placements: Sequence[Placement], shape: tuple[int, ...]) -> np.ndarray:
    """Return a boolean array of `shape` that is true inside any placement's box."""
    is_inside = np.zeros(shape, bool)
    for placement in placements:
        if placement.box:
            is_inside[box_to_slices(placement.box, shape)] = True
    return is_inside


def count_overlaps(
    window: Window, region: np.ndarray, placements: Sequence[Placement]
) -> dict[Placement, int]:
    """Count the nonzero pixels of `region`, cropped to `window`, in each box it intersects."""
    offset = np.array([window[1].start, window[0].start] * 2)
    counts = {
        placement: int(
            np.count_nonzero(region[box_to_slices(tuple(placement.box - offset), region.shape)])
        )
        for placement in placements
        if placement.box
    }
    return {placement: count for placement, count in counts.items() if count}


def _select_container(overlaps: dict[Placement, int], area: int) -> Placement | None:
    """Return the only intersected piece or, if boxes overlap, the only one with all `area`."""
    candidates = [p for p, count in overlaps.items() if len(overlaps) == 1 or count == area]
    return candidates[0] if len(candidates) == 1 else None


def find_corrected_piece(
    window: Window, region: ClassMap, before: Sequence[Placement], after: Sequence[Placement]
) -> Placement | None:
    """Return the piece whose new class a region must take after a correction of the protocol.

    Args:
        window, region: A mask that is linked to no piece, cropped to its bounding window.
        before, after: The cube's pieces on either side of the correction.

    Returns None unless the region had the class of exactly one piece in which it lay, and now
    lies in exactly one piece of another class.
    """
    values = region[region > 0]
    if not values.size or values.min() != values.max():
        return None
    class_id = int(values[0])
    overlaps_after = count_overlaps(window, region, after)
    current = _select_container(overlaps_after, values.size)
    if overlaps_before := count_overlaps(window, region, before):
        previous = _select_container(overlaps_before, values.size)
    else:  # a piece without a protocol box can still be the cube's only one of this class
        same_class = [p for p in before if p.class_id == class_id]
        is_unique = len(same_class) == 1 and not same_class[0].is_box_from_protocol
        previous = same_class[0] if is_unique else None
        if previous and not overlaps_after:
            current = next(
                (
                    p
                    for p in after
                    if p.piece_id == previous.piece_id and not p.is_box_from_protocol
                ),
                None,
            )
    if previous is None or previous.class_id != class_id or current is None:
        return None
    return current if current.class_id != class_id else None


def find_class_conflicts(
    label: ClassMap, burn_class_ids: Collection[int], placements: Sequence[Placement]
) -> list[ClassConflict]:
    """Compare a cube's label with its pieces. A piece without a temperature contradicts nothing."""
    conflicts = []
    for class_id in burn_class_ids if placements else ():
        compatible = [p for p in placements if p.class_id == class_id or not p.has_temperature]
        is_unexplained = (label == class_id) & ~rasterize_boxes(compatible, label.shape)
        overlaps = count_overlaps(np.s_[0:, 0:], is_unexplained, placements)
        conflicts += [ClassConflict(class_id, count, p) for p, count in overlaps.items()]
        if not (overlaps or compatible) and is_unexplained.any():
            conflicts.append(ClassConflict(class_id, int(is_unexplained.sum()), None))
    return conflicts
