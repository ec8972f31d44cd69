"""Convert a mask to polygons: approximate and labelled, or exact."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from annotator.formats.provenance import Polygon
from learner.core.types import ClassMap


def trace_polygons(mask: ClassMap, classes: Sequence[str]) -> list[Polygon]:
    """Return polygons in pixels that approximate `mask`, which has shape (height, width).

    Larger polygons come first, and a hole is a polygon labelled `_background_`.
    """
    outlines = []
    for class_id, name in enumerate(["_background_", *classes]):
        class_mask = np.pad(mask == class_id, 1, constant_values=class_id == 0).view(np.uint8)
        if class_id == 0:
            cv2.floodFill(class_mask, None, (0, 0), 0)
        contours, hierarchy = cv2.findContours(class_mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        outlines += [
            (contour - 1, name)
            for index, contour in enumerate(contours)
            if hierarchy[0, index, 3] < 0  # it has no parent, so it is an outer contour
        ]
    outlines.sort(key=lambda outline: -cv2.contourArea(outline[0]))
    tolerance = max(max(mask.shape) / 2000, 0.9)
    simplified = (
        (name, cv2.approxPolyDP(contour, tolerance, True)[:, 0]) for contour, name in outlines
    )
    return [(name, points.tolist()) for name, points in simplified if len(points) > 2]


def trace_exact_polygons(mask: np.ndarray) -> list[np.ndarray]:
    """Return one polygon on pixel edges for each component of the boolean `mask`.

    Each has the shape (vertex_count, 2), as (x, y). A hole is joined to its component's outline
    by a cut of zero width, so filling the polygons restores `mask`.
    """
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    # Contours join pixel centres; at twice the size those round to the pixels' corners.
    doubled = mask[top : top + height, left : left + width].view(np.uint8).repeat(2, 0).repeat(2, 1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_drop_repeats((contour[:, 0] + 1) // 2 + (left, top)) for contour in contours]
    holes_by_parent = defaultdict(list)
    for ring, parent_index in zip(rings, hierarchy[0, :, 3].tolist(), strict=True):
        holes_by_parent[parent_index].append(ring)
    return [
        _join_holes(ring, holes_by_parent[index])
        for index, ring in enumerate(rings)
        if hierarchy[0, index, 3] < 0
    ]


def _drop_repeats(ring: np.ndarray) -> np.ndarray:
    return ring[(ring != np.roll(ring, 1, 0)).any(1)]


def _join_holes(outline: np.ndarray, holes: Sequence[np.ndarray]) -> np.ndarray:
    """Insert each hole at the vertex of `outline` that is nearest to it."""
    if not holes:
        return outline
    from scipy.spatial import KDTree  # slow to import

    tree = KDTree(outline)
    insertion_indices, detours = [], []
    for hole in holes:
        distances, outline_indices = tree.query(hole)
        start = int(distances.argmin())
        index = int(outline_indices[start])
        detours.append(
            np.concatenate([hole[start:], hole[: start + 1], outline[index : index + 1]])
        )
        insertion_indices += [index + 1] * len(detours[-1])
    return np.insert(outline, insertion_indices, np.concatenate(detours), 0)
