"""Diversity sampling of photos by colour."""

from collections.abc import Sequence

import cv2
import numpy as np

from learner.core.types import Pixels

_PERCENTILES = [5, 25, 50, 75, 95]


def compute_colour_features(pixels: Pixels) -> np.ndarray:
    """Return Lab percentiles (30,) of a thumbnail and of its centre, without black padding."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB).astype(np.float32) * (0.5, 2, 2)
    quarter = len(lab) // 4
    regions = [region.reshape(-1, 3) for region in (lab, lab[quarter:-quarter, quarter:-quarter])]
    unpadded = [region[region[:, 0] >= min(6, float(region[:, 0].max()))] for region in regions]
    return np.concatenate(
        [np.percentile(region, _PERCENTILES, axis=0).ravel() for region in unpadded]
    )


def select_diverse(
    images: Sequence[Pixels], count: int, weights: np.ndarray | None = None
) -> list[int]:
    """Return the indices of `count` representative `images`, which are RGB thumbnails.

    This is greedy k-medoids, which unlike farthest-first does not favour outliers. Its memory is
    quadratic in the number of images. `weights` (images,) say how much each needs representing.
    """
    if not images or not count:
        return []
    features = np.stack([compute_colour_features(image) for image in images])
    distances = np.stack([np.linalg.norm(features - feature, axis=1) for feature in features])
    nearest = np.full(len(features), np.inf)
    selected = list[int]()
    for _ in range(min(count, len(features))):
        cost = np.average(np.minimum(distances, nearest), 1, weights)
        cost[selected] = np.inf
        selected.append(int(cost.argmin()))
        nearest = np.minimum(nearest, distances[selected[-1]])
    return selected
