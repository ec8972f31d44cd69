"""Target planes of partial labels, which give a pixel a set of candidate classes.

Each candidate's plane is full at such a pixel, so the planes sum to more than 1. They need no
extra layer, and can be resized and warped like those of a complete label.
"""

import numpy as np
from numpy.typing import NDArray

from learner.core.types import ClassSets

PARTIAL_SUM_THRESHOLD = 1.1  # above the rounding error of resampled 8-bit planes


def expand_class_sets(
    planes: NDArray[np.uint8], class_sets: ClassSets, class_count: int
) -> NDArray[np.uint8]:
    """Convert `planes` (mask values, height, width) to (1 + class_count, height, width)."""
    expanded = np.zeros((1 + class_count, *planes.shape[1:]), np.uint16)
    for plane, class_ids in zip(planes, class_sets, strict=True):
        expanded[list(class_ids)] += plane
    return expanded.clip(max=255).astype(np.uint8)


def get_sampling_planes(planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the regions across which foreground crops are balanced.

    Args:
        planes: Hard targets (1 + classes, height, width), from 0 to 255.

    Returns:
        Planes of the same shape: where each class is certain, then the foreground whose class is
            not. A few complete labels are thus sampled as often as many partial ones.
    """
    is_partial = planes.sum(0, dtype=np.uint16) > 255 * PARTIAL_SUM_THRESHOLD
    uncertain_foreground = (255 - planes[:1]) * is_partial
    return np.concatenate([planes[1:] * ~is_partial, uncertain_foreground])
