"""Detecting and printing the scale card."""

import shutil
import subprocess

import cv2
import numpy as np
import pytest

from annotator.analysis.measurement.aruco_marker import find_scale_card, render_marker_sheet
from annotator.analysis.measurement.geometry import measure_mask
from tests.scenes import PIXELS_PER_CM, generate_tilted_scene


@pytest.mark.parametrize(("seed", "tilt"), [(0, 0), (1, 15), (2, 30), (3, 30)])
def test_card_scale_is_within_three_percent_under_tilt(seed, tilt):
    photo, mask, expected = generate_tilted_scene(seed, tilt, (1000, 750))
    size = measure_mask(mask, 1, find_scale_card(photo))
    assert {name: getattr(size, name) for name in expected} == pytest.approx(expected, rel=0.03)


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="pdftoppm (poppler) is not on PATH")
def test_marker_sheet_prints_at_true_size():
    command = ["pdftoppm", "-gray", "-r", str(2.54 * PIXELS_PER_CM), "-"]
    page_content = subprocess.run(
        command, input=render_marker_sheet(), capture_output=True, check=True
    ).stdout
    page = cv2.imdecode(np.frombuffer(page_content, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert find_scale_card(page) is None  # six cards, which may lie in six planes
    card = page[round(5.3 * PIXELS_PER_CM) :, round(2.7 * PIXELS_PER_CM) :][
        : round(6.3 * PIXELS_PER_CM), : round(6.3 * PIXELS_PER_CM)
    ]
    photo, mask, expected = generate_tilted_scene(4, 20, (1000, 750), card)
    assert measure_mask(mask, 1, find_scale_card(photo)).area == pytest.approx(
        expected["area"], rel=0.015
    )


def test_find_scale_card_rejects_bent_card():
    photo, _, _ = generate_tilted_scene(0, 0, (1000, 750))
    y, x = np.indices(photo.shape[:2], np.float32)
    assert (
        find_scale_card(cv2.remap(photo, x + 9 * np.sin(y / 30), y + 9 * np.sin(x / 30), 1)) is None
    )
