from itertools import islice

import numpy as np
import pytest
import torch

from learner.data import feature_bank
from learner.data.feature_bank import CropSampler, FeatureBank
from learner.data.feature_maps import FeatureMap
from learner.data.loader import FOREGROUND_CROP_RATIO
from learner.runtime.device import CPU


def create_feature_map(rows, columns, class_cells=()):
    """Return a map whose features and pixels hold each patch's row and column."""
    coordinates = np.dstack(np.indices((rows, columns))).astype(np.uint8)
    pixels = np.dstack(np.indices((8 * rows, 8 * columns)))[..., [0, 1, 1]].astype(np.uint8)
    mask = np.zeros((rows, columns), int)
    for class_id, cells in class_cells:
        mask[cells] = class_id
    targets = 255 * np.eye(3, dtype=np.uint8)[mask.repeat(8, 0).repeat(8, 1)]
    ranges = torch.tensor([[0.0] * 4, [1.0] * 4])
    return FeatureMap(torch.from_numpy(coordinates), ranges, pixels, targets)


def test_bank_aligns_features_pixels_and_targets_in_every_orientation(monkeypatch):
    monkeypatch.setattr(feature_bank, "augment_colour", lambda pixels: pixels)
    monkeypatch.setattr(feature_bank, "normalise_pixels", lambda pixels: pixels.float())
    bank = FeatureBank(2, 4, 1, CPU)  # which has to grow
    maps = [bank.add(create_feature_map(*shape, [(1, np.s_[:3])])) for shape in [(5, 9), (11, 6)]]
    orientations = set()
    for batch in islice(bank.iterate_batches([maps, []], 6, np.random.default_rng(0)), 60):
        coordinates = batch.features[:, :2].repeat_interleave(8, 2).repeat_interleave(8, 3)
        assert torch.equal(batch.pixels[:, :2] // 8, coordinates)
        assert torch.equal(batch.targets[:, 1] == 1, coordinates[:, 0] < 3)
        steps = batch.pixels[:, :2].diff(dim=2)[..., 1:], batch.pixels[:, :2].diff(dim=3)[:, :, 1:]
        [orientation] = torch.cat(steps, 1).movedim(1, 3).reshape(-1, 4).unique(dim=0)
        orientations.add(tuple(orientation.tolist()))
    assert len(orientations) == 8


def test_sampler_balances_classes_and_then_maps():
    bank = FeatureBank(2, 4, 0, CPU)
    class_cells = [[(1, np.s_[:, :])], [(1, np.s_[0, 0])], [(2, np.s_[20, 20])], []]
    maps = [bank.add(create_feature_map(30, 30, cells)) for cells in class_cells]
    crops = CropSampler(maps, 4).sample_crops(40_000, np.random.default_rng(0))
    expected = (1 - FOREGROUND_CROP_RATIO) / 4 + FOREGROUND_CROP_RATIO * np.array([1, 1, 2, 0]) / 4
    assert np.bincount(crops[:, 0]) / len(crops) == pytest.approx(expected, abs=0.01)
    tops, lefts = np.divmod(crops[crops[:, 0] == 2, 1] - maps[2].first_patch, 30)
    is_centred = np.isin(tops, [18, 19]) & np.isin(lefts, [18, 19])
    assert is_centred.mean() == pytest.approx(FOREGROUND_CROP_RATIO / 2 / expected[2], abs=0.02)
