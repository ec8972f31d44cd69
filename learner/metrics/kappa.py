"""Inter-rater agreement on binary verdicts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from learner.metrics.intervals import (
    compute_limits,
    compute_pseudo_sizes,
    sum_by_group,
    to_interval,
)
from learner.metrics.results import Interval, NoInterval

MIN_KAPPA_PATIENTS = 3  # with 2, the interval covers the truth barely 90% of the time


class Kappa(BaseModel):
    kind: Literal["Cohen", "Fleiss"]
    items: int
    raw: float  # the fraction of pairs of readers that agree, as a mean over the items
    kappa: float | None  # undefined where every verdict is the same
    interval: Interval | None
    no_interval: NoInterval | None  # where there is a kappa


def compute_kappa(sums: np.ndarray) -> np.ndarray:
    """From sums (..., 4) over items of `compute_item_terms`. NaN if all verdicts are the same."""
    observed, first, second = np.moveaxis(sums[..., 1:] / sums[..., :1], -1, 0)
    expected = first * second + (1 - first) * (1 - second)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (observed - expected) / (1 - expected)


def compute_item_terms(items: Sequence[Mapping[int, bool]]) -> np.ndarray:
    """Return (items, 4): 1, the fraction of agreeing pairs, and each side's rate of yes."""
    readers = sorted({reader for item in items for reader in item})
    reader_counts = np.array([len(item) for item in items])
    yes_counts = np.array([sum(item.values()) for item in items])
    agreement = (
        yes_counts * (yes_counts - 1)
        + (reader_counts - yes_counts) * (reader_counts - yes_counts - 1)
    ) / (reader_counts * (reader_counts - 1))
    yes_rates = np.c_[yes_counts / reader_counts, yes_counts / reader_counts]
    if len(readers) == 2:
        yes_rates = np.array([[item[reader] for reader in readers] for item in items], float)
    return np.c_[np.ones(len(items)), agreement, yes_rates]


def compute_kappa_limits(totals: np.ndarray) -> np.ndarray:
    """The limits (2, ...) of kappa, from each patient's summed terms (..., patients, 4).

    On the worst pseudo-patient the readers disagree. On the best they agree on the rarer verdict.
    """
    size, _ = compute_pseudo_sizes(totals[..., :1])
    sums = totals.sum(-2)
    is_yes_rarer = sums[..., 2:].mean(-1, keepdims=True) < sums[..., :1] / 2
    limits = compute_limits(
        totals,
        lambda resampled: compute_kappa(resampled.mT),
        worst=size * [1, 0, 0.5, 0.5],
        best=size * np.where(is_yes_rarer, [1, 1, 1, 1], [1, 1, 0, 0]),
    )
    has_interval = np.isfinite(compute_kappa(sums)) & (totals.shape[-2] >= MIN_KAPPA_PATIENTS)
    return np.where(has_interval, limits.clip(-1, 1), np.nan)


def kappa(items: Sequence[Mapping[int, bool]], groups: Sequence[Hashable]) -> Kappa:
    """Cohen's if the same two readers judged every item, else Fleiss'.

    Each item has two or more verdicts, by reader. `groups` names each item's patient.
    """
    terms = compute_item_terms(items)
    value = compute_kappa(terms.sum(0))
    totals = sum_by_group(terms, groups)
    is_defined = bool(np.isfinite(value))
    interval = to_interval(compute_kappa_limits(totals))
    return Kappa(
        kind="Cohen" if len({reader for item in items for reader in item}) == 2 else "Fleiss",
        items=len(items),
        raw=float(terms[:, 1].mean()),
        kappa=float(value) if is_defined else None,
        interval=interval,
        no_interval=NoInterval.FEW_PATIENTS if is_defined and not interval else None,
    )
