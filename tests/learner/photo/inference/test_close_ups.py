import numpy as np
import pytest

from learner.ops.crops import CropRegion
from learner.photo.inference.close_ups import blend_close_ups, build_blend_weights, plan_close_ups

BLEND_WEIGHTS = build_blend_weights(48)


def create_probabilities(*squares):
    foreground = np.zeros((300, 400), np.float32)
    for left, top, side in squares:
        foreground[top : top + side, left : left + side] = 0.9
    return np.stack([1 - foreground, foreground])


@pytest.mark.parametrize(
    ("max_count", "expected_centres"),
    [(0, []), (2, [(81, 71)]), (3, [(81, 71), (303, 203)])],
)
def test_plan_close_ups_skips_covered_component(max_count, expected_centres):
    probabilities = create_probabilities((51, 41, 60), (115, 60, 8), (300, 200, 6))
    regions = plan_close_ups(probabilities, BLEND_WEIGHTS, max_count)
    assert [(region.x, region.y) for region in regions] == expected_centres


def test_plan_close_ups_is_empty_without_foreground():
    assert plan_close_ups(create_probabilities(), BLEND_WEIGHTS, 4) == []


def test_blend_close_ups_averages_overlapping_regions():
    probabilities = create_probabilities()
    close_up = np.stack([np.zeros_like(BLEND_WEIGHTS), np.ones_like(BLEND_WEIGHTS)])
    regions = [CropRegion(100, 100, 100), CropRegion(150, 100, 100)]
    blend_close_ups(probabilities, [(region, close_up) for region in regions], BLEND_WEIGHTS)
    assert probabilities[1, 100, [80, 125, 170, 300]] == pytest.approx([1 / 2, 2 / 3, 1 / 2, 0])
    assert np.allclose(probabilities.sum(0), 1)
