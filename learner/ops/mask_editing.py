"""In-place mask edits. Each touches only a local window, because masks have many megapixels.

Points are (x, y) in pixels from the photo's top left corner, so a pixel's centre is at +0.5.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from learner.core.types import ClassMap

Point = tuple[float, float]
Box = tuple[float, float, float, float]  # left, top, right, bottom
Window = tuple[slice, slice]  # rows, columns

RESIZE_STEP_FRACTION = 0.07  # of a component's equivalent radius
_FRACTIONAL_BITS = 4  # bits, in OpenCV's drawing functions


def box_to_slices(box: Box, shape: tuple[int, ...], margin: float = 0) -> Window:
    """Return the slices that `box` plus `margin` pixels covers, clipped to an image of `shape`."""
    left, top, right, bottom = box
    return (
        slice(max(math.floor(top - margin), 0), max(min(math.ceil(bottom + margin), shape[0]), 0)),
        slice(max(math.floor(left - margin), 0), max(min(math.ceil(right + margin), shape[1]), 0)),
    )


def get_bounding_box(mask: np.ndarray) -> Box:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return left, top, left + width, top + height


def find_nearest_foreground(
    mask: ClassMap, point: Point, max_distance: float
) -> tuple[int, int] | None:
    """Return the nonzero pixel (x, y) nearest to `point`, or None beyond `max_distance` pixels."""
    rows, columns = box_to_slices((*point, *point), mask.shape, max_distance + 1)
    coordinates = np.argwhere(mask[rows, columns])[:, ::-1] + (columns.start, rows.start)
    distances = np.hypot(*(coordinates + 0.5 - point).T)
    if not len(coordinates) or distances.min() > max_distance + 0.71:
        return None
    x, y = coordinates[distances.argmin()].tolist()
    return x, y


def fill_region(mask: ClassMap, pixel: tuple[int, int], class_id: int) -> None:
    """Set the 8-connected component at `pixel` (x, y) to `class_id`, which may be 0."""
    cv2.floodFill(mask, None, pixel, class_id, 0, 0, 8)


def _to_fixed_point(points: Sequence[Point]) -> np.ndarray:
    return ((np.array(points) - 0.5) * 2**_FRACTIONAL_BITS).round().astype(np.int32)


def draw_stroke(mask: ClassMap, points: Sequence[Point], radius: float, class_id: int) -> None:
    line = _to_fixed_point([points[0], *points])  # a single point makes a dot
    cv2.polylines(mask, [line], False, class_id, max(round(2 * radius), 1), shift=_FRACTIONAL_BITS)


def draw_polygon(mask: ClassMap, points: Sequence[Point], class_id: int) -> None:
    cv2.fillPoly(mask, [_to_fixed_point(points)], class_id, shift=_FRACTIONAL_BITS)


def resize_components(mask: ClassMap, class_id: int, grow: bool) -> None:
    """Dilate, if `grow`, or erode each component of `class_id` by one step.

    Eroded pixels take the class of the nearest pixel outside the component.
    """
    _, components, stats, _ = cv2.connectedComponentsWithStats((mask == class_id).view(np.uint8))
    for index, (left, top, width, height, area) in enumerate(stats[1:].tolist(), 1):
        step = max(RESIZE_STEP_FRACTION * math.sqrt(area / math.pi), 1)
        neighbourhood = box_to_slices((left, top, left + width, top + height), mask.shape, step + 1)
        component, region = components[neighbourhood] == index, mask[neighbourhood]
        distance_source = (~component if grow else component).view(np.uint8)
        border = cv2.distanceTransform(distance_source, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= step
        if grow:
            region[border] = class_id
        else:
            # Each pixel outside gets a label in reading order, and the border that of the nearest.
            _, nearest = cv2.distanceTransformWithLabels(
                distance_source, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
            )
            region[border & component] = np.r_[0, region[~component]][nearest[border & component]]


def place_region(
    mask: ClassMap, new_region: np.ndarray, window: Window, box: Box, class_id: int
) -> None:
    """Paint the boolean `new_region`, which covers `window`, and remove what it replaces.

    A component of `class_id` is removed if it lies mostly in `box` or overlaps most of
    `new_region`, so a box around a missed lobe adds to the mask. A component of any class is
    removed if it is mostly covered, so that no fringe remains.
    """
    rows, columns = window
    left, top, right, bottom = get_bounding_box(mask)
    union_window = box_to_slices(
        (
            min(left, columns.start),
            min(top, rows.start),
            max(right, columns.stop),
            max(bottom, rows.stop),
        ),
        mask.shape,
    )
    region = mask[union_window]
    offset = np.array([union_window[1].start, union_window[0].start] * 2)
    inner_window = box_to_slices(
        tuple((columns.start, rows.start, columns.stop, rows.stop) - offset), region.shape
    )
    box_window = box_to_slices(tuple(box - offset), region.shape)
    for existing_class_id in np.flatnonzero(np.bincount(mask[window].ravel())[1:]) + 1:
        component_count, components, stats, _ = cv2.connectedComponentsWithStats(
            (region == existing_class_id).view(np.uint8)
        )
        areas = stats[:, 4]
        covered = np.bincount(components[inner_window][new_region], minlength=component_count)
        is_replaced = covered > areas / 2
        if existing_class_id == class_id:
            is_replaced |= (
                np.bincount(components[box_window].ravel(), minlength=component_count) > areas / 2
            )
            is_replaced |= covered > np.count_nonzero(new_region) / 2
        for index in np.flatnonzero(is_replaced[1:]) + 1:
            x, y, width, height, _ = stats[index]
            neighbourhood = np.s_[y : y + height, x : x + width]
            region[neighbourhood][components[neighbourhood] == index] = 0
    mask[window][new_region] = class_id
