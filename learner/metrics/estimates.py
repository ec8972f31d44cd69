"""Every segmentation metric with its patient-level interval, and the difference of two models."""

from collections.abc import Hashable, Sequence

import numpy as np
from pydantic import BaseModel

from learner.metrics.intervals import (
    MIN_PATIENTS,
    compute_limits,
    compute_mean_limits,
    compute_pseudo_sizes,
    compute_range_limits,
    compute_ratio_limits,
    sum_by_group,
    to_interval,
)
from learner.metrics.results import ClassScores, DiceScores, Interval, NoInterval, Proportion
from learner.metrics.segmentation import MaskComparison, compute_pooled_dice, summarise_scores
from learner.metrics.significance import compute_p_value

# A small sample may lack a distant false positive. This is its distance, in sides of the photo.
UNSEEN_DISTANCE_FRACTION = 0.5


class ClassEstimates(ClassScores):
    """An interval is None if fewer than two patients define its metric."""

    name: str
    iou_interval: Interval | None
    precision_interval: Interval | None
    sensitivity_interval: Interval | None
    asd_interval: Interval | None
    hd95_interval: Interval | None


class Estimates(DiceScores[ClassEstimates]):
    pixel_accuracy: float
    pixel_accuracy_interval: Interval | None


class Difference(BaseModel):
    """One model's scores minus another's, on the same photos."""

    dice: float
    dice_interval: Interval | None
    mean_dice: float
    mean_dice_interval: Interval | None
    no_interval: NoInterval | None
    p_value: float | None  # of a two-sided paired t-test on the patients' mean Dice


def compute_proportion_limits(totals: np.ndarray) -> np.ndarray:
    """Limits (2, ...) of a pooled proportion, from `totals` (..., patients, 2): hits and misses."""
    sizes = totals.sum(-1, keepdims=True)
    limits = compute_ratio_limits(totals[..., :1], sizes)
    return np.where(np.count_nonzero(sizes, (-1, -2)) >= MIN_PATIENTS, limits, np.nan)


def estimate_proportion(counts: np.ndarray, groups: Sequence[Hashable]) -> Proportion:
    """Pool `counts` (images, 2): hits and misses. `groups` names each image's patient."""
    return Proportion(
        value=counts[:, 0].sum() / counts.sum() if counts.any() else None,
        interval=to_interval(compute_proportion_limits(sum_by_group(counts, groups))),
    )


def compute_distance_limits(totals: np.ndarray, photo_side: float) -> np.ndarray:
    """Limits (2, ...) of a mean distance, from `totals` (..., patients, 2): sums and counts."""
    patient_means = totals[..., 0] / np.maximum(totals[..., 1], 1)
    largest = np.maximum(patient_means.max(-1), UNSEEN_DISTANCE_FRACTION * photo_side)
    return compute_range_limits(totals, 0, largest)


def _compute_distance_interval(
    distances: np.ndarray, groups: Sequence[Hashable], photo_side: float
) -> Interval | None:
    totals = sum_by_group(np.c_[np.nan_to_num(distances), np.isfinite(distances)], groups)
    return to_interval(compute_distance_limits(totals, photo_side))


def estimate_scores(
    comparisons: Sequence[MaskComparison], groups: Sequence[Hashable], class_names: Sequence[str]
) -> Estimates:
    """`summarise_scores`, with an interval for every metric."""
    scores = summarise_scores(comparisons, groups)
    totals = sum_by_group(np.stack([item.counts for item in comparisons]), groups)
    distances = np.stack([item.distances for item in comparisons])
    photo_side = float(np.mean([item.pixels**0.5 for item in comparisons]))
    classes = []
    for index, (name, class_scores) in enumerate(zip(class_names, scores.classes, strict=True)):
        dice_limits = np.array(class_scores.dice_interval or (np.nan, np.nan))
        asd_interval, hd95_interval = (
            _compute_distance_interval(values, groups, photo_side)
            for values in distances[:, index].T
        )
        classes.append(
            ClassEstimates(
                **dict(class_scores),
                name=name,
                iou_interval=to_interval(dice_limits / (2 - dice_limits)),  # IoU = D / (2 - D)
                precision_interval=to_interval(compute_proportion_limits(totals[:, index, [0, 1]])),
                sensitivity_interval=to_interval(
                    compute_proportion_limits(totals[:, index, [0, 2]])
                ),
                asd_interval=asd_interval,
                hd95_interval=hd95_interval,
            )
        )
    pixel_counts = np.array([[item.correct, item.pixels - item.correct] for item in comparisons])
    return Estimates(
        **scores.model_dump(exclude={"classes"}),
        classes=classes,
        pixel_accuracy_interval=to_interval(
            compute_proportion_limits(sum_by_group(pixel_counts, groups))
        ),
    )


