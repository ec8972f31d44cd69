"""Crops for SAM, and postprocessing of its logits. Importing this does not load torch.

Boxes are (left, top, right, bottom) and sizes are (width, height), in the photo's pixels.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from learner.core.types import Probabilities
from learner.ops.crops import CropRegion, find_component_boxes
from learner.ops.mask_editing import (
    Box,
    Point,
    Window,
    box_to_slices,
    fill_region,
    find_nearest_foreground,
    get_bounding_box,
)

MAX_LIKELY_CROPS = 3
_BOX_MARGIN_FRACTION = 0.12  # of a box's sides: how far a wound may extend past an imprecise box
_MIN_AREA_FRACTION = 0.05  # of the largest component


def get_full_crop(size: tuple[int, int]) -> CropRegion:
    return CropRegion((size[0] - 1) / 2, (size[1] - 1) / 2, max(size))


def get_crop_around(box: Box, size: tuple[int, int]) -> CropRegion:
    left, top, right, bottom = box
    side = 2 * max(right - left, bottom - top) + 0.1 * max(size)
    if side >= max(size):
        return get_full_crop(size)
    return CropRegion((left + right - 1) / 2, (top + bottom - 1) / 2, side)


def list_likely_crops(
    probabilities: Probabilities | None, size: tuple[int, int]
) -> list[CropRegion]:
    """Return crops around the largest predicted components, then the full crop."""
    crops: list[CropRegion] = []
    if probabilities is not None:
        scale = size[0] / probabilities.shape[2]
        for left, top, width, height, _ in (
            scale * find_component_boxes(probabilities[0] < 0.8)[:20]
        ):
            box = (left, top, left + width, top + height)
            if len(crops) < MAX_LIKELY_CROPS and not any(
                _is_suitable_crop(crop, box, size) for crop in crops
            ):
                crops.append(get_crop_around(box, size))
    return list(dict.fromkeys([*crops, get_full_crop(size)]))


def _is_suitable_crop(crop: CropRegion, box: Box, size: tuple[int, int]) -> bool:
    """Return whether `crop` contains `box` with a margin, at sufficient resolution."""
    max_offset = np.abs(np.reshape(box, (2, 2)) - (crop.x, crop.y)).max()
    contains_box = max_offset < 0.46 * crop.side or crop == get_full_crop(size)
    return bool(contains_box and crop.side <= 1.6 * get_crop_around(box, size).side)


def select_crop(box: Box, encoded_crops: Sequence[CropRegion], size: tuple[int, int]) -> CropRegion:
    """Return the smallest of `encoded_crops` that suits `box`, or else a new crop."""
    suitable = [crop for crop in encoded_crops if _is_suitable_crop(crop, box, size)]
    return min(suitable, key=lambda crop: crop.side, default=get_crop_around(box, size))


def extract_region(
    logits: np.ndarray, crop: CropRegion, box: Box, shape: tuple[int, ...]
) -> tuple[np.ndarray, Window]:
    """Threshold SAM's `logits` near `box`, and remove small components and holes.

    Args:
        logits: A square map that covers `crop`.
        shape: The photo's (height, width).

    Returns:
        A boolean mask, and the window of the photo that it covers.
    """
    left, top, right, bottom = box
    margin_x = _BOX_MARGIN_FRACTION * (right - left)
    margin_y = _BOX_MARGIN_FRACTION * (bottom - top)
    window = box_to_slices(
        (left - margin_x, top - margin_y, right + margin_x, bottom + margin_y), shape
    )
    foreground = crop.paste(logits, window) > 0
    contours, hierarchy = cv2.findContours(
        foreground.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    areas = [cv2.contourArea(contour) for contour in contours]
    min_area = _MIN_AREA_FRACTION * max(areas, default=0)
    large_contours = [
        contour
        for index, contour in enumerate(contours)
        if areas[index] >= min_area
        and (hierarchy[0, index, 3] < 0 or areas[hierarchy[0, index, 3]] >= min_area)
    ]
    clean = np.zeros(foreground.shape, np.uint8)
    cv2.drawContours(clean, large_contours, -1, 1, cv2.FILLED)
    return clean.view(bool), window


def get_component_box(logits: np.ndarray, crop: CropRegion, point: Point) -> Box | None:
    """Return the bounding box of the component of `logits` at `point`, or None."""
    cell_size = crop.side / len(logits)
    origin = np.array([crop.x, crop.y]) + 0.5 - crop.side / 2
    foreground = (logits > 0).view(np.uint8)
    pixel = find_nearest_foreground(foreground, tuple((point - origin) / cell_size), max_distance=2)
    if pixel is None:
        return None
    fill_region(foreground, pixel, 2)
    return tuple(
        (np.reshape(get_bounding_box(foreground == 2), (2, 2)) * cell_size + origin).ravel()
    )
