import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import integers
from skimage.measure import points_in_poly

from annotator.imaging.masks import trace_outlines


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=integers(0, 2)))
def test_trace_outlines_encloses_exactly_each_class(mask):
    centres = np.argwhere(np.ones_like(mask))[:, ::-1] + 0.5
    outlines = trace_outlines(mask)
    for class_id in (1, 2):
        crossings = sum(
            (
                points_in_poly(centres, np.reshape(ring, (-1, 2))).astype(int)
                for ring in outlines.get(class_id, [])
            ),
            np.zeros(mask.size, int),
        )
        assert np.array_equal(crossings % 2, (mask == class_id).ravel())
