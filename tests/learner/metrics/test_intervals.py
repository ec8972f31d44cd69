import numpy as np
import pytest
from scipy.stats import beta

from benchmarks.interval_coverage import (
    NAMED_READERS,
    NAMED_WOUNDS,
    build_kappa_case,
    build_wound_cases,
    measure_coverage,
)
from learner.metrics.intervals import PSEUDO_WEIGHT, compute_mean_interval
from learner.metrics.kappa import kappa
from learner.metrics.results import NoInterval
from learner.metrics.segmentation import MaskComparison, score_counts, summarise_scores


@pytest.mark.parametrize("patient_count", [2, 3, 4])
def test_summarise_intervals_cover_truth_with_few_patients(patient_count):
    rng = np.random.default_rng(patient_count)
    areas = 100 ** rng.random(5000) * 200
    dice = rng.beta(16, 3, 5000) * (rng.random(5000) > 0.05)
    counts = (np.c_[dice, 1 - dice, 1 - dice] * areas[:, None]).round().astype(int)[:, None]
    true_dice = np.average(dice, weights=areas)
    covered = []
    for sample in rng.choice(counts, (100, patient_count)):
        comparisons = [MaskComparison(photo, np.zeros((1, 2)), 1, 1) for photo in sample]
        scores = summarise_scores(comparisons, range(patient_count))
        (low, high), (mean_low, mean_high) = scores.dice_interval, scores.mean_dice_interval
        covered.append([low <= true_dice <= high, mean_low <= dice.mean() <= mean_high])
    assert np.mean(covered, 0).min() >= 0.9


@pytest.mark.parametrize("name", ["10% failures", "small wounds fail", "rare class"])
def test_dice_intervals_cover_truth_in_skewed_population(name):
    rng = np.random.default_rng(0)
    for case in build_wound_cases(rng, name, NAMED_WOUNDS[name]):
        for size in (8, 20, 50):
            assert measure_coverage(rng, case, size, 300).coverage >= 0.9, (case.metric, size)


def test_kappa_interval_covers_truth_at_high_agreement():
    rng = np.random.default_rng(0)
    case = build_kappa_case(rng, "high agreement", NAMED_READERS["high agreement"])
    assert min(measure_coverage(rng, case, size, 300).coverage for size in (3, 5, 12, 50)) >= 0.9


def test_mean_interval_of_proportion_matches_beta_quantiles():
    expected = beta.ppf(0.025, 15, 5 + PSEUDO_WEIGHT), beta.ppf(0.975, 15 + PSEUDO_WEIGHT, 5)
    assert compute_mean_interval([1] * 15 + [0] * 5, range(20)) == pytest.approx(
        expected, abs=0.015
    )


def test_mean_interval_matches_normal_interval_with_many_patients():
    values = np.random.default_rng(0).beta(4, 2, 2500)
    low, high = compute_mean_interval(values, range(2500))
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 50, rel=0.1)


def test_score_counts_ignores_order_and_names_of_patients():
    rng = np.random.default_rng(0)
    counts, groups = rng.integers(0, 900, (30, 2, 3)), rng.integers(0, 9, 30)
    order = rng.permutation(30)
    first, second = score_counts(counts, groups), score_counts(counts[order], 50 - groups[order])
    assert first.dice_interval == second.dice_interval
    assert first.mean_dice_interval == pytest.approx(second.mean_dice_interval, abs=1e-12)


def test_missing_interval_has_reason():
    counts = np.array([[[90, 5, 5], [9, 1, 1]], [[80, 9, 9], [0, 4, 0]], [[70, 9, 9], [0, 0, 0]]])
    scores = score_counts(counts, [0, 1, 2])
    assert [item.no_interval for item in scores.classes] == [None, NoInterval.RARE_CLASS]
    assert scores.classes[1].dice_interval is None
    common_low, common_high = scores.classes[0].dice_interval
    assert scores.dice_interval == pytest.approx((common_low / 2, (common_high + 1) / 2), abs=0.02)

    single = score_counts(counts, [0, 0, 0])
    assert (single.dice_interval, single.mean_dice_interval) == (None, None)
    assert single.no_interval == NoInterval.ONE_PATIENT
    agreement = kappa([{1: True, 2: True}, {1: False, 2: False}], [0, 1])
    assert (agreement.interval, agreement.no_interval) == (None, NoInterval.FEW_PATIENTS)
