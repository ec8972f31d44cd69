"""Segmentation metrics, for any number of classes.

Empty masks: a class that neither mask has is left out of that photo's mean, and a photo where
both are empty scores 1. Where only one has the class, Dice and IoU are 0. A ratio of nothing (the
precision of no prediction) and a distance to an empty mask are undefined: None, and in no mean.
"""

import statistics
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from learner.core.types import ClassMap
from learner.metrics.intervals import (
    MIN_PATIENTS,
    compute_mean_interval,
    compute_ratio_limits,
    sum_by_group,
    to_interval,
)
from learner.metrics.results import ClassDice, ClassScores, DiceScores, NoInterval, Scores


@dataclass(frozen=True)
class MaskComparison:
    """One photo's predicted mask against its true one."""

    counts: np.ndarray  # (classes, 3): true positive, false positive and false negative pixels
    distances: np.ndarray  # (classes, 2): ASD and HD95 in pixels, or NaN
    correct: int
    pixels: int

    @property
    def dice(self) -> float:
        return compute_mean_dice(self.counts)


def compute_surface_distances(predicted: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """Return the ASD and HD95, in pixels, of two boolean masks; NaN if either is empty."""
    from scipy.spatial import KDTree  # slow to import, and every command needs this module

    if not predicted.any() or not true.any():
        return np.nan, np.nan
    a, b = _find_surface_pixels(predicted), _find_surface_pixels(true)
    to_true, to_predicted = KDTree(b).query(a)[0], KDTree(a).query(b)[0]
    hd95 = max(np.percentile(to_true, 95), np.percentile(to_predicted, 95))
    return float(np.concatenate([to_true, to_predicted]).mean()), float(hd95)


def _find_surface_pixels(inside: np.ndarray) -> np.ndarray:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    eroded = cv2.erode(inside.view(np.uint8), cross, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    return np.argwhere(inside & (eroded == 0))


def compare_masks(predicted: ClassMap, true: ClassMap, class_count: int) -> MaskComparison:
    """Compare two masks (height, width). `class_count` excludes the background."""
    pixels = true.size
    left, top, width, height = cv2.boundingRect(predicted | true)
    predicted, true = (m[top : top + height, left : left + width] for m in (predicted, true))
    counts = np.zeros((class_count, 3), int)
    distances = []
    present = count_pixels(predicted, true)[:class_count] if width else counts
    counts[: len(present)] = present
    for class_id in range(1, class_count + 1):
        distances.append(compute_surface_distances(predicted == class_id, true == class_id))
    error_count = int(np.count_nonzero(predicted != true))
    return MaskComparison(counts, np.array(distances), pixels - error_count, pixels)


def count_pixels(predicted: ClassMap, true: ClassMap) -> np.ndarray:
    """Return `MaskComparison.counts` (classes, 3), up to the highest class in either mask."""
    left, top, width, height = cv2.boundingRect(predicted | true)
    if not width:
        return np.zeros((0, 3), int)
    predicted, true = (mask[top : top + height, left : left + width] for mask in (predicted, true))
    class_count = int(max(predicted.max(), true.max()))
    true_positives, predicted_counts, target_counts = (
        cv2.calcHist([plane], [0], None, [class_count], [1, class_count + 1]).ravel().astype(int)
        for plane in (predicted * (predicted == true), predicted, true)
    )
    return np.c_[true_positives, predicted_counts - true_positives, target_counts - true_positives]


def compute_mean_dice(counts: np.ndarray) -> float:
    """Return the mean Dice of the classes present in `counts` (classes, 3), or 1 if none is."""
    return float(np.nanmean(compute_class_dice(counts))) if counts.any() else 1.0


def compute_mask_dice(a: ClassMap, b: ClassMap) -> float:
    return compute_mean_dice(count_pixels(a, b))


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(
        numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0
    )


def compute_class_dice(counts: np.ndarray) -> np.ndarray:
    """Return Dice (...) from `counts` (..., 3); NaN where all three counts are 0."""
    return _divide_or_nan(2 * counts[..., 0], counts[..., 0] + counts.sum(-1))


def _mean_of_finite(values: np.ndarray) -> np.ndarray:
    return _divide_or_nan(np.nansum(values, -1), np.isfinite(values).sum(-1))


def compute_pooled_dice(counts: np.ndarray) -> np.ndarray:
    """The mean Dice of the classes in `counts` (..., classes, 3); 1 where there is none."""
    return np.nan_to_num(_mean_of_finite(compute_class_dice(counts)), nan=1.0)


def compute_dice_limits(totals: np.ndarray) -> np.ndarray:
    """Limits (2, ...) of `compute_pooled_dice`, from patients' counts (..., patients, classes, 3).

    A class that fewer than `MIN_PATIENTS` have in their true masks may have any Dice from 0 to 1.
    Where that holds of every class, the limits are NaN.
    """
    patient_counts = np.count_nonzero(totals[..., 0] + totals[..., 2], -2)
    is_estimable = patient_counts >= MIN_PATIENTS
    totals = np.where(is_estimable[..., None, :, None], totals, 0.0)
    limits = compute_ratio_limits(2 * totals[..., 0], totals[..., 0] + totals.sum(-1))
    return np.where(is_estimable.any(-1), limits, np.nan)


def _to_optional(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def score_counts(counts: np.ndarray, groups: Sequence[Hashable]) -> DiceScores[ClassDice]:
    """Dice from `counts` (photos, classes, 3). `groups` names each photo's patient."""
    totals = sum_by_group(counts, groups)
    photo_dice = compute_pooled_dice(counts)
    reason = NoInterval.ONE_PATIENT if len(totals) < MIN_PATIENTS else NoInterval.RARE_CLASS
    classes = []
    for index, dice in enumerate(compute_class_dice(counts.sum(0))):
        interval = to_interval(compute_dice_limits(totals[:, [index]]))
        classes.append(
            ClassDice(
                photos=int(np.count_nonzero(counts[:, index, 0] + counts[:, index, 2])),
                dice=_to_optional(dice),
                dice_interval=interval,
                no_interval=None if interval else reason,
            )
        )
    interval = to_interval(compute_dice_limits(totals))
    return DiceScores[ClassDice](
        photos=len(counts),
        patients=len(totals),
        dice=float(compute_pooled_dice(counts.sum(0))),
        dice_interval=interval,
        mean_dice=statistics.fmean(photo_dice),
        mean_dice_interval=compute_mean_interval(photo_dice.tolist(), groups),
        no_interval=None if interval else reason,
        classes=classes,
    )


def compute_class_metrics(
    counts: np.ndarray, distances: np.ndarray
) -> list[dict[str, float | None]]:
    """Return each class's metrics, from `counts` (classes, 3) and `distances` (classes, 2)."""
    true_positives, false_positives, false_negatives = counts.T
    columns = {
        "dice": compute_class_dice(counts),
        "iou": _divide_or_nan(true_positives, true_positives + false_positives + false_negatives),
        "precision": _divide_or_nan(true_positives, true_positives + false_positives),
        "sensitivity": _divide_or_nan(true_positives, true_positives + false_negatives),
        "asd": distances[:, 0],
        "hd95": distances[:, 1],
    }
    return [
        {name: _to_optional(values[index]) for name, values in columns.items()}
        for index in range(len(counts))
    ]


def summarise_scores(comparisons: Sequence[MaskComparison], groups: Sequence[Hashable]) -> Scores:
    """Scores over the photos. `groups` names each photo's patient, for the intervals."""
    counts = np.stack([c.counts for c in comparisons])
    distances = _mean_of_finite(np.stack([c.distances for c in comparisons], -1))
    class_metrics = compute_class_metrics(counts.sum(0), distances)
    dice_scores = score_counts(counts, groups)
    return Scores(
        **dice_scores.model_dump(exclude={"classes"}),
        pixel_accuracy=sum(c.correct for c in comparisons) / sum(c.pixels for c in comparisons),
        classes=[
            ClassScores.model_validate(metrics | dict(class_dice))
            for metrics, class_dice in zip(class_metrics, dice_scores.classes, strict=True)
        ],
    )
