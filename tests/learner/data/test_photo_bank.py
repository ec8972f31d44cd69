import cv2
import numpy as np

from learner.data.photo_bank import PhotoBank
from learner.ops.crops import CropRegion
from learner.runtime.device import CPU


def test_extract_crops_matches_opencv_across_borders():
    rng, bank = np.random.default_rng(0), PhotoBank(28, 0, CPU)
    images = [rng.integers(256, size=(*shape, 4), dtype=np.uint8) for shape in [(2, 9), (40, 31)]]
    locations = [bank.add(image) for image in images]
    regions = [CropRegion(3, 1, 20, 0.7), CropRegion(25.5, 4, 35, 4, mirrored=True)]
    actual = bank.extract_crops(*bank.upload_plan([*zip(locations, regions, strict=True)]))
    for crop, image, region in zip(actual, images, regions, strict=True):
        expected = region.extract(image, 28, cv2.INTER_LINEAR)
        assert np.abs(crop.permute(1, 2, 0).numpy() - expected).max() < 6  # OpenCV's rounding
