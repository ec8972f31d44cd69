"""Split a predicted class map into regions that are reviewed one by one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from learner.core.types import ClassMap
from learner.ops.mask_editing import Box, Window, box_to_slices

MAX_REGIONS = 60  # per cube; the largest are kept
_MIN_PIXELS, _MIN_AREA_FRACTION = 12, 2e-4
_MIN_UNLABELLED_FRACTION = 0.2  # of a region


@dataclass(frozen=True)
class Region:
    window: Window
    inside: np.ndarray
    number: int  # the majority predicted class
    box: int | None  # the index of the box that it lies in

    def mask(self, shape: tuple[int, ...], class_id: int) -> ClassMap:
        mask = np.zeros(shape, np.uint8)
        mask[self.window][self.inside] = class_id
        return mask


def find_nearest_box(boxes: Sequence[Box], window: Window) -> np.ndarray:
    """Return the index of the nearest of `boxes`, for each pixel (rows, columns) of `window`."""
    ys, xs = (np.arange(span.start, span.stop, dtype=np.float32) + 0.5 for span in window)
    nearest = np.zeros((len(ys), len(xs)), np.uint16)
    min_distance = np.full((len(ys), len(xs)), np.inf, np.float32)
    for index, (left, top, right, bottom) in enumerate(boxes):
        squared_distance = np.add.outer(
            (ys - ys.clip(top, bottom)) ** 2, (xs - xs.clip(left, right)) ** 2
        )
        nearest[squared_distance < min_distance] = index
        np.minimum(min_distance, squared_distance, out=min_distance)
    return nearest


def _iterate_components(mask: np.ndarray, min_area: float) -> Iterator[tuple[Window, np.ndarray]]:
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    largest = np.argsort(-stats[1:, 4], kind="stable")[:MAX_REGIONS] + 1
    for index in largest[stats[largest, 4] >= min_area]:
        left, top, width, height, _ = stats[index].tolist()
        window = np.s_[top : top + height, left : left + width]
        yield window, components[window] == index


def extract_regions(
    class_map: ClassMap, labelled: np.ndarray, burn_class_ids: Sequence[int], boxes: Sequence[Box]
) -> list[Region]:
    """Return up to `MAX_REGIONS` connected regions: those in boxes first, then largest first.

    A burn that touches a protocol piece's box is one region, whatever its predicted temperatures.
    One that touches several boxes is divided between them.

    Args:
        class_map: The prediction, shape (height, width).
        labelled: Whether each pixel has a label already. Mostly labelled regions are omitted.
        burn_class_ids: The mask values of the burn classes.
        boxes: The protocol pieces' boxes, in pixels.
    """
    min_area = max(_MIN_PIXELS, _MIN_AREA_FRACTION * class_map.size)
    remaining = class_map.copy()
    regions = []
    for window, inside in (
        _iterate_components(np.isin(class_map, burn_class_ids), min_area) if boxes else ()
    ):
        offset = np.array([window[1].start, window[0].start] * 2)
        touched = [
            i
            for i, box in enumerate(boxes)
            if inside[box_to_slices(tuple(box - offset), inside.shape)].any()
        ]
        if touched:
            remaining[window][inside] = 0
            nearest = find_nearest_box([boxes[i] for i in touched], window)
            for position, index in enumerate(touched):
                if (box_pixels := inside & (nearest == position)).any():
                    regions.append(
                        Region(
                            window,
                            box_pixels,
                            int(np.bincount(class_map[window][box_pixels]).argmax()),
                            index,
                        )
                    )
    for class_id in range(1, int(remaining.max()) + 1):
        regions += [
            Region(window, inside, class_id, None)
            for window, inside in _iterate_components(remaining == class_id, min_area)
        ]
    unlabelled_regions = [
        r for r in regions if 1 - labelled[r.window][r.inside].mean() >= _MIN_UNLABELLED_FRACTION
    ]
    return sorted(unlabelled_regions, key=lambda r: (r.box is None, -np.count_nonzero(r.inside)))[
        :MAX_REGIONS
    ]
