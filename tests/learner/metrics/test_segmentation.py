import importlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

from learner.metrics.intervals import compute_mean_interval
from learner.metrics.segmentation import compare_masks, compute_mask_dice, summarise_scores
from tests.support import SAMPLE_SIZE, generate_sample


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_segmentation_metrics_match_monai(monkeypatch):
    # MONAI 1.6 imports all its networks, one of which uses a decorator that PyTorch has dropped.
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    monai = importlib.import_module("monai.metrics")
    target = np.stack([generate_sample(seed, SAMPLE_SIZE, 3)[1] for seed in range(6)])
    target[:, :6, :9] = np.repeat([1, 2, 3], 3)  # every class, and on the border
    predicted = np.roll(target, (2, 3), (1, 2))
    predicted[:, 80:84, 100:110] = 2
    comparisons = [compare_masks(p, t, 3) for p, t in zip(predicted, target, strict=True)]
    actual = summarise_scores(comparisons, range(6))

    p, t = (torch.eye(4)[masks.astype(int)].permute(0, 3, 1, 2) for masks in (predicted, target))
    pooled = monai.get_confusion_matrix(p, t, include_background=False).sum(0)
    expected = {
        "dice": monai.compute_confusion_matrix_metric("f1 score", pooled),
        "iou": monai.compute_confusion_matrix_metric("threat score", pooled),
        "precision": monai.compute_confusion_matrix_metric("precision", pooled),
        "sensitivity": monai.compute_confusion_matrix_metric("sensitivity", pooled),
        "asd": monai.compute_average_surface_distance(p, t, symmetric=True).mean(0),
        "hd95": monai.compute_hausdorff_distance(p, t, percentile=95).mean(0),
    }
    for name, values in expected.items():
        assert [getattr(item, name) for item in actual.classes] == approx(
            values.tolist(), rel=1e-4
        ), name
    per_photo_dice = monai.compute_dice(p, t, include_background=False).mean(1)
    assert [item.dice for item in comparisons] == approx(per_photo_dice.tolist(), rel=1e-5)
    assert (actual.dice, actual.mean_dice) == approx(
        (expected["dice"].mean().item(), per_photo_dice.mean().item())
    )
    assert actual.pixel_accuracy == approx(np.mean(predicted == target))


def test_summarise_scores_handles_empty_masks():
    empty = np.zeros((4, 4), np.uint8)
    full = np.ones((4, 4), np.uint8)
    both_empty, missed = compare_masks(empty, empty, 2), compare_masks(empty, full, 2)
    assert (both_empty.dice, missed.dice, compare_masks(full, empty, 2).dice) == (1, 0, 0)
    assert summarise_scores([both_empty], [0]).dice == 1
    present, absent = summarise_scores([both_empty, missed], [0, 1]).classes
    assert (present.photos, present.dice, present.precision, present.hd95) == (1, 0, None, None)
    assert (absent.photos, absent.dice) == (0, None)


def test_summarise_scores_penalises_missed_rare_class():
    target = np.ones((100, 100), np.uint8)
    target[0, 0] = 2
    assert summarise_scores([compare_masks(np.ones_like(target), target, 2)], [0]).dice == approx(
        0.5, abs=1e-3
    )


def test_summarise_scores_resamples_patients():
    values = np.random.default_rng(0).uniform(size=40)
    reference = bootstrap(
        [values], np.mean, method="percentile", random_state=0
    ).confidence_interval
    assert compute_mean_interval(values, range(40)) == approx(tuple(reference), abs=0.02)
    # Ten copies of each patient's photo are no more evidence.
    assert compute_mean_interval(values.repeat(10), np.arange(40).repeat(10)) == approx(
        compute_mean_interval(values, range(40))
    )
    assert compute_mean_interval(values, [0] * 40) is None


MASKS = arrays(np.uint8, (12, 15), elements=st.integers(0, 3))


@given(MASKS, MASKS)
def test_compute_mask_dice_is_mean_f1_of_present_classes(a, b):
    present = sorted({*a.ravel(), *b.ravel()} - {0})
    expected = f1_score(a.ravel(), b.ravel(), labels=present, average="macro") if present else 1
    assert compute_mask_dice(a, b) == pytest.approx(expected)
