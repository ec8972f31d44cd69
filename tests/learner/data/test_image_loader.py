from itertools import islice

import numpy as np
import pytest
import torch

from learner.core.settings import PixelSettings
from learner.core.types import Photo, ignore_progress
from learner.data import image_loader
from learner.data.image_loader import ImageLoader
from learner.runtime.device import CPU


@pytest.mark.parametrize("max_resident_bytes", [1 << 30, 50_000])
def test_each_epoch_visits_every_photo_once(max_resident_bytes, monkeypatch):
    monkeypatch.setattr(image_loader, "MAX_RESIDENT_BYTES", max_resident_bytes)
    photos = [Photo(lambda n=n: np.full((8, 8, 3), 40 * n, np.uint8), (8, 8)) for n in range(6)]
    loader = ImageLoader(1, PixelSettings(size=64, batch=2), CPU, None)
    batches = loader._sample_batches(photos, np.random.default_rng(0), "", ignore_progress)
    levels = torch.cat([batch.pixels[:, 0, 0, 0] for batch in islice(batches, 6)])
    first, second = levels.round(decimals=2).view(2, 6).tolist()
    assert len(set(first)) == 6 and sorted(first) == sorted(second) and first != second
