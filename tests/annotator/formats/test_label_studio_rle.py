import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from label_studio_sdk.converter import brush as sdk
from pycocotools import mask as pycoco

from annotator.formats import label_studio_rle
from annotator.formats.annotation import (
    decode_rle,
    unpack_counts,
)

MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


@given(MASKS)
def test_run_lengths_match_reference_implementations(mask):
    expected = sdk.mask2rle(mask * np.uint8(255))
    assert np.array_equal(label_studio_rle.decode_mask(expected, mask.shape[::-1]), mask)
    assert np.array_equal(
        sdk.decode_rle(label_studio_rle.encode_mask(mask)), sdk.decode_rle(expected)
    )
    counts = pycoco.encode(np.asfortranarray(mask.view(np.uint8)))["counts"].decode()
    assert np.array_equal(decode_rle(unpack_counts(counts), mask.shape).T, mask)


def test_rle_handles_long_runs_and_soft_edges():
    mask = np.zeros((700, 900), bool)
    mask[200:500] = True
    assert np.array_equal(
        sdk.decode_rle(label_studio_rle.encode_mask(mask))[3::4], 255 * mask.ravel()
    )
    soft_mask = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert np.array_equal(
        label_studio_rle.decode_mask(sdk.mask2rle(soft_mask), (16, 16)), soft_mask >= 128
    )
