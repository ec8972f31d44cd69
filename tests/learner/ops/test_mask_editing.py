import numpy as np
import pytest

from learner.ops import mask_editing


def create_box_mask(*boxes):
    mask = np.zeros((100, 120), np.uint8)
    for left, top, right, bottom, class_id in boxes:
        mask[top:bottom, left:right] = class_id
    return mask


def apply_region(mask, box, class_id=1):
    window = mask_editing.box_to_slices(box, mask.shape)
    mask_editing.place_region(mask, np.ones_like(mask[window], bool), window, box, class_id)
    return mask


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([(10, 10, 90, 90, 1)], []),  # far too large
        ([(42, 42, 46, 46, 1)], []),  # far too small
        ([(0, 0, 9, 9, 1)], [(0, 0, 9, 9, 1)]),  # another wound
        ([(0, 30, 42, 70, 1)], [(0, 30, 42, 70, 1)]),  # the box surrounds a part that it missed
        ([(38, 38, 62, 62, 2)], []),  # the wrong class
        ([(10, 10, 90, 90, 2)], [(10, 10, 90, 90, 2)]),  # another class surrounds it
    ],
)
def test_place_region_replaces_only_corrected_components(before, after):
    box = (40, 40, 60, 60)
    assert np.array_equal(
        apply_region(create_box_mask(*before), box), create_box_mask(*after, (*box, 1))
    )


def test_resize_components_step_scales_with_component_size():
    mask = create_box_mask((10, 10, 70, 70, 1), (90, 10, 96, 16, 1), (70, 10, 80, 70, 2))
    mask_editing.resize_components(mask, 1, grow=True)
    assert (mask[40, 7:11].tolist(), mask[12, 88:91].tolist()) == ([0, 1, 1, 1], [0, 1, 1])
    assert mask[40, 70:73].tolist() == [1, 1, 2]
    mask_editing.resize_components(mask, 1, grow=False)
    assert (mask[40, 9:11].tolist(), mask[12, 89:91].tolist()) == ([0, 1], [0, 1])
    assert mask[40, 69:72].tolist() == [1, 2, 2]  # no gap opens between two classes


def test_find_nearest_foreground_respects_max_distance():
    mask = create_box_mask((10, 10, 12, 12, 1), (20, 10, 30, 12, 2))
    assert mask_editing.find_nearest_foreground(mask, (15, 10.5), 4) == (11, 10)
    assert mask_editing.find_nearest_foreground(mask, (16, 10.5), 2) is None
    assert mask_editing.find_nearest_foreground(mask, (-50, 500), 2) is None


def test_draw_stroke_accepts_single_and_out_of_bounds_points():
    mask = create_box_mask()
    mask_editing.draw_stroke(mask, [(50.5, 50.5)], 10, 2)
    assert np.count_nonzero(mask == 2) == pytest.approx(314, rel=0.12)
    assert np.argwhere(mask).mean(0) == pytest.approx([50, 50], abs=0.3)
    mask_editing.draw_stroke(mask, [(-500, 50), (500, 50)], 15, 0)
    assert not mask.any()
