"""In-place mask edits that spread through tissue that looks alike."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np

from learner.core.types import ClassMap
from learner.ops.mask_editing import Window, box_to_slices, draw_stroke, get_bounding_box
from learner.prompting.stroke_classifier import Classifier, compute_stroke_logits
from learner.prompting.stroke_window import (
    GRID_SIDE,
    PhotoEvidence,
    Stroke,
    StrokeWindow,
    build_window,
    find_stroke_box,
)

_THRESHOLD = -0.2  # of the logit
_SMOOTHING_SIGMA = 1.2  # cells
_MAX_EDGE_FRACTION = 0.1  # of a window's edge: a change that covers more needs a larger window
_MIN_ISLAND_CELLS = 30  # a smaller change that does not touch the stroke is noise
_MAX_REMNANT_FRACTION = 0.15  # of a component: a stroke that would leave less takes all of it
_MAX_OVERSHOOT_FRACTION = 0.02  # of the photo: a point further outside says nothing of its edge
_MAX_PARTS = 8  # that spread, of a stroke that leaves the photo and returns
_KERNEL = np.ones((3, 3), np.uint8)


def _clean_change(window: StrokeWindow, stroke: Stroke, logits: np.ndarray) -> None:
    """Adjust `logits` so that the change has no specks and leaves none."""
    is_target = window.classes == stroke.class_id
    is_anchor = np.asarray(cv2.dilate(is_target.view(np.uint8), _KERNEL), np.uint8)
    draw_stroke(is_anchor, (window.to_cells(stroke.points) + 0.5).tolist(), 1, 1)
    is_changed = (logits > 0) & ~is_target
    count, components = cv2.connectedComponents(is_changed.view(np.uint8))
    is_kept = np.bincount(components.ravel()) >= _MIN_ISLAND_CELLS
    is_kept |= np.bincount(components[is_anchor > 0], minlength=count) > 0
    logits[is_changed & ~is_kept[components]] = -1
    for class_id in np.unique(window.classes[is_changed]):
        is_class = window.classes == class_id
        _, before = cv2.connectedComponents(is_class.view(np.uint8))
        count, after = cv2.connectedComponents((is_class & (logits <= 0)).view(np.uint8))
        areas, parent_areas = np.bincount(after.ravel()), np.zeros(count)
        parent_areas[after] = np.bincount(before.ravel())[before]
        is_remnant = areas < np.minimum(_MAX_REMNANT_FRACTION * parent_areas, _MIN_ISLAND_CELLS)
        is_remnant[0] = False
        logits[is_remnant[after]] = 2


def _upsample_change(
    window: StrokeWindow, logits: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, Window]:
    """Return where `logits` are positive, at the photo's resolution, and the slices that covers."""
    region = window.region
    cell_box = np.reshape(get_bounding_box(logits > 0), (2, 2))
    box = (cell_box / GRID_SIDE - 0.5) * region.side + (region.x + 0.5, region.y + 0.5)
    slices = box_to_slices(tuple(box.ravel()), shape, region.side / GRID_SIDE)
    levels = (128 + 24 * logits).round().clip(0, 255).astype(np.uint8)  # bytes warp faster
    return region.paste(levels, slices) > 128, slices


def _classify_cells(
    window: StrokeWindow, stroke: Stroke, earlier: Sequence[Stroke], classify: Classifier
) -> np.ndarray:
    """Return smooth logits (GRID_SIDE, GRID_SIDE) that are positive where a cell changes."""
    logits = classify(window, stroke, earlier).reshape(GRID_SIDE, GRID_SIDE) - _THRESHOLD
    # Only the other classes' cells decide, so that the outline does not creep elsewhere.
    is_other = (window.classes != stroke.class_id).astype(np.float32)
    coverage = cv2.GaussianBlur(is_other, (0, 0), _SMOOTHING_SIGMA)
    total = cv2.GaussianBlur(logits.clip(-4, 4) * is_other, (0, 0), _SMOOTHING_SIGMA)
    logits = np.where(coverage > 0.01, total / (coverage + 1e-6), -1)
    _clean_change(window, stroke, logits)
    return logits


