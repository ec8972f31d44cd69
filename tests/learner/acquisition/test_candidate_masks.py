import numpy as np

from learner.acquisition.candidate_masks import generate_alternatives
from learner.metrics.segmentation import compute_mask_dice
from learner.ops.postprocessing import to_mask


def create_box_mask(*boxes):
    mask = np.zeros((100, 120), np.uint8)
    for left, top, right, bottom, class_id in boxes:
        mask[top:bottom, left:right] = class_id
    return mask


def test_generate_alternatives_yields_distinct_masks():
    foreground = np.float32(
        create_box_mask((10, 10, 50, 50, 30), (20, 20, 40, 40, 99), (70, 70, 90, 90, 70))
    )
    probabilities = np.stack([1 - foreground / 100, foreground / 100])
    proposal = to_mask(probabilities, (120, 100), 0.5, 0.6)
    result = [proposal, *generate_alternatives(probabilities, (120, 100), [proposal])]
    assert [int(mask.sum()) for mask in result[:3]] == [800, 400, 2000]
    assert all(compute_mask_dice(a, b) < 0.9 for i, a in enumerate(result) for b in result[:i])
