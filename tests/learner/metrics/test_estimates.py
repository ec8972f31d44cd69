import numpy as np
import pytest
from pytest import approx

from learner.metrics.bland_altman import compute_bland_altman
from learner.metrics.disagreement import compute_disagreement
from learner.metrics.estimates import compare_models, estimate_scores
from learner.metrics.segmentation import compare_masks
from tests.support import generate_sample

METRICS = ("dice", "iou", "precision", "sensitivity", "asd", "hd95")


def compare_shifted_masks(shift, photo_count=12):
    masks = [generate_sample(seed)[1] for seed in range(photo_count)]
    return [compare_masks(np.roll(mask, shift, 1), mask, 1) for mask in masks]


def stack_counts(comparisons):
    return np.stack([comparison.counts for comparison in comparisons])


def test_estimate_scores_resamples_patients_for_every_metric():
    comparisons = compare_shifted_masks(3)
    scores = estimate_scores(comparisons, range(12), ["wound"]).classes[0]
    repeated = estimate_scores(comparisons * 5, [*range(12)] * 5, ["wound"]).classes[0]
    single = estimate_scores(comparisons, [0] * 12, ["wound"])
    for metric in METRICS:
        lower, upper = getattr(scores, f"{metric}_interval")
        assert lower < getattr(scores, metric) < upper
        assert getattr(repeated, f"{metric}_interval") == approx((lower, upper))
        assert getattr(single.classes[0], f"{metric}_interval") is None
    assert single.pixel_accuracy_interval is None


def test_estimate_scores_gives_no_interval_for_undefined_metric():
    mask = generate_sample(0)[1]
    [scores] = estimate_scores([compare_masks(0 * mask, mask, 1)] * 3, range(3), ["wound"]).classes
    assert (scores.precision_interval, scores.hd95_interval) == (None, None)
    assert scores.sensitivity_interval[0] == 0


def test_compare_models_is_paired_and_antisymmetric():
    good, poor = (stack_counts(compare_shifted_masks(shift, 30)) for shift in (1, 14))
    gain, loss = compare_models(good, poor, range(30)), compare_models(poor, good, range(30))
    tie = compare_models(good, good, range(30))
    assert 0 < gain.dice_interval[0] < gain.dice < gain.dice_interval[1]
    assert 0 < gain.mean_dice_interval[0] < gain.mean_dice < gain.mean_dice_interval[1]
    assert loss.dice_interval[::-1] == approx(np.negative(gain.dice_interval), abs=0.02)
    assert gain.p_value < 0.001
    assert (tie.dice, tie.mean_dice, tie.p_value) == (0, 0, 1)
    assert tie.dice_interval[0] < 0 < tie.dice_interval[1]


def test_compute_bland_altman_matches_textbook_limits():
    true, predicted = np.array([10.0, 20, 30, 40]), np.array([12.0, 19, 33, 44])
    result = compute_bland_altman(predicted, true, range(4))
    sd = np.std([2, -1, 3, 4], ddof=1)
    assert (result.bias, *result.limits) == approx((2, 2 - 1.96 * sd, 2 + 1.96 * sd))
    relative = compute_bland_altman(np.array([0.0, 30]), np.array([5.0, 10]), range(2), True)
    assert relative.bias == approx((-200 + 100) / 2)


def test_compute_bland_altman_counts_repeated_photos_once():
    differences = np.array([2.0, -1, 3, 4])
    result = compute_bland_altman(50 + differences.repeat(5), np.full(20, 50), np.arange(20) // 5)
    assert result.sd == approx(differences.std(ddof=1))


@pytest.mark.parametrize(
    "spoil", [np.zeros_like, np.flip, lambda mask: mask * (np.arange(64) < 16)]
)
def test_compute_disagreement_ranks_wrong_label_above_unsure_model(spoil):
    label = np.zeros((64, 64), np.uint8)
    label[8:24, 8:24] = 1
    sure, unsure = (np.float32([1 - level * label, level * label]) for level in (0.98, 0.4))
    wrong_label_score = compute_disagreement(sure, spoil(label).astype(np.uint8))
    assert wrong_label_score > 10 * compute_disagreement(unsure, label)
    assert compute_disagreement(sure, label) == approx(0, abs=1e-6)
