"""The simulated reviewer: the only part of a simulation that sees true masks.

It chooses each gesture from the true mask and the one on screen, as a person would. It learns what
a gesture gives only by making it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from annotator.analysis.simulation import hand_strokes
from annotator.analysis.simulation.config import RepairTool
from annotator.imaging.masks import get_unique_values
from annotator.review.editing import operations
from learner.core.types import ClassMap
from learner.metrics.segmentation import compute_mask_dice
from learner.ops.mask_editing import get_bounding_box

BOX_JITTER = 0.1  # each side of a box is off by up to this share of its width or height
MIN_ERROR_FRACTION = 0.05  # of the true area: a smaller fault is not worth a gesture
MAX_BOXES_PER_CLASS = 3
MAX_GUIDED_GESTURES = 20

MaskGetter = Callable[[], ClassMap]


def _find_components(mask: ClassMap, min_area: float) -> list[tuple[int, np.ndarray]]:
    """Each connected region's class and pixels, largest first."""
    components = []
    for class_id in range(1, int(mask.max()) + 1):
        _, component_labels, stats, _ = cv2.connectedComponentsWithStats(
            (mask == class_id).view(np.uint8)
        )
        large_indices = np.flatnonzero(stats[1:, 4] >= min_area) + 1
        components += [
            (stats[index, 4], class_id, component_labels == index) for index in large_indices
        ]
    return [
        (class_id, component)
        for _, class_id, component in sorted(components, key=lambda item: -item[0])
    ]


def _find_interior_point(component: np.ndarray) -> operations.Point:
    distances = cv2.distanceTransform(component.view(np.uint8), cv2.DIST_L2, 3)
    x, y = cv2.minMaxLoc(distances)[3]
    return x + 0.5, y + 0.5


def _count_wrong_pixels(
    current_mask: ClassMap, true_mask: ClassMap, class_id: int, component: np.ndarray
) -> int:
    """Count the false negatives in `component`, and the false positives of overlapping regions."""
    _, regions = cv2.connectedComponents((current_mask == class_id).view(np.uint8))
    overlapping_regions = np.isin(regions, np.unique(regions[component & (regions > 0)]))
    return int(
        np.count_nonzero(component & ~overlapping_regions)
        + np.count_nonzero(overlapping_regions & (true_mask != class_id))
    )


@dataclass(frozen=True)
class SimulatedReviewer:
    accept_at: float
    error_rate: float
    rng: np.random.Generator
    tool: RepairTool = "strokes"

    def accepts_mask(self, shown_mask: ClassMap, true_mask: ClassMap) -> bool:
        return bool(
            (compute_mask_dice(shown_mask, true_mask) >= self.accept_at)
            != (self.rng.random() < self.error_rate)
        )

    def generate_repairs(
        self, get_current_mask: MaskGetter, true_mask: ClassMap, is_blank: bool = False
    ) -> Iterator[operations.Gesture]:
        """Yield the gestures to try. `get_current_mask` is the screen."""
        if self.tool == "strokes":
            yield from self._generate_guides(get_current_mask, true_mask)
        else:
            yield from self._generate_box_repairs(get_current_mask, true_mask)
            if not is_blank:
                yield operations.Pick(index=0)

    def _generate_guides(
        self, get_current_mask: MaskGetter, true_mask: ClassMap
    ) -> Iterator[operations.Absent | operations.Guide]:
        """Declare each class absent that is, and otherwise stroke the worst error."""
        true_classes = get_unique_values(true_mask) | {0}
        wound_width = hand_strokes.measure_wound_width(true_mask)
        for _ in range(MAX_GUIDED_GESTURES):
            current_mask = get_current_mask()
            if absent_classes := get_unique_values(current_mask) - true_classes:
                yield operations.Absent(class_id=min(absent_classes))
            elif np.array_equal(current_mask, true_mask):
                return  # after a misjudgement
            else:
                region, class_id = hand_strokes.find_worst_error(current_mask, true_mask)
                points = hand_strokes.draw_hand_stroke(region, wound_width, self.rng)
                yield operations.Guide(points=points, class_id=class_id)

    def _generate_box_repairs(
        self, get_current_mask: MaskGetter, true_mask: ClassMap
    ) -> Iterator[operations.Gesture]:
        min_area = MIN_ERROR_FRACTION * np.count_nonzero(true_mask)
        true_components = _find_components(true_mask, min_area)
        yield from self._generate_clicks(get_current_mask(), true_mask, min_area)
        yield from self._generate_boxes(
            get_current_mask,
            true_mask,
            true_components,
            MAX_BOXES_PER_CLASS * len(np.unique(true_mask[true_mask > 0])),
        )
        yield from self._generate_resizes(get_current_mask, true_mask)
        yield from self._generate_boxes(get_current_mask, true_mask, true_components, 1)
        yield from self._generate_resizes(get_current_mask, true_mask)

    def _generate_clicks(
        self, current_mask: ClassMap, true_mask: ClassMap, min_area: float
    ) -> Iterator[operations.Click]:
        """Remove stray regions, and relabel those that are mostly of one other class."""
        for class_id, component in _find_components(current_mask, min_area)[:3]:
            class_fractions = np.bincount(true_mask[component]) / np.count_nonzero(component)
            if class_fractions[0] > 0.95:
                yield operations.Click(point=_find_interior_point(component), class_id=class_id)
            elif (true_class := int(class_fractions.argmax())) not in (
                0,
                class_id,
            ) and class_fractions[true_class] > 0.7:
                yield operations.Click(point=_find_interior_point(component), class_id=true_class)

    def _generate_boxes(
        self,
        get_current_mask: MaskGetter,
        true_mask: ClassMap,
        true_components: list[tuple[int, np.ndarray]],
        max_count: int,
    ) -> Iterator[operations.Box]:
        """Box each true component once, in descending order of wrong pixels."""
        remaining_components = list(true_components)
        for _ in range(min(max_count, len(remaining_components))):
            error_counts = [
                _count_wrong_pixels(get_current_mask(), true_mask, *item)
                for item in remaining_components
            ]
            if max(error_counts) < 2 * MIN_ERROR_FRACTION * np.count_nonzero(true_mask):
                return
            class_id, component = remaining_components.pop(int(np.argmax(error_counts)))
            corners = np.reshape(get_bounding_box(component), (2, 2))
            jitter = self.rng.uniform(-BOX_JITTER, BOX_JITTER, (2, 2)) * (corners[1] - corners[0])
            yield operations.Box(corners=(corners + jitter).tolist(), class_id=class_id)

    def _generate_resizes(
        self, get_current_mask: MaskGetter, true_mask: ClassMap
    ) -> Iterator[operations.Resize]:
        """Up to two steps, while the commonest class is plainly too small or too large."""
        class_id = int(np.bincount(true_mask[true_mask > 0]).argmax())
        for _ in range(2):
            current_mask, true_region = get_current_mask() == class_id, true_mask == class_id
            false_negative_count = np.count_nonzero(true_region & ~current_mask)
            false_positive_count = np.count_nonzero(current_mask & ~true_region)
            if (
                max(false_negative_count, false_positive_count)
                < 3 * min(false_negative_count, false_positive_count)
                or compute_mask_dice(get_current_mask(), true_mask) < 0.65
            ):
                return
            yield operations.Resize(
                tool="grow" if false_negative_count > false_positive_count else "shrink",
                class_id=class_id,
            )