def _is_cut_off(window: StrokeWindow, logits: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Return whether the change runs along an edge of `window` that is inside the photo."""
    region, is_changed = window.region, logits > 0
    centre = np.array([region.x, region.y]) + 0.5
    gaps = np.r_[centre, shape[::-1] - centre] - region.side / 2
    edges = [is_changed[:, 0], is_changed[0], is_changed[:, -1], is_changed[-1]]
    return bool(((np.mean(edges, 1) > _MAX_EDGE_FRACTION) & (gaps > 1)).any())


def _list_inner_parts(stroke: Stroke, size: tuple[int, ...]) -> list[Stroke]:
    """Return the parts of `stroke` that are on or close to a photo of `size`, clipped to it."""
    points = np.clip(stroke.points, 0.5, np.subtract(size, 0.5))
    is_close = np.abs(points - stroke.points).max(1) <= 0.5 + _MAX_OVERSHOOT_FRACTION * max(size)
    bounds = np.flatnonzero(np.diff(np.r_[False, is_close, False])).reshape(-1, 2)
    return [replace(stroke, points=points[start:stop].tolist()) for start, stop in bounds]


def _spread_stroke(
    mask: ClassMap,
    stroke: Stroke,
    earlier_strokes: Sequence[Stroke],
    evidence: PhotoEvidence,
    is_allowed: np.ndarray | None,
    classify: Classifier,
) -> None:
    """All points of `stroke` must be inside `mask`."""
    box = find_stroke_box(mask, stroke)
    while True:
        window = build_window(mask, box, evidence)
        logits = _classify_cells(window, stroke, earlier_strokes, classify)
        if not _is_cut_off(window, logits, mask.shape):
            break
        corners = np.reshape(box, (2, 2)) + window.region.side * np.array([[-0.4], [0.4]])
        box = tuple(corners.clip(0, mask.shape[::-1]).ravel())
    if not (logits > 0).any():
        return
    is_changed, slices = _upsample_change(window, logits, mask.shape)
    for earlier in earlier_strokes:
        if earlier.class_id != stroke.class_id:
            points = np.subtract(earlier.points, (slices[1].start, slices[0].start))
            draw_stroke(is_changed.view(np.uint8), points.tolist(), earlier.radius, 0)
    if is_allowed is not None and is_allowed[*np.array(stroke.points, int).T[::-1]].mean() >= 0.5:
        is_changed &= is_allowed[slices]
    np.copyto(mask[slices], stroke.class_id, where=is_changed)


def apply_stroke(
    mask: ClassMap,
    stroke: Stroke,
    earlier_strokes: Sequence[Stroke],
    evidence: PhotoEvidence,
    is_allowed: np.ndarray | None = None,
    classify: Classifier = compute_stroke_logits,
) -> None:
    """Give the class of `stroke` to the pixels under it, and to those nearby that look alike.

    No pixel takes any other class, and those under `earlier_strokes` change only under `stroke`.
    It spreads within the boolean `is_allowed`, unless it is mostly drawn outside that.
    """
    parts = _list_inner_parts(stroke, mask.shape[::-1])
    for part in sorted(parts, key=lambda part: -len(part.points))[:_MAX_PARTS]:
        _spread_stroke(mask, part, earlier_strokes, evidence, is_allowed, classify)
    draw_stroke(mask, stroke.points, stroke.radius, stroke.class_id)


def _omit_embedding(evidence: PhotoEvidence) -> PhotoEvidence:
    return replace(evidence, embed=lambda _box: None)


def _assign_classes(
    mask: ClassMap, is_open: np.ndarray, window: StrokeWindow, scores: dict[int, np.ndarray]
) -> None:
    """Give each pixel of `is_open` the class with the highest of `scores`, which are positive."""
    slices = box_to_slices(get_bounding_box(is_open), mask.shape)
    best_scores = np.full(is_open[slices].shape, -1, np.float32)
    for class_id, cell_scores in scores.items():
        pixel_scores = window.region.paste(cell_scores.astype(np.float32), slices)
        np.putmask(mask[slices], is_open[slices] & (pixel_scores > best_scores), class_id)
        np.maximum(best_scores, pixel_scores, out=best_scores)


def remove_class(mask: ClassMap, class_id: int, evidence: PhotoEvidence) -> None:
    """Give the pixels of `class_id` to the other classes of `mask`, by nearness and probability."""
    is_removed = mask == class_id
    if not is_removed.any():
        return
    window = build_window(mask, get_bounding_box(mask), _omit_embedding(evidence))
    scores = {0: np.zeros((GRID_SIDE, GRID_SIDE))}
    for other_id in set(np.unique(window.classes).tolist()) - {class_id}:
        is_outside = (window.classes != other_id).view(np.uint8)
        scores[other_id] = (2 + cv2.distanceTransform(is_outside, cv2.DIST_L2, 5)) ** -1.0
        if window.probabilities is not None:
            scores[other_id] *= window.probabilities[..., other_id].clip(0) + 0.01
    _assign_classes(mask, is_removed, window, scores)


def divide_region(
    mask: ClassMap, is_inside: np.ndarray, class_ids: Collection[int], evidence: PhotoEvidence
) -> None:
    """Give each pixel of `is_inside` the likeliest of `class_ids`, by `evidence.probabilities`."""
    window = build_window(mask, get_bounding_box(is_inside), _omit_embedding(evidence))
    assert window.probabilities is not None
    scores = {}
    for class_id in class_ids:
        # Where the model saw no wound, the blur carries its classes out to the new edge.
        plane = window.probabilities[..., class_id]
        scores[class_id] = plane + 0.05 * cv2.GaussianBlur(plane, (0, 0), GRID_SIDE / 8)
    _assign_classes(mask, is_inside, window, scores)
