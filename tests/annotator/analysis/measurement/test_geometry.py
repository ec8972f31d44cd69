"""Measuring one mask."""

import numpy as np
import pytest

from annotator.analysis.measurement.geometry import measure_mask


def test_measure_mask_with_two_components():
    mask = np.zeros((200, 300), np.uint8)
    mask[10:40, 10:50], mask[10:40, 50:90], mask[100:110, 100:160] = 1, 3, 1
    size = measure_mask(mask, 3, np.eye(3))
    assert (size.component_count, size.area, size.class_fractions) == (2, 3000, [0.6, 0, 0.4])
    assert (size.perimeter, size.length) == pytest.approx((360, np.hypot(80, 30)), rel=0.03)
    assert measure_mask(0 * mask, 3, np.eye(3)).area == 0
