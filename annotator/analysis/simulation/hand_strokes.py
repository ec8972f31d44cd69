"""The curves that the simulated reviewer draws: open, short, smooth and imprecise."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from skimage.graph import route_through_array

from learner.core.types import ClassMap
from learner.ops.mask_editing import Point, box_to_slices, get_bounding_box

WOBBLE_FRACTION = 0.02  # of the wound's width: the standard deviation of the hand, on each axis
_SMOOTHING_FRACTION = 0.05  # of the wound's width: a hand follows no finer detail
_POINT_COUNT = 24
_WOBBLE_CORRELATION = 4  # points
_RIDGE_LEVEL = 0.5  # of a region's greatest depth: a stroke ends where it gets thinner
_MAX_TRACING_SIDE = 128  # pixels; a larger region is subsampled


def measure_wound_width(mask: ClassMap) -> float:
    """Return the shorter side of the tightest rectangle around the largest wound, in pixels."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return min(cv2.minAreaRect(max(contours, key=cv2.contourArea))[1]) + 1


def _trace_ridge(region: np.ndarray) -> tuple[np.ndarray, int]:
    """Return points (n, 2) along the middle of `region`, and the index of the deepest."""
    rows, columns = box_to_slices(get_bounding_box(region), region.shape)
    padded = np.pad(region[rows, columns], 1).view(np.uint8)
    depth = cv2.distanceTransform(padded, cv2.DIST_L2, 5)
    step = max(depth.shape) // _MAX_TRACING_SIDE + 1
    offset = np.array(np.unravel_index(depth.argmax(), depth.shape)) % step
    depth = depth[offset[0] :: step, offset[1] :: step]
    deepest = np.unravel_index(depth.argmax(), depth.shape)
    _, components = cv2.connectedComponents((depth >= _RIDGE_LEVEL * depth.max()).view(np.uint8))
    core = np.argwhere(components == components[deepest])
    start = core[np.linalg.norm(core - deepest, axis=1).argmax()]
    end = core[np.linalg.norm(core - start, axis=1).argmax()]
    path = np.array(route_through_array((depth + 0.01) ** -2.0, start, end)[0])
    points = (path * step + offset)[:, ::-1] + (columns.start - 0.5, rows.start - 0.5)
    return points, int(depth[*path.T].argmax())


def _get_arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]


def draw_hand_stroke(
    region: np.ndarray, wound_width: float, rng: np.random.Generator
) -> list[Point]:
    """Return one open curve along the boolean `region`, no longer than `wound_width` pixels."""
    ridge, deepest_index = _trace_ridge(region)
    arc_lengths = _get_arc_lengths(ridge)
    length = min(arc_lengths[-1], wound_width)
    start = np.clip(arc_lengths[deepest_index] - length / 2, 0, arc_lengths[-1] - length)
    positions = np.linspace(start, start + length, _POINT_COUNT)
    points = np.stack([np.interp(positions, arc_lengths, axis) for axis in ridge.T], 1)
    # Both are distances along the curve, so a short stroke is displaced more than it is bent.
    points_per_width = _POINT_COUNT * wound_width / max(length, 0.1 * wound_width)
    points = gaussian_filter1d(points, _SMOOTHING_FRACTION * points_per_width, 0, mode="nearest")
    sigma = _WOBBLE_CORRELATION * points_per_width / _POINT_COUNT
    padding = int(4 * sigma) + 1
    noise = gaussian_filter1d(rng.normal(size=(_POINT_COUNT + 2 * padding, 2)), sigma, 0)
    unit_noise = noise[padding:-padding] * np.sqrt(2 * np.sqrt(np.pi) * sigma)
    points += WOBBLE_FRACTION * wound_width * unit_noise
    return [(x, y) for x, y in points[_get_arc_lengths(points) <= wound_width].tolist()]


def find_worst_error(current_mask: ClassMap, true_mask: ClassMap) -> tuple[np.ndarray, int]:
    """Return the connected wrong region that matters most, and its true class.

    An error matters more in a small class, and less where it is thinner than the hand's wobble.
    The masks must differ.
    """
    window = box_to_slices(get_bounding_box(current_mask | true_mask), true_mask.shape, 1)
    current, true = current_mask[window], true_mask[window]
    areas = np.bincount(current.ravel(), minlength=256) + np.bincount(true.ravel(), minlength=256)
    class_weights = np.r_[0, 1 / areas[1:].clip(1)]
    weights = class_weights[current] + class_weights[true]
    visible_depth = 1 + 2 * WOBBLE_FRACTION * measure_wound_width(true)
    candidates = []
    for class_id in np.unique(true[current != true]).tolist():
        is_wrong = ((true == class_id) & (current != class_id)).view(np.uint8)
        depth = cv2.distanceTransform(is_wrong, cv2.DIST_L2, 3)
        _, components = cv2.connectedComponents(is_wrong)
        pixel_scores = weights * np.minimum(depth / visible_depth, 1) ** 2
        scores = np.bincount(components.ravel(), pixel_scores.ravel())
        candidates.append((scores.max(), class_id, components == scores.argmax()))
    _, class_id, component = max(candidates, key=lambda candidate: candidate[0])
    region = np.zeros(true_mask.shape, bool)
    region[window] = component
    return region, class_id
