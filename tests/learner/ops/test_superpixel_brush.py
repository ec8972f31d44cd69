import numpy as np
import pytest

from learner.ops.superpixel_brush import SuperpixelGrid, select_superpixel_side


def make_two_colour_photo():
    """Return 400 × 200 pixels that are red above y = 103, and skin-coloured from there on."""
    pixels = np.full((200, 400, 3), (220, 180, 150), np.uint8)
    pixels[:103] = (170, 40, 40)
    return pixels


@pytest.mark.parametrize("scale", [1, 4])
def test_stroke_over_several_tiles_stops_at_colour_edge(scale):
    mask = np.zeros((200 * scale, 400 * scale), np.uint8)
    grid = SuperpixelGrid(make_two_colour_photo(), mask.shape[::-1], 16 * scale)

    # The brush covers y = 86 to 106, so a plain one would cross the edge by 3 pixels.
    grid.draw_stroke(mask, np.array([(20, 96), (380, 96)]) * scale, 10 * scale, 2)

    assert (mask[94 * scale : 101 * scale, 20 * scale : 380 * scale] == 2).all()
    assert not mask[105 * scale :].any()
    assert not mask[: 60 * scale].any()


def test_tap_erases_one_superpixel():
    mask = np.ones((200, 400), np.uint8)
    SuperpixelGrid(make_two_colour_photo(), (400, 200), 8).draw_stroke(mask, [(50, 50)], 0, 0)
    assert mask[50, 50] == 0
    assert 30 < np.count_nonzero(mask == 0) < 130


def test_stroke_outside_photo_changes_nothing():
    mask = np.zeros((200, 400), np.uint8)
    SuperpixelGrid(make_two_colour_photo(), (400, 200), 8).draw_stroke(mask, [(-90, 900)], 5, 1)
    assert not mask.any()


@pytest.mark.parametrize(
    ("points", "radius", "expected_side"),
    [([(9, 9)], 0, 4), ([(9, 9)], 20, 32), ([(9, 9)], 24, 32), ([(0, 0), (900_000, 9)], 1, 64)],
)
def test_superpixel_side_follows_radius_and_stroke_extent(points, radius, expected_side):
    assert select_superpixel_side(points, radius, (4000, 3000)) == expected_side
