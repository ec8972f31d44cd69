import numpy as np

from learner.ops.crops import CropRegion
from learner.prompting import geometry


def create_box_mask(*boxes):
    mask = np.zeros((100, 120), np.uint8)
    for left, top, right, bottom, class_id in boxes:
        mask[top:bottom, left:right] = class_id
    return mask


def test_extract_region_removes_small_components_within_box_margin():
    logits = np.where(
        create_box_mask((20, 20, 60, 60, 1), (61, 62, 63, 64, 1), (80, 0, 99, 99, 1)), 5, -5
    )
    logits[30:32, 30:32] = -5
    crop = CropRegion(49.5, 49.5, 100)
    result, window = geometry.extract_region(
        np.float32(logits[:, :100]), crop, (20, 20, 60, 60), (100, 120)
    )
    mask = create_box_mask()
    mask[window] = result
    assert np.array_equal(mask, create_box_mask((20, 20, 60, 60, 1)))


def test_select_crop_reuses_encoded_crop_near_component():
    foreground = np.float32(create_box_mask((20, 20, 30, 30, 1)))
    crops = geometry.list_likely_crops(np.stack([1 - foreground, foreground]), (1200, 1000))
    assert geometry.select_crop((190, 210, 320, 290), crops, (1200, 1000)) == crops[0]
    assert geometry.select_crop((100, 100, 900, 900), crops, (1200, 1000)) == crops[1]
    distant_crop = geometry.select_crop((800, 800, 830, 830), crops, (1200, 1000))
    assert (distant_crop.x, distant_crop.side) == (814.5, 180)
