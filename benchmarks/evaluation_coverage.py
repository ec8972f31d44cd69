"""The coverage of intervals that only `evaluate` gives, in populations of `interval_coverage`.

python -m benchmarks.evaluation_coverage [--seed N] [--sizes N ...] [--samples N]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import print_row
from benchmarks.interval_coverage import (
    NAMED_WOUNDS,
    Case,
    WoundPopulation,
    compute_mean,
    generate_counts,
    measure_coverage,
    sample_patient_ids,
    sum_by_patient,
)
from learner.metrics import bland_altman, estimates
from learner.metrics.intervals import compute_range_limits
from learner.metrics.segmentation import compute_pooled_dice

PHOTO_SIDE = 512
DISTANT_ERROR_RATE = 0.04  # of patients, whose prediction has a component far from the wound


def compute_proportion(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / sums.sum(-1)


def subtract_dice(sums: np.ndarray) -> np.ndarray:
    return -np.diff(compute_pooled_dice(sums))[..., 0]


def build_cases(rng: np.random.Generator, name: str, wounds: WoundPopulation) -> Iterator[Case]:
    patient_ids = sample_patient_ids(rng, wounds.photos_per_patient)
    counts = generate_counts(rng, wounds, patient_ids)

    def sum_columns(*columns: np.ndarray) -> np.ndarray:
        values = np.c_[columns[0], np.ones(len(patient_ids)), *columns[1:]]
        return sum_by_patient(values, patient_ids)

    for metric, columns in [("precision", [0, 1]), ("sensitivity", [0, 2])]:
        totals = sum_by_patient(counts[:, -1, columns], patient_ids)
        yield Case(metric, name, totals, compute_proportion, estimates.compute_proportion_limits)

    is_distant = (rng.random(patient_ids.max() + 1) < DISTANT_ERROR_RATE)[patient_ids]
    distances = np.where(
        is_distant,
        rng.uniform(0.1, 0.7, len(patient_ids)) * PHOTO_SIDE,
        rng.lognormal(1.2, 0.8, len(patient_ids)),
    )
    compute_limits = partial(estimates.compute_distance_limits, photo_side=PHOTO_SIDE)
    yield Case("mean distance", name, sum_columns(distances), compute_mean, compute_limits)

    predicted, true = (counts[..., 0].sum(1) + counts[..., i].sum(1) + 1 for i in (1, 2))
    totals = sum_columns(predicted - true, np.maximum(predicted, true))
    yield Case("area bias", name, totals, compute_mean, bland_altman.compute_bias_limits)
    bound = bland_altman.MAX_PERCENT_DIFFERENCE
    totals = sum_columns(bland_altman.compute_differences(predicted, true, relative=True))
    compute_limits = partial(compute_range_limits, worst=-bound, best=bound)
    yield Case("area bias in %", name, totals, compute_mean, compute_limits)

    # The other model differs only on the patients that this one misses, which samples often lack.
    other_wounds = replace(wounds, failure_rate=0, prevalences=(1,) * len(wounds.prevalences))
    other_counts = generate_counts(rng, other_wounds, patient_ids)
    true_areas = counts[..., 0] + counts[..., 2]
    other_areas = np.maximum(other_counts[..., 0] + other_counts[..., 2], 1)
    is_missed = (counts[..., 0] == 0) & (true_areas > 0)
    other_counts = np.where(
        is_missed[..., None], other_counts * (true_areas / other_areas)[..., None], counts
    )
    totals = sum_by_patient(np.stack([other_counts, counts], 1), patient_ids)
    yield Case(
        "difference in Dice", name, totals, subtract_dice, estimates.compute_difference_limits
    )
    totals = sum_columns(compute_pooled_dice(other_counts) - compute_pooled_dice(counts))
    yield Case(
        "difference in mean Dice",
        name,
        totals,
        compute_mean,
        estimates.compute_mean_difference_limits,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=20)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 3, 5, 10, 20, 50])
    parser.add_argument("--samples", type=int, default=300, help="of each population and size")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    results = defaultdict(list)
    for name, wounds in NAMED_WOUNDS.items():
        for case in build_cases(rng, name, wounds):
            results[case.metric].append(
                [measure_coverage(rng, case, size, options.samples) for size in options.sizes]
            )
    print_row(["lowest coverage, by number of patients", *map(str, options.sizes)])
    for metric, by_population in results.items():
        lowest = (
            min(item.coverage for item in by_size if 3 * item.sample_count >= options.samples)
            for by_size in zip(*by_population, strict=True)
        )
        print_row([metric, *(f"{coverage:.0%}" for coverage in lowest)])


if __name__ == "__main__":
    main()
