"""Predict a proposal's acceptance: a Bayesian logistic regression, updated by verdicts."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import BaseModel

from learner.acquisition.learning_value import compute_class_uncertainty
from learner.core.types import Probabilities
from learner.ops.resize import resize_planes, scale_to_area

_AREA = 512 * 512  # features are measured at this many pixels, whatever the photo's size


class ProposalFeatures(BaseModel):
    """The regression's inputs, centred so that a typical proposal has all near zero.

    The field names are keys in stored JSON, and their order is that of `PRIOR`.
    """

    empty: float = 0.0
    sureness: float = 0.0  # confidence: the mean probability inside the mask
    steadiness: float = 0.0  # stability: how little the mask depends on the threshold
    thickness: float = 0.0  # a thin mask loses much Dice to a small boundary error
    elsewhere: float = 0.0  # the probability mass far from the mask
    rejections: float = 0.0  # of earlier masks for this photo
    second_choice: float = 0.0  # a fallback: the first mask was similar to a rejected one
    class_dice: float = 0.0  # with several classes: the expected Dice of the mask's classes
    class_uncertainty: list[float] = []  # not an input; see `learning_value`

    def to_vector(self) -> list[float]:
        """Return a 1 for the intercept, then the inputs."""
        return [1.0, *list(dict(self).values())[: len(PRIOR) - 1]]


# The first six are fitted on FUSeg's pool, to a simulated reviewer (docs/methods.md).
PRIOR = np.array([3.5, -3.5, 1.85, 2.07, -1.0, 0.0, -1.0, -1.5, 10.0])
_PRIOR_STD = np.array([1.5, 1.0, 0.7, 0.5, 0.5, 0.3, 0.7, 0.7, 3.0])


def _compute_negative_log_complement(fraction: float) -> float:
    return float(-np.log(1.01 - fraction))


def _estimate_class_dice(planes: Probabilities) -> float:
    """Return the expected Dice of each class in the mask, averaged.

    One small class that is doubtful spoils a mask, however certain its outer edge is.
    """
    tempered = np.sqrt(planes.clip(0))  # a model of few labels is overconfident
    tempered /= tempered.sum(0)
    mask = planes.argmax(0)
    dice_scores = [
        2 * plane[is_class].sum() / (plane.sum() + is_class.sum())
        for class_id, plane in enumerate(tempered[1:], 1)
        if (is_class := mask == class_id).any()
    ]
    return float(np.mean(dice_scores or [0]))


def compute_proposal_features(probabilities: Probabilities) -> ProposalFeatures:
    """Compute the features from `probabilities` (1 + classes, height, width)."""
    planes = resize_planes(probabilities, scale_to_area(probabilities.shape[:0:-1], _AREA))
    foreground = 1 - planes[0]
    inside = (foreground > 0.5).view(np.uint8)
    area = cv2.countNonZero(inside)
    class_uncertainty = compute_class_uncertainty(planes)
    if not area:
        return ProposalFeatures(empty=1, class_uncertainty=class_uncertainty)
    perimeter = area - cv2.countNonZero(cv2.erode(inside, np.ones((3, 3), np.uint8)))
    is_distant = cv2.dilate(inside, np.ones((15, 15), np.uint8)) == 0
    max_probability = planes[1:].max(0)
    strict_area = np.count_nonzero(max_probability > 0.75)
    loose_area = np.count_nonzero(foreground > 0.25)
    return ProposalFeatures(
        sureness=_compute_negative_log_complement(max_probability[inside > 0].mean()) - 2.8,
        steadiness=_compute_negative_log_complement(2 * strict_area / (strict_area + loose_area))
        - 2.4,
        thickness=float(np.log(min(area / (perimeter + 1), 100) + 0.1)) - 1.8,
        elsewhere=float(np.log(min(foreground[is_distant].sum() / area, 10) + 0.01)) + 3.5,
        class_dice=_estimate_class_dice(planes[:, ::4, ::4]) - 0.7 if len(planes) > 2 else 0,
        class_uncertainty=class_uncertainty,
    )


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _build_design_matrix(features: Sequence[ProposalFeatures]) -> np.ndarray:
    return np.reshape([item.to_vector() for item in features], (-1, len(PRIOR)))


def fit_weights(
    features: Sequence[ProposalFeatures], accepted: Sequence[bool], sample_weights: Sequence[float]
) -> np.ndarray:
    """Return the maximum a posteriori weights, shape (len(PRIOR),).

    Args:
        features: One entry for each judged proposal.
        accepted: Whether each was accepted.
        sample_weights: The weight of each verdict in the likelihood.
    """
    design_matrix = _build_design_matrix(features)
    weight_array = np.asarray(sample_weights, float)
    precision = np.diag(_PRIOR_STD**-2.0)
    # Böhning's bound on the curvature: slower than Newton's steps, but it cannot overshoot.
    inverse_hessian = np.linalg.inv(design_matrix.T * weight_array @ design_matrix / 4 + precision)
    weights = PRIOR.copy()
    for _ in range(100):
        residuals = weight_array * (np.asarray(accepted, float) - _sigmoid(design_matrix @ weights))
        weights += inverse_hessian @ (design_matrix.T @ residuals - precision @ (weights - PRIOR))
    return weights


def predict_acceptance(weights: np.ndarray, features: Sequence[ProposalFeatures]) -> np.ndarray:
    """Return each proposal's acceptance probability, shape (len(features),)."""
    return _sigmoid(_build_design_matrix(features) @ weights)
