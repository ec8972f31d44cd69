"""Estimate how much a model would learn from a photo's label."""

from collections.abc import Sequence

import numpy as np

from learner.core.types import Probabilities


def compute_class_uncertainty(probabilities: Probabilities) -> list[float]:
    """Return each class's uncertain area, as a share of the area that may be foreground.

    `probabilities` is (1 + classes, height, width).
    """
    planes = probabilities[1:, ::2, ::2].clip(0, 1)
    possible_area = np.count_nonzero(planes.sum(0) > 0.1) + 0.001 * planes[0].size
    variances = np.where(planes > 0.1, 4 * planes * (1 - planes), 0).sum((1, 2))
    return (variances / possible_area).astype(float).round(3).tolist()


def estimate_learning_values(uncertainties: Sequence[Sequence[float]]) -> np.ndarray:
    """Return a positive value for each photo, from its `compute_class_uncertainty`.

    Each class has the same total weight, so a rare one counts for more where it may be present.
    A photo without values gets the least.
    """
    matrix = np.zeros((len(uncertainties), max(map(len, uncertainties), default=0)))
    for row, values in zip(matrix, uncertainties, strict=True):
        row[: len(values)] = values
    class_means = matrix.sum(0) / max(len(matrix), 1)
    return (matrix / (class_means + 1e-3)).sum(1) + 0.01


def list_candidates(values: np.ndarray, count: int) -> list[int]:
    """Return the indices of the highest `values`, enough to choose `count` varied photos from."""
    return np.argsort(-values, kind="stable")[: 2 * count].tolist()