def compute_difference_limits(totals: np.ndarray) -> np.ndarray:
    """Limits (2, ...) of the first model's pooled Dice minus the second's.

    `totals` is (..., patients, 2, classes, 3): each patient's pixel counts under both models. On
    each pseudo-patient, one model scores 1 and the other 0.
    """
    *leading_shape, _, class_count, _ = totals.shape
    numerators, denominators = (
        values.reshape(*leading_shape, 2 * class_count)
        for values in (2 * totals[..., 0], totals[..., 0] + totals.sum(-1))
    )
    size, _ = compute_pseudo_sizes(denominators)
    is_first = np.arange(2 * class_count) < class_count
    # As in `compute_pooled_dice`, a model's mean leaves out a class that none of its pairs has.
    is_present = denominators.any(-2)
    weights = sum(
        sign * (is_present & is_own) / np.maximum((is_present & is_own).sum(-1, keepdims=True), 1)
        for sign, is_own in [(1, is_first), (-1, ~is_first)]
    )

    def subtract_dice(sums: np.ndarray) -> np.ndarray:
        class_dice = sums[..., : 2 * class_count, :] / sums[..., 2 * class_count :, :]
        return np.einsum("...c,...cr->...r", weights, class_dice)

    limits = compute_limits(
        np.concatenate([numerators, denominators], -1),
        subtract_dice,
        worst=np.concatenate([size * ~is_first, size], -1),
        best=np.concatenate([size * is_first, size], -1),
    )
    patient_counts = np.count_nonzero(totals[..., 0, :, 0] + totals[..., 0, :, 2], -2)
    return np.where((patient_counts >= MIN_PATIENTS).any(-1), limits, np.nan)


def compute_mean_difference_limits(totals: np.ndarray) -> np.ndarray:
    """`compute_mean_limits` for values from -1 to 1."""
    sums, counts = totals[..., 0], totals[..., 1]
    return 2 * compute_mean_limits(np.stack([(sums + counts) / 2, counts], -1)) - 1


def compare_models(
    first_counts: np.ndarray, second_counts: np.ndarray, groups: Sequence[Hashable]
) -> Difference:
    """Subtract the second model's Dice from the first's. Both counts are (photos, classes, 3)."""
    gains = compute_pooled_dice(first_counts) - compute_pooled_dice(second_counts)
    gain_totals = sum_by_group(np.c_[gains, np.ones(len(gains))], groups)
    totals = sum_by_group(np.stack([first_counts, second_counts], 1), groups)
    first_dice, second_dice = compute_pooled_dice(totals.sum(0))
    dice_interval = to_interval(compute_difference_limits(totals))
    p_value, reason = None, NoInterval.ONE_PATIENT
    if len(totals) >= MIN_PATIENTS:
        one_sided = float(compute_p_value(gain_totals[:, 0] / gain_totals[:, 1]))
        p_value, reason = 2 * min(one_sided, 1 - one_sided), NoInterval.RARE_CLASS
    return Difference(
        dice=first_dice - second_dice,
        dice_interval=dice_interval,
        mean_dice=gains.mean(),
        mean_dice_interval=to_interval(compute_mean_difference_limits(gain_totals)),
        no_interval=None if dice_interval else reason,
        p_value=p_value,
    )
