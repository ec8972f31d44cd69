"""Spatial context: a joint bilateral filter, guided by spectral similarity."""

from typing import Any

import numpy as np
from numba import njit

from learner.core.types import Spectra

_BAND_GROUP_COUNT = 10  # contiguous groups of bands, whose means are the guide
_SAMPLE_ROW_COUNT = 24


@njit(nogil=True, cache=True, fastmath={"contract", "reassoc"})
def apply_bilateral_filter(
    values: Any, guide: Any, radius: int, tolerance: float, query_mask: Any
) -> Any:
    """Filter `values` (height, width, layers) where `query_mask` is true; elsewhere return 0.

    Args:
        guide: Shape (height, width, features). A neighbour whose guide is NaN has zero weight.
        radius: Half the side of the square neighbourhood, in pixels.
        tolerance: The squared guide distance at which a neighbour's weight is 1/e.
    """
    height, width, layers = values.shape
    smoothed = np.zeros_like(values)
    for y in range(height):
        for x in range(width):
            if not query_mask[y, x]:
                continue
            total = np.float32(0)
            out = smoothed[y, x]
            for row in range(max(y - radius, 0), min(y + radius + 1, height)):
                for column in range(max(x - radius, 0), min(x + radius + 1, width)):
                    squared_distance = np.float32(0)
                    for k in range(guide.shape[2]):
                        squared_distance += (guide[row, column, k] - guide[y, x, k]) ** 2
                    if squared_distance < 9 * tolerance:
                        weight = np.float32(np.exp(-squared_distance / tolerance))
                        neighbour = values[row, column]
                        total += weight
                        for k in range(layers):
                            out[k] += weight * neighbour[k]
            for k in range(layers):
                out[k] /= max(total, np.float32(1))
    return smoothed


class GuideProjection:
    """Projects a cube's spectra to guides in which adjacent pixels' median distance is 1."""

    def __init__(self, spectra: Spectra, size: tuple[int, int]) -> None:
        rows = np.unique(np.linspace(0, size[1] - 1, _SAMPLE_ROW_COUNT).astype(int))
        sample = spectra(rows, slice(0, size[0]))
        band_count = sample.shape[2]
        band_groups = np.arange(band_count) * min(_BAND_GROUP_COUNT, band_count) // band_count
        sums = np.float32(band_groups[:, None] == np.arange(band_groups[-1] + 1))
        means = sample @ sums
        usable = means[np.isfinite(means).all(2)]
        self.weights = sums / (usable.std(0) + 1e-12) if len(usable) else sums
        squared_distances = (np.diff(sample @ self.weights, axis=1) ** 2).sum(2)
        squared_distances = squared_distances[squared_distances > 0]
        self.weights /= np.sqrt(np.median(squared_distances)) if squared_distances.size else 1

    def __call__(self, spectra: np.ndarray) -> np.ndarray:
        return spectra @ self.weights
