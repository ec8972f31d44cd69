"""The graph's array operations, against the OpenCV code that they restate."""

import cv2
import numpy as np
import onnx.inliner
import pytest

import learner.runtime.onnx_session  # noqa: F401  (switches telemetry off)
from learner.ops import crops, resize
from learner.ops.postprocessing import to_mask
from learner.photo.export import components, resampling


def run_function(function, *inputs):
    import onnxruntime

    model = function.to_model_proto(ir_version=10)
    session = onnxruntime.InferenceSession(
        onnx.inliner.inline_local_functions(model).SerializeToString()
    )
    names = [value.name for value in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))[0]


@pytest.mark.parametrize("density", [0, 0.1, 0.4, 0.5, 1])
def test_component_boxes_match_opencv(density):
    mask = np.random.default_rng(0).random((40, 57)) < density
    expected = crops.find_component_boxes(mask)

    boxes = run_function(components.find_component_boxes, mask, np.int64(1000))

    corners = np.c_[expected[:, :2], expected[:, :2] + expected[:, 2:4]]
    assert sorted(boxes.tolist()) == sorted(corners.tolist())
    assert boxes[:1].tolist() == corners[:1].tolist() or expected[0, 4] == expected[1, 4]


def test_remove_faint_components_matches_to_mask():
    foreground = np.random.default_rng(0).random((30, 41), np.float32) ** 3
    expected = to_mask(np.stack([1 - foreground, foreground]), (41, 30), 0.5, 0.9)

    confident = run_function(
        components.remove_faint_components, foreground, np.float32(0.5), np.float32(0.9)
    )

    assert 0 < expected.sum() < (foreground > 0.5).sum()
    np.testing.assert_array_equal(confident > 0.5, expected)


@pytest.mark.parametrize("size", [(17, 11), (50, 30), (131, 77)])
def test_resize_pixels_matches_opencv(size):
    noise = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    pixels = cv2.blur(noise, (3, 3))

    resized = run_function(
        resampling.resize_pixels, pixels.transpose(2, 0, 1).astype(np.float32), size[::-1]
    )

    np.testing.assert_allclose(resized.transpose(1, 2, 0), resize.resize(pixels, size), atol=1)
