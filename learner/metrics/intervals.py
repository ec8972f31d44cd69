"""95% confidence intervals over patients that keep their coverage in small samples.

A bootstrap of a small sample without failures gives an interval that is too narrow. This is
a Bayesian bootstrap with one pseudo-patient added: one with the worst possible result for the
lower limit, and one with the best for the upper. `benchmarks/interval_coverage.py` measures it.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from learner.metrics.results import Interval

MIN_PATIENTS = 2
RESAMPLES = 2000
# The pseudo-patient's Dirichlet parameter; a patient's is 1. For a proportion, 0.5 would give
# Jeffreys's interval, whose coverage dips below 90%, and 1 Clopper and Pearson's, which is wider.
PSEUDO_WEIGHT = 0.65
_PATIENTS_PER_DRAW = 1000  # bounds the memory of the weights


def sum_by_group(values: np.ndarray, groups: Sequence[Hashable]) -> np.ndarray:
    """Sum `values` (photos, ...) within `groups`, giving (patients, ...).

    The rows are sorted, so that an interval does not depend on the order or names of the patients.
    """
    indices = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    totals = np.zeros((len(indices), *values.shape[1:]))
    np.add.at(totals, [indices[group] for group in groups], values)
    if not totals.size:
        return totals
    # Rounded, since the last bits of a sum depend on the order of its terms.
    return totals[np.lexsort(totals.reshape(len(totals), -1).round(9).T)]


def compute_pseudo_sizes(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of the worst and the best pseudo-patient, from `sizes` (..., patients, columns).

    The worst has the size-weighted mean size, as large patients dominate a pooled figure. The best
    is up to 3 times that where sizes vary: large wounds score higher, and a small sample tends to
    lack them. That factor was chosen by simulation.
    """
    sizes = np.where(sizes.any(-2, keepdims=True), sizes, 1)
    mean = sizes.sum(-2) / np.count_nonzero(sizes, -2)
    weighted_mean = (sizes**2).sum(-2) / sizes.sum(-2)
    return weighted_mean, weighted_mean * np.minimum((weighted_mean / mean) ** 2, 3)


def compute_limits(
    totals: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray],
    worst: np.ndarray,
    best: np.ndarray,
) -> np.ndarray:
    """The lower and upper limits (2, ...) of `statistic` of the sum of the patients' `totals`.

    `totals` is (..., patients, columns), and the pseudo-patients `worst` and `best` are
    (..., columns). `statistic` maps sums (..., columns, resamples) to values (..., resamples).
    """
    rng = np.random.default_rng(0)
    pseudo_weights = rng.standard_gamma(PSEUDO_WEIGHT, RESAMPLES)
    sums = np.zeros((*worst.shape, RESAMPLES))
    for start in range(0, totals.shape[-2], _PATIENTS_PER_DRAW):
        chunk = totals[..., start : start + _PATIENTS_PER_DRAW, :]
        sums += chunk.mT @ rng.standard_exponential((chunk.shape[-2], RESAMPLES))
    return np.stack(
        [
            np.quantile(
                statistic(sums + pseudo_patient[..., None] * pseudo_weights), quantile, axis=-1
            )
            for pseudo_patient, quantile in [(worst, 0.025), (best, 0.975)]
        ]
    )


def compute_ratio_limits(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return limits (2, ...) of the column mean of sum(`numerators`) / sum(`denominators`).

    Both are (..., patients, columns), with 0 <= `numerators` <= `denominators`. A column that is
    all zero counts as 0 in the lower limit and 1 in the upper.
    """
    worst_size, best_size = compute_pseudo_sizes(denominators)
    column_count = denominators.shape[-1]
    return compute_limits(
        np.concatenate([numerators, denominators], -1),
        lambda sums: (sums[..., :column_count, :] / sums[..., column_count:, :]).mean(-2),
        worst=np.concatenate([np.zeros_like(worst_size), worst_size], -1),
        best=np.concatenate([best_size, best_size], -1),
    )


def compute_mean_limits(totals: np.ndarray) -> np.ndarray:
    """The limits (2, ...) of the mean of values from 0 to 1.

    `totals` is (..., patients, 2): the sum of each patient's values, and their number.
    """
    limits = compute_ratio_limits(totals[..., :1], totals[..., 1:])
    return np.where(totals.shape[-2] >= MIN_PATIENTS, limits, np.nan)


def compute_range_limits(
    totals: np.ndarray, worst: np.ndarray | float, best: np.ndarray | float
) -> np.ndarray:
    """`compute_mean_limits` for values of any range, where a patient may have no value.

    `worst` and `best` (...) are the values of the pseudo-patients of the lower and upper limit.
    """
    size, _ = compute_pseudo_sizes(totals[..., 1:])
    worst_patient, best_patient = (
        np.concatenate([size * np.asarray(value)[..., None], size], -1) for value in (worst, best)
    )
    limits = compute_limits(
        totals, lambda sums: sums[..., 0, :] / sums[..., 1, :], worst_patient, best_patient
    )
    return np.where(np.count_nonzero(totals[..., 1], -1) >= MIN_PATIENTS, limits, np.nan)


def to_interval(limits: np.ndarray) -> Interval | None:
    """`limits` (2,) as numbers, or None where they are NaN, which stands for no interval."""
    return None if np.isnan(limits).any() else (float(limits[0]), float(limits[1]))


def compute_mean_interval(values: Sequence[float], groups: Sequence[Hashable]) -> Interval | None:
    """The interval of the mean of `values`, from 0 to 1. `groups` names each one's patient."""
    if not len(values):
        return None
    totals = sum_by_group(np.c_[values, np.ones(len(values))], groups)
    return to_interval(compute_mean_limits(totals))
