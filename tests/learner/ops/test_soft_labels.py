import numpy as np
from pytest import approx

from learner.core.types import Photo
from learner.ops.soft_labels import compute_soft_label, soften_mask
from tests.support import SAMPLE_SIZE, generate_sample


def repeat_row(values, dtype):
    return np.tile(np.array(values, dtype), (3, 1))


def test_soften_mask_changes_only_crossed_superpixels():
    soft = soften_mask(
        repeat_row([0, 0, 0, 1, 1, 1, 1], np.uint8), repeat_row([0, 1, 1, 1, 1, 1, 2], np.uint16), 1
    )
    assert soft[1, 1].tolist() == approx([0, 1 / 6, 1 / 4, 3 / 4, 5 / 6, 7 / 8, 1])


def test_soften_mask_keeps_contour_on_superpixel_border_hard():
    soft = soften_mask(repeat_row([0, 0, 1, 1], np.uint8), repeat_row([0, 0, 1, 1], np.uint16), 1)
    assert soft[1, 1].tolist() == [0, 0, 1, 1]


def test_soften_mask_normalises_three_class_junction():
    soft = soften_mask(repeat_row([0, 1, 2], np.uint8), repeat_row([0, 0, 0], np.uint16), 3)
    assert soft[:, 1, 1].tolist() == approx([0.2, 0.6, 0.2, 0])


def test_compute_soft_label_caches_superpixels(tmp_path):
    pixels, mask = generate_sample(1)
    reads = []
    photo = Photo(lambda: reads.append(1) or pixels, SAMPLE_SIZE, "key")
    first, second = (compute_soft_label(photo, mask, 1, 1000, tmp_path) for _ in range(2))
    assert len(reads) == 1
    assert first.shape == (2, 375, 500)
    assert np.array_equal(first, second)
    assert 0 < np.mean((first[1] > 0) & (first[1] < 1)) < 0.1
