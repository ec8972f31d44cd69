"""Bland–Altman agreement between predicted and true areas."""

from collections.abc import Hashable, Sequence

import numpy as np
from pydantic import BaseModel

from learner.metrics.intervals import (
    compute_pseudo_sizes,
    compute_range_limits,
    sum_by_group,
    to_interval,
)
from learner.metrics.results import Interval

MAX_PERCENT_DIFFERENCE = 200  # where one of the two areas is 0
_NORMAL_QUANTILE = 1.96


class BlandAltman(BaseModel):
    """Statistics of the differences, predicted minus true."""

    photos: int
    bias: float  # their mean
    bias_interval: Interval | None
    sd: float | None  # None for one photo
    limits: tuple[float, float] | None  # of agreement: bias ± 1.96 SD
    within_limits: float | None  # the fraction of photos; near 0.95 if the differences are normal


def compute_differences(predicted: np.ndarray, true: np.ndarray, relative: bool) -> np.ndarray:
    """Return `predicted` - `true`, if `relative` as a percentage of their mean."""
    return 200 * (predicted - true) / (predicted + true) if relative else predicted - true


def compute_bias_limits(totals: np.ndarray) -> np.ndarray:
    """Limits (2, ...) of the mean absolute-scale difference.

    `totals` is (..., patients, 3): the sum of the differences, their number, and the sum of the
    larger area of each pair. A pseudo-patient errs by the whole size-weighted mean area.
    """
    area, _ = compute_pseudo_sizes(totals[..., 2:] / totals[..., 1:2])
    return compute_range_limits(totals[..., :2], -area[..., 0], area[..., 0])


def _compute_sd(differences: np.ndarray, totals: np.ndarray) -> float:
    """Add the variances within and between patients, from a one-way analysis of variance.

    Repeated photos of a patient are correlated, so the plain SD would be too small.
    """
    sums, counts = totals[:, :2].T
    photo_count, patient_count = len(differences), len(totals)
    if patient_count in (1, photo_count):
        return float(differences.std(ddof=1))
    between_squares = (counts * (sums / counts - differences.mean()) ** 2).sum()
    within_squares = max(photo_count * differences.var() - between_squares, 0)
    within_variance = within_squares / (photo_count - patient_count)
    effective_count = (photo_count - (counts**2).sum() / photo_count) / (patient_count - 1)
    between_variance = (between_squares / (patient_count - 1) - within_variance) / effective_count
    return float(np.sqrt(within_variance + max(between_variance, 0)))


def compute_bland_altman(
    predicted: np.ndarray, true: np.ndarray, groups: Sequence[Hashable], relative: bool = False
) -> BlandAltman:
    """Compare areas (photos,). `groups` names each photo's patient.

    With `relative`, differences are percentages of each pair's mean, which must be positive.
    """
    differences = compute_differences(predicted, true, relative)
    columns = np.c_[differences, np.ones(len(differences)), np.maximum(predicted, true)]
    totals = sum_by_group(columns, groups)
    bias = float(differences.mean())
    bias_limits = (
        compute_range_limits(totals[:, :2], -MAX_PERCENT_DIFFERENCE, MAX_PERCENT_DIFFERENCE)
        if relative
        else compute_bias_limits(totals)
    )
    sd = limits = within_limits = None
    if len(differences) > 1:
        sd = _compute_sd(differences, totals)
        limits = (bias - _NORMAL_QUANTILE * sd, bias + _NORMAL_QUANTILE * sd)
        within_limits = float(np.mean(np.abs(differences - bias) <= _NORMAL_QUANTILE * sd + 1e-9))
    return BlandAltman(
        photos=len(differences),
        bias=bias,
        bias_interval=to_interval(bias_limits),
        sd=sd,
        limits=limits,
        within_limits=within_limits,
    )
