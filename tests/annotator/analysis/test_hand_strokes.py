import cv2
import numpy as np
import pytest

from annotator.analysis.simulation import hand_strokes
from annotator.analysis.simulation.reviewer import MAX_GUIDED_GESTURES, SimulatedReviewer
from annotator.review.editing import operations


def generate_wound():
    mask = np.zeros((200, 300), np.uint8)
    mask[50:150, 40:260] = 1
    return mask


def test_wound_width_is_shorter_side_of_largest_wound():
    mask = generate_wound()
    mask[190:, 290:] = 2
    assert hand_strokes.measure_wound_width(mask) == pytest.approx(100)


def test_stroke_is_open_short_and_sometimes_crosses_edge():
    wound = generate_wound()
    rim = wound > cv2.erode(wound, np.ones((17, 17), np.uint8))
    rng = np.random.default_rng(0)
    crossing_count = 0
    for _ in range(40):
        points = np.array(hand_strokes.draw_hand_stroke(rim, 100, rng))
        assert 80 < np.hypot(*np.diff(points, axis=0).T).sum() <= 100
        assert np.hypot(*(points[0] - points[-1])) > 50
        crossing_count += not wound[*points.astype(int).T[::-1]].all()
    assert 0 < crossing_count < 30


def test_worst_error_is_in_small_class():
    truth = generate_wound()
    truth[90:105, 90:105] = 2
    current = generate_wound()
    current[50:150, 230:260] = 0  # thirteen times as many pixels
    region, class_id = hand_strokes.find_worst_error(current, truth)
    assert class_id == 2
    assert np.array_equal(region, truth == 2)


def test_reviewer_declares_absent_class_and_gives_up_after_limit():
    reviewer = SimulatedReviewer(0.8, 0, np.random.default_rng(0))
    truth = generate_wound()
    assert next(reviewer.generate_repairs(lambda: 3 * truth, truth)) == operations.Absent(
        class_id=3
    )
    gestures = list(reviewer.generate_repairs(lambda: 0 * truth, truth))
    assert [gesture.tool for gesture in gestures] == ["guide"] * MAX_GUIDED_GESTURES
