import numpy as np

from learner.ops.postprocessing import to_mask


def test_to_mask_drops_only_low_confidence_components():
    probabilities = np.zeros((3, 20, 30), np.float32)
    probabilities[1, 4:10, 6:12] = 1
    probabilities[2, 4:10, 12:30] = 1
    probabilities[1, 15:18, 2:5] = 0.55
    probabilities[0] = 1 - probabilities.sum(0)
    expected = np.zeros((80, 120), np.uint8)
    expected[16:40, 24:48], expected[16:40, 48:] = 1, 2
    mask = to_mask(probabilities, (120, 80), 0.5, 0.7)
    assert np.count_nonzero(mask != expected) <= 2  # corners are rounded
    assert to_mask(probabilities, (30, 20), 0.5, 0)[16, 3] == 1
