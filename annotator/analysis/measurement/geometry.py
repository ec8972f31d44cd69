"""Area, perimeter, length and width of a mask, on the plane that a homography maps it to."""

from dataclasses import dataclass

import cv2
import numpy as np

from learner.core.types import ClassMap
from learner.ops.mask_editing import get_bounding_box


@dataclass(frozen=True)
class MaskSize:
    component_count: int
    area: float  # of all connected components
    perimeter: float  # of the outer contours of all components
    length: float  # the longest chord of the largest component
    width: float  # that component's extent perpendicular to the chord
    class_fractions: list[float]  # each class's fraction of `area`


def _compute_class_areas(crop: ClassMap, homography: np.ndarray, class_count: int) -> np.ndarray:
    """Return the projected area of each class, shape (class_count,).

    A pixel's area is the Jacobian of the homography there: its determinant divided by w³.
    """
    areas = np.zeros(1 + class_count)
    columns = np.arange(crop.shape[1]) + 0.5
    for y, row in enumerate(crop):
        w = homography[2, 0] * columns + homography[2, 1] * (y + 0.5) + homography[2, 2]
        areas += np.bincount(row, np.abs(w * w * w) ** -1, 1 + class_count)
    return areas[1:] * abs(np.linalg.det(homography))


def _smooth_contour(contour: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Smooth and project `contour`, because a pixel contour overestimates the perimeter."""
    points = contour[:, 0] / 2 + 0.25
    if len(points) > 24:
        points = np.mean([np.roll(points, shift, 0) for shift in range(-3, 4)], 0)
    return cv2.perspectiveTransform(points[None], homography)[0].astype(np.float32)


def measure_mask(mask: ClassMap, class_count: int, homography: np.ndarray) -> MaskSize:
    """Measure the foreground of `mask` in the unit that `homography` maps to.

    Args:
        mask: Class ids, shape (height, width). 0 is background.
        class_count: The number of classes, excluding background.
        homography: Shape (3, 3), from pixels to the plane of the wound.
    """
    left, top, right, bottom = map(int, get_bounding_box(mask))
    if left == right:
        return MaskSize(0, 0, 0, 0, 0, [0] * class_count)
    crop = mask[top:bottom, left:right]
    homography = homography @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
    areas = _compute_class_areas(crop, homography, class_count)
    # After upsampling by 2, a contour through pixel centres is close to the pixel boundary.
    upsampled = (crop > 0).view(np.uint8).repeat(2, 0).repeat(2, 1)
    contours, _ = cv2.findContours(upsampled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outlines = [_smooth_contour(contour, homography) for contour in contours]
    hull = cv2.convexHull(max(outlines, key=cv2.contourArea))[:, 0]
    chords = hull[:, None] - hull
    lengths = np.linalg.norm(chords, axis=2)
    longest_chord = chords[np.unravel_index(lengths.argmax(), lengths.shape)]
    return MaskSize(
        component_count=len(contours),
        area=float(areas.sum()),
        perimeter=sum(cv2.arcLength(outline, closed=True) for outline in outlines),
        length=float(lengths.max()),
        width=float(np.ptp(hull @ (-longest_chord[1], longest_chord[0])) / lengths.max()),
        class_fractions=(areas / areas.sum()).tolist(),
    )
