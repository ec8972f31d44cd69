"""How confidently a model contradicts a label."""

import cv2
import numpy as np

from learner.core.types import ClassMap, Probabilities

_GRID_AREA = 192**2
_CONFIDENCE_EXPONENT = 8
_MISSED_WEIGHT = 0.5  # a model misses a small wound more often than it invents one
_SMOOTHING_CELLS = 2  # keeps a speck in an empty photo from scoring 1


def compute_disagreement(probabilities: Probabilities, label: ClassMap) -> float:
    """Return the confident errors as a fraction of the union, from 0 (none) to 1.

    Dice cannot tell a wrong label from a hard photo. This raises each pixel's error to a high
    power, so that only pixels on which the model is sure count.

    Args:
        probabilities: Shape (1 + classes, height, width), at any resolution.
        label: Class ids, shape (height, width).
    """
    height, width = label.shape
    scale = (_GRID_AREA / label.size) ** 0.5
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    error_sum = union_sum = 0.0
    for class_id, plane in enumerate(probabilities[1:], 1):
        class_mask = (label == class_id).view(np.uint8) * np.uint8(255)
        predicted, target = (
            cv2.resize(values, size, interpolation=cv2.INTER_AREA) for values in (plane, class_mask)
        )
        target = target / np.float32(255)
        weights = np.where(target > predicted, _MISSED_WEIGHT, 1)
        error_sum += float((weights * (target - predicted) ** _CONFIDENCE_EXPONENT).sum())
        union_sum += float(np.maximum(predicted**2, target).sum())
    return error_sum / (union_sum + _SMOOTHING_CELLS)
